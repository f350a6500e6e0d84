"""Explains why a session is not in sync, what is safe, and what to type next."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from session_sync.cli.output.other_machines import running_summary, work_advice
from session_sync.cli.output.render import Block, Row, Styled, Table
from session_sync.engine.report import SessionView
from session_sync.errors.codes import Code
from session_sync.harness.format.capabilities import NAME_THE_RELEASE
from session_sync.i18n.commands import (
    Command,
    on_another_machine,
    own_command,
    own_command_for,
    then,
    with_option_for_the_page,
)
from session_sync.i18n.messages import Text, sentences, tr, tr_plural
from session_sync.model.sync_state import ConflictSide, SyncState
from session_sync.text.formatting import comma_separated, local_time, named, path, quoted, session_count

_SHOWN_PER_WORKSPACE = 10
_MAX_WORKSPACES_LISTED = 3
_SYNC = own_command("sync")
_MISSING_REQUIREMENTS = {
    Code.FOLDER_MISSING: tr("folder missing"),
    Code.PRESET_MISSING: tr("agent preset missing"),
    Code.PROVIDER_MISSING: tr("model provider missing"),
}
_HELD_REMEDIES: dict[Code, Text] = {
    Code.NEWER_FORMAT: tr(
        "Upgrade the harness here and start one session with it, in dsh web if you use that. Then sync."
    ),
    Code.HARNESS_UNKNOWN: NAME_THE_RELEASE,
    Code.MIXED_FORMATS: tr("Open it in an upgraded harness on the machine with the older format, then sync there."),
    Code.OLD_FORMAT: tr("Open it once in a current harness, which converts it."),
    Code.UNKNOWN_VERSION: tr("The session is left as it is. Upgrade session-sync and the harness on this machine."),
    Code.IN_DATABASE: tr("Its log file is out of date, so it cannot be synced while the SQLite store is in use."),
    Code.OTHER_SESSION: tr("Neither is touched. To sync the one here, fork it in the harness and add the fork."),
    Code.BUG: tr("Nothing is lost, and other sessions still sync. Please report it."),
    Code.UNUSABLE_NAME: tr(
        "Nothing was overwritten. On a machine that has it, fork it in the harness and add the fork."
    ),
    Code.LOCKS_UNSEEN: tr("Run session-sync on the desktop where the harness runs, or stop that harness."),
    Code.DISK_FULL: tr("Free some space, then run: {command}", command=_SYNC),
    Code.FILE_ERROR: tr("Check the file's permissions, then run: {command}", command=_SYNC),
    Code.PUBLIC_REPOSITORY: tr(
        "Make the repository private. To publish your sessions to everybody, run: {command}",
        command=own_command("init", "--public"),
    ),
}
_STATE_SUMMARIES = {
    SyncState.SYNCED: tr("up to date"),
    SyncState.AHEAD: tr("changes to send"),
    SyncState.BEHIND: tr("changes to receive"),
    SyncState.WAITING: tr("no finished turn yet"),
    SyncState.PENDING: tr("needs a workspace"),
    SyncState.BLOCKED: tr("blocked"),
    SyncState.CONFLICT: tr("conflict"),
    SyncState.HELD: tr("held"),
    SyncState.DAMAGED: tr("damaged"),
    SyncState.ARCHIVED: tr("archived"),
}
_WAITING_SUMMARIES = {
    Code.NOT_UPLOADED: tr("not uploaded yet"),
    Code.IN_USE: tr("in use"),
    Code.NOT_HERE: tr("not here"),
    Code.NOT_SYNCED_YET: tr("waits for the next sync"),
    Code.SPLIT_WAITING: tr("to be split in two"),
}
_BLOCKED_REMEDIES = {
    Code.BUSY: tr("It arrives with the first sync after the harness has finished its work in it."),
    Code.OPEN_ELSEWHERE: tr(
        "An editor, a script or a headless run has it. Close it there, then run: {command}", command=_SYNC
    ),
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
        return [
            tr(
                "{sessions} in {workspaces} are waiting for their folders.",
                sessions=session_count(sum(map(len, groups))),
                workspaces=tr_plural("{count} workspace", "{count} workspaces", len(groups)),
            ),
            tr("To find the folders: {command}", command=own_command("workspace", "scan", "FOLDER")),
            tr("To list the sessions: {command}", command=own_command("pending")),
        ]
    blocks: list[Block] = []
    for waiting in groups:
        cause = pending_reason(waiting[0])
        shown = waiting[:_SHOWN_PER_WORKSPACE] if is_brief else waiting
        blocks += [
            tr_plural(
                "{count} session is waiting: {cause}.",
                "{count} sessions are waiting: {cause}.",
                len(waiting),
                cause=cause,
            ),
            Table([(view.label, view.title) for view in shown], indent="  "),
            *_origin_lines(waiting[0]),
            tr("In that project's folder, run: {command}", command=then(add_workspace_command(waiting[0]), _SYNC)),
        ]
    return blocks


def _origin_lines(view: SessionView) -> list[Text]:
    """Name the git remote of a project that has no workspace here, and its folder inside the checkout."""
    remote, _, subfolder = str(view.detail).partition("//")
    if view.code != Code.NO_WORKSPACE or not remote:
        return []
    if subfolder:
        return [tr("The project is the folder {folder} in a checkout of {remote}.", folder=subfolder, remote=remote)]
    return [tr("The project is a checkout of {remote}.", remote=remote)]


def pending_reason(view: SessionView) -> Text:
    """Return the clause that says why no folder on this machine could be chosen for a session.

    The meaning of `view.detail` depends on the code. It is the candidate folders, the missing folder, or the origin of
    the session's project.
    """
    name = view.workspace
    if view.code == Code.NO_WORKSPACE:
        return tr('no workspace here is called "{name}"', name=name)
    if view.code == Code.SEVERAL_WORKSPACES:
        return tr('several workspaces here could be "{name}" ({folders})', name=name, folders=view.detail)
    if view.code == Code.FOLDER_MISSING:
        return tr('the folder of workspace "{name}" is missing ({folder})', name=name, folder=path(str(view.detail)))
    if view.code == Code.SAME_NAME:
        if view.detail:
            return tr('several projects are called "{name}", and this one is {origin}', name=name, origin=view.detail)
        return tr('several projects are called "{name}"', name=name)
    if view.code == Code.OTHER_PROJECT:
        if view.detail:
            return tr('the "{name}" here is not a checkout of {origin}', name=name, origin=view.detail)
        return tr('the "{name}" here has a git remote, and that project has none', name=name)
    return tr('the folder of "{name}" is not known', name=name)


def pending_groups(views: list[SessionView]) -> list[list[SessionView]]:
    """Return the sessions that wait for a workspace, grouped by their workspace key (`project`)."""
    groups = defaultdict(list)
    for view in views:
        if view.state == SyncState.PENDING:
            groups[view.project].append(view)
    return list(groups.values())


def add_workspace_command(view: SessionView) -> Command:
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
        (view.code, str(view.detail))
        for view in views
        if view.state == SyncState.SYNCED and view.code in _MISSING_REQUIREMENTS
    )
    for (code, name), number in session_counts.items():
        if code == Code.FOLDER_MISSING:
            cause = tr("the folder {folder} is missing", folder=path(name))
            move_command = own_command("workspace", "move", name, "NEW-FOLDER")
            remedy = tr("If it was renamed or moved: {command}", command=move_command)
        elif code == Code.PRESET_MISSING:
            cause = tr("the agent preset {preset} is missing", preset=name)
            remedy = tr("Copy its entry from the other machine's cordis.patch.yml, or install its plugin.")
        else:
            cause = tr("the model provider {provider} is missing", provider=name)
            remedy = tr("Add it in the harness's settings, or choose another model in the session.")
        warning = tr_plural(
            "{count} session cannot be continued here, because {cause}.",
            "{count} sessions cannot be continued here, because {cause}.",
            number,
            cause=cause,
        )
        yield Styled(warning, "yellow")
        yield remedy


def summary_of(view: SessionView) -> Text:
    """Return a session's status in a few words, with any pending removal and any conflict on another machine."""
    text = _state_summary(view)
    if view.leaving:  # The user has removed the session, but it has not left the repository yet.
        return tr("to be removed; {status}", status=text)
    if view.code == Code.HELD_ELSEWHERE:
        # Another machine, named in `detail`, has newer turns that its secret check does not let it send.
        text = tr("{host} holds newer turns back", host=view.detail)
    elif view.state == SyncState.SYNCED and view.code in _MISSING_REQUIREMENTS:
        text = _MISSING_REQUIREMENTS[view.code]
    elif view.state == SyncState.SYNCED and view.code:
        # Any other code on a synced session means that a change such as a new title has not been applied yet.
        text = tr("has all turns; other changes wait")
    elif view.state == SyncState.SYNCED and view.taken_over_by:
        text = tr("continued on {host}", host=view.taken_over_by)
    elif view.state == SyncState.SYNCED and view.running:
        text = running_summary(view.running)
    elif view.state == SyncState.SYNCED and any(difference.differs for difference in view.checkouts):
        text = tr("has all turns; the project differs")
    hosts_with_conflict_copies = view.copies
    if hosts_with_conflict_copies and view.state != SyncState.CONFLICT:
        return tr("{status}; conflict on {hosts}", status=text, hosts=comma_separated(hosts_with_conflict_copies))
    return text


def _state_summary(view: SessionView) -> Text:
    """Return a session's sync state in a few words, such as "2 turns to send"."""
    behind = view.turns_there - view.turns_here
    if view.state == SyncState.AHEAD and view.unsent_turns:
        return tr_plural("{count} turn to send", "{count} turns to send", view.unsent_turns)
    if view.state == SyncState.BEHIND and behind > 0:
        return tr_plural("{count} turn to receive", "{count} turns to receive", behind)
    if view.state == SyncState.BLOCKED and behind > 0:
        return tr_plural("blocked, {count} turn behind", "blocked, {count} turns behind", behind)
    if view.state == SyncState.WAITING and view.code in _WAITING_SUMMARIES:
        return _WAITING_SUMMARIES[view.code]
    if view.state == SyncState.HELD and view.code == Code.SECRET:
        return tr("held: possible secret")
    return _STATE_SUMMARIES[view.state]


def sides_table(sides: tuple[ConflictSide, ...]) -> Table:
    """Return a table with the host name, turn count, time and last prompt of each side of a conflict."""
    rows: list[Row] = []
    for side in sides:
        # `turns` counts the closed turns since the sides diverged, so it is 0 if the side's only turn is unfinished.
        if side.turns:
            turns = tr_plural("{count} turn,", "{count} turns,", side.turns)
            rows.append((host_of(side), turns, local_time(side.time), quoted(side.last_prompt or side.prompt)))
        else:
            rows.append((host_of(side), tr("1 unfinished turn"), "", ""))
    return Table(rows, indent="  ")


def host_of(side: ConflictSide) -> Text:
    """Return what a side of a conflict is called. The sender of the stored side is not always known."""
    return side.host or tr("the repository")


def option_to_show(side: ConflictSide) -> str:
    """Return the option with which `show` prints a side that this machine does not have."""
    return f"--copy={side.copy}" if side.copy else "--remote"


def resolve_commands(label: str, sides: tuple[ConflictSide, ...]) -> list[Block]:
    """Return the lines that tell the user how to read the other sides of a conflict, and how to resolve it."""
    resolve = own_command_for("resolve", label)
    if not sides:
        return [tr("Keep both: {command}", command=resolve)]
    mine, *others = sides
    reading = [
        (tr("Read {host}'s side:", host=host_of(side)), own_command_for("show", label, option_to_show(side)))
        for side in others
    ]
    # With more than two sides, there is no single other side to archive.
    if len(others) > 1:
        return [Table([*reading, (tr("Keep all:"), resolve)])]
    my_host, other_host = host_of(mine), host_of(others[0])
    choices = [
        (tr("Keep both:"), resolve),
        (_keep_one(my_host, other_host), own_command_for("resolve", label, "--keep", "mine")),
        (_keep_one(other_host, my_host), own_command_for("resolve", label, "--keep", "theirs")),
    ]
    return [Table([*reading, *choices])]


def _keep_one(kept_host: Text, archived_host: Text) -> Text:
    return tr("Keep {kept}'s, archive {archived}'s:", kept=kept_host, archived=archived_host)


def _session_advice(view: SessionView) -> list[Block]:
    """Return the advice for one session.

    If the user has removed the session but it is still in the repository (`view.leaving`), the advice also says why.
    The removal waits until this machine has received the turns that only the repository has.
    """
    name = named(view.label, view.title)
    if view.leaving:
        warning = tr(
            "Not removed yet: the repository may have turns of {session} that this machine lacks.", session=name
        )
        return [
            Styled(warning, "yellow"),
            *_cause_and_remedy(view, name),
            tr("To erase them instead: {command}", command=own_command_for("remove", view.label, "--purge")),
        ]
    return [*_cause_and_remedy(view, name), *work_advice(view, name)]


def _cause_and_remedy(view: SessionView, name: Text) -> list[Block]:
    """Explain what is wrong with one session and how to fix it, or return [] if there is nothing to explain.

    `name` is the session's short id and title.
    """
    if advice := _absent_turns_advice(view, name):
        return advice
    # IN_USE means that the harness has the session open, so its log cannot be written now.
    if view.state == SyncState.SYNCED and view.code == Code.IN_USE:
        return [
            tr(
                "{session} has all its turns. A new title or setting arrives once the harness has closed it.",
                session=name,
            )
        ]
    if view.state == SyncState.BLOCKED:
        return _blocked_advice(view, name)
    if view.state == SyncState.CONFLICT or view.sides:
        return _conflict_advice(view, name)
    if view.state == SyncState.HELD:
        return _held_advice(view, name)
    if view.state == SyncState.DAMAGED:
        return _damaged_advice(view, name)
    # `missing_files` counts the attachments that neither this machine nor the repository has.
    if view.missing_files:
        return [
            tr_plural(
                "{session} lacks {count} attachment; a missing image makes its next turn fail.",
                "{session} lacks {count} attachments; a missing image makes its next turn fail.",
                view.missing_files,
                session=name,
            ),
            tr("Sync with session-sync on a machine that has them unchanged."),
        ]
    return []


def _absent_turns_advice(view: SessionView, name: Text) -> list[Block]:
    """Return advice for a session whose turns are somewhere that a sync cannot get them from, or else [].

    The turns may be only in a conflict copy, not uploaded yet, missing from the harness home, or held on another
    machine. `name` is the session's short id and title. `view.detail`, where it is used, names the other machine.
    """
    how_to_remove = tr("To stop syncing the session: {command}", command=own_command_for("remove", view.label))
    if view.code == Code.COPIES:
        cause = tr("Some turns of {session} are only in a conflict copy from {hosts}.", session=name, hosts=view.detail)
        return [sentences(cause, tr("Keep them here: {command}", command=own_command_for("resolve", view.label)))]
    if view.code == Code.NOT_UPLOADED:
        cause = tr("The repository has none of the turns of {session}. Sync on a machine that has them.", session=name)
        return [sentences(cause, how_to_remove)]
    if view.code == Code.NOT_HERE:
        cause = tr("{session} was added, but is not in the harness's home now.", session=name)
        return [sentences(cause, how_to_remove)]
    if view.code == Code.HELD_ELSEWHERE:
        cause = tr(
            "{session} has newer turns on {host}, which seem to hold a secret and stay there.",
            session=name,
            host=view.detail,
        )
        remedy = tr(
            "Continuing the session here would split it in two. On {host}, run: {command}",
            host=view.detail,
            command=on_another_machine(own_command_for("status", view.label)),
        )
        return [Styled(cause, "yellow"), remedy]
    return []


def _blocked_advice(view: SessionView, name: Text) -> list[Block]:
    """Explain that new turns cannot arrive while the harness has the session open, and how to close the session."""
    behind = view.turns_there - view.turns_here
    if behind > 0:
        warning = tr_plural(
            "Not received yet: {session} has {count} new turn, but the harness has it open.",
            "Not received yet: {session} has {count} new turns, but the harness has it open.",
            behind,
            session=name,
        )
    else:
        warning = tr("Not received yet: {session} has changes, but the harness has it open.", session=name)
    default_remedy = tr(
        "Closing the tab is not enough. Stop dsh web, and before you start it again, run: {command}", command=_SYNC
    )
    blocks: list[Block] = [
        Styled(warning, "yellow"),
        tr("Don't type in it here yet, or it will split in two."),
        _BLOCKED_REMEDIES.get(view.code, default_remedy),
    ]
    # Without a code, no companion answered our request to close the session, so installing the companion would help.
    if not view.code:
        blocks.append(tr("To avoid this: {command}", command=own_command("companion", "install")))
    return blocks


def _conflict_advice(view: SessionView, name: Text) -> list[Block]:
    """Show the sides of a session's conflict, and how to resolve it."""
    heading = tr("Conflict: {session} was continued on two machines. Nothing is lost.", session=name)
    if len(view.sides) > 2:
        heading = tr("Conflict: {session} was continued on several machines. Nothing is lost.", session=name)
    blocks: list[Block] = [
        Styled(heading, "red"),
        sides_table(view.sides),
    ]
    # A conflict has a code only if something stops this machine from sending its side. `detail` gives the reason.
    if view.code and view.state == SyncState.CONFLICT:
        blocks.append(tr("This machine's side is not all uploaded: {cause}.", cause=view.detail))
    return [*blocks, *resolve_commands(view.label, view.sides)]


def _damaged_advice(view: SessionView, name: Text) -> list[Block]:
    """Explain whether the local log or the repository's copy is damaged, and how to repair it."""
    is_local_log_damaged = view.code == Code.LOG
    if is_local_log_damaged:
        message = tr("Damaged: {session}: {cause}.", session=name, cause=view.detail)
        resolve_command = own_command_for("resolve", view.label)
        remedy = tr("To keep every turn that can be read, unsent ones too: {command}", command=resolve_command)
    else:
        message = tr(
            "Damaged: {session}: the repository's copy is refused, because {cause}.", session=name, cause=view.detail
        )
        remove_and_add = then(own_command_for("remove", view.label), own_command_for("add", view.label))
        remedy = tr("On the machine that has its newest turns, run: {command}", command=remove_and_add)
    return [Styled(message, "red"), sentences(tr("Nothing was changed."), remedy)]


def _held_advice(view: SessionView, name: Text) -> list[Block]:
    """Explain why a session is held back from syncing, and what the user can do about it.

    `name` is the session's short id and title. `view.code` is the cause, and `view.detail` describes the cause.
    """
    cause: Text = view.detail
    if view.code == Code.UNKNOWN_EVENT:
        cause = tr("it has events that the harness here may not know ({event_types})", event_types=view.detail)
    return [Styled(tr("Held {session}: {cause}.", session=name, cause=cause), "yellow"), *_held_remedy(view)]


def _held_remedy(view: SessionView) -> list[Block]:
    """Say what is safe while a session is held, and how to get it syncing again."""
    if view.code == Code.SECRET:
        return _secret_remedy(view)
    if view.code == Code.PUSH_REJECTED:
        retry_command = own_command("sync", "--only", view.label)
        return [
            tr("Other sessions still sync, and this one is tried again in an hour, then less often."),
            tr("Once the server's limit or rule is changed: {command}", command=retry_command),
        ]
    if view.code == Code.REWRITTEN:
        choices = [
            (tr("Publish the version here:"), own_command_for("resolve", view.label, "--keep", "mine")),
            (tr("Take the repository's:"), own_command_for("resolve", view.label, "--keep", "theirs")),
        ]
        return [Table(choices, indent="  ")]
    if view.code == Code.UNKNOWN_EVENT:
        config_command = own_command("config", "set", "extra_event_types", str(view.detail))
        return [
            tr(
                "Upgrade the harness here, or install the plugin that wrote them. The companion then reports that "
                "the harness knows them, and the next sync brings the session."
            ),
            tr("If you do not use the companion, also run: {command}", command=config_command),
        ]
    return [_HELD_REMEDIES.get(view.code, tr("Run: {command}", command=_SYNC))]


def _secret_remedy(view: SessionView) -> list[Block]:
    """Say how much of a session with a possible secret has been uploaded, and list the user's choices."""
    if view.turns_there:
        uploaded = tr_plural("The repository has {count} turn.", "The repository has {count} turns.", view.turns_there)
    else:
        uploaded = tr("No part of the session has been uploaded.")
    choices = [
        (
            tr("Not a secret, or already revoked:"),
            with_option_for_the_page(own_command_for("allow", view.label), f"--finding={view.finding}"),
        ),
        (tr("Stop syncing the session:"), own_command_for("remove", view.label)),
    ]
    return [sentences(tr("That part and what follows it stay on this machine."), uploaded), Table(choices, indent="  ")]
