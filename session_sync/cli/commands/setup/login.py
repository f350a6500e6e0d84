"""The `login` command saves or deletes the token for an HTTPS remote."""

import os
import sys
from typing import Annotated

import typer

from session_sync.actions.setup.login import forget_login, log_in
from session_sync.cli.command import command
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Result
from session_sync.i18n.commands import own_command
from session_sync.local.environment import TOKEN_VARIABLE
from session_sync.machine.machine import Machine
from session_sync.system.native import shell
from session_sync.text import formatting

_LONGEST_TOKEN = 16_384


@command
def login(
    context: CommandContext,
    remote: Annotated[str | None, typer.Argument(help="An HTTPS address [default: this machine's remote].")] = None,
    forget: Annotated[bool, typer.Option("--forget", help="Delete the token that was saved.")] = False,
) -> Result:
    """It takes the token from SESSION_SYNC_TOKEN or standard input, or asks for it.

    The token is tried, and then saved in a file that only you can read.
    """
    machine = Machine(context.folders, context.progress)
    if forget:
        was_saved = forget_login(machine, remote)
        return Result({"forgotten": was_saved}, ["The token is deleted." if was_saved else "No token was saved."])
    saved = log_in(machine, remote, lambda: _ask_for_token(context))
    lines = [f"The token works, and is saved in {formatting.path(context.folders.tokens_file)} for this remote alone."]
    if not saved.may_push:
        lines.append("It may only read, so this machine cannot send sessions with it.")
    # `overridden_by` names a variable or setting whose token takes precedence. `is_set_up` says that this machine
    # already syncs through the remote.
    if saved.overridden_by:
        lines.append(f"It is used only where {saved.overridden_by} gives no token.")
    elif saved.is_set_up:
        lines.append("The companion and the timer use it from their next run.")
    if not saved.is_set_up:
        lines.append(f"To sync through this remote, run: {own_command('init', saved.remote)}")
    return Result({"remote": saved.remote, "saved": True}, lines)


def _ask_for_token(context: CommandContext) -> str:
    """Return the token from the environment variable, or else from piped input, or else from a hidden prompt."""
    if token := os.environ.get(TOKEN_VARIABLE, "").strip():
        return token
    if not shell.is_terminal(sys.stdin):
        # PowerShell puts a byte order mark before piped text. "utf-8-sig" keeps that mark out of the token.
        return sys.stdin.buffer.readline(_LONGEST_TOKEN).decode("utf-8-sig", "replace")
    context.hide_progress()
    return str(typer.prompt("Token", hide_input=True, err=True))
