"""`pending`."""

from session_sync.actions.sessions.status import overview
from session_sync.cli.command import command
from session_sync.cli.execution import Run
from session_sync.cli.output.advice import pending_advice, placing_command
from session_sync.cli.output.render import Result
from session_sync.machine.machine import Machine
from session_sync.standing import Standing


@command
def pending(run: Run) -> Result:
    """A new session arrives only in the one local workspace that has its workspace's name."""
    machine = Machine(run.folders)
    views = [view for view in overview(machine, machine.load_state()).sessions if view.state == Standing.PENDING]
    groups = {view.workspace: view.code for view in views}
    data = [
        {
            "workspace": name,
            "reason": reason,
            "command": placing_command(name),
            "sessions": [{"id": view.id, "title": view.title} for view in views if view.workspace == name],
        }
        for name, reason in groups.items()
    ]
    return Result({"pending": data}, pending_advice(views, limit=None) or ["Nothing was waiting at the last sync."])
