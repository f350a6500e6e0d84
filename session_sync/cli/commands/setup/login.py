"""The `login` command saves or deletes the token for an HTTPS remote."""

import os
import sys
from typing import Annotated

import typer

from session_sync.actions.setup.login import forget_login, log_in
from session_sync.cli.command import command
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Result
from session_sync.cli.questions import ask
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import tr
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
    """The token is read from SESSION_SYNC_TOKEN or standard input, or else you are asked for it.

    The token is tried, and then saved in a file that only you can read.
    """
    machine = Machine(context.folders, context.progress)
    if forget:
        was_saved = forget_login(machine, remote)
        line = tr("The token is deleted.") if was_saved else tr("No token was saved.")
        return Result({"forgotten": was_saved}, [line])
    saved = log_in(machine, remote, lambda: _ask_for_token(context))
    tokens_file = formatting.path(context.folders.tokens_file)
    lines = [tr("The token works, and is saved in {file} for this remote alone.", file=tokens_file)]
    if not saved.may_push:
        lines.append(tr("The token may only read, so this machine cannot send sessions with it."))
    # `overridden_by` names a variable or setting whose token takes precedence. `is_set_up` says that this machine
    # already syncs through the remote.
    if saved.overridden_by:
        lines.append(tr("The saved token is used only where {source} gives no token.", source=saved.overridden_by))
    elif saved.is_set_up:
        lines.append(tr("The companion and the timer use it from their next run."))
    if not saved.is_set_up:
        lines.append(tr("To sync through this remote, run: {command}", command=own_command("init", saved.remote)))
    return Result({"remote": saved.remote, "saved": True}, lines)


def _ask_for_token(context: CommandContext) -> str:
    """Return the token from the environment variable, or else from piped input, or else from a hidden prompt."""
    if token := os.environ.get(TOKEN_VARIABLE, "").strip():
        return token
    if not shell.is_terminal(sys.stdin):
        # PowerShell puts a byte order mark before piped text. "utf-8-sig" keeps that mark out of the token.
        return sys.stdin.buffer.readline(_LONGEST_TOKEN).decode("utf-8-sig", "replace")
    context.hide_progress()
    return ask(tr("Token"), is_secret=True)
