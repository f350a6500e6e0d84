"""For a session that is not in sync: why, what is safe, and what to type next."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from session_sync.cli.output.render import Block, Styled, Table
from session_sync.engine.report import SessionView
from session_sync.errors.codes import Code
from session_sync.harness.format.capabilities import NAME_THE_RELEASE
from session_sync.model.sync_state import ConflictSide, SyncState
from session_sync.system.clock import local_time
from session_sync.text.formatting import count, named, path, run, run_on, then

_SHOWN_PER_WORKSPACE = 10
_MOST_WORKSPACES = 3
_LACKS = {Code.FOLDER_MISSING: "folder", Code.PRESET_MISSING: "agent preset", Code.PROVIDER_MISSING: "model provider"}
_REMEDIES = {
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
_WAITS = {
    Code.NOT_UPLOADED: "not uploaded yet",
    Code.IN_USE: "in use",
    Code.NOT_HERE: "not here",
    Code.NOT_SYNCED_YET: "waits for the next sync",
}
_RELEASES = {
    Code.BUSY: "It arrives with the first sync after the harness has finished its work in it.",
    Code.OPEN_ELSEWHERE: "An editor, a script or a headless run has it. Close it there, then run: session-sync sync",
}


def advice_for(views: list[SessionView]) -> list[Block]:
    return [*(block for view in views for block in _advice(view)), *_lack_advice(views), *pending_advice(views)]


def pending_advice(views: list[SessionView], *, is_brief: bool = True) -> list[Block]:
    groups = pending_groups(views)
    if is_brief and len(groups) > _MOST_WORKSPACES:
        sessions = count(sum(map(len, groups)), "session")
        lead = f"{sessions} in {count(len(groups), 'workspace')} are waiting for their folders."
        return [lead, f"To find them: {run('workspace', 'scan', 'FOLDER')}    To list them: {run('pending')}"]
    blocks: list[Block] = []
    for waiting in groups:
        name, detail = waiting[0].workspace, waiting[0].detail
        reason = {
            Code.NO_WORKSPACE: f'no workspace here is called "{name}"',
            Code.SEVERAL_WORKSPACES: f'several workspaces here could be "{name}" ({detail})',
            Code.FOLDER_MISSING: f'the folder of workspace "{name}" is missing ({path(detail)})',
            Code.SAME_NAME: f'several projects are called "{name}"{f", and this one is {detail}" if detail else ""}',
            Code.OTHER_PROJECT: f'the "{name}" here is not a checkout of {detail}'
            if detail
            else f'the "{name}" here has a git remote, and that project has none',
        }.get(waiting[0].code, f'the folder of "{name}" is not known')
        shown = waiting[:_SHOWN_PER_WORKSPACE] if is_brief else waiting
        blocks += [
            f"{count(len(waiting), 'session')} {'is' if len(waiting) == 1 else 'are'} waiting: {reason}.",
            Table([(view.label, view.title) for view in shown], indent="  "),
            f"In that project's folder, run: {then(placing_command(waiting[0]), run('sync'))}",
        ]
    return blocks


def pending_groups(views: list[SessionView]) -> list[list[SessionView]]:
    groups = defaultdict(list)
    for view in views:
        if view.state == SyncState.PENDING:
            groups[view.project].append(view)
    return list(groups.values())


def placing_command(view: SessionView) -> str:
    choice = ["--project", view.project] if view.code == Code.SAME_NAME else ["--name", view.workspace]
    return run("workspace", "add", ".", *choice)


def _lack_advice(views: list[SessionView]) -> Iterator[Block]:
    """Said once for all the sessions that lack the same thing."""
    groups = Counter(
        (view.code, view.detail) for view in views if view.state == SyncState.SYNCED and view.code in _LACKS
    )
    for (code, detail), number in groups.items():
        what = f"the {_LACKS[code]} {path(detail) if code == Code.FOLDER_MISSING else detail}"
        yield Styled(f"{count(number, 'session')} cannot go on here, because {what} is missing.", "yellow")
        yield {
            Code.FOLDER_MISSING: f"If it was renamed or moved: {run('workspace', 'move', detail, 'NEW-FOLDER')}",
            Code.PRESET_MISSING: "Copy its entry from the other machine's cordis.patch.yml, or install its plugin.",
            Code.PROVIDER_MISSING: "Add it in the harness's settings, or choose another model in the session.",
        }[code]


def summary_of(view: SessionView) -> str:
    behind = view.turns_there - view.turns_here
    text = {
        SyncState.SYNCED: "up to date",
        SyncState.AHEAD: f"{count(view.unsent_turns, 'turn')} to send" if view.unsent_turns else "changes to send",
        SyncState.BEHIND: f"{count(behind, 'turn')} to receive" if behind > 0 else "changes to receive",
        SyncState.WAITING: _WAITS.get(view.code, "no closed turn yet"),
        SyncState.PENDING: "needs a workspace",
        SyncState.BLOCKED: f"blocked, {count(behind, 'turn')} behind" if behind > 0 else "blocked",
        SyncState.HELD: f"held ({view.code})",
    }.get(view.state, view.state)
    if view.leaving:
        return f"to be {view.leaving}; {text}"
    if view.code == Code.HELD_ELSEWHERE:
        text = f"{view.detail} holds newer turns back"
    elif view.state == SyncState.SYNCED and view.code:
        text = f"{_LACKS[view.code]} missing" if view.code in _LACKS else "has all turns; other changes wait"
    elsewhere = view.copies and view.state != SyncState.CONFLICT
    return f"{text}; conflict on {', '.join(view.copies)}" if elsewhere else text


def sides_table(sides: tuple[ConflictSide, ...]) -> Table:
    rows = [
        (side.host, count(side.turns, "turn") + ",", local_time(side.time), f'"{side.prompt}"')
        if side.turns
        else (side.host, "1 unfinished turn", "", "")
        for side in sides
    ]
    return Table(rows, indent="  ")


def resolve_commands(label: str) -> list[Block]:
    return [f"Keep both: {run_on('resolve', label)}", "To archive one of them, add --keep mine or --keep theirs."]


def _advice(view: SessionView) -> list[Block]:
    name = named(view.label, view.title)
    if view.leaving:
        return [
            Styled(
                f"Not {view.leaving} yet: the repository may have turns of {name} that this machine lacks.", "yellow"
            ),
            *_cause(view, name),
            f"To erase them instead: {run_on('remove', view.label, '--purge')}",
        ]
    return _cause(view, name)


def _cause(view: SessionView, name: str) -> list[Block]:
    if view.code == Code.COPIES:
        return [f"They are in a conflict copy from {view.detail}. Keep them here: {run_on('resolve', view.label)}"]
    if view.code == Code.NOT_UPLOADED:
        giving_up = f"To give it up: {run_on('remove', view.label)}"
        return [f"The repository has none of the turns of {name}. Sync on a machine that has them. {giving_up}"]
    if view.code == Code.NOT_HERE:
        return [
            f"{name} was added, but is not in the harness's home now. To give it up: {run_on('remove', view.label)}"
        ]
    if view.code == Code.HELD_ELSEWHERE:
        return [
            Styled(
                f"{name} has newer turns on {view.detail}, which seem to hold a credential and stay there.", "yellow"
            ),
            f"Going on here would split it in two. On {view.detail}, run: {run_on('status', view.label)}",
        ]
    if view.state == SyncState.SYNCED and view.code == Code.IN_USE:
        return [f"{name} has all its turns. A new title or setting arrives once the harness has closed it."]
    if view.state == SyncState.BLOCKED:
        behind = view.turns_there - view.turns_here
        news = count(behind, "new turn") if behind > 0 else "news"
        return [
            Styled(f"Not received yet: {name} has {news}, but the harness has it open.", "yellow"),
            "Don't type in it here yet, or it will split in two.",
            _RELEASES.get(
                view.code, f"Closing the tab is not enough. Stop dsh web, run {run('sync')}, then start it again."
            ),
            *([] if view.code else [f"To avoid this: {run('companion', 'install')}"]),
        ]
    if view.state == SyncState.CONFLICT:
        return [
            Styled(f"Conflict: {name} was continued on two machines. Nothing is lost.", "red"),
            sides_table(view.sides),
            *([f"This machine's side is not all uploaded: {view.detail}."] if view.code else []),
            *resolve_commands(view.label),
        ]
    if view.state == SyncState.HELD:
        return _held(view, name)
    if view.state == SyncState.DAMAGED:
        fault = view.detail if view.code == Code.LOG else f"the repository's copy is refused, because {view.detail}"
        readd = f"Where its newest turns are, run: {then(run_on('remove', view.label), run_on('add', view.label))}"
        salvage = f"To keep every turn that can be read, unsent ones too: {run_on('resolve', view.label)}"
        return [
            Styled(f"Damaged: {name}: {fault}.", "red"),
            f"Nothing was changed. {salvage if view.code == Code.LOG else readd}",
        ]
    if view.missing_files:
        return [
            f"{name} lacks {count(view.missing_files, 'attachment')}; a missing image makes its next turn fail.",
            "Sync with session-sync on a machine that has them unchanged.",
        ]
    return []


def _held(view: SessionView, name: str) -> list[Block]:
    if view.code == Code.SECRET:
        sent = (
            f"The repository has {count(view.turns_there, 'turn')}." if view.turns_there else "Nothing of it has left."
        )
        choices = [
            ("Not a secret, or already revoked:", run_on("allow", view.label)),
            ("Stop syncing the session:", run_on("remove", view.label)),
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
            f"Once the server's limit or rule is changed: {run('sync', '--only', view.label)}",
        ]
    if view.code == Code.REWRITTEN:
        choices = [
            ("Publish the version here:", run_on("resolve", view.label, "--keep", "mine")),
            ("Take the repository's:", run_on("resolve", view.label, "--keep", "theirs")),
        ]
        return [Styled(f"Held {name}: {view.detail}.", "yellow"), Table(choices, indent="  ")]
    if view.code == Code.UNKNOWN_EVENT:
        return [
            Styled(f"Held {name}: it has events that the harness here may not know ({view.detail}).", "yellow"),
            "Upgrade the harness here, or install the plugin that wrote them. The companion then tells us, "
            "and the next sync brings the session.",
            f"If you do not use the companion, also run: {run('config', 'set', 'extra_event_types', view.detail)}",
        ]
    return [
        Styled(f"Held {name}: {view.detail.rstrip('.')}.", "yellow"),
        _REMEDIES.get(view.code, "Run: session-sync sync"),
    ]
