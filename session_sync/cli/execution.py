"""Runs one command's function, and prints its result or a plain message in place of a traceback."""

from collections.abc import Callable

from session_sync.cli.notify import stall_warning
from session_sync.cli.render import Result, progress_display, render
from session_sync.errors import Exit, Malformed, Problem, from_os_error
from session_sync.local.folders import Folders
from session_sync.progress import Progress


class Run:
    """The first argument of every command."""

    def __init__(self, progress: Progress, *, wants_json: bool, is_quiet: bool) -> None:
        self.folders = Folders.find()
        self.progress = progress
        self.wants_json = wants_json
        self.is_quiet = is_quiet
        self.reports_health = False
        """Set by commands that say for themselves whether syncing works."""


def execute(function: Callable[[Run], Result], *, as_json: bool, quiet: bool) -> Exit:
    with progress_display(enabled=not (quiet or as_json)) as progress:
        run = Run(progress, wants_json=as_json, is_quiet=quiet)
        try:
            result = function(run)
        except Problem as problem:
            result = failure(problem)
        except OSError as error:
            result = failure(from_os_error(error))
        except Malformed as fault:
            result = failure(Problem("damaged", f"The session cannot be read: {fault}.", "See: session-sync status"))
    if not (quiet or run.reports_health):
        result.errors = [*result.errors, *stall_warning(run.folders)]
    render(result, as_json=as_json, quiet=quiet)
    return result.exit_code


def failure(problem: Problem) -> Result:
    return with_problem(Result({}), problem)


def with_problem(result: Result, problem: Problem) -> Result:
    """What there was to show, and then why that is not all."""
    error = {"code": problem.code, "message": problem.message, "remedy": problem.remedy}
    data = (result.data if isinstance(result.data, dict) else {}) | {"error": error}
    return Result(
        data, result.blocks, [*result.errors, *filter(None, [problem.message, problem.remedy])], problem.exit_code
    )
