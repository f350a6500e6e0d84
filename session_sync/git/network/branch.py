"""A branch on an SSH or HTTPS server, with thin deltas both ways."""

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
from session_sync.git.internals import MOST_CLAIMS, Claims, is_dumb_http_server
from session_sync.git.network.mirror import Mirror
from session_sync.git.network.push import Push, PushConnection
from session_sync.git.network.transport import Transport
from session_sync.git.objects import ObjectID
from session_sync.git.pack import check_total, make_entry
from session_sync.git.tree import walk_tree
from session_sync.system.files import make_private_folder

T = TypeVar("T")


class _TipUnknown(Exception):
    """The server has pruned the commit that we hold."""


class NetworkBranch(Branch):
    def __init__(self, address: Address, name: str, folder: Path, access: RemoteOptions, settings: GitSettings) -> None:
        super().__init__(address, name, folder, access)
        self._mirror = Mirror(folder, access.most_bytes)
        self._transport = _transport_for(address)(address, access, settings, folder)
        self._ref = Ref(b"refs/heads/" + name.encode())
        self._path = address.path.encode()
        self._was_cleared = False
        self._opened_push: PushConnection | None = None
        self._last_refs: Mapping[Ref, ObjectID | None] = {}

    def tips(self) -> dict[str, ObjectID]:
        return _heads(self._list_refs(protocol_version=0).refs)

    def fetch(self, on_news: Callable[[], None] | None = None) -> ObjectID | None:
        return with_retries(lambda: self._fetch(on_news))

    def branches(self) -> Iterable[str]:
        return _heads(self._last_refs)

    def fetch_before_push(self) -> ObjectID | None:
        """A push begins with the server's list of refs. If our tip is in it, nothing has to be fetched."""
        self._close_opened_push()
        if known := self._mirror.tip:
            try:
                self._opened_push = with_retries(lambda: PushConnection(self._transport))
            except UserError as problem:
                # After any other failure, this login may still be able to read.
                if problem.code in (Code.REMOTE_UNREACHABLE, Code.REMOTE_STALLED, Code.RATE_LIMITED):
                    raise
            if self._opened_push and self._opened_push.refs.get(self._ref) == known:
                self._last_refs = self._opened_push.refs
                return known
        return self.fetch()

    def known_tip(self) -> ObjectID | None:
        return self._mirror.tip

    def check_write_access(self) -> None:
        # An empty repository tells its hash function only in protocol version 2.
        self._check_hash(self._list_refs(protocol_version=2).object_format)
        self._new_push().send(lambda _: {}, {})

    def is_public(self) -> bool:
        return with_retries(self._transport.is_public)

    def expect_push(self) -> None:
        self._transport.expect_push()

    def delete(self) -> None:
        self._new_push().send(lambda refs: {self._ref: ZERO_SHA} if self._ref in refs else {}, {})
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
        self._close_opened_push()
        return self._transport.exchange(work)

    def _new_push(self) -> Push:
        opened, self._opened_push = self._opened_push, None
        return Push(self._transport, self._mirror, self._ref, opened)

    def _close_opened_push(self) -> None:
        opened, self._opened_push = self._opened_push, None
        if opened:
            opened.close()

    def _fetch(self, on_news: Callable[[], None] | None) -> ObjectID | None:
        known = self._mirror.tip
        try:
            try:
                return self._download(known, Claims([known] if known else [], known), on_news)
            except _TipUnknown:
                # After a cleanup no commit is common ground, but git takes claims of files too.
                return self._download(known, Claims(self._mirror.ids()[:MOST_CLAIMS], None))
        except KeyError:
            self._mirror.clear()
            try:
                return self._download(None, Claims([], None))
            except KeyError:
                raise remote_errors.bad_response(self.address.place, "its pack is incomplete") from None

    def _download(
        self, known: ObjectID | None, claims: Claims, on_news: Callable[[], None] | None = None
    ) -> ObjectID | None:
        tip: ObjectID | None = None

        def wants(refs: Mapping[Ref, ObjectID], depth: int | None = None) -> list[ObjectID]:
            nonlocal tip
            tip, self._last_refs = refs.get(self._ref), refs
            if not tip or tip == known:
                return []
            if on_news:
                on_news()
            return [tip]

        def check_common_ground() -> None:
            if claims.shallow and not claims.acknowledged:
                raise _TipUnknown

        make_private_folder(self._folder)
        with tempfile.TemporaryFile(dir=self._folder) as pack:
            self._fetch_pack(pack, wants, claims, check_common_ground, depth=1, protocol_version=0)
            if tip and tip != known:
                self._mirror.take_pack(pack.fileno())
                self._settle_on(tip)
        if not tip:
            self._mirror.clear()
        return tip

    def _fetch_pack(self, pack: Any, wants: Any, claims: Claims, on_data: Callable[[], None], **options: Any) -> None:
        def take(data: bytes) -> int:
            on_data()
            check_total(pack.tell(), self._access.most_bytes)
            self._transport.still_alive()
            self._access.progress("Downloading", pack.tell(), None)
            return int(pack.write(data))

        def fetch(client: GitClient) -> None:
            result = client.fetch_pack(
                self._path, wants, claims, take, lambda _: self._transport.still_alive(), **options
            )
            self._check_hash(result.object_format)
            if is_dumb_http_server(client):
                raise remote_errors.missing(self.address.text)

        self._exchange(fetch)
        pack.flush()

    def _check_hash(self, object_format: str | None) -> None:
        if object_format not in (None, "sha1"):
            raise remote_errors.unsupported(self.address.text, "uses SHA-256")

    def _settle_on(self, tip: ObjectID) -> None:
        # A sweep reads every folder, so it is left to one commit in sixteen, and to a history that was cut.
        # Where strangers can push, nothing may pile up.
        if self._access.most_bytes or tip.startswith(b"0") or not self.commit(tip).parents:
            self._sweep(tip)
        self._mirror.settle_on(tip)

    def _sweep(self, tip: ObjectID) -> None:
        keep = {tip}
        for _ in walk_tree(self, self.commit(tip).tree, keep):
            pass
        self._mirror.keep_only(keep)

    def load(self, identity: ObjectID, limit: int | None = None) -> tuple[int, bytes]:
        try:
            return self._mirror.load(identity, limit)
        except TooLargeError:
            raise
        except MalformedError:
            raise KeyError(identity) from None

    def _store(self, identity: ObjectID, kind: int, data: bytes) -> None:
        self._mirror.stage(identity, make_entry(kind, data))

    def _recover_from_loss(self) -> None:
        if not self._was_cleared:
            self._was_cleared = True
            self._mirror.clear()
            raise remote_errors.StaleBranchError

    def _push(self, expected: ObjectID | None, new: ObjectID, objects: Bases, *, drops_history: bool) -> None:
        def lease(refs: dict[Ref, ObjectID]) -> dict[Ref, ObjectID]:
            # dulwich itself would overwrite anything. The server checks the old id again under its lock.
            if refs.get(self._ref) not in (expected, new):
                raise remote_errors.StaleBranchError
            return {self._ref: new}

        self._new_push().send(lease, objects)
        self._mirror.keep_staged(objects)
        self._settle_on(new)

    def _newest_commits(self, tip: ObjectID, count: int) -> list[Commit]:
        if count > 1 and self.commit(tip).parents:
            with_retries(lambda: self._deepen(tip, count))
        try:
            return list(first_parent_history(tip, count, lambda name: parse_commit(self.load(name)[1])))
        except KeyError:
            raise remote_errors.StaleBranchError from None

    def _deepen(self, tip: ObjectID, count: int) -> None:
        def wants(refs: Mapping[Ref, ObjectID], depth: int | None = None) -> list[ObjectID]:
            if refs.get(self._ref) != tip:
                raise remote_errors.StaleBranchError
            return [tip]

        with tempfile.TemporaryFile(dir=self._folder) as pack:
            options = {"depth": count, "filter_spec": b"tree:0", "protocol_version": 2}
            self._fetch_pack(pack, wants, Claims([tip], tip), lambda: None, **options)
            self._mirror.take_commits(pack.fileno())

    def free_what_was_dropped(self) -> PruneLeftovers:
        """Only the commits that were fetched for the cut are ours to drop."""
        if tip := self._mirror.tip:
            self._sweep(tip)
        return PruneLeftovers()


def _heads(refs: Mapping[Ref, ObjectID | None]) -> dict[str, ObjectID]:
    named = {ref.decode(errors="replace"): tip for ref, tip in refs.items() if ref.startswith(b"refs/heads/")}
    return {ref.removeprefix("refs/heads/"): tip for ref, tip in named.items() if tip}


def _transport_for(address: Address) -> type[Transport]:
    if address.scheme == "ssh":
        from session_sync.git.network.ssh import SshTransport

        return SshTransport
    from session_sync.git.network.http import HttpTransport

    return HttpTransport
