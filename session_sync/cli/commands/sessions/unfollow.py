"""The `unfollow` command ends a rule that selects new sessions."""

from typing import Annotated

import typer

from session_sync.actions.sessions.add import remove_rule
from session_sync.cli import completion
from session_sync.cli.command import command
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Result
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UsageError
from session_sync.machine.machine import Machine
from session_sync.text import formatting


@command
def unfollow(
    context: CommandContext,
    workspace: Annotated[
        str | None, typer.Argument(help="Its name or its folder.", autocompletion=completion.workspaces)
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="The rule that `add --all --follow` made.")] = False,
) -> Result:
    """Sessions that are selected go on syncing."""
    has_both_or_neither = everything == (workspace is not None)
    if has_both_or_neither:
        raise UsageError(Code.NOTHING_NAMED, "Name one workspace, or use --all.", "See: session-sync status")
    # The result is the folders of the remaining rules, in which an empty string stands for every workspace.
    still_followed = remove_rule(Machine(context.folders), workspace)
    if still_followed:
        folder_list = formatting.listed([formatting.path(folder) or "every workspace" for folder in still_followed])
        note = f"New sessions are still picked in {folder_list}."
    else:
        note = "New sessions stay here until you add them."
    return Result({"follows": still_followed}, [f"Ended the rule. {note}"])
