"""The `doctor` command checks everything that syncing depends on."""

from typing import Annotated

import typer

from session_sync.actions.setup.doctor import run_checks
from session_sync.cli.command import command
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Result, Row, Table
from session_sync.errors.exceptions import ExitCode
from session_sync.i18n.messages import tr
from session_sync.schedule.trial import CheckStatus

_STATUS_WORDS = {
    CheckStatus.OK: tr("ok"),
    CheckStatus.NOTE: tr("note"),
    # A failure is written in capitals, so that it stands out in the table.
    CheckStatus.FAILED: tr("FAILED"),
}
_CHECK_TITLES = {
    "settings": tr("settings"),
    "harness": tr("harness"),
    "remote read": tr("remote read"),
    "remote write": tr("remote write"),
    "timer": tr("timer"),
    "companion": tr("companion"),
    "old plugin": tr("old plugin"),
    "shares": tr("shares"),
}


@command
def doctor(
    context: CommandContext,
    remote_only: Annotated[bool, typer.Option("--remote-only", help="Check only the login.")] = False,
) -> Result:
    """The login is also tried as the timer and the companion use it. Nothing is pushed. The exit code is 1 if a check
    fails.
    """
    context.reports_health = True  # This turns off the general warning of a stalled sync, which would be a repeat.
    checks = run_checks(context.folders, context.progress, remote_only=remote_only)
    rows: list[Row] = []
    for check in checks:
        rows.append((_STATUS_WORDS[check.status], _CHECK_TITLES.get(check.name, check.name), check.message))
        if check.remedy:
            rows.append(("", "", check.remedy))
    failed = any(check.status == CheckStatus.FAILED for check in checks)
    return Result({"checks": checks}, [Table(rows)], exit_code=ExitCode.FAILED if failed else ExitCode.DONE)
