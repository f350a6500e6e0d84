"""The rows that follow an import, so that another machine's settings do not take effect here."""

import json
import uuid
from collections.abc import Callable, Sequence

from msgspec import Struct

from session_sync.harness.format.event_types import MOVED_EVENT
from session_sync.harness.format.history import SessionFacts, Summary
from session_sync.harness.format.rows import Header, Rows, event_row
from session_sync.harness.format.settings_rows import READ_ONLY, PermissionLimiter, usual_approval
from session_sync.harness.format.sources import NOTICE_SOURCE
from session_sync.model.records import Title
from session_sync.system.clock import now_ms


class Notice(Struct, frozen=True):
    summary: str
    text: str


class ImportSettings(Struct, frozen=True):
    """What a session should be like on this machine once foreign rows are in it."""

    cwd: str
    max_sandbox_mode: Callable[[], str]
    """The highest sandbox mode that foreign rows may set. Finding it out has a cost, so it is asked for late."""
    title: Title = Title()
    notice: Notice | None = None
    before: SessionFacts = SessionFacts()
    """The session as it was here, if it was."""

    def limiter(self, header: Header) -> PermissionLimiter:
        def max_sandbox_mode() -> str:
            return READ_ONLY if self.before.sandbox == READ_ONLY else self.max_sandbox_mode()

        return PermissionLimiter(self.cwd, max_sandbox_mode, subagent=header.is_subagent)


def machine_switch_notice(
    cwd: str, host: str = "", differences: Sequence[str] = (), *, knows_files: bool = False
) -> Notice:
    source = f"another computer, {json.dumps(host, ensure_ascii=False)}" if host else "another computer"
    unknown = "Its files did not come with it, and paths in earlier messages may not exist here, so check them first."
    lines = [
        f'The working directory on this computer is "{cwd}".',
        f"The conversation so far was synced from {source}.",
        *([] if knows_files else [unknown]),
        *differences,
    ]
    return Notice("Machine switched", "\n".join(lines))


def arrival_rows(incoming: Summary, arrival: ImportSettings) -> Rows:
    """The rows to put after the last row of `incoming`, whose settings have been lowered."""
    facts = incoming.tail.facts
    events: list[tuple[str, dict[str, object]]] = []
    for target, count in (("next-turn", facts.queued_turns), ("next-step", facts.queued_steps)):
        if count:
            cancel = {"target": target, "start": 0, "removedCount": count, "inserted": []}
            events.append(("agent/inbox/spliced", {**cancel, "outcome": "canceled"}))
    cwd = arrival.before.cwd or arrival.cwd
    if (facts.cwd or arrival.cwd) != cwd:
        events.append(("working-directory/change", {"cwd": cwd}))
    events += _permission_events(facts, arrival, subagent=incoming.header.is_subagent)
    first = incoming.end.events + incoming.tail.rows
    rows = [event_row(kind, seq, now_ms(), data) for seq, (kind, data) in enumerate(events, first)]
    if arrival.title.text not in ("", facts.title):
        rows.append(title_row(first + len(rows), arrival.title))
    # Before the first system prompt, a message makes the log unloadable one turn later.
    if arrival.notice and facts.has_system_prompt and not incoming.header.is_subagent:
        rows.append(_notice_row(first + len(rows), arrival.notice))
    return rows


def moved_rows(log: Summary, cwd: str) -> Rows:
    """The rows to put after a log whose project is now in `cwd`."""
    facts, seq = log.tail.facts, log.end.events + log.tail.rows
    rows = [event_row("working-directory/change", seq, now_ms(), {"cwd": cwd})] if facts.cwd else []
    if facts.has_system_prompt and not (log.header.is_subagent or log.tail.open_turn):
        text = f'The working directory on this computer is "{cwd}".\nThe project has moved there.'
        rows.append(_notice_row(seq + len(rows), Notice("Folder changed", text)))
    elif facts.cwd:
        rows.append(event_row(MOVED_EVENT, seq + len(rows), now_ms(), {"cwd": cwd}, ignorable=True))
    return rows


def title_row(seq: int, title: Title) -> bytes:
    """The row keeps the time at which the title was given, so that passing a title on is never a new rename."""
    data = {"title": title.text, "messageSeqs": [], "source": {"kind": "user"}}
    return event_row("session/title", seq, title.time, data)


def _permission_events(
    incoming: SessionFacts, arrival: ImportSettings, *, subagent: bool
) -> list[tuple[str, dict[str, object]]]:
    before = arrival.before
    sandbox = before.sandbox or (READ_ONLY if incoming.sandbox == READ_ONLY else arrival.max_sandbox_mode())
    approval = before.approval or usual_approval(subagent=subagent)
    source = {"source": "delegation"} if subagent else {}
    wanted = [
        ("permission/preset", "preset", incoming.preset, before.preset, before.preset or sandbox, {}),
        ("sandbox/mode", "mode", incoming.sandbox, before.sandbox, sandbox, source),
        ("approval/policy", "policy", incoming.approval, before.approval, approval, source),
    ]
    # Where neither side ever set a value, the harness's fallback applies, which knows nothing of a read-only preset.
    return [
        (kind, {key: value, **more})
        for kind, key, theirs, ours, value, more in wanted
        if (theirs or ours or sandbox == READ_ONLY) and theirs != value
    ]


def _notice_row(seq: int, notice: Notice) -> bytes:
    message = {
        "content": [{"type": "text", "text": notice.text}],
        "source": {"kind": NOTICE_SOURCE, "form": "notice", "summary": notice.summary},
        "role": "user",
        "id": str(uuid.uuid4()),
    }
    return event_row("user/message", seq, now_ms(), message, surfaceOp="append")
