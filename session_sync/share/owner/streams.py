"""Keeps a log's encrypted copy on the relay up to date, at the cost of its new turns."""

from collections.abc import Callable, Container, Iterator
from contextlib import suppress

from msgspec.structs import replace

from session_sync.errors.exceptions import MalformedError
from session_sync.harness.format.history import TurnBoundary
from session_sync.harness.format.rows import BATCH_BYTES, Rows, parse
from session_sync.harness.format.scanner import attachments_in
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
    def __init__(
        self, put: Callable[[str, bytes], None], attachments: Attachments, intact: Container[str] = ()
    ) -> None:
        """`put` takes each new parcel's digest and bytes. `intact` has the digests of those that are there already."""
        self._put = put
        self._attachments = attachments
        self._intact = intact

    def publish(
        self, old: PublishedLog | None, outgoing: OutgoingLog, base: TurnBoundary, stop: TurnBoundary
    ) -> PublishedLog:
        log, history, redaction = outgoing.log, outgoing.log.summary.history, _redaction_of(outgoing)
        is_continued = old and old.base == base and 0 < rows_checked(old, outgoing) <= stop.events
        chunks = list(old.stream.chunks) if old and is_continued else []
        lost = next((at for at, chunk in enumerate(chunks) if not self._is_intact(chunk.payload)), len(chunks))
        chunks = _without_many_small_ones(chunks[:lost])
        start = chunks[-1].first_seq + chunks[-1].rows if chunks else base.events
        named = set(old.named) if old and chunks else set()

        def pack(batch: tuple[int, Rows]) -> Chunk:
            first_seq, rows = batch
            named.update(each for row in rows if b'attachmentId"' in row for each in attachments_in(parse(row)))
            return Chunk(
                first_seq, len(rows), history.boundary_at_or_before(first_seq).turns, self._stage(b"".join(rows))
            )

        chunks += in_parallel(pack, _numbered(outgoing.rows(start, stop.events), start))
        payloads = {}
        for attachment in named:
            known = old.stream.attachments.get(attachment.sha256) if old else None
            if known and self._is_intact(known):
                payloads[attachment.sha256] = known
            elif self._attachments.can_send(attachment):
                with suppress(MalformedError):
                    payloads[attachment.sha256] = self._stage(self._attachments.read(attachment))
        stream = Stream(log.summary.header, base.events, base.turns, chunks, dict(sorted(payloads.items())), stop.turns)
        is_held = stop.events < log.summary.end.events
        stream = replace(stream, running=log.summary.tail.open_turn, held=is_held)
        return PublishedLog(stream, base, stop, redaction, frozenset(named))

    def _is_intact(self, payload: Payload) -> bool:
        return payload.digest in self._intact

    def _stage(self, data: bytes) -> Payload:
        payload, encrypted = encrypt_payload(data)
        self._put(payload.digest, encrypted)
        return payload


def rows_checked(old: PublishedLog | None, outgoing: OutgoingLog) -> int:
    """Count the first rows that are on the relay as they would be sent now, and so have passed the secret check."""
    if old and old.redaction == _redaction_of(outgoing) and old.stop in outgoing.log.summary.history.boundaries:
        return old.stop.events
    return 0


def _redaction_of(outgoing: OutgoingLog) -> str:
    return fingerprint(outgoing.events, sorted(outgoing.deleted))


def _without_many_small_ones(chunks: list[Chunk]) -> list[Chunk]:
    """Each turn adds a small chunk. Dropping a long run of them has it packed again as one."""
    small = next(
        (at for at, chunk in enumerate(reversed(chunks)) if chunk.payload.size >= _SMALL_CHUNK_BYTES), len(chunks)
    )
    return chunks[:-small] if small > _MOST_SMALL_CHUNKS else chunks


def _numbered(batches: Iterator[Rows], seq: int) -> Iterator[tuple[int, Rows]]:
    for rows in batches:
        yield seq, rows
        seq += len(rows)
