"""The `encrypt` command encrypts a repository that holds plain text."""

from session_sync.actions.setup.encryption import reencrypt
from session_sync.cli.command import Yes, command, confirm
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.keys import encryption_blocks
from session_sync.cli.output.render import Result
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import tr
from session_sync.machine.machine import Machine


@command
def encrypt(context: CommandContext, yes: Yes = False) -> Result:
    """This replaces the branch's history, so the git server has to allow a force push."""
    machine = Machine(context.folders, context.progress)
    machine.require_remote()
    question = tr(
        "This encrypts the repository and drops its history. Other machines stop until you give them the key, "
        "and the old plugin and release 0.1 can no longer use it."
    )
    confirm(question, yes=yes)
    # With `rotates=False`, a repository that is encrypted already keeps its key, and the result is None.
    encryption = reencrypt(machine, rotates=False)
    if not encryption:
        line = tr("The repository is encrypted already. For its key: {command}", command=own_command("key", "show"))
        return Result({"encrypted": True, "changed": False}, [line])
    blocks = encryption_blocks(encryption, tr("as plain text"))
    return Result({"encrypted": True, "changed": True, "key": encryption.key}, blocks)
