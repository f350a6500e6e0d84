"""Explains why a session is not in sync, what is safe, and what to type next."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from session_sync.cli.output.render import Block, Styled, Table
from session_sync.engine.report import SessionView
from session_sync.errors.codes import Code
from session_sync.harness.format.capabilities import NAME_THE_RELEASE
from session_sync.i18n.commands import own_command, own_command_for, then
from session_sync.model.sync_state import ConflictSide, SyncState
from session_sync.text.formatting import count, local_time, named, path

_SHOWN_PER_WORKSPACE = 10
_MAX_WORKSPACES_LISTED = 3
_MISSING_REQUIREMENTS = {
    Code.FOLDER_MISSING: "folder",
    Code.PRESET_MISSING: "agent preset",
    Code.PROVIDER_MISSING: "model provider",
}
_HELD_REMEDIES = {
    Code.NEWER_FORMAT: "Upgrade the harness here and start one session with it, in dsh web if you use that. Then sync.",
    Code.HARNESS_UNKNOWN: NAME_THE_RELEASE,
    Code.MIXED_FORMATS: "Open it in an upgraded harness on the machine with the older format, then sync there.",
    Code.OLD_FORMAT: "Open it once in a current harness, which converts it.",
    Code.UNKNOWN_VERSION: "It is left as it is. Upgrade session-sync and the harness on this machine.",
    Code.IN_DATABASE: "Its log file is out of date, so it cannot be synced while the SQLite store is in use.",
    Code.OTHER_SESSION: "Neither is touched. To sync the one here, fork it in the harness and add the fork.",
    Code.BUG: "Nothing is lost, and other sessions go on. Please report it.",
    Code.UNUSABLE_NAME: "Nothing was overwritten. On a machine that has it, fork it in the harness and add the fork.",
    Code.LOCKS_UNSEEN: "Run session-sync on the desktop where the harness runs, or stop that harness.",
    Code.DISK_FULL: "Free some space, then run: session-sync sync",
    Code.FILE_ERROR: "Check the file's permissions, then run: session-sync sync",
    Code.PUBLIC_REPOSITORY: "Make it private. To publish your sessions to everybody, run: session-sync init --public",
}
_WAITING_SUMMARIES = {
    Code.NOT_UPLOADED: "not uploaded yet",
    Code.IN_USE: "in use",
    Code.NOT_HERE: "not here",
    Code.NOT_SYNCED_YET: "waits for the next sync",
}
_BLOCKED_REMEDIES = {
    Code.BUSY: "It arrives with the first sync after the harness has finished its work in it.",
    Code.OPEN_ELSEWHERE: "An editor, a script or a headless run has it. Close it there, then run: session-sync sync",
}


def advice_for(views: list[SessionView]) -> list[Block]:
    """Return the explanations and remedies for these sessions. The list is empty if none of them needs any."""
    blocks = [block for view in views for block in _session_advice(view)]
    return [*blocks, *_missing_requirement_advice(views), *pending_advice(views)]


def pending_advice(views: list[SessionView], *, is_brief: bool = True) -> list[Block]:
    """Explain, for each project, why its sessions wait for a workspace and which command adds one.

    With `is_brief`, long lists of projects or sessions are shortened.
    """
    groups = pending_groups(views)
    if is_brief and len(groups) > _MAX_WORKSPACES_LISTED:
        sessions = count(sum(map(len, groups)), "session")
        lead = f"{sessions} in {count(len(groups), 'workspace')} are waiting for their folders."
        return [
            lead,
            f"To find them: {own_command('workspace', 'scan', 'FOLDER')}    To list them: {own_command('pending')}",
        ]
    blocks: list[Block] = []
    for waiting in groups:
        reason = _pending_reason(waiting[0])
        shown = waiting[:_SHOWN_PER_WORKSPACE] if is_brief else waiting
        blocks += [
            f"{count(len(waiting), 'session')} {'is' if len(waiting) == 1 else 'are'} waiting: {reason}.",
            Table([(view.label, view.title) for view in shown], indent="  "),
            f"In that project's folder, run: {then(add_workspace_command(waiting[0]), own_command('sync'))}",
        ]
    return blocks


def _pending_reason(view: SessionView) -> str:
    """Return the clause that says why no folder on this machine could be chosen for a session.

    The meaning of `view.detail` depends on the code. It is the candidate folders, the missing folder, or the origin of
    the session's project.
    """
    name = view.workspace
    if view.code == Code.NO_WORKSPACE:
        return f'no workspace here is called "{name}"'
    if view.code == Code.SEVERAL_WORKSPACES:
        return f'several workspaces here could be "{name}" ({view.detail})'
    if view.code == Code.FOLDER_MISSING:
        return f'the folder of workspace "{name}" is missing ({path(view.detail)})'
    if view.code == Code.SAME_NAME:
        which_one = f", and this one is {view.detail}" if view.detail else ""
        return f'several projects are called "{name}"{which_one}'
    if view.code == Code.OTHER_PROJECT:
        if view.detail:
            return f'the "{name}" here is not a checkout of {view.detail}'
        return f'the "{name}" here has a git remote, and that project has none'
    return f'the folder of "{name}" is not known'


def pending_groups(views: list[SessionView]) -> list[list[SessionView]]:
    """Return the sessions that wait for a workspace, grouped by their workspace key (`project`)."""
    groups = defaultdict(list)
    for view in views:
        if view.state == SyncState.PENDING:
            groups[view.project].append(view)
    return list(groups.values())


def add_workspace_command(view: SessionView) -> str:
    """Return the command that makes the current folder the workspace of a pending session."""
    # If several projects have the same name, the name is ambiguous, so the command gives the workspace key instead.
    option = ["--project", view.project] if view.code == Code.SAME_NAME else ["--name", view.workspace]
    return own_command("workspace", "add", ".", *option)


def _missing_requirement_advice(views: list[SessionView]) -> Iterator[Block]:
    """Warn of each folder, agent preset or model provider that synced sessions need and this machine lacks.

    Sessions that lack the same thing share one warning.
    """
    # `view.code` says which kind of thing is missing, and `view.detail` is the path or name of that thing.
    session_counts = Counter(
        (view.code, view.detail)
        for view in views
        if view.state == SyncState.SYNCED and view.code in _MISSING_REQUIREMENTS
    )
    for (code, detail), number in session_counts.items():
        name = path(detail) if code == Code.FOLDER_MISSING else detail
        requirement = f"the {_MISSING_REQUIREMENTS[code]} {name}"
        yield Styled(f"{count(number, 'session')} cannot go on here, because {requirement} is missing.", "yellow")
        move_command = own_command("workspace", "move", detail, "NEW-FOLDER")
        yield {
            Code.FOLDER_MISSING: f"If it was renamed or moved: {move_command}",
            Code.PRESET_MISSING: "Copy its entry from the other machine's cordis.patch.yml, or install its plugin.",
            Code.PROVIDER_MISSING: "Add it in the harness's settings, or choose another model in the session.",
        }[code]


def summary_of(view: SessionView) -> str:
    """Return a session's status in a few words, with any pending removal and any conflict on another machine."""
    text = _state_summary(view)
    if view.leaving:  # The user has removed the session, but it has not left the repository yet.
        return f"to be {view.leaving}; {text}"
    if view.code == Code.HELD_ELSEWHERE:
        # Another machine, named in `detail`, has newer turns that its secret check does not let it send.
        text = f"{view.detail} holds newer turns back"
    elif view.state == SyncState.SYNCED and view.code in _MISSING_REQUIREMENTS:
        text = f"{_MISSING_REQUIREMENTS[view.code]} missing"
    elif view.state == SyncState.SYNCED and view.code:
        # Any other code on a synced session means that a change such as a new title has not been applied yet.
        text = "has all turns; other changes wait"
    hosts_with_conflict_copies = view.copies
    if hosts_with_conflict_copies and view.state != SyncState.CONFLICT:
        return f"{text}; conflict on {', '.join(hosts_with_conflict_copies)}"
    return text


def _state_summary(view: SessionView) -> str:
    """Return a session's sync state in a few words, such as "2 turns to send"."""
    behind = view.turns_there - view.turns_here
    summaries = {
        SyncState.SYNCED: "up to date",
        SyncState.AHEAD: f"{count(view.unsent_turns, 'turn')} to send" if view.unsent_turns else "changes to send",
        SyncState.BEHIND: f"{count(behind, 'turn')} to receive" if behind > 0 else "changes to receive",
        SyncState.WAITING: _WAITING_SUMMARIES.get(view.code, "no closed turn yet"),
        SyncState.PENDING: "needs a workspace",
        SyncState.BLOCKED: f"blocked, {count(behind, 'turn')} behind" if behind > 0 else "blocked",
        SyncState.HELD: f"held ({view.code})",
    }
    return summaries.get(view.state, view.state)


def sides_table(sides: tuple[ConflictSide, ...]) -> Table:
    """Return a table with the host name, turn count, time and first prompt of each side of a conflict."""
    rows = []
    for side in sides:
        # `turns` counts the closed turns since the sides diverged, so it is 0 if the side's only turn is unfinished.
        if side.turns:
            rows.append((side.host, count(side.turns, "turn") + ",", local_time(side.time), f'"{side.prompt}"'))
        else:
            rows.append((side.host, "1 unfinished turn", "", ""))
    return Table(rows, indent="  ")


def resolve_commands(label: str) -> list[Block]:
    """Return the lines that tell the user how to resolve a session's conflict."""
    return [
        f"Keep both: {own_command_for('resolve', label)}",
        "To archive one of them, add --keep mine or --keep theirs.",
    ]


def _session_advice(view: SessionView) -> list[Block]:
    """Return the advice for one session.

    If the user has removed the session but it is still in the repository (`view.leaving`), the advice also says why.
    The removal waits until this machine has received the turns that only the repository has.
    """
    name = named(view.label, view.title)
    if view.leaving:
        return [
            Styled(
                f"Not {view.leaving} yet: the repository may have turns of {name} that this machine lacks.", "yellow"
            ),
            *_cause_and_remedy(view, name),
            f"To erase them instead: {own_command_for('remove', view.label, '--purge')}",
        ]
    return _cause_and_remedy(view, name)


def _cause_and_remedy(view: SessionView, name: str) -> list[Block]:
    """Explain what is wrong with one session and how to fix it, or return [] if there is nothing to explain.

    `name` is the session's short id and title.
    """
    if advice := _absent_turns_advice(view, name):
        return advice
    # IN_USE means that the harness has the session open, so its log cannot be written now.
    if view.state == SyncState.SYNCED and view.code == Code.IN_USE:
        return [f"{name} has all its turns. A new title or setting arrives once the harness has closed it."]
    if view.state == SyncState.BLOCKED:
        return _blocked_advice(view, name)
    if view.state == SyncState.CONFLICT:
        return _conflict_advice(view, name)
    if view.state == SyncState.HELD:
        return _held_advice(view, name)
    if view.state == SyncState.DAMAGED:
        return _damaged_advice(view, name)
    # `missing_files` counts the attachments that neither this machine nor the repository has.
    if view.missing_files:
        return [
            f"{name} lacks {count(view.missing_files, 'attachment')}; a missing image makes its next turn fail.",
            "Sync with session-sync on a machine that has them unchanged.",
        ]
    return []


def _absent_turns_advice(view: SessionView, name: str) -> list[Block]:
    """Return advice for a session whose turns are somewhere that a sync cannot get them from, or else [].

    The turns may be only in a conflict copy, not uploaded yet, missing from the harness home, or held on another
    machine. `name` is the session's short id and title. `view.detail`, where it is used, names the other machine.
    """
    if view.code == Code.COPIES:
        return [
            f"They are in a conflict copy from {view.detail}. Keep them here: {own_command_for('resolve', view.label)}"
        ]
    if view.code == Code.NOT_UPLOADED:
        giving_up = f"To give it up: {own_command_for('remove', view.label)}"
        return [f"The repository has none of the turns of {name}. Sync on a machine that has them. {giving_up}"]
    if view.code == Code.NOT_HERE:
        remove_command = own_command_for("remove", view.label)
        return [f"{name} was added, but is not in the harness's home now. To give it up: {remove_command}"]
    if view.code == Code.HELD_ELSEWHERE:
        return [
            Styled(
                f"{name} has newer turns on {view.detail}, which seem to hold a credential and stay there.", "yellow"
            ),
            f"Going on here would split it in two. On {view.detail}, run: {own_command_for('status', view.label)}",
        ]
    return []


def _blocked_advice(view: SessionView, name: str) -> list[Block]:
    """Explain that new turns cannot arrive while the harness has the session open, and how to close the session."""
    behind = view.turns_there - view.turns_here
    incoming = count(behind, "new turn") if behind > 0 else "news"
    default_remedy = f"Closing the tab is not enough. Stop dsh web, run {own_command('sync')}, then start it again."
    blocks: list[Block] = [
        Styled(f"Not received yet: {name} has {incoming}, but the harness has it open.", "yellow"),
        "Don't type in it here yet, or it will split in two.",
        _BLOCKED_REMEDIES.get(view.code, default_remedy),
    ]
    # Without a code, no companion answered our request to close the session, so installing the companion would help.
    if not view.code:
        blocks.append(f"To avoid this: {own_command('companion', 'install')}")
    return blocks


def _conflict_advice(view: SessionView, name: str) -> list[Block]:
    """Show both sides of a session's conflict, and how to resolve it."""
    blocks: list[Block] = [
        Styled(f"Conflict: {name} was continued on two machines. Nothing is lost.", "red"),
        sides_table(view.sides),
    ]
    # A conflict has a code only if something stops this machine from sending its side. `detail` gives the reason.
    if view.code:
        blocks.append(f"This machine's side is not all uploaded: {view.detail}.")
    return [*blocks, *resolve_commands(view.label)]


def _damaged_advice(view: SessionView, name: str) -> list[Block]:
    """Explain whether the local log or the repository's copy is damaged, and how to repair it."""
    is_local_log_damaged = view.code == Code.LOG
    if is_local_log_damaged:
        cause = view.detail
        remedy = f"To keep every turn that can be read, unsent ones too: {own_command_for('resolve', view.label)}"
    else:
        cause = f"the repository's copy is refused, because {view.detail}"
        remove_and_add = then(own_command_for("remove", view.label), own_command_for("add", view.label))
        remedy = f"Where its newest turns are, run: {remove_and_add}"
    return [Styled(f"Damaged: {name}: {cause}.", "red"), f"Nothing was changed. {remedy}"]


def _held_advice(view: SessionView, name: str) -> list[Block]:
    """Explain why a session is held back from syncing, and what the user can do about it.

    `name` is the session's short id and title. `view.code` is the cause, and `view.detail` describes the cause.
    """
    if view.code == Code.SECRET:
        sent = (
            f"The repository has {count(view.turns_there, 'turn')}." if view.turns_there else "Nothing of it has left."
        )
        choices = [
            ("Not a secret, or already revoked:", own_command_for("allow", view.label)),
            ("Stop syncing the session:", own_command_for("remove", view.label)),
        ]
        return [
            Styled(f"Held {name}: {view.detail}.", "yellow"),
            f"That and what follows it stay here. {sent}",
            Table(choices, indent="  "),
        ]
    if view.code == Code.PUSH_REJECTED:
        return [
            Styled(f"Held {name}: {view.detail}.", "yellow"),
            "Other sessions go on, and this one is tried again in an hour, then less often.",
            f"Once the server's limit or rule is changed: {own_command('sync', '--only', view.label)}",
        ]
    if view.code == Code.REWRITTEN:
        choices = [
            ("Publish the version here:", own_command_for("resolve", view.label, "--keep", "mine")),
            ("Take the repository's:", own_command_for("resolve", view.label, "--keep", "theirs")),
        ]
        return [Styled(f"Held {name}: {view.detail}.", "yellow"), Table(choices, indent="  ")]
    if view.code == Code.UNKNOWN_EVENT:
        return [
            Styled(f"Held {name}: it has events that the harness here may not know ({view.detail}).", "yellow"),
            "Upgrade the harness here, or install the plugin that wrote them. The companion then tells us, "
            "and the next sync brings the session.",
            "If you do not use the companion, also run: "
            + own_command("config", "set", "extra_event_types", view.detail),
        ]
    return [
        Styled(f"Held {name}: {view.detail.rstrip('.')}.", "yellow"),
        _HELD_REMEDIES.get(view.code, "Run: session-sync sync"),
    ]
