"""The `status` command shows the state of each synced session and share."""

from typing import Annotated

import typer

from session_sync.actions.sessions.status import StatusReport, status_report
from session_sync.cli.command import command
from session_sync.cli.completion import AnySession
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.advice import advice_for, summary_of
from session_sync.cli.output.render import Block, Outline, Result, Row, Styled
from session_sync.cli.output.report import share_notices
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import ExitCode, UserError
from session_sync.i18n.commands import own_command, own_command_for
from session_sync.machine.lookup import find_session
from session_sync.machine.machine import Machine
from session_sync.model.sync_state import SyncState
from session_sync.share.owner.status import SharingStatus, load_sharing_status
from session_sync.system import clock
from session_sync.system.files import names_in
from session_sync.text import formatting
from session_sync.text.formatting import local_time

_MAX_SESSIONS_NAMED = 3


@command
def status(
    context: CommandContext,
    session: AnySession = None,
    check: Annotated[
        bool, typer.Option("--check", help="For monitors: exit 1 if syncing fails or has stalled.")
    ] = False,
) -> Result:
    """Works offline: what it says of the repository is as old as the last sync."""
    context.reports_health = True  # This turns off the general warning of a stalled sync, which would be a repeat.
    machine = Machine(context.folders)
    # Sharing works without `init`. A user who only shares has no sync to report, and sees just the shares.
    if not (machine.settings.remote or session) and _owns_or_has_joined_shares(context):
        return _shares_only_result(context, check=check)
    state = machine.load_state()
    session_id = find_session(machine, state, session) if session is not None else None
    report = status_report(machine, state, session_id)
    if session_id and not report.sessions:
        label = machine.labels(state).of(session_id)
        raise UserError(
            Code.NOT_SELECTED,
            f"{label} is not being synced.",
            f"To sync it: {own_command_for('add', label)}",
        )
    blocks = _status_blocks(report, check=check, is_one_session=bool(session_id))
    return Result(report, blocks, exit_code=_exit_code(report, check=check))


def _owns_or_has_joined_shares(context: CommandContext) -> bool:
    """Tell whether this machine has any share, as its owner (`shares` folder) or as a viewer (`joined` folder)."""
    return bool(names_in(context.folders.shares) or names_in(context.folders.joined))


def _status_blocks(report: StatusReport, *, check: bool, is_one_session: bool) -> list[Block]:
    """Return the output of `status`. With `check`, the lists of sessions and machines are left out."""
    blocks: list[Block] = [_headline(report), *_health_blocks(report)]
    if not check:
        blocks += [_sessions_outline(report), *_notes(report)]
    blocks += advice_for(report.sessions)
    for warning in report.warnings:
        blocks += [Styled(warning.message, "yellow"), warning.remedy]
    if not is_one_session:
        if not check:
            blocks += _machines_outline(report)
        blocks += _share_blocks(report.sharing)
    return blocks


def _exit_code(report: StatusReport, *, check: bool) -> ExitCode:
    """Return the exit code of `status`.

    Normally only a session that needs the user makes the code non-zero. With `--check`, which is for monitoring, so do
    failing or stalled syncs, warnings, and problems with shares.
    """
    if check and not report.is_healthy:
        return ExitCode.FAILED
    if any(view.needs_user for view in report.sessions):
        return ExitCode.NEEDS_USER
    if check and (report.warnings or _shares_need_user(report.sharing)):
        return ExitCode.NEEDS_USER
    return ExitCode.DONE


def _shares_need_user(sharing: SharingStatus) -> bool:
    """Tell whether any of the owner's shares has a problem that the owner should look at.

    The share could not be served (`failures`), has a problem that only the owner can fix (`notices`), or has a stop or
    a revocation that has not reached its relay (`relay_behind`).
    """
    return bool(sharing.failures or sharing.notices or sharing.relay_behind)


def _shares_only_result(context: CommandContext, *, check: bool) -> Result:
    """Return the status of a machine that has shares, but is not set up for syncing."""
    sharing = load_sharing_status(context.folders)
    blocks: list[Block] = ["Syncing is not set up, and sharing does not need it.", *_share_blocks(sharing)]
    if names_in(context.folders.joined):
        blocks.append("For the shares that you have joined: session-sync share status")
    needs_user = check and _shares_need_user(sharing)
    return Result({"sharing": sharing}, blocks, exit_code=ExitCode.NEEDS_USER if needs_user else ExitCode.DONE)


def _headline(report: StatusReport) -> str:
    """Return the first line: how many sessions are selected or need the user, and when the last sync was."""
    if needing_user := sum(view.needs_user for view in report.sessions):
        sessions = f"{formatting.count(needing_user, 'session')} {'needs' if needing_user == 1 else 'need'} you."
    else:
        sessions = f"{formatting.count(len(report.sessions), 'session')} selected."
    last_sync = f"Last synced {formatting.ago(report.last_success)}" if report.last_success else "Never synced"
    last_cleanup = f"; last cleanup {formatting.ago(report.last_cleanup)}" if report.last_cleanup else ""
    timer = f"; the timer runs {formatting.every(report.timer_minutes)}" if report.timer_minutes else ""
    return f"{sessions} {last_sync}{last_cleanup}{timer}."


def _health_blocks(report: StatusReport) -> list[Block]:
    """Return a line for each sign that syncing has stalled, is failing, has work left or is switched off."""
    blocks: list[Block] = []
    if report.stalled_seconds:
        alarm = f"NOT SYNCED FOR {formatting.duration(report.stalled_seconds).upper()}."
        if not report.failure:
            # No sync has succeeded for a long time, and none has failed either, so nothing is starting syncs.
            alarm += " The timer is not running: session-sync doctor"
        blocks.append(Styled(alarm, "bold red"))
    if failure := report.failure:
        since = f"{local_time(failure.since)} ({formatting.duration(clock.seconds_since(failure.since))})"
        blocks += [
            Styled(f"Failing since {since}: {formatting.count(failure.runs, 'run')} so far.", "red"),
            failure.message,
            failure.remedy,
        ]
    if report.unsent_turns:
        sessions = formatting.count(sum(bool(view.unsent_turns) for view in report.sessions), "session")
        blocks.append(f"Only on this machine: {formatting.count(report.unsent_turns, 'turn')} in {sessions}.")
    if report.unsent_edits:
        blocks.append(f"Not in the repository yet: {formatting.count(report.unsent_edits, 'change')} to the selection.")
    if not report.enabled:
        blocks.append("Syncing is switched off. To switch it on: session-sync config set enabled true")
    return blocks


def _sessions_outline(report: StatusReport) -> Block:
    """Return the selected sessions grouped by workspace and coloured by state, or a hint if there are none."""
    branches: dict[str, list[tuple[Row, str]]] = {}
    for view in report.sessions:
        if view.needs_user:
            style = "red"
        elif view.state == SyncState.SYNCED:
            style = ""
        else:
            style = "yellow"
        row = view.label, summary_of(view), view.title
        branches.setdefault(view.workspace, []).append((row, style))
    return Outline(branches) if branches else "Pick one: session-sync list"


def _machines_outline(report: StatusReport) -> list[Block]:
    """Return the list of the machines that write to the repository, or no block if there are none."""
    rows: list[tuple[Row, str]] = []
    for machine in report.machines:
        if machine.is_this_one:
            note = "this machine"
        elif machine.has_the_key:
            note = ""
        else:
            # The repository's key was replaced, and this machine has not written with the new key yet.
            note = "not back since the key changed"
        row = machine.host, machine.release, f"last wrote {formatting.ago(machine.last_write)}", note
        rows.append((row, "" if machine.has_the_key else "yellow"))
    return [Outline({"Machines": rows})] if rows else []


def _share_blocks(sharing: SharingStatus) -> list[Block]:
    """Return the list of this machine's shares, followed by whatever needs the owner's attention."""
    rows: list[tuple[Row, str]] = [
        ((share.id[:8], formatting.count(share.viewers, "viewer"), share.title), "") for share in sharing.shares
    ]
    notices = share_notices(sharing.as_serve_result())
    return [Outline({"Shared": rows}), *notices] if rows else notices


def _notes(report: StatusReport) -> list[Block]:
    """Return notes on followed folders, archived sessions, unsynced forks and checkouts that differed."""
    folders = [formatting.path(rule.folder) if rule.folder else "every workspace" for rule in report.rules]
    blocks: list[Block] = []
    if folders:
        blocks.append(f"New sessions are picked in {formatting.listed(folders)}.")
    if report.archived:
        blocks.append(f"Archived, and still in the repository: {formatting.count(report.archived, 'session')}.")
    if forks := report.unsynced_forks:
        add_command = own_command("add", *forks[:_MAX_SESSIONS_NAMED])
        blocks.append(f"Not synced: {formatting.count(len(forks), 'fork')} of selected sessions. To add: {add_command}")
    # `differences` lists how the project's checkout here differed from the sender's when the turns were received.
    differing = [view for view in report.sessions if view.differences]
    for view in differing[:_MAX_SESSIONS_NAMED]:
        blocks += [
            f"{view.label} came from a project that differed, when it arrived:",
            *(f"  {line}" for line in view.differences),
        ]
    if omitted := differing[_MAX_SESSIONS_NAMED:]:
        blocks.append(f"So did {len(omitted)} more. For one of them: session-sync status SESSION")
    return blocks
