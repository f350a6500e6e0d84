"""This module builds the rows that follow an import, so that another machine's settings do not take effect here."""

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
    """A notice is a message that session-sync adds to a log. The model reads `text`, and people see `summary`."""

    summary: str
    text: str


class ImportSettings(Struct, frozen=True):
    """The import settings say what a session should be like on this machine after rows have been imported into it.

    `before` is the state that the local session had before the import, including its permissions. The *sandbox mode* is
    the permission that says which files the model's tools may change.
    """

    cwd: str
    max_sandbox_mode: Callable[[], str]
    """A function that returns the highest sandbox mode that imported rows may set.

    It is costly, so it is called late.
    """
    title: Title = Title()
    notice: Notice | None = None
    before: SessionFacts = SessionFacts()
    """The facts of the local session before the import. They are empty if the session is new to this machine."""

    def limiter(self, header: Header) -> PermissionLimiter:
        """Return the object that lowers the permissions in rows that are imported into the log with this header.

        A session that was read-only before the import stays read-only.
        """

        def max_sandbox_mode() -> str:
            return READ_ONLY if self.before.sandbox == READ_ONLY else self.max_sandbox_mode()

        return PermissionLimiter(self.cwd, max_sandbox_mode, subagent=header.is_subagent)


def machine_switch_notice(
    cwd: str, host: str = "", differences: Sequence[str] = (), *, has_checkout_info: bool = False
) -> Notice:
    """Return a message for the log that tells the model that the conversation came from the machine named `host`.

    `differences` are sentences on how the project differs here. `has_checkout_info` says that git has told what changed
    on that machine. Without that, the message warns that any file may be missing.
    """
    source = f"another computer, {json.dumps(host, ensure_ascii=False)}" if host else "another computer"
    lines = [
        f'The working directory on this computer is "{cwd}".',
        f"The conversation so far was synced from {source}.",
    ]
    if not has_checkout_info:
        lines.append(
            "Its files did not come with it, and paths in earlier messages may not exist here, so check them first."
        )
    elif differences:
        lines.append("When it arrived, the project differed as follows. Check before you rely on these files.")
    return Notice("Machine switched", "\n".join([*lines, *differences]))


def files_notice(event: str, differences: Sequence[str]) -> Notice:
    """Return a message that tells the model of an `event` that has changed the project, and what differs now."""
    outcome = "This differs now:" if differences else "No difference from the other computer's project is left."
    return Notice("Project files changed", "\n".join([event, outcome, *differences]))


def rows_after_import(incoming: Summary, settings: ImportSettings) -> Rows:
    """Return the rows to append to an imported log, so that it is safe to resume on this machine.

    The rows cancel the input that was queued on the other machine, restore the local directory and permissions, set the
    title, and add `settings.notice`, which tells the model of the change of machine. Each row is added only if needed.

    `incoming` summarises the log after its permissions were lowered to this machine's limit. `settings.before` is the
    state that the local session had before the import.
    """
    facts = incoming.tail.facts  # This is the session's state after the last imported row.
    events: list[tuple[str, dict[str, object]]] = []
    for target, count in (("next-turn", facts.queued_turns), ("next-step", facts.queued_steps)):
        if count:
            cancel = {"target": target, "start": 0, "removedCount": count, "inserted": []}
            events.append(("agent/inbox/spliced", {**cancel, "outcome": "canceled"}))
    # A log has a `cwd` fact only if a row has changed its directory. Otherwise it works in the workspace,
    # `settings.cwd`.
    cwd = settings.before.cwd or settings.cwd
    if (facts.cwd or settings.cwd) != cwd:
        events.append(("working-directory/change", {"cwd": cwd}))
    events += _permission_events(facts, settings, subagent=incoming.header.is_subagent)
    # `end.events` and `tail.rows` are the numbers of rows in the history and in the tail.
    first_seq = incoming.end.events + incoming.tail.rows
    rows = [event_row(kind, seq, now_ms(), data) for seq, (kind, data) in enumerate(events, first_seq)]
    if settings.title.text not in ("", facts.title):
        rows.append(title_row(first_seq + len(rows), settings.title))
    # A notice must follow a system prompt, or the harness would refuse to load the log one turn later. Notices are
    # meant for the session itself, so a subagent gets none.
    if settings.notice and facts.has_system_prompt and not incoming.header.is_subagent:
        rows.append(notice_row(first_seq + len(rows), settings.notice))
    return rows


def moved_rows(log: Summary, cwd: str) -> Rows:
    """Return the rows to append to a log whose project has moved to the folder `cwd`.

    The rows reset the working directory if an earlier row had set it, and add a message that tells the model of the
    move. Some logs cannot take a message. If such a log's directory was reset, the move is recorded in an event of our
    own instead, which the harness skips.
    """
    facts = log.tail.facts  # This is the session's state after its last row.
    # `end.events` and `tail.rows` are the numbers of rows in the history and in the tail.
    first_seq = log.end.events + log.tail.rows
    rows = []
    if facts.cwd:  # An earlier row has set the directory, and that row would override the log's new header.
        rows.append(event_row("working-directory/change", first_seq, now_ms(), {"cwd": cwd}))
    # A message is added only between the turns of the session itself. It must also follow a system prompt, or the
    # harness would later refuse to load the log.
    can_add_message = facts.has_system_prompt and not (log.header.is_subagent or log.tail.open_turn)
    if can_add_message:
        text = f'The working directory on this computer is "{cwd}".\nThe project has moved there.'
        rows.append(notice_row(first_seq + len(rows), Notice("Folder changed", text)))
    elif facts.cwd:
        rows.append(event_row(MOVED_EVENT, first_seq + len(rows), now_ms(), {"cwd": cwd}, ignorable=True))
    return rows


def title_row(seq: int, title: Title) -> bytes:
    """Return a row that sets the session's title.

    The row keeps the time at which the title was given, so that passing a title on never counts as a new rename.
    """
    # `messageSeqs` lists the prompts that a title was generated from. It is empty, as for a title that the user typed.
    data = {"title": title.text, "messageSeqs": [], "source": {"kind": "user"}}
    return event_row("session/title", seq, title.time, data)


def _permission_events(
    incoming: SessionFacts, settings: ImportSettings, *, subagent: bool
) -> list[tuple[str, dict[str, object]]]:
    """Return the (event type, data) pairs that change the imported permissions to those wanted on this machine.

    There are three permissions: the sandbox mode, the approval policy, and the preset, which names a combination of the
    two. Each keeps the value that it had in the local session before the import. A permission that had no local value
    gets this machine's default, except that a session that arrives read-only stays read-only.

    `subagent` tells whether the log is a subagent's, whose permissions are marked as delegated by its parent.
    """
    local = settings.before
    if local.sandbox:
        sandbox = local.sandbox
    elif incoming.sandbox == READ_ONLY:
        sandbox = READ_ONLY
    else:
        sandbox = settings.max_sandbox_mode()
    # A sandbox mode's name is also the name of its preset.
    preset = local.preset or sandbox
    approval = local.approval or usual_approval(subagent=subagent)
    source = {"source": "delegation"} if subagent else {}

    def needs_row(incoming_value: str | None, local_value: str | None, wanted: str) -> bool:
        """Return whether a row must be added to give one permission the value `wanted`."""
        # The harness uses its default for a permission that was never set. So a row is needed only if one of the logs
        # has set the permission, or if the session is read-only, which the defaults would ignore.
        must_be_explicit = bool(incoming_value or local_value) or sandbox == READ_ONLY
        return must_be_explicit and incoming_value != wanted

    events: list[tuple[str, dict[str, object]]] = []
    if needs_row(incoming.preset, local.preset, preset):
        events.append(("permission/preset", {"preset": preset}))
    if needs_row(incoming.sandbox, local.sandbox, sandbox):
        events.append(("sandbox/mode", {"mode": sandbox, **source}))
    if needs_row(incoming.approval, local.approval, approval):
        events.append(("approval/policy", {"policy": approval, **source}))
    return events


def notice_row(seq: int, notice: Notice) -> bytes:
    """Return a row that holds a message from session-sync, which the model reads before the next prompt."""
    message = {
        "content": [{"type": "text", "text": notice.text}],
        "source": {"kind": NOTICE_SOURCE, "form": "notice", "summary": notice.summary},
        "role": "user",
        "id": str(uuid.uuid4()),
    }
    # `surfaceOp="append"` adds the message to the end of the conversation, and replaces no earlier message.
    return event_row("user/message", seq, now_ms(), message, surfaceOp="append")
