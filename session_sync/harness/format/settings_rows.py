"""This module handles the rows that set a session's permissions and working directory.

Each such row is rewritten when it is imported, because a fork may begin after any turn and takes the rows before it.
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
    """A setting says where the value of one type of settings row is found, and where a summary keeps it."""

    key: str
    """The key of the value in the row's `data`."""
    fact: str
    """The field of `SessionFacts` that holds the value."""


SETTINGS = {
    "working-directory/change": Setting("cwd", "cwd"),
    "permission/preset": Setting("preset", "preset"),
    "sandbox/mode": Setting("mode", "sandbox"),
    "approval/policy": Setting("policy", "approval"),
}
UNKNOWN_SETTINGS = SessionFacts(cwd="?", preset="?", sandbox="?", approval="?")
"""The facts for rows whose settings were not read. No real value equals them, so an import sets them all again."""


class _TypeOnly(Struct, gc=False):
    type: str


_TYPE_DECODER = msgspec.json.Decoder(_TypeOnly)


def without_value(event: Event) -> bytes:
    """Return a stand-in for a row that sets a permission or the working directory, without the value that it sets.

    Each machine rewrites that value, so the same row differs between machines. Hashing or comparing the stand-in, which
    has only the row's type, seq and time, makes the versions count as equal.
    """
    return b"%s %d %d\n" % (event.type.encode(), event.seq, event.time)


def are_same_event(one: bytes, other: bytes) -> bool:
    """Return whether two rows hold the same event, ignoring JSON formatting.

    If the rows set a permission or the working directory (the types in `SETTINGS`), the value is ignored too, because
    each machine rewrites it.
    """
    if one == other or parse(one) == parse(other):
        return True
    first, second = decode_events([one, other])
    return first.type in SETTINGS and without_value(first) == without_value(second)


def usual_approval(*, subagent: bool) -> str:
    """Return the approval policy that the harness gives a new session or subagent."""
    # Nobody could answer a subagent's request for approval, so a subagent never asks.
    return "never" if subagent else "ask"


class PermissionLimiter:
    """A limiter keeps imported rows from giving a session more permissions than a new session here would get.

    It rewrites the *settings rows*, which are the rows that set a permission or the working directory. Their event
    types are the keys of `SETTINGS`. The working directory always becomes `cwd`.
    """

    def __init__(self, cwd: str, max_sandbox_mode: Callable[[], str], *, subagent: bool) -> None:
        """`subagent` tells whether the log is a subagent's, which gets no approval prompts."""
        self._cwd = cwd
        self._max_sandbox_mode = max_sandbox_mode
        self._subagent = subagent
        self._written_settings: list[tuple[int, str, str]] = []
        """The (seq, field of `SessionFacts`, value) of each settings row that has passed through."""

    def rows(self, batches: Iterable[Rows]) -> Iterator[Rows]:
        """Yield each batch with its settings rows rewritten for this machine, and its other rows unchanged."""
        for rows in batches:
            # `map` and `compress` find the few settings rows without a Python loop over every row.
            is_setting = map(SETTINGS.__contains__, _event_types(rows))
            limited = list(rows)
            for index in compress(count(), is_setting):
                limited[index] = self._limit_row(rows[index])
            yield limited

    def summary(self, foreign: Summary, local_facts: SessionFacts) -> Summary:
        """Return a copy of `foreign`, the summary of the imported log, with the settings that `rows` wrote instead.

        The result describes the log as it is on this machine, without a second scan. Call this after `rows`.
        `local_facts` is the session's state after the local rows that stay in front of the imported rows.
        """

        def with_local_settings(facts: SessionFacts, stop: int) -> SessionFacts:
            """Return `facts` with each setting at the last value that the local log gives it before row `stop`."""
            values = {setting.fact: getattr(local_facts, setting.fact) for setting in SETTINGS.values()}
            values.update({fact: value for seq, fact, value in self._written_settings if seq < stop})
            return replace(facts, **values)

        history_end = foreign.end.events
        tail_end = history_end + foreign.tail.rows
        history = replace(foreign.history, facts=with_local_settings(foreign.history.facts, history_end))
        tail = replace(foreign.tail, facts=with_local_settings(foreign.tail.facts, tail_end))
        return replace(foreign, history=history, tail=tail)

    def _limit_row(self, row: bytes) -> bytes:
        """Return a settings row with the value that this machine allows, and remember that value for `summary`."""
        event = parse(row)
        # `setting.key` is the JSON field that holds the row's value, and `setting.fact` names what the row sets.
        setting = SETTINGS[event["type"]]
        value = event["data"][setting.key]
        if setting.fact == "cwd":
            wanted = self._cwd
        elif setting.fact == "approval":
            wanted = usual_approval(subagent=self._subagent)
        else:  # The row sets the sandbox mode or the preset, and both take the name of a mode.
            # Read-only is the strictest mode, so it is always allowed. Any other mode becomes this machine's limit.
            wanted = READ_ONLY if value == READ_ONLY else self._max_sandbox_mode()
        self._written_settings.append((event["seq"], setting.fact, wanted))
        if wanted == value:
            return row
        event["data"][setting.key] = wanted
        return encode_line(event)


def _event_types(rows: Rows) -> list[str]:
    """Return the event type of each row.

    The rows are decoded, because JSON has many ways to write a type that a search of the bytes would miss.
    """
    with suppress(ValueError, RecursionError):
        return list(map(attrgetter("type"), map(_TYPE_DECODER.decode, rows)))
    # The fast decoder refused a row. `decode_events` tolerates half an emoji, and reports any real damage.
    return [event.type for event in decode_events(rows)]
