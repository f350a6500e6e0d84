"""Rows that set a session's permissions and working directory.

They are rewritten as they arrive, because a fork may begin after any turn and takes the rows before it.
Two logs are therefore compared without the values in these rows.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import compress, count
from operator import attrgetter

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from session_sync.harness.format.history import SessionFacts, Summary
from session_sync.harness.format.rows import Event, Rows, decode_events, encode_line, parse

READ_ONLY = "read-only"
WORKSPACE_WRITE = "workspace-write"


class Setting(Struct, frozen=True):
    key: str
    """In the row's data."""
    fact: str


SETTINGS = {
    "working-directory/change": Setting("cwd", "cwd"),
    "permission/preset": Setting("preset", "preset"),
    "sandbox/mode": Setting("mode", "sandbox"),
    "approval/policy": Setting("policy", "approval"),
}
UNKNOWN = SessionFacts("?", "?", "?", "?")
"""For rows whose settings were not looked at. It makes an arrival state them all again."""


class _Kind(Struct, gc=False):
    type: str


_KINDS = msgspec.json.Decoder(_Kind)


def without_value(event: Event) -> bytes:
    return b"%s %d %d\n" % (event.type.encode(), event.seq, event.time)


def are_alike(one: bytes, other: bytes) -> bool:
    """Whether two rows say the same, however their JSON is spelled."""
    if one == other or parse(one) == parse(other):
        return True
    first, second = decode_events([one, other])
    return first.type in SETTINGS and without_value(first) == without_value(second)


def usual_approval(*, subagent: bool) -> str:
    # Nobody can answer a subagent's request for approval, so the harness gives it none.
    return "never" if subagent else "ask"


class PermissionLimiter:
    """Brings foreign rows down to what a new session in this folder would get."""

    def __init__(self, cwd: str, max_sandbox_mode: Callable[[], str], *, subagent: bool) -> None:
        self._cwd = cwd
        self._max_sandbox_mode = max_sandbox_mode
        self._subagent = subagent
        self._written: list[tuple[int, str, str]] = []

    def rows(self, batches: Iterable[Rows]) -> Iterator[Rows]:
        for rows in batches:
            kinds, lowered = _kinds(rows), list(rows)
            for at in compress(count(), map(SETTINGS.__contains__, kinds)):
                lowered[at] = self._lowered(rows[at])
            yield lowered

    def summary(self, foreign: Summary, kept: SessionFacts) -> Summary:
        """Of the log as it was written: local rows that amount to `kept`, then the lowered ones."""

        def settled(facts: SessionFacts, stop: int) -> SessionFacts:
            values = {each.fact: getattr(kept, each.fact) for each in SETTINGS.values()}
            return replace(facts, **values | {fact: value for seq, fact, value in self._written if seq < stop})

        history = replace(foreign.history, facts=settled(foreign.history.facts, foreign.end.events))
        tail = replace(foreign.tail, facts=settled(foreign.tail.facts, foreign.end.events + foreign.tail.rows))
        return replace(foreign, history=history, tail=tail)

    def _lowered(self, row: bytes) -> bytes:
        event = parse(row)
        setting = SETTINGS[event["type"]]
        value = event["data"][setting.key]
        if setting.fact == "cwd":
            wanted = self._cwd
        elif setting.fact == "approval":
            wanted = usual_approval(subagent=self._subagent)
        else:
            wanted = READ_ONLY if value == READ_ONLY else self._max_sandbox_mode()
        self._written.append((event["seq"], setting.fact, wanted))
        return row if wanted == value else encode_line(event | {"data": event["data"] | {setting.key: wanted}})


def _kinds(rows: Rows) -> list[str]:
    """Decoded, since JSON has many ways to spell a type that a search would miss."""
    with suppress(ValueError, RecursionError):
        return list(map(attrgetter("type"), map(_KINDS.decode, rows)))
    return [event.type for event in decode_events(rows)]
