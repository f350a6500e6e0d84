"""Provides what all commands share: `--json`, `--quiet`, and asking before a step that cannot be undone."""

import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from session_sync.cli.execution import CommandContext, execute, is_run_by_the_page
from session_sync.cli.output.render import Result
from session_sync.cli.questions import ask_yes_or_no
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import ExitCode, UsageError
from session_sync.i18n.messages import Text, joined, tr
from session_sync.system.native import shell

_SHARED_OPTIONS = {
    "as_json": Annotated[bool, typer.Option("--json", help="Print one JSON object.")],
    "quiet": Annotated[bool, typer.Option("--quiet", "-q", help="Print only what needs attention.")],
}

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
NoSync = Annotated[bool, typer.Option("--no-sync", help="Only record it; the next sync publishes it.")]
AllFindings = Annotated[bool, typer.Option("--all", help="List every finding, and ask once for all.")]
# A button of the web page names the finding that it was made for, because it may be pressed long after it was shown.
ShownFinding = Annotated[str | None, typer.Option(hidden=True)]
ALREADY_DEALT_WITH = tr("That one has been dealt with already, so nothing was allowed.")


def command(function: Callable[..., Result]) -> Callable[..., None]:
    """Decorate a function that takes a `CommandContext` and returns a `Result`, so that typer can run it.

    Typer sees the function's parameters without the context, followed by `--json` and `--quiet`. The wrapper prints
    the result and exits with its exit code.
    """

    def invoke(*, as_json: bool, quiet: bool, **arguments: Any) -> None:
        raise typer.Exit(execute(lambda context: function(context, **arguments), as_json=as_json, quiet=quiet))

    own_parameters = list(inspect.signature(function).parameters.values())[1:]
    shared_parameters = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=False, annotation=annotation)
        for name, annotation in _SHARED_OPTIONS.items()
    ]
    parameters = [*own_parameters, *shared_parameters]
    # Typer builds the command's options and help from the signature, annotations and docstring of the function that it
    # is given, so the wrapper has to carry all three.
    invoke.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    invoke.__doc__ = function.__doc__
    invoke.__name__ = function.__name__
    return invoke


def confirm(question: Text, *, yes: bool) -> None:
    """Ask the user to confirm, unless `yes` is set. End the command if they decline or if there is no terminal."""
    if yes:
        return
    if not shell.is_terminal(sys.stdin):
        raise UsageError(
            Code.NEEDS_CONFIRMATION, question, tr("There is no terminal to ask on. To go ahead, add --yes.")
        )
    if not ask_yes_or_no(joined("\n", [question, tr("Continue?")])):
        raise typer.Exit(ExitCode.FAILED)


def confirm_if_terminal(question: Text, *, yes: bool) -> bool:
    """Ask the user to confirm, unless `yes` is set or there is no terminal. Return whether the user was asked.

    If the user declines, the command ends. Unlike `confirm`, this lets a script go ahead without `--yes`, which suits a
    command whose arguments already make the intent clear. If the user was not asked, the caller has to put the
    question's information in its output.
    """
    if yes or not (shell.is_terminal(sys.stdin) or is_run_by_the_page()):
        return False
    confirm(question, yes=False)
    return True


def can_ask(context: CommandContext) -> bool:
    """Tell whether a person is there to see and answer an optional question.

    A terminal on standard input is not proof enough, because a script may run at a terminal too. A script is recognised
    by capturing our output, or by passing `--json` or `--quiet`.
    """
    return (
        shell.is_terminal(sys.stdin) and shell.is_terminal(sys.stdout) and not (context.wants_json or context.is_quiet)
    )


def resolve_output_file(path: Path) -> Path:
    """Return the absolute path of an output file. Raise `UsageError` if its folder is missing or it is no file."""
    target = Path(os.path.expanduser(path)).resolve()
    if not target.parent.is_dir() or (target.exists() and not target.is_file()):
        message = tr("{path} cannot be written as a file.", path=path)
        raise UsageError(Code.BAD_FILE, message, tr("Name a file in a folder that exists."))
    return target
