"""The `sync` command sends and receives new turns. `cli/main.py` runs a plain `sync` without this module."""

from typing import Annotated

import typer

from session_sync.cli import completion
from session_sync.cli.command import command
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Result
from session_sync.cli.syncing import run_sync
from session_sync.engine.report import SyncOptions


@command
def sync(
    context: CommandContext,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan, and change nothing.")] = False,
    pull_only: Annotated[bool, typer.Option("--pull-only", help="Receive, and never push.")] = False,
    require: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SESSION",
            autocompletion=completion.sessions,
            help="Succeed if, and only if, this session is up to date here and in the repository.",
        ),
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="SESSION", autocompletion=completion.sessions, help="Sync and report only this session."),
    ] = None,
) -> Result:
    """Syncs once, then runs a cleanup if one is due.

    With --quiet, a successful sync prints nothing, and a lasting problem is printed only once.
    """
    required = require or ()
    # A required session has to be synced even if `--only` leaves it out.
    only_sessions = (*only, *required) if only else ()
    return run_sync(context, SyncOptions(dry_run=dry_run, pull_only=pull_only, only=only_sessions), required)
