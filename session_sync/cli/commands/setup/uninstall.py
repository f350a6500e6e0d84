"""The `uninstall` command removes this machine's timer, companion, settings and state."""

from session_sync.actions.sessions.status import StatusReport
from session_sync.actions.setup.uninstall import erase_everything, prepare_uninstall
from session_sync.cli.command import Yes, command, confirm
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Result
from session_sync.i18n.commands import other_command
from session_sync.i18n.messages import Text, sentences, tr, tr_plural
from session_sync.text import formatting

_PART_NAMES = {"timer": tr("timer"), "companion": tr("companion"), "settings": tr("settings"), "state": tr("state")}


@command
def uninstall(context: CommandContext, yes: Yes = False) -> Result:
    """Sessions and the repository stay as they are, and other machines go on syncing."""
    folders = context.folders
    machine, report = prepare_uninstall(folders)
    unsent = _unsent_warning(report) if report else ""
    question = tr("This removes the timer, companion, settings, sharing key and state of this machine.")
    confirm(sentences(question, unsent), yes=yes)
    removed = erase_everything(machine)
    parts = formatting.listed(_PART_NAMES[part] for part in removed)
    lines = [tr("Removed the {parts}. Your sessions and the repository are as they were.", parts=parts)]
    if folders.keys_file.exists():
        keys_file = formatting.path(folders.keys_file)
        lines.append(tr("Repository keys are kept in {file}. Delete it if you have them elsewhere.", file=keys_file))
    if folders.displaced.exists():
        lines.append(
            tr(
                "Copies of replaced log rows, damaged logs and files that viewers replaced are kept in {folder}.",
                folder=formatting.path(folders.displaced),
            )
        )
    lines.append(tr("To remove the program too: {command}", command=other_command("pipx", "uninstall", "session-sync")))
    return Result({"removed": removed}, lines)


def _unsent_warning(report: StatusReport) -> Text:
    """Return sentences on the turns and selection changes that this machine has not sent, and on any warnings."""
    unsent = []
    if report.unsent_turns:
        unsent.append(
            tr_plural(
                "This machine has not sent {count} turn yet.",
                "This machine has not sent {count} turns yet.",
                report.unsent_turns,
            )
        )
    if report.unsent_edits:
        unsent.append(
            tr_plural(
                "This machine has not published {count} addition or removal.",
                "This machine has not published {count} additions or removals.",
                report.unsent_edits,
            )
        )
    return sentences(*unsent, *(warning.message for warning in report.warnings))
