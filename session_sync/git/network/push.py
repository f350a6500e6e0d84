"""One push to a server: changed files as thin deltas, new ones as the cache holds them."""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress

from dulwich.client import GitClient
from dulwich.errors import SendPackError
from dulwich.pack import REF_DELTA, UnpackedObject
from dulwich.refs import Ref

from session_sync.errors.exceptions import MalformedError, UserError
from session_sync.git import remote_errors
from session_sync.git.branch import with_retries
from session_sync.git.internals import precompressed
from session_sync.git.network.mirror import Mirror
from session_sync.git.network.transport import Transport
from session_sync.git.objects import BLOB, ObjectID, make_delta, object_id
from session_sync.git.pack import make_entry

Refs = dict[Ref, ObjectID]

# Git explodes a pack of fewer objects than this, and then searches the loose files for deltas on
# every first fetch. A large push is filled up to the limit with tiny blobs, so that it stays packed.
_UNPACK_LIMIT = 100
_WORTH_KEEPING_PACKED_BYTES = 512 << 10
_SLICE_BYTES = 64 << 10
_LOST_RACE = re.compile(r"failed to (update|lock)|cannot lock|incorrect old value|already exists|stale info|TF401028")
_NOT_UNPACKED = "the server could not unpack it"


class PushConnection:
    """A push that has heard the server's refs, and waits to be told what to send."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._advertised = Future[Refs]()
        self._changes = Future[Refs]()
        self._pack: tuple[int, Iterator[UnpackedObject]] = 0, iter(())
        self.said = bytearray()
        """The words of the server's hooks."""
        try:
            self._outcome = transport.begin(self._converse)
            self.refs = transport.wait_for(self._advertised, self._outcome)
        except BaseException:
            self._changes.cancel()
            transport.end()
            raise

    def send(self, changes: Refs, count: int, records: Iterator[UnpackedObject], size: int) -> dict[bytes, str | None]:
        """Return the server's reason for refusing each ref, which dulwich reports without raising."""
        self._pack = count, records
        self._changes.set_result(changes)
        try:
            return self._transport.wait_for(self._outcome, upload_bytes=size)
        finally:
            self._transport.end()

    def close(self) -> None:
        """End it without a push, unless one was made."""
        if not self._changes.done():
            with suppress(UserError):
                self.send({}, 0, iter(()), 0)

    def _converse(self, client: GitClient) -> dict[bytes, str | None]:
        def wait_for_changes(refs: Refs) -> Refs:
            self._advertised.set_result(refs)
            return self._changes.result()

        path = self._transport.address.path.encode()
        try:
            return client.send_pack(path, wait_for_changes, lambda *_, **__: self._pack, self._hear).ref_status or {}
        except SendPackError:
            return dict.fromkeys(self._changes.result(), _NOT_UNPACKED)

    def _hear(self, words: bytes) -> None:
        self._transport.still_alive()
        self.said += words


class Push:
    def __init__(self, transport: Transport, mirror: Mirror, ref: Ref, opened: PushConnection | None = None) -> None:
        """The first attempt uses the connection that is `opened` already, if there is one."""
        self._transport = transport
        self._mirror = mirror
        self._ref = ref
        self._opened = opened
        self._said = bytearray()
        self._uploads = 0

    def send(self, choose: Callable[[Refs], Refs], objects: dict[ObjectID, ObjectID | None]) -> None:
        """`choose` sees the server's refs and answers with the changes; `objects` map to their bases."""
        # Deltas are made first: some hosts drop a push whose body pauses.
        deltas = {name: entry for name, base in objects.items() if base and (entry := self._delta(name, base))}
        whole = sum(self._mirror.staged_size(name) for name in objects if name not in deltas)
        filler = _filler(_UNPACK_LIMIT - len(objects)) if whole > _WORTH_KEEPING_PACKED_BYTES else {}
        names = list({**objects, **filler})
        try:
            refusal = with_retries(lambda: self._attempt(choose, names, {**filler, **deltas}))
        except remote_errors.OfflineError as fault:
            raise (
                remote_errors.UploadFailedError(self._transport.address.place, fault.cause)
                if self._uploads > 1
                else fault
            ) from None
        if refusal == _NOT_UNPACKED and deltas and b"maximum allowed size" not in self._said:
            refusal = with_retries(lambda: self._attempt(choose, names, filler))
        if refusal:
            cause = self._transport.quote(f"{self._said.decode(errors='replace')} ({refusal})")
            if _LOST_RACE.search(refusal):
                raise remote_errors.StaleBranchError(cause)
            raise remote_errors.PushRejectedError(self._transport.address.place, cause)

    def _attempt(
        self, choose: Callable[[Refs], Refs], names: list[ObjectID], ready: dict[ObjectID, bytes]
    ) -> str | None:
        """Return the server's reason for refusing, or None if it took the push."""
        connection, self._opened = self._opened or PushConnection(self._transport), None
        self._said = connection.said
        size = sum(len(ready[name]) if name in ready else self._mirror.staged_size(name) for name in names)
        try:
            refusals = connection.send(choose(connection.refs), len(names), self._records(names, ready), size)
        finally:
            connection.close()
        return refusals.get(self._ref)

    def _records(self, names: list[ObjectID], ready: dict[ObjectID, bytes]) -> Iterator[UnpackedObject]:
        self._uploads += 1
        for done, name in enumerate(names):
            self._transport.access.progress("Uploading", done, len(names))
            yield precompressed(name, self._slices(ready.get(name) or self._mirror.entry(name)))

    def _slices(self, entry: bytes) -> Iterator[bytes]:
        for start in range(0, len(entry), _SLICE_BYTES):
            self._transport.still_alive()
            yield entry[start : start + _SLICE_BYTES]

    def _delta(self, identity: ObjectID, base: ObjectID) -> bytes | None:
        with suppress(KeyError, MalformedError):
            (kind, old), (_, new) = self._mirror.load(base), self._mirror.load(identity)
            if object_id(kind, old) == base and len(delta := make_delta(old, new)) < len(new):
                return make_entry(REF_DELTA, delta, base)
        return None


def _filler(count: int) -> dict[ObjectID, bytes]:
    contents = [b"%d\n" % number for number in range(count)]
    return {object_id(BLOB, content): make_entry(BLOB, content) for content in contents}
