"""Runs one command's function, and prints its result or a plain message in place of a traceback."""

import sys
from collections.abc import Callable
from contextlib import suppress

from session_sync.cli.output.render import Block, Result, progress_display, render
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import ExitCode, UserError, as_user_errors
from session_sync.local.folders import Folders
from session_sync.local.timer import stalled_for
from session_sync.system.native import shell
from session_sync.system.progress import Progress
from session_sync.text import formatting


class CommandContext:
    """The first argument of every command."""

    def __init__(self, progress: Progress, *, wants_json: bool, is_quiet: bool) -> None:
        self.folders = Folders()
        self.progress = progress
        self.wants_json = wants_json
        self.is_quiet = is_quiet
        self.reports_health = False
        """Set by commands that say for themselves whether syncing works."""

    def say(self, *blocks: Block) -> None:
        """Now, for a command that goes on."""
        self.clear_the_screen()
        if not self.wants_json:
            render(Result(None, blocks), as_json=False, quiet=self.is_quiet)

    def clear_the_screen(self) -> None:
        """Of the progress bar, which would draw over a question."""
        self.progress("", 0, None)


def execute(function: Callable[[CommandContext], Result], *, as_json: bool, quiet: bool) -> ExitCode:
    with progress_display(enabled=not (quiet or as_json)) as progress:
        run = CommandContext(progress, wants_json=as_json, is_quiet=quiet)
        try:
            with as_user_errors():
                result = function(run)
        except UserError as problem:
            result = failure(problem)
    if not (quiet or run.reports_health):
        result.errors = [*result.errors, *_stall_warning(run.folders)]
    render(result, as_json=as_json, quiet=quiet)
    return result.exit_code


def failure(problem: UserError) -> Result:
    return with_problem(Result({}), problem)


def with_problem(result: Result, problem: UserError) -> Result:
    """What there was to show, and then why that is not all."""
    error = {"code": problem.code, "message": problem.message, "remedy": problem.remedy}
    data = (result.data if isinstance(result.data, dict) else {}) | {"error": error}
    lines = problem.message.split("\n") if problem.code == Code.NEEDS_CONFIRMATION else [problem.message]
    return Result(data, result.blocks, [*result.errors, *filter(None, [*lines, problem.remedy])], problem.exit_code)


def _stall_warning(folders: Folders) -> list[str]:
    with suppress(UserError, OSError):  # `status` names a file that cannot be read.
        if shell.is_terminal(sys.stderr) and (seconds := stalled_for(folders)):
            return [f"Warning: nothing has been synced for {formatting.duration(seconds)}. See: session-sync status"]
    return []
