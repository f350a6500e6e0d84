"""The `status` command shows the state of each synced session and share."""

import os
from typing import Annotated

import typer

from session_sync.actions.sessions.named import describe_session, not_synced_error
from session_sync.actions.sessions.status import StatusReport, describe_rules, status_report
from session_sync.checkout.wording import difference_lines, staying_line
from session_sync.cli.command import command
from session_sync.cli.completion import AnySession
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.advice import advice_for, summary_of
from session_sync.cli.output.checkouts import checkout_advice, indented
from session_sync.cli.output.render import Block, Outline, Result, Row, Styled
from session_sync.cli.output.report import share_notices
from session_sync.engine.report import SessionView
from session_sync.errors.exceptions import ExitCode
from session_sync.i18n.commands import own_command, own_command_for
from session_sync.i18n.messages import Text, sentences, tr, tr_plural
from session_sync.i18n.reader import localized
from session_sync.local.health import Failure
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
    """Works offline, and describes the repository as it was at the last sync."""
    context.reports_health = True  # This turns off the general warning of a stalled sync, which would be a repeat.
    machine = Machine(context.folders)
    # Sharing works without `init`. A user who only shares has no sync to report, and sees just the shares.
    if not (machine.settings.remote or session) and _owns_or_has_joined_shares(context):
        return _shares_only_result(context, check=check)
    state = machine.load_state()
    session_id = find_session(machine, state, session) if session is not None else None
    report = status_report(machine, state, session_id)
    if session_id and not report.sessions:
        with machine.catalog() as catalog:
            raise not_synced_error(describe_session(machine, state, catalog, session_id))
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
    blocks += [*advice_for(report.sessions), *checkout_advice(report.sessions)]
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
    blocks: list[Block] = [tr("Syncing is not set up, and sharing does not need it."), *_share_blocks(sharing)]
    if names_in(context.folders.joined):
        blocks.append(tr("For the shares that you have joined: {command}", command=own_command("share", "status")))
    needs_user = check and _shares_need_user(sharing)
    return Result({"sharing": sharing}, blocks, exit_code=ExitCode.NEEDS_USER if needs_user else ExitCode.DONE)


def _headline(report: StatusReport) -> Text:
    """Return the first line: how many sessions are selected or need the user, and when the last sync was."""
    if needing_user := sum(view.needs_user for view in report.sessions):
        sessions = tr_plural("{count} session needs you.", "{count} sessions need you.", needing_user)
    else:
        sessions = tr_plural("{count} session selected.", "{count} sessions selected.", len(report.sessions))
    last_cleanup = tr("Last cleanup {ago}.", ago=formatting.ago(report.last_cleanup)) if report.last_cleanup else ""
    return sentences(sessions, _last_sync_and_timer(report), last_cleanup)


def _last_sync_and_timer(report: StatusReport) -> Text:
    """Say when the last sync was and, if there is a timer, how often it runs."""
    every = formatting.every(report.timer_minutes)
    if not report.last_success:
        return tr("Never synced; the timer runs {every}.", every=every) if report.timer_minutes else tr("Never synced.")
    ago = formatting.ago(report.last_success)
    if report.timer_minutes:
        return tr("Last synced {ago}; the timer runs {every}.", ago=ago, every=every)
    return tr("Last synced {ago}.", ago=ago)


def _health_blocks(report: StatusReport) -> list[Block]:
    """Return a line for each sign that syncing has stalled, is failing, has work left or is switched off."""
    blocks: list[Block] = []
    if report.stalled_seconds:
        blocks.append(Styled(_stalled_alarm(report.stalled_seconds, is_failing=bool(report.failure)), "bold red"))
    if failure := report.failure:
        blocks += [Styled(_failure_headline(failure), "red"), failure.message, failure.remedy]
    if report.unsent_turns:
        turns = formatting.turn_count(report.unsent_turns)
        sessions = formatting.session_count(sum(bool(view.unsent_turns) for view in report.sessions))
        blocks.append(tr("Only on this machine: {turns} in {sessions}.", turns=turns, sessions=sessions))
    if report.unsent_edits:
        blocks.append(
            tr_plural(
                "Not in the repository yet: {count} change to the selection.",
                "Not in the repository yet: {count} changes to the selection.",
                report.unsent_edits,
            )
        )
    if not report.enabled:
        switch_on = own_command("config", "set", "enabled", "true")
        blocks.append(tr("Syncing is switched off. To switch it on: {command}", command=switch_on))
    return blocks


def _failure_headline(failure: Failure) -> Text:
    """Say when the last sync failed or, if several have failed in a row, since when they have been failing."""
    time = local_time(failure.since)
    if failure.runs == 1:
        return tr("The last sync failed, {time}.", time=time)
    duration = formatting.duration(clock.seconds_since(failure.since))
    return tr("Failing since {time} ({duration}): {runs} runs so far.", time=time, duration=duration, runs=failure.runs)


def _stalled_alarm(seconds: float, *, is_failing: bool) -> Text:
    """Say, in capitals if the language has them, for how long no sync has succeeded."""
    alarm = localized(tr("Not synced for {duration}.", duration=formatting.duration(seconds))).upper()
    if is_failing:
        return alarm
    # No sync has succeeded for a long time, and none has failed either, so nothing is starting syncs.
    return sentences(alarm, tr("The timer is not running. To find out why: {command}", command=own_command("doctor")))


def _sessions_outline(report: StatusReport) -> Block:
    """Return the selected sessions grouped by workspace and coloured by state, or a hint if there are none."""
    branches: dict[Text, list[tuple[Row, str]]] = {}
    for view in report.sessions:
        if view.needs_user:
            style = "red"
        elif view.state == SyncState.SYNCED and not any(each.differs for each in view.checkouts):
            style = ""
        else:
            style = "yellow"
        row = view.label, summary_of(view), view.title
        heading: Text = view.workspace
        if view.folder and os.path.basename(view.folder) != view.workspace:
            heading = tr("{workspace}, in {folder}", workspace=view.workspace, folder=formatting.path(view.folder))
        branches.setdefault(heading, []).append((row, style))
    return Outline(branches) if branches else tr("Pick a session: {command}", command=own_command("list"))


def _machines_outline(report: StatusReport) -> list[Block]:
    """Return the list of the machines that write to the repository, or no block if there are none."""
    rows: list[tuple[Row, str]] = []
    for machine in report.machines:
        note: Text
        if machine.is_this_one:
            note = tr("this machine")
        elif machine.has_the_key:
            note = ""
        else:
            # The repository's key was replaced, and this machine has not written with the new key yet.
            note = tr("has not written since the key changed")
        row = machine.host, machine.release, tr("last wrote {ago}", ago=formatting.ago(machine.last_write)), note
        rows.append((row, "" if machine.has_the_key else "yellow"))
    return [Outline({tr("Machines"): rows})] if rows else []


def _share_blocks(sharing: SharingStatus) -> list[Block]:
    """Return the list of this machine's shares, followed by whatever needs the owner's attention."""
    rows: list[tuple[Row, str]] = [
        ((share.id[:8], tr_plural("{count} viewer", "{count} viewers", share.viewers), share.title), "")
        for share in sharing.shares
    ]
    notices = share_notices(sharing.as_serve_result())
    return [Outline({tr("Shared"): rows}), *notices] if rows else notices


def _notes(report: StatusReport) -> list[Block]:
    """Return notes on followed folders, archived sessions, carried projects and unsynced forks."""
    blocks: list[Block] = []
    if report.rules:
        blocks.append(describe_rules([rule.folder for rule in report.rules]))
    for rule in report.rules:
        if rule.skips:
            skipped = formatting.listed(map(formatting.path, rule.skips))
            blocks += [
                tr(
                    "The rule for {folder} skips the sessions in {skipped}.",
                    folder=formatting.path(rule.folder),
                    skipped=skipped,
                ),
                tr("To cover those too: {command}", command=own_command("add", "--workspace", rule.folder, "--follow")),
            ]
    for project in report.carried:
        blocks.append(tr("Unfinished work is carried from {folder}.", folder=formatting.path(project.folder)))
        blocks += indented([staying_line(report.host, project.stays, project.staying)])
    if report.archived:
        archived = formatting.session_count(report.archived)
        blocks.append(tr("Archived, and still in the repository: {sessions}.", sessions=archived))
    if forks := report.unsynced_forks:
        blocks.append(
            tr_plural(
                "Not synced: {count} fork of selected sessions. To add: {command}",
                "Not synced: {count} forks of selected sessions. To add: {command}",
                len(forks),
                command=own_command("add", *forks[:_MAX_SESSIONS_NAMED]),
            )
        )
    return [*blocks, *_other_differences(report.sessions)]


def _other_differences(views: list[SessionView]) -> list[Block]:
    """Return the differences from other machines that `checkout_advice` leaves out, such as the shell."""
    blocks: list[Block] = []
    sessions_by_lines: dict[tuple[Text, ...], list[SessionView]] = {}
    for view in views:
        explained = [line for each in view.checkouts if each.differs for line in difference_lines(each)]
        if lines := tuple(line for line in view.differences if line not in explained):
            sessions_by_lines.setdefault(lines, []).append(view)
    for lines, group in list(sessions_by_lines.items())[:_MAX_SESSIONS_NAMED]:
        name = (
            formatting.named(group[0].label, group[0].title)
            if len(group) == 1
            else formatting.session_count(len(group))
        )
        blocks += [tr("For {sessions}, this machine differs from the last one:", sessions=name), *indented(list(lines))]
    omitted = [view for group in list(sessions_by_lines.values())[_MAX_SESSIONS_NAMED:] for view in group]
    if omitted:
        blocks.append(
            tr_plural(
                "The project also differed for {count} more session. To see how: {command}",
                "The project also differed for {count} more sessions. To see one of them: {command}",
                len(omitted),
                command=own_command_for("status", omitted[0].label),
            )
        )
    return blocks
