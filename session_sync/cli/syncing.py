"""What `sync` does once its options are known."""

from collections.abc import Sequence

from msgspec.structs import replace

from session_sync.cli.execution import Run, failure
from session_sync.cli.notify import run_problem_command
from session_sync.cli.render import Result
from session_sync.cli.reporting import report_result
from session_sync.engine.run import sync
from session_sync.errors import Busy
from session_sync.files import names_in


def run_sync(run: Run, *, dry_run: bool = False, pull_only: bool = False, require: Sequence[str] = ()) -> Result:
    run.reports_health = True
    try:
        report = sync(run.folders, run.progress, dry_run=dry_run, pull_only=pull_only)
    except Busy as busy:
        # A timer that fires during a long run has nothing to report.
        return replace(failure(busy), is_news=bool(require))
    result = report_result(report, dry_run=dry_run)
    if names_in(run.folders.shares) and not (dry_run or pull_only or report.disabled):
        from session_sync.cli.serving import serve_after_sync

        result.is_news |= serve_after_sync(run, result)
    if result.is_news and (result.exit_code or result.errors) and not dry_run:
        run_problem_command(run.folders, result)
    if require:
        from session_sync.cli.require import with_requirements

        return with_requirements(run, report, result, require)
    return result
