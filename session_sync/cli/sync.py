"""`sync`."""

from typing import Annotated

import typer

from session_sync.cli.command import Run, command
from session_sync.cli.render import Result
from session_sync.cli.reporting import report_result
from session_sync.engine import run as engine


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
    report = engine.sync(run.folders, run.progress, dry_run=dry_run, pull_only=pull_only)
    result = report_result(report, dry_run=dry_run)
    if require:
        from session_sync.cli.require import apply_requirements

        apply_requirements(run, report, result, require)
    return result
