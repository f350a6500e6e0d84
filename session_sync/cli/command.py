"""What all commands share: `--json`, `--quiet`, and asking before what cannot be undone."""

import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from session_sync.cli.execution import CommandContext, execute
from session_sync.cli.output.render import Result
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import ExitCode, UsageError
from session_sync.system.native import shell
from session_sync.text.printable import safe

_SHARED_OPTIONS = {
    "as_json": Annotated[bool, typer.Option("--json", help="Print one JSON object.")],
    "quiet": Annotated[bool, typer.Option("--quiet", "-q", help="Print only what needs attention.")],
}

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
NoSync = Annotated[bool, typer.Option("--no-sync", help="Only record it; the next sync publishes it.")]
Everything = Annotated[bool, typer.Option("--all", help="List every finding, and ask once for all.")]


def command(function: Callable[..., Result]) -> Callable[..., None]:
    def invoke(*, as_json: bool, quiet: bool, **arguments: Any) -> None:
        raise typer.Exit(execute(lambda run: function(run, **arguments), as_json=as_json, quiet=quiet))

    keyword = inspect.Parameter.KEYWORD_ONLY
    own = list(inspect.signature(function).parameters.values())[1:]
    shared = [
        inspect.Parameter(name, keyword, default=False, annotation=kind) for name, kind in _SHARED_OPTIONS.items()
    ]
    invoke.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in [*own, *shared]}
    invoke.__doc__, invoke.__name__ = function.__doc__, function.__name__
    return invoke


def confirm(question: str, *, yes: bool) -> None:
    if yes:
        return
    if not shell.is_terminal(sys.stdin):
        raise UsageError(Code.NEEDS_CONFIRMATION, question, "There is no terminal to ask on. To go ahead, add --yes.")
    if not typer.confirm(f"{safe(question)}\nContinue?", err=True):
        raise typer.Exit(ExitCode.FAILED)


def confirm_at_a_terminal(question: str, *, yes: bool) -> bool:
    """For commands whose arguments say what they release. Tells whether it asked; if not, the output has to say it."""
    confirm(question, yes=(is_skipped := yes or not shell.is_terminal(sys.stdin)))
    return not is_skipped


def can_ask(run: CommandContext) -> bool:
    """Whether an offer would reach somebody. A script that runs at a terminal still captures or quiets us."""
    return shell.is_terminal(sys.stdin) and shell.is_terminal(sys.stdout) and not (run.wants_json or run.is_quiet)


def file_to_write(named: Path) -> Path:
    target = Path(os.path.expanduser(named)).resolve()
    if not target.parent.is_dir() or (target.exists() and not target.is_file()):
        raise UsageError(Code.BAD_FILE, f"{named} cannot be written as a file.", "Name a file in a folder that exists.")
    return target
