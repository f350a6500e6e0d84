"""One run of the engine: alone, ended early if nothing has changed, and written into the journal."""

import time
from contextlib import ExitStack, suppress
from functools import partial
from importlib import import_module

import msgspec

from session_sync.engine.idle import check_idle_cache, clear_idle_cache, inputs_of, save_idle_cache
from session_sync.engine.report import SyncEvent, SyncOptions, SyncReport
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Diagnostic, UserError, catching_bugs
from session_sync.git.branch import Branch
from session_sync.git.remote_errors import StaleBranchError
from session_sync.local import journal
from session_sync.local.folders import Folders
from session_sync.local.health import Failure, Health, health_file, update_reported
from session_sync.system import clock
from session_sync.system.progress import Progress
from session_sync.system.threads import in_the_background

_Untold = tuple[list[SyncEvent], list[Diagnostic]]


def run_engine(folders: Folders, progress: Progress, options: SyncOptions, *, wait: float) -> SyncReport:
    started = time.monotonic()
    with folders.run_lock(wait=wait, queues=options.queues, takes_over=not options.dry_run):
        try:
            with catching_bugs():
                report = _run(folders, progress, options)
        except UserError as problem:
            report = SyncReport(error=Diagnostic.of(problem))
        if not (options.dry_run or report.disabled):
            # A full disk must not hide what the run has to say.
            with suppress(OSError):
                _write_up(folders, report, options, round((time.monotonic() - started) * 1000))
    return report


def _run(folders: Folders, progress: Progress, options: SyncOptions) -> SyncReport:
    with ExitStack() as stack:
        branch = None
        idle_check, is_fetched = check_idle_cache(folders), False
        if idle_check and not options.only:
            branch = stack.enter_context(idle_check.rest.connection.open(folders, progress, gives_way=True))
            if idle_check.is_undisturbed:
                with suppress(StaleBranchError):
                    if branch.fetch(partial(_use_the_wait, branch, options.may_push)) == idle_check.rest.tip:
                        return idle_check.rest.report
                is_fetched = bool(branch.known_tip())
            elif options.may_push:
                branch.expect_push()
        # Imported only now: they cost more than a whole idle run.
        from session_sync.engine.cycle import Cycle
        from session_sync.harness.companion.hosts import is_installed_in
        from session_sync.machine.machine import Machine

        machine = Machine(folders, progress)
        machine.touched = idle_check.touched if idle_check else None
        has_companion = not options.dry_run and is_installed_in(machine.home.path)
        if has_companion:
            from session_sync.engine.companion_view import repair_companion_quietly, update_companion_view

            repair_companion_quietly(machine)
        if not machine.settings.enabled:
            return SyncReport(disabled=True)
        if not (branch and idle_check and idle_check.rest.connection == machine.connection):
            branch, is_fetched = stack.enter_context(machine.connection.open(folders, progress, gives_way=True)), False
        clear_idle_cache(folders)
        if has_companion:
            stack.callback(update_companion_view, machine)
        inputs = inputs_of(machine)
        report, recorded = Cycle(machine, machine.repository_on(branch), options).run(is_fetched=is_fetched)
        if recorded:
            save_idle_cache(machine, inputs, recorded, report)
        return report


def _use_the_wait(branch: Branch, may_push: bool) -> None:
    in_the_background(partial(import_module, "session_sync.engine.cycle"))
    if may_push:
        branch.expect_push()  # For the record of this pull.


def _write_up(folders: Folders, report: SyncReport, options: SyncOptions, duration_ms: int) -> None:
    now, error = clock.now(), report.error
    try:
        health = health_file(folders).load() or Health()
    except UserError as problem:
        health = Health()
        report.warnings.append(Diagnostic(problem.code, problem.message, "It was replaced."))
    if error:
        since, runs = (health.failure.since, health.failure.runs) if health.failure else (now, 0)
        health.failure = Failure(since, runs + 1, error.code, error.message, error.remedy)
    else:
        health.last_success, health.failure = now, None
    health.is_offline = bool(error and (error.code.may_pass or error.code == Code.REMOTE_STALLED))
    events: dict[str, list[str]] = {}
    for event in report.events:
        events.setdefault(event.kind.value, []).append(event.id)
    line = journal.JournalEntry(
        now, "failure" if error else "success", duration_ms, events, error.message if error else ""
    )
    _tell(folders, health, report, is_unread=options.is_unread, is_whole=not options.only)
    health_file(folders).save(health)
    journal.append(folders.journal, line)


def _tell(folders: Folders, health: Health, report: SyncReport, *, is_unread: bool, is_whole: bool) -> None:
    """Keep in `health` what nobody reads now, or else add to the report what was kept."""
    with suppress(OSError, ValueError):  # Release 0.2 kept these in a file of their own, after a checksum.
        health.pending_warnings = msgspec.msgpack.decode((earlier := folders.state / "untold").read_bytes()[8:])
        earlier.unlink()
    events, warnings = msgspec.convert(msgspec.to_builtins(health.pending_warnings or ([], [])), _Untold)
    if is_unread:
        events += [each for each in report.events if each.is_warning or each.again]
        warnings += [each for each in report.warnings if each.code.happens_once]
        health.pending_warnings, report.is_news = (events, warnings), False
        return
    if is_whole:
        report.events, report.warnings, health.pending_warnings = (
            [*events, *report.events],
            [*warnings, *report.warnings],
            None,
        )
    views = {f"{view.id}: {view.state} {view.code}": view for view in report.unsettled if view.needs_user}
    standing = {name: view.code for name, view in views.items()}
    standing |= {each.code.value: each.code for each in filter(None, [*report.warnings, report.error])}
    is_eventful = any(event.is_warning or event.again for event in report.events)
    news = update_reported(health.reported, standing, is_complete=is_whole and not report.error)
    report.is_news, report.newly_unsettled = bool(news) or is_eventful, [views[name].id for name in news & views.keys()]
