"""Runs the engine once under the run lock, ends early if nothing has changed, and writes the run into the journal."""

import time
from contextlib import ExitStack, suppress
from functools import partial
from importlib import import_module

import msgspec

from session_sync.engine.idle import check_idle_cache, clear_idle_cache, save_idle_cache, stamp_input_files
from session_sync.engine.report import SyncEvent, SyncOptions, SyncReport
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Diagnostic, UserError, catching_bugs
from session_sync.git.branch import Branch
from session_sync.git.remote_errors import StaleBranchError
from session_sync.i18n.messages import tr
from session_sync.local import journal
from session_sync.local.folders import Folders
from session_sync.local.health import Failure, Health, health_file, update_reported
from session_sync.system import clock
from session_sync.system.progress import Progress
from session_sync.system.threads import in_the_background

_PendingWarnings = tuple[list[SyncEvent], list[Diagnostic]]


def run_engine(folders: Folders, progress: Progress, options: SyncOptions, *, wait: float) -> SyncReport:
    """Run one sync and return its report. An error during the sync is returned in the report.

    `wait` is how many seconds to wait for the run lock.
    """
    started = time.monotonic()
    # With `queues`, this run waits for the running sync to end. With `takes_over`, it asks a sync that hangs on a
    # silent git server to give up.
    with folders.run_lock(wait=wait, queues=options.queues, takes_over=not options.dry_run):
        try:
            with catching_bugs():
                report = _sync_unless_idle(folders, progress, options)
        except UserError as error:
            report = SyncReport(error=Diagnostic.of(error))
        if not (options.dry_run or report.disabled):
            # A full disk must not hide what the run has to say.
            with suppress(OSError):
                _record_run(folders, report, options, duration_ms=round((time.monotonic() - started) * 1000))
    return report


def _sync_unless_idle(folders: Folders, progress: Progress, options: SyncOptions) -> SyncReport:
    """Return the cached report if nothing has changed here or on the remote. Otherwise run a full cycle.

    The branch is opened with `gives_way`, so a wait for a silent git server ends early if another run is waiting.
    """
    with ExitStack() as stack:
        branch = None
        is_fetched = False
        idle_check = check_idle_cache(folders, checks_checkouts=options.checks_all_checkouts)
        # The cached report covers all sessions, so a sync of named sessions (`only`) always runs a cycle.
        if idle_check and not options.only:
            branch = stack.enter_context(idle_check.idle_cache.connection.open(folders, progress, gives_way=True))
            if idle_check.is_machine_unchanged:
                # If the branch changes during the fetch, go on to the full cycle.
                with suppress(StaleBranchError):
                    tip = branch.fetch(partial(_prepare_while_fetching, branch, options.may_push))
                    if tip == idle_check.idle_cache.tip:
                        return idle_check.idle_cache.report
                is_fetched = bool(branch.known_tip())
            elif options.may_push:
                # Something has changed here, so a push is likely. Start preparing its connection now.
                branch.expect_push()
        # These modules are imported only now, because importing them costs more than a whole idle run.
        from session_sync.engine.cycle import Cycle
        from session_sync.harness.companion.hosts import is_installed_in
        from session_sync.machine.machine import Machine

        machine = Machine(folders, progress)
        # Pass on which files have changed, so that the cycle does not have to check their file stamps again.
        machine.touched = idle_check.touched if idle_check else None
        has_companion = not options.dry_run and is_installed_in(machine.home.path)
        if has_companion:
            from session_sync.engine.companion_view import repair_companion_quietly, update_companion_view

            repair_companion_quietly(machine)
        if not machine.settings.enabled:
            return SyncReport(disabled=True)
        # The branch that was opened above is reused only if the settings still describe the same connection.
        if not (branch and idle_check and idle_check.idle_cache.connection == machine.connection):
            branch = stack.enter_context(machine.connection.open(folders, progress, gives_way=True))
            is_fetched = False
        clear_idle_cache(folders)
        if has_companion:
            stack.callback(update_companion_view, machine)
        input_stamps = stamp_input_files(machine)
        report, outcome = Cycle(machine, machine.repository_on(branch), options).run(is_fetched=is_fetched)
        if outcome:
            save_idle_cache(machine, input_stamps, outcome, report)
        return report


def _prepare_while_fetching(branch: Branch, may_push: bool) -> None:
    """Use the wait for a download to import the engine in the background, and to get ready for a push."""
    in_the_background(partial(import_module, "session_sync.engine.cycle"))
    if may_push:
        # Even a sync that only finds turns to receive pushes afterwards, to note the transfer in the repository.
        branch.expect_push()


def _record_run(folders: Folders, report: SyncReport, options: SyncOptions, duration_ms: int) -> None:
    """Save the run's result in the health file and the journal, and flag in `report` what is new to the user."""
    now = clock.now()
    error = report.error
    try:
        health = health_file(folders).load() or Health()
    except UserError as load_error:
        health = Health()
        report.warnings.append(Diagnostic(load_error.code, load_error.message, tr("The file was replaced.")))
    if error:
        # A failure keeps the time at which the syncs began to fail, and counts the failed runs since then.
        since, runs = (health.failure.since, health.failure.runs) if health.failure else (now, 0)
        health.failure = Failure(since, runs + 1, error.code, error.message, error.remedy)
    else:
        health.last_success = now
        health.failure = None
    # While the remote is offline, the companion lets prompts run without waiting for a sync. A remote counts as offline
    # if it is unreachable (`is_transient`) or has stopped answering.
    health.is_offline = bool(error and (error.code.is_transient or error.code == Code.REMOTE_STALLED))
    ids_by_kind: dict[str, list[str]] = {}
    for event in report.events:
        ids_by_kind.setdefault(event.kind.value, []).append(event.id)
    entry = journal.JournalEntry(
        now, "failure" if error else "success", duration_ms, ids_by_kind, error.message if error else ""
    )
    _carry_over_warnings(folders, health, report, is_unread=options.is_unread, is_full_sync=not options.only)
    if options.is_unread:
        # Nobody will see this report, as when a hook runs the sync. So no problem may count as reported.
        report.is_news = False
    else:
        _mark_new_problems(health, report, is_full_sync=not options.only)
    health_file(folders).save(health)
    # An open tab checks for newer turns every few seconds. The checks that find nothing would bury the other runs.
    if report.events or error or not (options.is_unread and options.pull_only):
        journal.append(folders.journal, entry)


def _carry_over_warnings(
    folders: Folders, health: Health, report: SyncReport, *, is_unread: bool, is_full_sync: bool
) -> None:
    """Make sure that a warning which is given only once reaches the user, even if it arose in an unseen run.

    If nobody will see this report (`is_unread`), its one-time warnings and notable events are saved in `health`. They
    are added to the next report that is seen and covers all sessions (`is_full_sync`).
    """
    old_file = folders.state / "untold"  # Release 0.2 kept the warnings in this file, after an 8-byte checksum.
    with suppress(OSError, ValueError):
        health.pending_warnings = msgspec.msgpack.decode(old_file.read_bytes()[8:])
        old_file.unlink()
    # The health file stores these as untyped data, so convert them back to events and diagnostics.
    events, warnings = msgspec.convert(msgspec.to_builtins(health.pending_warnings or ([], [])), _PendingWarnings)
    if is_unread:
        events += [event for event in report.events if event.must_be_reported]
        warnings += [warning for warning in report.warnings if warning.code.happens_once]
        health.pending_warnings = (events, warnings)
    elif is_full_sync:
        report.events = [*events, *report.events]
        report.warnings = [*warnings, *report.warnings]
        health.pending_warnings = None


def _mark_new_problems(health: Health, report: SyncReport, *, is_full_sync: bool) -> None:
    """Flag in the report which problems the user has not heard of yet, and note them in `health` as reported.

    `is_full_sync` is false for a sync that `--only` has limited to some sessions.
    """
    # A problem is known by a name. A session's problem gets a new name, and so is new, when its state or code changes.
    views = {f"{view.id}: {view.state} {view.code}": view for view in report.unsettled if view.needs_user}
    problems = {name: view.code for name, view in views.items()}
    for diagnostic in [*report.warnings, report.error]:
        if diagnostic:
            problems[diagnostic.code.value] = diagnostic.code
    has_notable_event = any(event.must_be_reported for event in report.events)
    # Only a full sync without an error has seen every problem (`is_complete`), and so can tell that one has gone.
    new_problems = update_reported(health.reported, problems, is_complete=is_full_sync and not report.error)
    report.is_news = bool(new_problems) or has_notable_event
    report.newly_unsettled = [views[name].id for name in new_problems & views.keys()]
