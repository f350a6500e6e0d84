"""This module reads and writes one branch on an SSH or HTTPS git server, with thin deltas in both directions."""

import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from dulwich.client import GitClient, LsRemoteResult
from dulwich.objects import ZERO_SHA, Commit
from dulwich.refs import Ref

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import MalformedError, TooLargeError, UserError
from session_sync.git import remote_errors
from session_sync.git.address import Address
from session_sync.git.branch import (
    Bases,
    Branch,
    PruneLeftovers,
    RemoteOptions,
    first_parent_history,
    parse_commit,
    with_retries,
)
from session_sync.git.configuration import GitSettings
from session_sync.git.internals import MAX_HAVES, Haves, is_dumb_http_server
from session_sync.git.network.mirror import Mirror
from session_sync.git.network.push import Push, PushConnection
from session_sync.git.network.transport import Transport
from session_sync.git.objects import ObjectID
from session_sync.git.pack import check_total, make_entry
from session_sync.git.tree import walk_tree
from session_sync.i18n.messages import tr
from session_sync.system.files import make_private_folder

T = TypeVar("T")


class _TipUnknownError(Exception):
    """The server has pruned the commit that we hold."""


class NetworkBranch(Branch):
    """A `NetworkBranch` reads from and pushes to one branch on an SSH or HTTPS git server.

    Objects are read from the *mirror*, a local cache of the files of the branch's newest commit, which each fetch
    updates. The *transport* makes the connections. An *exchange* is one conversation with the server.
    """

    def __init__(
        self, address: Address, name: str, cache_folder: Path, options: RemoteOptions, settings: GitSettings
    ) -> None:
        super().__init__(address, name, cache_folder, options)
        self._mirror = Mirror(cache_folder, options.max_bytes)
        self._transport = _transport_class(address)(address, options, settings, cache_folder)
        self._ref = Ref(b"refs/heads/" + name.encode())
        self._path = address.path.encode()
        self._has_cleared_mirror = False
        self._push_connection: PushConnection | None = None
        self._last_refs: Mapping[Ref, ObjectID | None] = {}

    def tips(self) -> dict[str, ObjectID]:
        """Map the name of each branch on the git server to its tip.

        Version 0 of git's protocol is used, because in that version the server lists its refs without being asked.
        """
        return _branch_tips(self._list_refs(protocol_version=0).refs)

    def fetch(self, on_new_tip: Callable[[], None] | None = None) -> ObjectID | None:
        return with_retries(lambda: self._fetch(on_new_tip))

    def branches(self) -> Iterable[str]:
        """Return the names of the branches that the server listed during the last fetch, without connecting again."""
        return _branch_tips(self._last_refs)

    def fetch_before_push(self) -> ObjectID | None:
        """Return the current tip as `fetch` does, but save a connection for a caller that will probably push next.

        A server lists its refs at the start of a push. So open the push's connection now, and look at that list. If the
        branch is still at the mirror's tip, there is nothing to fetch, and the connection stays open for the push.
        """
        self._close_push_connection()
        if cached_tip := self._mirror.tip:
            try:
                self._push_connection = with_retries(lambda: PushConnection(self._transport))
            except UserError as error:
                # With these three errors, a fetch would fail too. Any other error may only mean that this login cannot
                # push, so go on to an ordinary fetch.
                if error.code in (Code.REMOTE_UNREACHABLE, Code.REMOTE_STALLED, Code.RATE_LIMITED):
                    raise
            if self._push_connection and self._push_connection.refs.get(self._ref) == cached_tip:
                self._last_refs = self._push_connection.refs
                return cached_tip
        return self.fetch()

    def known_tip(self) -> ObjectID | None:
        return self._mirror.tip

    def check_write_access(self) -> None:
        # Check that the repository uses SHA-1. Ask in version 2 of git's protocol, because an empty repository reports
        # its hash function only in that version.
        self._require_sha1(self._list_refs(protocol_version=2).object_format)
        # Start a push that changes no ref. The server refuses even that if this login may not write.
        self._new_push().send(lambda _: {}, {})

    def is_public(self) -> bool:
        return with_retries(self._transport.is_public)

    def expect_push(self) -> None:
        self._transport.expect_push()

    def delete(self) -> None:
        """Delete the branch on the git server, if it exists, and clear the mirror."""

        # In git's protocol, setting a ref to the all-zero id deletes it. The push sends no objects.
        def deletion(refs: dict[Ref, ObjectID]) -> dict[Ref, ObjectID]:
            return {self._ref: ZERO_SHA} if self._ref in refs else {}

        self._new_push().send(deletion, {})
        self._mirror.clear()

    def close(self) -> None:
        """End any running exchange, and close all connections and the file of staged objects."""
        self._close_push_connection()
        self._transport.end()
        self._transport.close()
        self._mirror.close()

    def _list_refs(self, *, protocol_version: int) -> LsRemoteResult:
        """Ask the git server for its refs, in the given version of git's protocol. Retry if it is unreachable."""
        return with_retries(
            lambda: self._exchange(lambda client: client.get_refs(self._path, protocol_version=protocol_version))
        )

    def _exchange(self, work: Callable[[GitClient], T]) -> T:
        """Run `work` as one conversation with the git server, and return its result.

        The transport allows one conversation at a time, so a connection that waits for a push is closed first.
        """
        self._close_push_connection()
        return self._transport.exchange(work)

    def _new_push(self) -> Push:
        """Return a new `Push`, which takes over any connection that `fetch_before_push` left open."""
        opened, self._push_connection = self._push_connection, None
        return Push(self._transport, self._mirror, self._ref, opened)

    def _close_push_connection(self) -> None:
        """Close the connection that `fetch_before_push` left open for a push, if that connection is still unused."""
        opened, self._push_connection = self._push_connection, None
        if opened:
            opened.close()

    def _fetch(self, on_new_tip: Callable[[], None] | None) -> ObjectID | None:
        """Bring the mirror up to date, and return the tip, or None if the server has no such branch.

        `Haves` tells the server what the mirror holds, so that the server sends only the differences. A KeyError means
        that a difference refers to an object that the mirror lacks. The mirror is then cleared and downloaded anew.

        `shallow` names the commit that we hold without its parents. `on_new_tip` is called just before the first
        download starts.
        """
        cached_tip = self._mirror.tip
        common_commits = [cached_tip] if cached_tip else []
        try:
            try:
                return self._download(cached_tip, Haves(common_commits, shallow=cached_tip), on_new_tip)
            except _TipUnknownError:
                # The server no longer has our cached commit, usually because the git history was truncated, and would
                # send every file again. To avoid that, tell the server the ids of all objects in the mirror.
                return self._download(cached_tip, Haves(self._mirror.ids()[:MAX_HAVES], shallow=None))
        except KeyError:
            self._mirror.clear()
            try:
                return self._download(None, Haves([], shallow=None))
            except KeyError:
                cause = tr("the data that it sent is incomplete")
                raise remote_errors.bad_response(self.address.display_name, cause) from None

    def _download(
        self, cached_tip: ObjectID | None, haves: Haves, on_new_tip: Callable[[], None] | None = None
    ) -> ObjectID | None:
        """Download the server's tip into the mirror, unless it is `cached_tip`, and return the tip.

        `haves` tells the server which objects we already hold. If `haves` names a commit that the server does not know,
        raise `_TipUnknownError` as soon as data arrives. `on_new_tip` is called just before a download starts. If the
        server has no such branch, clear the mirror and return None.
        """
        tip: ObjectID | None = None

        def wants(refs: Mapping[Ref, ObjectID], depth: int | None = None) -> list[ObjectID]:
            """Return the commits to download. dulwich calls this function with the server's refs."""
            nonlocal tip
            tip = refs.get(self._ref)
            self._last_refs = refs
            if not tip or tip == cached_tip:
                return []
            if on_new_tip:
                on_new_tip()
            return [tip]

        def stop_if_server_lacks_our_tip() -> None:
            # `shallow` is our cached commit, and `acknowledged` says that the server has that commit too.
            if haves.shallow and not haves.acknowledged:
                raise _TipUnknownError

        make_private_folder(self._cache_folder)
        with tempfile.TemporaryFile(dir=self._cache_folder) as pack:
            # A depth of 1 asks for the newest commit only, without the git history.
            self._fetch_pack(pack, wants, haves, stop_if_server_lacks_our_tip, depth=1, protocol_version=0)
            if tip and tip != cached_tip:
                self._mirror.store_pack(pack.fileno())
                self._adopt_tip(tip)
        if not tip:
            self._mirror.clear()
        return tip

    def _fetch_pack(
        self, pack: Any, wants: Any, haves: Haves, on_data: Callable[[], None], **fetch_options: Any
    ) -> None:
        """Download a git pack into the open file `pack`.

        `wants` is a function that picks the commits to download from the server's refs, and `haves` lists the objects
        that we already hold. `on_data` is called whenever data arrives, and may raise an error to stop the download.
        """

        def write_data(data: bytes) -> int:
            on_data()
            check_total(pack.tell(), self._options.max_bytes)
            # Data has arrived, so restart the timeout.
            self._transport.note_activity()
            self._options.progress(tr("Downloading"), pack.tell(), None)
            return int(pack.write(data))

        def fetch(client: GitClient) -> None:
            result = client.fetch_pack(
                self._path, wants, haves, write_data, lambda _: self._transport.note_activity(), **fetch_options
            )
            self._require_sha1(result.object_format)
            # A "dumb" server only serves static files. We cannot use it, and report that it has no repository.
            if is_dumb_http_server(client):
                raise remote_errors.missing(self.address.text)

        self._exchange(fetch)
        pack.flush()

    def _require_sha1(self, object_format: str | None) -> None:
        """Raise `UserError` if the server says that the repository uses another hash function than SHA-1."""
        if object_format not in (None, "sha1"):
            raise remote_errors.unsupported_hash(self.address.text)

    def _adopt_tip(self, tip: ObjectID) -> None:
        """Record `tip` as the mirror's tip, and now and then delete the cached objects that `tip` does not use."""
        # Trimming reads every folder of the commit, which is too slow to do each time. It is always done where
        # strangers could fill our disk, and for a commit without parents, which a truncation leaves.
        strangers_can_push = bool(self._options.max_bytes)  # Only a share's relay has a size limit.
        is_one_in_sixteen = tip.startswith(b"0")  # A commit id is a hash in hexadecimal digits.
        if strangers_can_push or is_one_in_sixteen or not self.commit(tip).parents:
            self._trim_mirror(tip)
        self._mirror.set_tip(tip)

    def _trim_mirror(self, tip: ObjectID) -> None:
        """Delete all objects from the mirror except the commit `tip` and its folders and files."""
        keep = {tip}
        for _ in walk_tree(self, self.commit(tip).tree, keep):  # The walk adds every id to `keep`.
            pass
        self._mirror.keep_only(keep)

    def load(self, oid: ObjectID, limit: int | None = None) -> tuple[int, bytes]:
        """Return an object's (kind, content) from the mirror. Raise KeyError if it is missing or damaged there."""
        try:
            return self._mirror.load(oid, limit)
        except TooLargeError:
            raise  # This is a `MalformedError` too, but the object must not count as missing.
        except MalformedError:
            raise KeyError(oid) from None

    def _share_staging(self) -> dict[ObjectID, Any]:
        return self._mirror.share_with_workers()

    def _store_staged(self, oid: ObjectID, kind: int, data: bytes) -> None:
        self._mirror.stage(oid, make_entry(kind, data))

    def _raise_if_loss_is_explained(self) -> None:
        """Assume that a git object is unreadable because the mirror is damaged, and make the caller fetch everything.

        This clears the mirror and raises `StaleBranchError`, but only once. If an object is unreadable even after a
        full fetch, the mirror is not the cause, and this method returns.
        """
        if not self._has_cleared_mirror:
            self._has_cleared_mirror = True
            self._mirror.clear()
            raise remote_errors.StaleBranchError

    def _push(self, expected: ObjectID | None, new: ObjectID, objects: Bases, *, drops_history: bool) -> None:
        """Send the objects, move the branch from `expected` to `new`, and update the mirror.

        Raise `StaleBranchError` if another push came first. `drops_history` is unused, since we cannot prune a server.
        """

        def update_if_unmoved(refs: dict[Ref, ObjectID]) -> dict[Ref, ObjectID]:
            # dulwich always force-pushes, so we check here that nobody else has moved the branch. The branch is already
            # at `new` if an earlier attempt succeeded but its answer was lost.
            if refs.get(self._ref) not in (expected, new):
                raise remote_errors.StaleBranchError
            return {self._ref: new}

        self._new_push().send(update_if_unmoved, objects)
        self._mirror.adopt_staged(objects)
        self._adopt_tip(new)

    def _newest_commits(self, tip: ObjectID, count: int) -> list[Commit]:
        """Return up to `count` commits, from `tip` back along first parents.

        The mirror may hold only the tip, so the older commits are downloaded first.
        """
        if count > 1 and self.commit(tip).parents:
            with_retries(lambda: self._download_commits(tip, count))
        try:
            return list(first_parent_history(tip, count, lambda oid: parse_commit(self.load(oid)[1])))
        except KeyError:
            raise remote_errors.StaleBranchError from None

    def _download_commits(self, tip: ObjectID, count: int) -> None:
        """Download the newest `count` commits, without their files. Raise `StaleBranchError` if the tip has moved."""

        def wants(refs: Mapping[Ref, ObjectID], depth: int | None = None) -> list[ObjectID]:
            if refs.get(self._ref) != tip:
                raise remote_errors.StaleBranchError
            return [tip]

        with tempfile.TemporaryFile(dir=self._cache_folder) as pack:
            # Tell the server that we hold `tip` without its parents. The filter "tree:0" leaves out folders and files.
            haves = Haves([tip], shallow=tip)
            self._fetch_pack(pack, wants, haves, lambda: None, depth=count, filter_spec=b"tree:0", protocol_version=2)
            self._mirror.store_commits(pack.fileno())

    def prune_dropped(self) -> PruneLeftovers:
        """Delete from the mirror everything that its tip does not use. We cannot delete objects on the git server."""
        if tip := self._mirror.tip:
            self._trim_mirror(tip)
        return PruneLeftovers()


def _branch_tips(refs: Mapping[Ref, ObjectID | None]) -> dict[str, ObjectID]:
    """Map the short name of each branch among a server's refs to the branch's tip."""
    branch_refs = {ref.decode(errors="replace"): tip for ref, tip in refs.items() if ref.startswith(b"refs/heads/")}
    return {ref.removeprefix("refs/heads/"): tip for ref, tip in branch_refs.items() if tip}


def _transport_class(address: Address) -> type[Transport]:
    if address.scheme == "ssh":
        from session_sync.git.network.ssh import SshTransport

        return SshTransport
    from session_sync.git.network.http import HttpTransport

    return HttpTransport
