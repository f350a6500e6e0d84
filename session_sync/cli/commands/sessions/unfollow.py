"""The `unfollow` command ends a rule that selects new sessions."""

from typing import Annotated

import typer

from session_sync.actions.sessions.add import remove_rule
from session_sync.actions.sessions.status import describe_rules
from session_sync.cli import completion
from session_sync.cli.command import command
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Result
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UsageError
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import sentences, tr
from session_sync.machine.machine import Machine


@command
def unfollow(
    context: CommandContext,
    workspace: Annotated[
        str | None, typer.Argument(help="The workspace's name or folder.", autocompletion=completion.workspaces)
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="End the rule that `add --all --follow` made.")] = False,
) -> Result:
    """Sessions that were already added keep syncing."""
    has_both_or_neither = everything == (workspace is not None)
    if has_both_or_neither:
        remedy = tr("See: {command}", command=own_command("status"))
        raise UsageError(Code.NOTHING_NAMED, tr("Name one workspace, or use --all."), remedy)
    # The result is the folders of the remaining rules, in which an empty string stands for every workspace.
    still_followed = remove_rule(Machine(context.folders), workspace)
    return Result({"follows": still_followed}, [sentences(tr("Ended the rule."), describe_rules(still_followed))])
