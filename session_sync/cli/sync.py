"""`sync`."""

from typing import Annotated

import typer
from msgspec.structs import replace

from session_sync.cli.command import Run, command, failure
from session_sync.cli.notify import run_problem_command
from session_sync.cli.render import Result
from session_sync.cli.reporting import report_result
from session_sync.engine import run as engine
from session_sync.errors import Busy


@command
def sync(
    run: Run,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan, and change nothing.")] = False,
    pull_only: Annotated[bool, typer.Option("--pull-only", help="Receive, and never push.")] = False,
    require: Annotated[
        list[str] | None,
        typer.Option(metavar="SESSION", help="Succeed exactly when this session is current on both sides."),
    ] = None,
) -> Result:
    """Runs one cycle, then a cleanup if one is due.

    With --quiet, success prints nothing and a standing problem is printed once.
    """
    try:
        report = engine.sync(run.folders, run.progress, dry_run=dry_run, pull_only=pull_only)
    except Busy as busy:
        # A timer that fires during a long run has nothing to report.
        return replace(failure(busy), is_news=bool(require))
    result = report_result(report, dry_run=dry_run)
    if report.is_news and (result.exit_code or result.errors) and not dry_run:
        run_problem_command(run.folders, result)
    if require:
        from session_sync.cli.require import apply_requirements

        apply_requirements(run, report, result, require)
    return result
