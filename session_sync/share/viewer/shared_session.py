"""Gives the same access to another person's session, whether it comes from a relay or from a share file."""

from collections.abc import Callable, Iterator
from io import BytesIO

from msgspec import Struct

from session_sync.harness.format.history import Attachment
from session_sync.harness.format.rows import Rows, batches, slice_rows
from session_sync.share.wire.messages import Payload, Stream
from session_sync.share.wire.share_file import ShareFileReader
from session_sync.system.threads import in_parallel


class SharedSession(Struct, frozen=True):
    """Another person's session as a viewer has it. `forks` and `subagents` map session ids to streams."""

    title: str
    origin: str
    """Where the session came from, in the words that the model is told when a copy is imported."""
    source: Stream | None
    """The shared session itself, or None if the owner's machine could not publish it."""
    forks: dict[str, Stream]
    subagents: dict[str, Stream]
    open_payload: Callable[[Payload], bytes]
    """A function that returns a payload's decrypted content."""

    def rows(self, stream: Stream, *, from_turn: int = 0) -> Iterator[Rows]:
        """Yield a stream's rows in batches.

        A fork's stream omits its first `base` rows (`base_turns` turns), so those rows are read from the shared
        session.

        A caller that needs only the turns after turn `from_turn` saves the decryption of earlier row batches. Only
        whole row batches are skipped, so some rows of earlier turns may still be yielded.
        """
        if stream.base and self.source and from_turn < stream.base_turns:
            start = _first_seq_to_read(self.source, from_turn)
            yield from slice_rows(self._own_rows(self.source, start), start, start, stream.base)
        yield from self._own_rows(stream, _first_seq_to_read(stream, from_turn))

    def attachment(self, attachment: Attachment) -> bytes | None:
        """Return an attachment's content, or None if the share does not include it."""
        for stream in filter(None, [self.source, *self.forks.values(), *self.subagents.values()]):
            if payload := stream.attachments.get(attachment.sha256):
                return self.open_payload(payload)
        return None

    def _own_rows(self, stream: Stream, start: int) -> Iterator[Rows]:
        """Yield the rows that the stream itself stores, starting with the row batch that begins at seq `start`."""
        payloads = [row_batch.payload for row_batch in stream.row_batches if row_batch.first_seq >= start]
        for data in in_parallel(self.open_payload, payloads):
            yield from batches(BytesIO(data).read)


def from_share_file(share_file: ShareFileReader) -> SharedSession:
    """Return the session in a share file, whose first stream is the session and whose others are its subagents.

    A file has no forks. The words "in a file" tell the model, in an imported copy, where the session came from.
    """
    source, *subagents = share_file.contents.streams
    by_id = {stream.header.id: stream for stream in subagents}
    return SharedSession(share_file.contents.title, "in a file", source, {}, by_id, share_file.open_payload)


def _first_seq_to_read(stream: Stream, turn: int) -> int:
    """Return the seq from which to read the stream in order to get all turns after turn `turn`.

    Rows can only be read in whole row batches. The result is the first seq of the last row batch that has fewer than
    `turn` turns before it. If there is no such row batch, the result is the first seq that the stream stores.
    """
    return max(
        (row_batch.first_seq for row_batch in stream.row_batches if row_batch.turns_before < turn), default=stream.base
    )
