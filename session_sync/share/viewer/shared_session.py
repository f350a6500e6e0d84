"""Another person's session, from a relay or a file."""

from collections.abc import Callable, Iterator
from io import BytesIO

from msgspec import Struct

from session_sync.harness.format.history import Attachment
from session_sync.harness.format.rows import Rows, batches, slice_rows
from session_sync.share.wire.messages import Payload, Stream
from session_sync.share.wire.share_file import ShareFileReader
from session_sync.system.threads import in_parallel


class SharedSession(Struct, frozen=True):
    title: str
    origin: str
    """As the model is told of it."""
    source: Stream | None
    forks: dict[str, Stream]
    subagents: dict[str, Stream]
    open_payload: Callable[[Payload], bytes]

    def rows(self, stream: Stream, *, from_turn: int = 0) -> Iterator[Rows]:
        """A fork's begin with the shared session's. With `from_turn`, some earlier turns may come too."""
        if stream.base and self.source and from_turn < stream.base_turns:
            start = _start_of(self.source, from_turn)
            yield from slice_rows(self._own_rows(self.source, start), start, start, stream.base)
        yield from self._own_rows(stream, _start_of(stream, from_turn))

    def attachment(self, attachment: Attachment) -> bytes | None:
        for stream in filter(None, [self.source, *self.forks.values(), *self.subagents.values()]):
            if payload := stream.attachments.get(attachment.sha256):
                return self.open_payload(payload)
        return None

    def _own_rows(self, stream: Stream, start: int) -> Iterator[Rows]:
        payloads = [chunk.payload for chunk in stream.chunks if chunk.first_seq >= start]
        for data in in_parallel(self.open_payload, payloads):
            yield from batches(BytesIO(data).read)


def from_share_file(share_file: ShareFileReader) -> SharedSession:
    source, *subagents = share_file.contents.streams
    by_id = {each.header.id: each for each in subagents}
    return SharedSession(share_file.contents.title, "in a file", source, {}, by_id, share_file.open_payload)


def _start_of(stream: Stream, turn: int) -> int:
    """The first row of the last chunk that begins before the turn after `turn` does."""
    return max((chunk.first_seq for chunk in stream.chunks if chunk.turns_before < turn), default=stream.base)
