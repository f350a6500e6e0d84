"""One push to a server: changed files as thin deltas, new ones as the cache holds them."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from dulwich.errors import SendPackError
from dulwich.pack import REF_DELTA, UnpackedObject
from dulwich.refs import Ref

from session_sync.errors import Malformed
from session_sync.git import faults
from session_sync.git.branch import with_retries
from session_sync.git.internals import ready_made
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


class Push:
    def __init__(self, transport: Transport, mirror: Mirror, ref: Ref) -> None:
        self._transport = transport
        self._mirror = mirror
        self._ref = ref
        self._said = bytearray()
        self._uploads = 0

    def send(self, choose: Callable[[Refs], Refs], objects: dict[ObjectID, ObjectID | None]) -> None:
        """`choose` sees the server's refs and answers with the changes; `objects` map to their bases."""
        # Deltas are made first: some hosts drop a push whose body pauses.
        deltas = {name: entry for name, base in objects.items() if base and (entry := self._delta(name, base))}
        whole = sum(self._mirror.size(name) for name in objects if name not in deltas)
        filler = _filler(_UNPACK_LIMIT - len(objects)) if whole > _WORTH_KEEPING_PACKED_BYTES else {}
        names = list({**objects, **filler})
        try:
            refusal = with_retries(lambda: self._attempt(choose, names, {**filler, **deltas}))
        except faults.Offline as fault:
            raise (
                faults.UploadBroke(self._transport.address.place, fault.cause) if self._uploads > 1 else fault
            ) from None
        if refusal == _NOT_UNPACKED and deltas and b"maximum allowed size" not in self._said:
            refusal = with_retries(lambda: self._attempt(choose, names, filler))
        if refusal:
            cause = self._transport.quote(f"{self._said.decode(errors='replace')} ({refusal})")
            if _LOST_RACE.search(refusal):
                raise faults.Stale(cause)
            raise faults.PushRejected(self._transport.address.place, cause)

    def _attempt(
        self, choose: Callable[[Refs], Refs], names: list[ObjectID], ready: dict[ObjectID, bytes]
    ) -> str | None:
        """The server's reason for refusing, which dulwich reports without raising."""
        self._said.clear()
        path = self._transport.address.path.encode()
        size = sum(len(ready[name]) if name in ready else self._mirror.size(name) for name in names)
        with self._transport.exchange(size) as client:
            try:
                result = client.send_pack(
                    path, choose, lambda *_, **__: (len(names), self._records(names, ready)), self._hear
                )
            except SendPackError:
                return _NOT_UNPACKED
            return (result.ref_status or {}).get(self._ref)

    def _records(self, names: list[ObjectID], ready: dict[ObjectID, bytes]) -> Iterator[UnpackedObject]:
        self._uploads += 1
        for done, name in enumerate(names):
            self._transport.access.progress("Uploading", done, len(names))
            yield ready_made(name, self._slices(ready.get(name) or self._mirror.entry(name)))

    def _slices(self, entry: bytes) -> Iterator[bytes]:
        for start in range(0, len(entry), _SLICE_BYTES):
            self._transport.still_alive()
            yield entry[start : start + _SLICE_BYTES]

    def _hear(self, words: bytes) -> None:
        self._transport.still_alive()
        self._said += words

    def _delta(self, identity: ObjectID, base: ObjectID) -> bytes | None:
        with suppress(KeyError, Malformed):
            (kind, old), (_, new) = self._mirror.load(base), self._mirror.load(identity)
            if object_id(kind, old) == base and len(delta := make_delta(old, new)) < len(new):
                return make_entry(REF_DELTA, delta, base)
        return None


def _filler(count: int) -> dict[ObjectID, bytes]:
    contents = [b"%d\n" % number for number in range(count)]
    return {object_id(BLOB, content): make_entry(BLOB, content) for content in contents}
