"""Runs one of session-sync's commands for the page, which takes the command's result in place of the terminal."""

from collections.abc import Sequence

from session_sync.cli.app import run_app
from session_sync.cli.execution import collecting_results, error_result
from session_sync.cli.output.render import Result
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UsageError
from session_sync.i18n.messages import tr


def run_command(arguments: Sequence[str]) -> Result:
    with collecting_results() as results:
        run_app(list(arguments))
    if not results:
        # typer has refused the arguments, so the command never ran.
        return error_result(
            UsageError(Code.NOTHING_NAMED, tr("That input cannot be used."), tr("Check it, and try again."))
        )
    # All results but the last are what the command printed while it was running.
    results[-1].blocks = [block for result in results for block in result.blocks]
    return results[-1]
