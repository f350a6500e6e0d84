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
from session_sync.share.wire.messages import Payload, RowBatch, Stream
from session_sync.share.wire.relay import encrypt_payload
from session_sync.system.cache import fingerprint
from session_sync.system.threads import in_parallel

_SMALL_ROW_BATCH_BYTES = BATCH_BYTES // 2
_MOST_SMALL_ROW_BATCHES = 16


class Packer:
    """Turns the redacted rows and the attachments of logs into encrypted payloads, for a relay or a share file."""

    def __init__(
        self,
        store_encrypted: Callable[[str, bytes], None],
        attachments: Attachments,
        stored_digests: Container[str] = (),
    ) -> None:
        """Set where the payloads go.

        `store_encrypted` is called with the digest and the bytes of each new payload. `stored_digests` names the
        payloads of earlier publications that are still in place, and so need not be stored again.
        """
        self._store_encrypted = store_encrypted
        self._attachments = attachments
        self._stored_digests = stored_digests

    def publish(
        self, old: PublishedLog | None, outgoing: OutgoingLog, base: TurnBoundary, stop: TurnBoundary
    ) -> PublishedLog:
        """Store a log's redacted rows and their attachments as payloads, and return what is now published.

        The rows between the turn boundaries `base` and `stop` are stored. `base` is the start of the log, except for a
        fork whose first rows are published as part of the shared session. `old` is the log's previous publication, if
        any. Its payloads are reused where they are still valid, so that usually only new turns are stored.
        """
        summary = outgoing.log.summary
        redaction = _redaction_fingerprint(outgoing)
        row_batches: list[RowBatch] = []
        # The old row batches fit only if they start at the same row, are still valid, and end at or before `stop`.
        if old and old.base == base and 0 < count_rows_already_published(old, outgoing) <= stop.events:
            row_batches = self._reusable_row_batches(old)
        # Continue after the reused row batches. A turn boundary's `events` is the number of rows before it.
        start = row_batches[-1].first_seq + row_batches[-1].rows if row_batches else base.events
        named_attachments = set(old.named_attachments) if old and row_batches else set()

        def pack(numbered_rows: tuple[int, Rows]) -> RowBatch:
            """Store the rows as one row batch, and add the attachments that they name to `named_attachments`."""
            first_seq, rows = numbered_rows
            for row in rows:
                # Parsing is slow, so only a row that may name an attachment is parsed.
                if b'attachmentId"' in row:
                    named_attachments.update(attachments_in(parse(row)))
            turns_before = summary.history.boundary_at_or_before(first_seq).turns
            return RowBatch(first_seq, len(rows), turns_before, self._store_payload(b"".join(rows)))

        row_batches += in_parallel(pack, _numbered(outgoing.rows(start, stop.events), start))
        stream = Stream(
            header=summary.header,
            base=base.events,
            base_turns=base.turns,
            row_batches=row_batches,
            attachments=self._pack_attachments(named_attachments, old),
            turns=stop.turns,
            running=summary.tail.open_turn,
            held=stop.events < summary.end.events,
        )
        return PublishedLog(stream, base, stop, redaction, frozenset(named_attachments))

    def _reusable_row_batches(self, old: PublishedLog) -> list[RowBatch]:
        """Return the leading row batches of the previous publication that need not be packed again.

        Reuse stops at the first row batch whose payload is no longer stored. A long run of small row batches at the end
        is not reused either, so that their rows are merged.
        """
        still_stored = takewhile(lambda row_batch: self._is_still_stored(row_batch.payload), old.stream.row_batches)
        return _without_small_trailing_row_batches(list(still_stored))

    def _pack_attachments(self, attachments: set[Attachment], old: PublishedLog | None) -> dict[str, Payload]:
        """Store the attachments that are not stored yet, and map each attachment's SHA-256 to its payload.

        `old` is the log's previous publication. An attachment that cannot be sent or read is left out.
        """
        payloads = {}
        for attachment in attachments:
            old_payload = old.stream.attachments.get(attachment.sha256) if old else None
            if old_payload and self._is_still_stored(old_payload):
                payloads[attachment.sha256] = old_payload
            elif self._attachments.can_send(attachment):
                with suppress(MalformedError):
                    payloads[attachment.sha256] = self._store_payload(self._attachments.read(attachment))
        return dict(sorted(payloads.items()))

    def _is_still_stored(self, payload: Payload) -> bool:
        """Tell whether a payload of an earlier publication is still on the relay, so that it can be reused."""
        return payload.digest in self._stored_digests

    def _store_payload(self, data: bytes) -> Payload:
        """Encrypt and store the data, and return the reference to the new payload."""
        payload, encrypted = encrypt_payload(data)
        self._store_encrypted(payload.digest, encrypted)
        return payload


def count_rows_already_published(old: PublishedLog | None, outgoing: OutgoingLog) -> int:
    """Count the log's leading rows that the previous publication, `old`, already holds in their current form.

    These rows have passed the secret check, and need not be checked or packed again. The count is 0 if the redaction
    has changed since, or if the log no longer has the turn boundary at which that publication stopped.
    """
    if (
        old
        and old.redaction_fingerprint == _redaction_fingerprint(outgoing)
        and old.stop in outgoing.log.summary.history.boundaries
    ):
        # A turn boundary's `events` is the number of rows before it.
        return old.stop.events
    return 0


def _redaction_fingerprint(outgoing: OutgoingLog) -> str:
    """Return a hash of what decides the log's redaction: which event types are sent, and which rows were deleted.

    If the hash changes, the rows that were published earlier have to be redacted and published again.
    """
    return fingerprint(outgoing.events, sorted(outgoing.deleted))


def _without_small_trailing_row_batches(row_batches: list[RowBatch]) -> list[RowBatch]:
    """Drop the small row batches at the end of the list if there are many of them.

    Each published turn adds a small row batch, so their number would grow without limit. The caller packs the rows of
    the dropped row batches again, into fewer and larger ones.
    """
    small = list(takewhile(lambda row_batch: row_batch.payload.size < _SMALL_ROW_BATCH_BYTES, reversed(row_batches)))
    return row_batches[: -len(small)] if len(small) > _MOST_SMALL_ROW_BATCHES else row_batches


def _numbered(batches: Iterator[Rows], seq: int) -> Iterator[tuple[int, Rows]]:
    """Yield each batch with the seq of its first row, counting from `seq`."""
    for rows in batches:
        yield seq, rows
        seq += len(rows)
