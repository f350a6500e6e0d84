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
from session_sync.system.files import make_private_folder

T = TypeVar("T")


class _TipUnknownError(Exception):
    """The server has pruned the commit that we hold."""


class NetworkBranch(Branch):
    """A branch on a git server. Its objects are read from a local mirror of the tip, which fetches keep current."""

    def __init__(
        self, address: Address, name: str, cache_folder: Path, options: RemoteOptions, settings: GitSettings
    ) -> None:
        super().__init__(address, name, cache_folder, options)
        self._mirror = Mirror(cache_folder, options.max_bytes)
        self._transport = _transport_class(address)(address, options, settings, cache_folder)
        self._ref = Ref(b"refs/heads/" + name.encode())
        self._path = address.path.encode()
        self._has_cleared_mirror = False
        self._opened_push: PushConnection | None = None
        self._last_refs: Mapping[Ref, ObjectID | None] = {}

    def tips(self) -> dict[str, ObjectID]:
        return _branch_tips(self._list_refs(protocol_version=0).refs)

    def fetch(self, on_new_tip: Callable[[], None] | None = None) -> ObjectID | None:
        return with_retries(lambda: self._fetch(on_new_tip))

    def branches(self) -> Iterable[str]:
        return _branch_tips(self._last_refs)

    def fetch_before_push(self) -> ObjectID | None:
        """Return the current tip as `fetch` does, but open the connection for a push first.

        A push begins with the server's list of refs. If the branch is still at our cached tip, nothing has to be
        fetched, and the push reuses the connection.
        """
        self._close_opened_push()
        if cached_tip := self._mirror.tip:
            try:
                self._opened_push = with_retries(lambda: PushConnection(self._transport))
            except UserError as error:
                # After any other failure, this login may still be able to read.
                if error.code in (Code.REMOTE_UNREACHABLE, Code.REMOTE_STALLED, Code.RATE_LIMITED):
                    raise
            if self._opened_push and self._opened_push.refs.get(self._ref) == cached_tip:
                self._last_refs = self._opened_push.refs
                return cached_tip
        return self.fetch()

    def known_tip(self) -> ObjectID | None:
        return self._mirror.tip

    def check_write_access(self) -> None:
        # An empty repository reports its hash function only in protocol version 2.
        self._check_hash(self._list_refs(protocol_version=2).object_format)
        self._new_push().send(lambda _: {}, {})  # This push changes no ref.

    def is_public(self) -> bool:
        return with_retries(self._transport.is_public)

    def expect_push(self) -> None:
        self._transport.expect_push()

    def delete(self) -> None:
        def deletion(refs: dict[Ref, ObjectID]) -> dict[Ref, ObjectID]:
            return {self._ref: ZERO_SHA} if self._ref in refs else {}

        self._new_push().send(deletion, {})
        self._mirror.clear()

    def close(self) -> None:
        self._close_opened_push()
        self._transport.end()
        self._transport.close()
        self._mirror.close()

    def _list_refs(self, *, protocol_version: int) -> LsRemoteResult:
        return with_retries(
            lambda: self._exchange(lambda client: client.get_refs(self._path, protocol_version=protocol_version))
        )

    def _exchange(self, work: Callable[[GitClient], T]) -> T:
        """Run `work` on a new connection. Any open push is closed first, as only one exchange can run at a time."""
        self._close_opened_push()
        return self._transport.exchange(work)

    def _new_push(self) -> Push:
        """Return a push, and hand it the connection that `fetch_before_push` left open, if there is one."""
        opened, self._opened_push = self._opened_push, None
        return Push(self._transport, self._mirror, self._ref, opened)

    def _close_opened_push(self) -> None:
        opened, self._opened_push = self._opened_push, None
        if opened:
            opened.close()

    def _fetch(self, on_new_tip: Callable[[], None] | None) -> ObjectID | None:
        """Bring the mirror up to date, and return the tip, or None if the server has no such branch.

        If the pack needs an object that the mirror lacks, the mirror is cleared and everything is downloaded.
        """
        cached_tip = self._mirror.tip
        common_commits = [cached_tip] if cached_tip else []
        try:
            try:
                return self._download(cached_tip, Haves(common_commits, shallow=cached_tip), on_new_tip)
            except _TipUnknownError:
                # After a truncation we share no commit with the server, but git accepts "have" lines for files too.
                return self._download(cached_tip, Haves(self._mirror.ids()[:MAX_HAVES], shallow=None))
        except KeyError:
            self._mirror.clear()
            try:
                return self._download(None, Haves([], shallow=None))
            except KeyError:
                raise remote_errors.bad_response(self.address.display_name, "its pack is incomplete") from None

    def _download(
        self, cached_tip: ObjectID | None, haves: Haves, on_new_tip: Callable[[], None] | None = None
    ) -> ObjectID | None:
        """Download the server's tip into the mirror, unless it is `cached_tip`, and return it.

        If the server has no such branch, clear the mirror and return None.
        """
        tip: ObjectID | None = None

        def wants(refs: Mapping[Ref, ObjectID], depth: int | None = None) -> list[ObjectID]:
            nonlocal tip
            tip = refs.get(self._ref)
            self._last_refs = refs
            if not tip or tip == cached_tip:
                return []
            if on_new_tip:
                on_new_tip()
            return [tip]

        def check_tip_is_shared() -> None:
            if haves.shallow and not haves.acknowledged:
                raise _TipUnknownError

        make_private_folder(self._cache_folder)
        with tempfile.TemporaryFile(dir=self._cache_folder) as pack:
            self._fetch_pack(pack, wants, haves, check_tip_is_shared, depth=1, protocol_version=0)
            if tip and tip != cached_tip:
                self._mirror.store_pack(pack.fileno())
                self._adopt_tip(tip)
        if not tip:
            self._mirror.clear()
        return tip

    def _fetch_pack(
        self, pack: Any, wants: Any, haves: Haves, on_data: Callable[[], None], **fetch_options: Any
    ) -> None:
        """Download a pack into the open file `pack`.

        `wants` picks the commits from the server's refs. `on_data` is called before each chunk is written, and may
        raise an error to stop the download.
        """

        def write_chunk(data: bytes) -> int:
            on_data()
            check_total(pack.tell(), self._options.max_bytes)
            self._transport.note_activity()
            self._options.progress("Downloading", pack.tell(), None)
            return int(pack.write(data))

        def fetch(client: GitClient) -> None:
            result = client.fetch_pack(
                self._path, wants, haves, write_chunk, lambda _: self._transport.note_activity(), **fetch_options
            )
            self._check_hash(result.object_format)
            if is_dumb_http_server(client):
                raise remote_errors.missing(self.address.text)

        self._exchange(fetch)
        pack.flush()

    def _check_hash(self, object_format: str | None) -> None:
        """Raise `UserError` if the server says that the repository uses another hash function than SHA-1."""
        if object_format not in (None, "sha1"):
            raise remote_errors.unsupported(self.address.text, "uses SHA-256")

    def _adopt_tip(self, tip: ObjectID) -> None:
        """Record `tip` as the mirror's tip, and now and then delete the objects that it no longer needs."""
        # A sweep reads every folder, so it runs only for one commit in sixteen, and after the history was truncated.
        # Where strangers can push, which `max_bytes` indicates, it always runs so that nothing piles up.
        if self._options.max_bytes or tip.startswith(b"0") or not self.commit(tip).parents:
            self._sweep(tip)
        self._mirror.set_tip(tip)

    def _sweep(self, tip: ObjectID) -> None:
        """Delete all objects from the mirror except the commit `tip` and its folders and files."""
        keep = {tip}
        for _ in walk_tree(self, self.commit(tip).tree, keep):  # The walk adds every id to `keep`.
            pass
        self._mirror.keep_only(keep)

    def load(self, oid: ObjectID, limit: int | None = None) -> tuple[int, bytes]:
        try:
            return self._mirror.load(oid, limit)
        except TooLargeError:
            raise
        except MalformedError:
            raise KeyError(oid) from None

    def _store_staged(self, oid: ObjectID, kind: int, data: bytes) -> None:
        self._mirror.stage(oid, make_entry(kind, data))

    def _handle_missing_object(self) -> None:
        """On the first call, clear the mirror and raise `StaleBranchError`, so that the caller fetches everything."""
        if not self._has_cleared_mirror:
            self._has_cleared_mirror = True
            self._mirror.clear()
            raise remote_errors.StaleBranchError

    def _push(self, expected: ObjectID | None, new: ObjectID, objects: Bases, *, drops_history: bool) -> None:
        def update_if_unmoved(refs: dict[Ref, ObjectID]) -> dict[Ref, ObjectID]:
            # dulwich itself would overwrite anything. The server checks the old id again under its lock.
            if refs.get(self._ref) not in (expected, new):
                raise remote_errors.StaleBranchError
            return {self._ref: new}

        self._new_push().send(update_if_unmoved, objects)
        self._mirror.keep_staged(objects)
        self._adopt_tip(new)

    def _newest_commits(self, tip: ObjectID, count: int) -> list[Commit]:
        if count > 1 and self.commit(tip).parents:
            with_retries(lambda: self._deepen(tip, count))
        try:
            return list(first_parent_history(tip, count, lambda oid: parse_commit(self.load(oid)[1])))
        except KeyError:
            raise remote_errors.StaleBranchError from None

    def _deepen(self, tip: ObjectID, count: int) -> None:
        """Download the newest `count` commits, without their files. Raise `StaleBranchError` if the tip has moved."""

        def wants(refs: Mapping[Ref, ObjectID], depth: int | None = None) -> list[ObjectID]:
            if refs.get(self._ref) != tip:
                raise remote_errors.StaleBranchError
            return [tip]

        with tempfile.TemporaryFile(dir=self._cache_folder) as pack:
            haves = Haves([tip], shallow=tip)
            self._fetch_pack(pack, wants, haves, lambda: None, depth=count, filter_spec=b"tree:0", protocol_version=2)
            self._mirror.store_commits(pack.fileno())

    def prune_dropped(self) -> PruneLeftovers:
        """Delete from the mirror the commits that were fetched for the truncation. We cannot prune the server."""
        if tip := self._mirror.tip:
            self._sweep(tip)
        return PruneLeftovers()


def _branch_tips(refs: Mapping[Ref, ObjectID | None]) -> dict[str, ObjectID]:
    """Return the tip of each branch among a server's refs, by the branch's short name."""
    branch_refs = {ref.decode(errors="replace"): tip for ref, tip in refs.items() if ref.startswith(b"refs/heads/")}
    return {ref.removeprefix("refs/heads/"): tip for ref, tip in branch_refs.items() if tip}


def _transport_class(address: Address) -> type[Transport]:
    if address.scheme == "ssh":
        from session_sync.git.network.ssh import SshTransport

        return SshTransport
    from session_sync.git.network.http import HttpTransport

    return HttpTransport
