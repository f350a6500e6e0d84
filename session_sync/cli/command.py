"""What all commands share: `--json`, `--quiet`, and a plain message in place of a traceback."""

import inspect
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from session_sync.cli.notify import stall_warning
from session_sync.cli.render import Result, progress_display, render
from session_sync.errors import Exit, Malformed, Problem, UsageProblem, from_os_error
from session_sync.local.folders import Folders
from session_sync.printable import one_line
from session_sync.progress import Progress

_SHARED_OPTIONS = {
    "as_json": Annotated[bool, typer.Option("--json", help="Print one JSON object.")],
    "quiet": Annotated[bool, typer.Option("--quiet", "-q", help="Print only what needs attention.")],
}

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]


class Run:
    """The first argument of every command."""

    def __init__(self, progress: Progress, *, wants_json: bool) -> None:
        self.wants_json = wants_json
        self.folders = Folders.find()
        self.progress = progress


def command(function: Callable[..., Result]) -> Callable[..., None]:
    def invoke(*, as_json: bool, quiet: bool, **arguments: Any) -> None:
        try:
            with progress_display(enabled=not (quiet or as_json)) as progress:
                result = function(Run(progress, wants_json=as_json), **arguments)
        except Problem as problem:
            result = failure(problem)
        except OSError as error:
            result = failure(from_os_error(error))
        except Malformed as fault:
            result = failure(Problem("damaged", f"The session cannot be read: {fault}.", "See: session-sync status"))
        if not quiet and function.__name__ not in ("sync", "status", "doctor"):
            result.errors = [*result.errors, *stall_warning(Folders.find())]
        render(result, as_json=as_json, quiet=quiet)
        raise typer.Exit(result.exit_code)

    keyword = inspect.Parameter.KEYWORD_ONLY
    own = list(inspect.signature(function).parameters.values())[1:]
    shared = [
        inspect.Parameter(name, keyword, default=False, annotation=kind) for name, kind in _SHARED_OPTIONS.items()
    ]
    invoke.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in [*own, *shared]}
    invoke.__doc__, invoke.__name__ = function.__doc__, function.__name__
    return invoke


def failure(problem: Problem) -> Result:
    error = {"code": problem.code, "message": problem.message, "remedy": problem.remedy}
    return Result({"error": error}, errors=[problem.message, problem.remedy], exit_code=problem.exit_code)


def confirm(question: str, *, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise UsageProblem("needs-confirmation", question, "There is no terminal to ask on. To go ahead, add --yes.")
    if not typer.confirm(f"{one_line(question)} Continue?", err=True):
        raise typer.Exit(Exit.FAILED)
