"""`uninstall`."""

from session_sync.actions.sessions.status import StatusReport
from session_sync.actions.setup.uninstall import erase_everything, prepare_uninstall
from session_sync.cli.command import Yes, command, confirm
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Result
from session_sync.text import formatting


@command
def uninstall(run: CommandContext, yes: Yes = False) -> Result:
    """Sessions and the repository stay as they are, and other machines go on syncing."""
    machine, seen = prepare_uninstall(folders := run.folders)
    unsent = _unsent(seen) if seen else ""
    confirm(f"This removes the timer, companion, settings, sharing key and state of this machine.{unsent}", yes=yes)
    gone = erase_everything(machine)
    lines = [f"Removed the {formatting.listed(gone)}. Your sessions and the repository are as they were."]
    if folders.keys_file.exists():
        lines.append(
            f"Repository keys are kept in {formatting.path(folders.keys_file)}. Delete it if you have them elsewhere."
        )
    if folders.displaced.exists():
        lines.append(
            f"Displaced rows, damaged logs and files that viewers replaced are kept in {formatting.path(folders.displaced)}."
        )
    return Result({"removed": gone}, [*lines, "To remove the program too: pipx uninstall session-sync"])


def _unsent(seen: StatusReport) -> str:
    turns = f" It has not sent {formatting.count(seen.unsent_turns, 'turn')} yet." if seen.unsent_turns else ""
    edits = (
        f" It has not published {formatting.count(seen.unsent_edits, 'add or removal')}." if seen.unsent_edits else ""
    )
    return turns + edits + "".join(f" {each.message}" for each in seen.warnings)
