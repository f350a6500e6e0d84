"""One sync from start to finish: alone, within a deadline, and written into the journal."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from session_sync import clock
from session_sync.deadline import time_limit
from session_sync.engine.idle import undisturbed_rest
from session_sync.engine.report import Report, Trouble
from session_sync.errors import Malformed, Problem, from_os_error
from session_sync.git.faults import Stale
from session_sync.local import journal
from session_sync.local.folders import Folders
from session_sync.local.health import Failure, Health
from session_sync.progress import Progress

DEADLINE_SECONDS = 2 * 3600
_QUIET_WHILE_OFFLINE_SECONDS = 24 * 3600


def sync(
    folders: Folders,
    progress: Progress,
    *,
    dry_run: bool = False,
    pull_only: bool = False,
    wait: float = 0,
) -> Report:
    started = time.monotonic()
    with exclusive_run(folders, wait=wait):
        try:
            with readable_errors():
                report = _run(folders, progress, dry_run=dry_run, pull_only=pull_only)
        except Problem as problem:
            report = Report(error=Trouble.of(problem))
        if not (dry_run or report.disabled):
            # A full disk must not hide what the run has to say.
            with suppress(OSError):
                _write_up(folders, report, round((time.monotonic() - started) * 1000))
    return report


@contextmanager
def exclusive_run(folders: Folders, *, wait: float = 0) -> Iterator[None]:
    too_long = Problem(
        "deadline",
        f"The run was stopped after {DEADLINE_SECONDS // 3600} hours.",
        "Nothing is lost. On a slow line, add large sessions one at a time.",
    )
    with folders.one_run(wait=wait), time_limit(DEADLINE_SECONDS, too_long):
        yield


@contextmanager
def readable_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise from_os_error(error) from None
    except Malformed as error:
        raise Problem(
            "repository-damaged",
            f"The repository cannot be read: {error}.",
            "Restore it, or point every machine at a new one: session-sync init REMOTE",
        ) from None
    except Stale:
        raise Problem("remote-changed", "The branch changed while it was being read.", "Try again.") from None


def _run(folders: Folders, progress: Progress, *, dry_run: bool, pull_only: bool) -> Report:
    with ExitStack() as stack:
        branch = None
        if rest := undisturbed_rest(folders):
            branch = stack.enter_context(rest.connection.open(folders, progress))
            with suppress(Stale):
                if branch.fetch() == rest.tip:
                    return rest.report
        # Imported only now: they cost more than a whole idle run.
        from session_sync.engine.cycle import Options
        from session_sync.engine.full_run import full_run
        from session_sync.engine.machine import Machine

        machine = Machine(folders, progress)
        if not machine.settings.enabled:
            return Report(disabled=True)
        is_fetched = bool(branch and branch.known_tip())
        branch = branch or stack.enter_context(machine.open_branch())
        return full_run(machine, branch, Options(dry_run, pull_only), is_fetched=is_fetched)


def _write_up(folders: Folders, report: Report, duration_ms: int) -> None:
    now, health = clock.now(), Health.load(folders.health_file)
    standing = [f"{view.id}: {view.state} {view.code}" for view in report.unsettled if view.needs_user]
    standing += [each.code for each in report.warnings if each.is_worth_telling]
    if error := report.error:
        since, runs = (health.failure.since, health.failure.runs) if health.failure else (now, 0)
        health.failure = Failure(since, runs + 1, error.code, error.message, error.remedy)
        is_brief = error.code == "remote-unreachable" and clock.seconds_since(since) < _QUIET_WHILE_OFFLINE_SECONDS
        # A failed run learns nothing about the problems that stood before it.
        standing = [*health.reported, *standing, *([] if is_brief else [error.code])]
    else:
        health.last_success, health.failure = now, None
    report.is_news = not set(standing) <= set(health.reported) or any(
        event.is_warning or event.again for event in report.events
    )
    health.reported = sorted(set(standing))
    health.save(folders.health_file)
    events: dict[str, list[str]] = {}
    for event in report.events:
        events.setdefault(event.kind, []).append(event.id)
    line = journal.Line(now, "failure" if error else "success", duration_ms, events, error.message if error else "")
    journal.append(folders.journal, line)
