"""The `pending` command shows the sessions that wait for a workspace on this machine."""

from session_sync.actions.sessions.status import status_report
from session_sync.cli.command import command
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.advice import add_workspace_command, pending_advice, pending_groups
from session_sync.cli.output.render import Result
from session_sync.errors.codes import Code
from session_sync.i18n.messages import tr
from session_sync.machine.machine import Machine
from session_sync.model.sync_state import SyncState

_CODES_WITH_AN_ORIGIN = (Code.NO_WORKSPACE, Code.SAME_NAME, Code.OTHER_PROJECT)


@command
def pending(context: CommandContext) -> Result:
    """A new session arrives only if this machine has its project, which is found by its git remote or else by name."""
    machine = Machine(context.folders)
    views = [view for view in status_report(machine, machine.load_state()).sessions if view.state == SyncState.PENDING]
    # Each group is the waiting sessions of one workspace, whose workspace key is `project`.
    data = [
        {
            "workspace": group[0].workspace,
            "project": group[0].project,
            "reason": group[0].code,
            "origin": group[0].detail if group[0].code in _CODES_WITH_AN_ORIGIN else "",
            "command": add_workspace_command(group[0]),
            "sessions": [{"id": view.id, "title": view.title} for view in group],
        }
        for group in pending_groups(views)
    ]
    blocks = pending_advice(views, is_brief=False) or [tr("Nothing was waiting at the last sync.")]
    return Result({"pending": data}, blocks)
