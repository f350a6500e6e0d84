"""Packs a log into encrypted payloads, for a relay or a share file. An update costs only the log's new turns."""

from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from itertools import takewhile

from session_sync.errors.exceptions import MalformedError
from session_sync.harness.format.contents import attachments_in
from session_sync.harness.format.history import Attachment, TurnBoundary
from session_sync.harness.format.rows import BATCH_BYTES, Rows, parse
from session_sync.harness.home.attachments import Attachments
from session_sync.share.owner.published_state import PublishedLog
from session_sync.share.redaction.outgoing import OutgoingLog
from session_sync.share.wire.messages import Chunk, Payload, Stream
from session_sync.share.wire.relay import encrypt_payload
from session_sync.system.cache import fingerprint
from session_sync.system.threads import in_parallel

_SMALL_CHUNK_BYTES = BATCH_BYTES // 2
_MOST_SMALL_CHUNKS = 16


class Packer:
    """Turns the redacted rows and the attachments of logs into encrypted payloads."""

    def __init__(
        self, put: Callable[[str, bytes], None], attachments: Attachments, intact: Container[str] = ()
    ) -> None:
        """`put` stores a new payload, given its digest and bytes. `intact` has the digests of those stored already."""
        self._put = put
        self._attachments = attachments
        self._intact = intact

    def publish(
        self, old: PublishedLog | None, outgoing: OutgoingLog, base: TurnBoundary, stop: TurnBoundary
    ) -> PublishedLog:
        """Store the log's rows from `base` to `stop` and their attachments, and return what is now published.

        `old` is the log's previous publication, if any. Its payloads are reused where they are still valid.
        """
        summary = outgoing.log.summary
        redaction = _redaction_fingerprint(outgoing)
        chunks: list[Chunk] = []
        if old and old.base == base and 0 < rows_checked(old, outgoing) <= stop.events:
            chunks = self._reusable_chunks(old)
        start = chunks[-1].first_seq + chunks[-1].rows if chunks else base.events
        named_attachments = set(old.named) if old and chunks else set()

        def pack(batch: tuple[int, Rows]) -> Chunk:
            """Store a batch of rows as one chunk, and collect the attachments that the rows name."""
            first_seq, rows = batch
            for row in rows:
                if b'attachmentId"' in row:
                    named_attachments.update(attachments_in(parse(row)))
            turns_before = summary.history.boundary_at_or_before(first_seq).turns
            return Chunk(first_seq, len(rows), turns_before, self._store_payload(b"".join(rows)))

        chunks += in_parallel(pack, _numbered(outgoing.rows(start, stop.events), start))
        stream = Stream(
            header=summary.header,
            base=base.events,
            base_turns=base.turns,
            chunks=chunks,
            attachments=self._pack_attachments(named_attachments, old),
            turns=stop.turns,
            running=summary.tail.open_turn,
            held=stop.events < summary.end.events,
        )
        return PublishedLog(stream, base, stop, redaction, frozenset(named_attachments))

    def _reusable_chunks(self, old: PublishedLog) -> list[Chunk]:
        """Return the chunks before the first whose payload is lost, less a long run of small ones at their end."""
        intact = takewhile(lambda chunk: self._is_intact(chunk.payload), old.stream.chunks)
        return _without_small_trailing_chunks(list(intact))

    def _pack_attachments(self, attachments: set[Attachment], old: PublishedLog | None) -> dict[str, Payload]:
        """Store the attachments that are not stored yet, and return the payloads of all by their SHA-256.

        An attachment that cannot be sent or read is left out.
        """
        payloads = {}
        for attachment in attachments:
            old_payload = old.stream.attachments.get(attachment.sha256) if old else None
            if old_payload and self._is_intact(old_payload):
                payloads[attachment.sha256] = old_payload
            elif self._attachments.can_send(attachment):
                with suppress(MalformedError):
                    payloads[attachment.sha256] = self._store_payload(self._attachments.read(attachment))
        return dict(sorted(payloads.items()))

    def _is_intact(self, payload: Payload) -> bool:
        return payload.digest in self._intact

    def _store_payload(self, data: bytes) -> Payload:
        """Encrypt and store the data, and return the reference to the new payload."""
        payload, encrypted = encrypt_payload(data)
        self._put(payload.digest, encrypted)
        return payload


def rows_checked(old: PublishedLog | None, outgoing: OutgoingLog) -> int:
    """Count the first rows that are on the relay as they would be sent now, and so have passed the secret check."""
    if (
        old
        and old.redaction == _redaction_fingerprint(outgoing)
        and old.stop in outgoing.log.summary.history.boundaries
    ):
        return old.stop.events
    return 0


def _redaction_fingerprint(outgoing: OutgoingLog) -> str:
    """Return a fingerprint of how the log is redacted: which events are sent, and which rows are deleted."""
    return fingerprint(outgoing.events, sorted(outgoing.deleted))


def _without_small_trailing_chunks(chunks: list[Chunk]) -> list[Chunk]:
    """Drop the small chunks at the end if there are many, so that their rows are packed again as one.

    Each published turn adds a small chunk.
    """
    small = list(takewhile(lambda chunk: chunk.payload.size < _SMALL_CHUNK_BYTES, reversed(chunks)))
    return chunks[: -len(small)] if len(small) > _MOST_SMALL_CHUNKS else chunks


def _numbered(batches: Iterator[Rows], seq: int) -> Iterator[tuple[int, Rows]]:
    """Yield each batch with the seq of its first row, counting from `seq`."""
    for rows in batches:
        yield seq, rows
        seq += len(rows)
