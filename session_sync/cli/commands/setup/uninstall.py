"""The `uninstall` command removes this machine's timer, companion, settings and state."""

from session_sync.actions.sessions.status import StatusReport
from session_sync.actions.setup.uninstall import erase_everything, prepare_uninstall
from session_sync.cli.command import Yes, command, confirm
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Result
from session_sync.text import formatting


@command
def uninstall(context: CommandContext, yes: Yes = False) -> Result:
    """Sessions and the repository stay as they are, and other machines go on syncing."""
    folders = context.folders
    machine, report = prepare_uninstall(folders)
    unsent = _unsent_warning(report) if report else ""
    confirm(f"This removes the timer, companion, settings, sharing key and state of this machine.{unsent}", yes=yes)
    removed = erase_everything(machine)
    lines = [f"Removed the {formatting.listed(removed)}. Your sessions and the repository are as they were."]
    if folders.keys_file.exists():
        keys_file = formatting.path(folders.keys_file)
        lines.append(f"Repository keys are kept in {keys_file}. Delete it if you have them elsewhere.")
    if folders.displaced.exists():
        displaced_folder = formatting.path(folders.displaced)
        lines.append(f"Displaced rows, damaged logs and files that viewers replaced are kept in {displaced_folder}.")
    return Result({"removed": removed}, [*lines, "To remove the program too: pipx uninstall session-sync"])


def _unsent_warning(report: StatusReport) -> str:
    """Return sentences on the turns and selection changes that this machine has not sent, and on any warnings.

    The text is appended to the confirmation question, so each sentence starts with a space.
    """
    text = ""
    if report.unsent_turns:
        text += f" It has not sent {formatting.count(report.unsent_turns, 'turn')} yet."
    if report.unsent_edits:
        text += f" It has not published {formatting.count(report.unsent_edits, 'add or removal')}."
    return text + "".join(f" {warning.message}" for warning in report.warnings)
