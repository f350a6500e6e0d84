"""Writes a log into the repository, in pieces small enough that a turn costs the same at any size."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from session_sync.git.objects import ObjectID
from session_sync.git.tree import Changes
from session_sync.harness.history import Cut, Tail
from session_sync.harness.log import Log
from session_sync.harness.rows import Rows, window
from session_sync.repo.artifact import (
    ARTIFACT_VERSION,
    PART_VERSION,
    Artifacts,
    Piece,
    Stored,
    first_line,
    row_hash,
    rows_of,
)
from session_sync.repo.documents import ArtifactHeader, PartHeader, encode
from session_sync.repo.layout import Slot
from session_sync.threads import in_parallel

ARTIFACT_BYTES = 8 << 20
PART_BYTES = 1 << 20
# Where even the turn that passes the artifact's size is split, to stay under the hosts' limits.
_LARGEST_ARTIFACT_BYTES = 40 << 20


class _Draft(Struct):
    first_seq: int
    lines: list[bytes]
    """A header, then rows."""
    size: int

    @property
    def next_seq(self) -> int:
        return self.first_seq + len(self.lines) - 1


def export(artifacts: Artifacts, slot: Slot, key: str, log: Log, stop: Cut, *, extend: bool) -> Changes:
    """Stage the log through `stop`: after the stored history with `extend`, otherwise in its place."""
    tree = artifacts.tree
    stored = artifacts.read(slot) if extend else None
    changes: Changes = {f"{slot.parts}/{name}": None for name in tree.entries(slot.parts)}
    if stored:
        start = stored.summary.end.events
        *pieces, last = [piece for piece in stored.pieces if piece.first_seq < max(start, 1)]
        data = artifacts.content(last)
        kept = window(rows_of(data), last.first_seq, last.first_seq, start)
        lines = [first_line(data), *(row for rows in kept for row in rows)]
        draft = _Draft(last.first_seq, lines, sum(map(len, lines)))
        if stored.overwritten:
            changes |= _set_parts_aside(artifacts, slot)
    else:
        start, pieces = 0, []
        inherited = log.summary.history.facts.inherited
        header = encode(ArtifactHeader("dsh-session-sync", ARTIFACT_VERSION, key, inherited, log.summary.header))
        draft = _Draft(0, [header], len(header))

    def stage(draft: _Draft) -> Piece:
        blob = tree.stage(_path(slot, draft.first_seq), b"".join(draft.lines))
        return Piece(blob, draft.size, draft.first_seq, len(draft.lines) - 1)

    boundaries = {cut.events for cut in log.summary.history.cuts}
    pieces += in_parallel(stage, _fill(draft, log.rows(start, stop.events), boundaries))
    if stop == log.summary.end:
        exported = replace(log.summary, tail=Tail(log.summary.history.facts))
        artifacts.remember(slot, Stored(exported, pieces))
    return changes | {_path(slot, piece.first_seq): ObjectID(piece.blob) for piece in pieces}


def _fill(draft: _Draft, batches: Iterator[Rows], boundaries: set[int]) -> Iterator[_Draft]:
    for rows in batches:
        size = sum(map(len, rows))
        if draft.first_seq == 0 and draft.size + size < ARTIFACT_BYTES:
            draft.lines += rows
            draft.size += size
            continue
        for row in rows:
            if draft.size >= PART_BYTES and _is_full(draft, boundaries):
                yield draft
                after = row_hash(draft.lines[-1])
                header = encode(PartHeader("session-sync-part", PART_VERSION, draft.next_seq, after))
                draft = _Draft(draft.next_seq, [header], len(header))
            draft.lines.append(row)
            draft.size += len(row)
    yield draft


def _is_full(draft: _Draft, boundaries: set[int]) -> bool:
    if draft.first_seq or draft.size >= _LARGEST_ARTIFACT_BYTES:
        return True
    return draft.size >= ARTIFACT_BYTES and draft.next_seq in boundaries


def _path(slot: Slot, first_seq: int) -> str:
    return f"{slot.parts}/{first_seq}.jsonl" if first_seq else slot.artifact


def _set_parts_aside(artifacts: Artifacts, slot: Slot) -> Changes:
    """Parts that the plugin wrote over may hold turns whose machine never syncs again."""
    folder = f"{slot.parts}-overwritten-{(artifacts.tree.id_of(slot.parts) or b'')[:8].decode()}"
    return {f"{folder}/{name}": blob for name, (_, blob) in artifacts.tree.entries(slot.parts).items()}
