"""`status`."""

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
from session_sync.machine.lookup import find_session
from session_sync.machine.machine import Machine
from session_sync.model.sync_state import SyncState
from session_sync.share.owner.status import SharingStatus, load_sharing_status
from session_sync.system import clock
from session_sync.system.files import names_in
from session_sync.text import formatting

_MOST_DESCRIBED = 3


@command
def status(
    run: CommandContext,
    session: AnySession = None,
    check: Annotated[
        bool, typer.Option("--check", help="For monitors: exit 1 if syncing fails or has stalled.")
    ] = False,
) -> Result:
    """Works offline: what it says of the repository is as old as the last sync."""
    run.reports_health = True
    machine = Machine(run.folders)
    if not (machine.settings.remote or session) and (names_in(run.folders.shares) or names_in(run.folders.joined)):
        return _only_shares(run, check=check)
    state = machine.load_state()
    session_id = find_session(machine, state, session) if session is not None else None
    seen = status_report(machine, state, session_id)
    if session_id and not seen.sessions:
        label = machine.labels(state).of(session_id)
        raise UserError(
            Code.NOT_SELECTED, f"{label} is not being synced.", f"To sync it: {formatting.run_on('add', label)}"
        )
    needy = sum(view.needs_user for view in seen.sessions)
    blocks = [*_headline(seen, needy), *([] if check else [*_tree(seen), *_notes(seen)]), *advice_for(seen.sessions)]
    blocks += [line for each in seen.warnings for line in (Styled(each.message, "yellow"), each.remedy)]
    blocks += [] if session_id else [*([] if check else _machines(seen)), *_shares(seen.sharing)]
    needy += (
        len([*seen.warnings, *seen.sharing.failures, *seen.sharing.notices, *seen.sharing.relay_behind]) if check else 0
    )
    exit_code = ExitCode.FAILED if check and not seen.is_healthy else ExitCode.NEEDS_USER if needy else ExitCode.DONE
    return Result(seen, blocks, exit_code=exit_code)


def _only_shares(run: CommandContext, *, check: bool) -> Result:
    sharing = load_sharing_status(run.folders)
    blocks: list[Block] = ["Syncing is not set up, and sharing does not need it.", *_shares(sharing)]
    if names_in(run.folders.joined):
        blocks.append("For the shares that you have joined: session-sync share status")
    needs_user = check and (sharing.failures or sharing.notices or sharing.relay_behind)
    return Result({"sharing": sharing}, blocks, exit_code=ExitCode.NEEDS_USER if needs_user else ExitCode.DONE)


def _headline(seen: StatusReport, needy: int) -> list[Block]:
    synced = f"Last synced {formatting.ago(seen.last_success)}" if seen.last_success else "Never synced"
    cleaned = f"; last cleanup {formatting.ago(seen.last_cleanup)}" if seen.last_cleanup else ""
    lead = f"{formatting.count(len(seen.sessions), 'session')} selected."
    if needy:
        lead = f"{formatting.count(needy, 'session')} {'needs' if needy == 1 else 'need'} you."
    timer = f"; the timer runs {formatting.every(seen.timer_minutes)}" if seen.timer_minutes else ""
    blocks: list[Block] = [f"{lead} {synced}{cleaned}{timer}."]
    if seen.stalled_seconds:
        alarm = f"NOT SYNCED FOR {formatting.duration(seen.stalled_seconds).upper()}."
        blocks.append(
            Styled(alarm if seen.failure else f"{alarm} The timer is not running: session-sync doctor", "bold red")
        )
    if failure := seen.failure:
        since = f"{clock.local_time(failure.since)} ({formatting.duration(clock.seconds_since(failure.since))})"
        blocks += [
            Styled(f"Failing since {since}: {formatting.count(failure.runs, 'run')} so far.", "red"),
            failure.message,
            failure.remedy,
        ]
    if seen.unsent_turns:
        holders = formatting.count(sum(bool(view.unsent_turns) for view in seen.sessions), "session")
        blocks.append(f"Only on this machine: {formatting.count(seen.unsent_turns, 'turn')} in {holders}.")
    if seen.unsent_edits:
        blocks.append(f"Not in the repository yet: {formatting.count(seen.unsent_edits, 'change')} to the selection.")
    if not seen.enabled:
        blocks.append("Syncing is switched off. To switch it on: session-sync config set enabled true")
    return blocks


def _tree(seen: StatusReport) -> list[Block]:
    branches: dict[str, list[tuple[Row, str]]] = {}
    for view in seen.sessions:
        style = "red" if view.needs_user else "" if view.state == SyncState.SYNCED else "yellow"
        branches.setdefault(view.workspace, []).append(((view.label, summary_of(view), view.title), style))
    return [Outline(branches)] if branches else ["Pick one: session-sync list"]


def _machines(seen: StatusReport) -> list[Block]:
    rows: list[tuple[Row, str]] = []
    for each in seen.machines:
        note = "this machine" if each.is_this_one else "" if each.has_the_key else "not back since the key changed"
        row = each.host, each.release, f"last wrote {formatting.ago(each.last_write)}", note
        rows.append((row, "" if each.has_the_key else "yellow"))
    return [Outline({"Machines": rows})] if rows else []


def _shares(sharing: SharingStatus) -> list[Block]:
    rows = [((each.id[:8], formatting.count(each.viewers, "viewer"), each.title), "") for each in sharing.shares]
    return [*([Outline({"Shared": list(rows)})] if rows else []), *share_notices(sharing.as_serve_result())]


def _notes(seen: StatusReport) -> list[Block]:
    folders = [formatting.path(rule.folder) if rule.folder else "every workspace" for rule in seen.rules]
    blocks: list[Block] = [f"New sessions are picked in {formatting.listed(folders)}."] if folders else []
    if seen.archived:
        blocks.append(f"Archived, and still in the repository: {formatting.count(seen.archived, 'session')}.")
    if forks := seen.unsynced_forks:
        adding = formatting.run("add", *forks[:_MOST_DESCRIBED])
        blocks.append(f"Not synced: {formatting.count(len(forks), 'fork')} of selected sessions. To add: {adding}")
    differing = [view for view in seen.sessions if view.differences]
    for view in differing[:_MOST_DESCRIBED]:
        blocks += [
            f"{view.label} came from a project that differed, when it arrived:",
            *(f"  {line}" for line in view.differences),
        ]
    if more := differing[_MOST_DESCRIBED:]:
        blocks.append(f"So did {len(more)} more. For one of them: session-sync status SESSION")
    return blocks
