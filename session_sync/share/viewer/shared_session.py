"""Another person's session, from a relay or a file."""

from collections.abc import Callable, Iterator
from io import BytesIO

from msgspec import Struct

from session_sync.harness.format.history import Attachment
from session_sync.harness.format.rows import Rows, batches, window
from session_sync.share.wire.messages import Parcel, Stream
from session_sync.share.wire.share_file import Bundle
from session_sync.system.threads import in_parallel


class Disclosed(Struct, frozen=True):
    title: str
    origin: str
    """As the model is told of it."""
    source: Stream | None
    forks: dict[str, Stream]
    subagents: dict[str, Stream]
    open_parcel: Callable[[Parcel], bytes]

    def rows(self, stream: Stream, *, from_turn: int = 0) -> Iterator[Rows]:
        """A fork's begin with the shared session's. With `from_turn`, some earlier turns may come too."""
        if stream.base and self.source and from_turn < stream.base_turns:
            start = _start_of(self.source, from_turn)
            yield from window(self._own_rows(self.source, start), start, start, stream.base)
        yield from self._own_rows(stream, _start_of(stream, from_turn))

    def attachment(self, attachment: Attachment) -> bytes | None:
        for stream in filter(None, [self.source, *self.forks.values(), *self.subagents.values()]):
            if parcel := stream.attachments.get(attachment.sha256):
                return self.open_parcel(parcel)
        return None

    def _own_rows(self, stream: Stream, start: int) -> Iterator[Rows]:
        parcels = [chunk.parcel for chunk in stream.chunks if chunk.first_seq >= start]
        for data in in_parallel(self.open_parcel, parcels):
            yield from batches(BytesIO(data).read)


def in_bundle(bundle: Bundle) -> Disclosed:
    source, *subagents = bundle.contents.streams
    by_id = {each.header.id: each for each in subagents}
    return Disclosed(bundle.contents.title, "in a file", source, {}, by_id, bundle.open_parcel)


def _start_of(stream: Stream, turn: int) -> int:
    """The first row of the last chunk that begins before the turn after `turn` does."""
    return max((chunk.first_seq for chunk in stream.chunks if chunk.turns_before < turn), default=stream.base)
