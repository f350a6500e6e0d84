"""The `doctor` command checks everything that syncing depends on."""

from typing import Annotated

import typer

from session_sync.actions.setup.doctor import run_checks
from session_sync.cli.command import command
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Result, Table
from session_sync.errors.exceptions import ExitCode
from session_sync.schedule.trial import CheckStatus


@command
def doctor(
    context: CommandContext,
    remote_only: Annotated[bool, typer.Option("--remote-only", help="Check only the login.")] = False,
) -> Result:
    """It also tries the login as the timer and the companion do. It pushes nothing, and exits 1 if a check fails."""
    context.reports_health = True  # This turns off the general warning of a stalled sync, which would be a repeat.
    checks = run_checks(context.folders, context.progress, remote_only=remote_only)
    rows = []
    for check in checks:
        # A failure is written in capitals, so that it stands out in the table.
        status = check.status.upper() if check.status == CheckStatus.FAILED else check.status
        rows.append((status, check.name, check.message))
        if check.remedy:
            rows.append(("", "", check.remedy))
    failed = any(check.status == CheckStatus.FAILED for check in checks)
    return Result({"checks": checks}, [Table(rows)], exit_code=ExitCode.FAILED if failed else ExitCode.DONE)
