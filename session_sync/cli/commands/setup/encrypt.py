"""The `encrypt` command encrypts a repository that holds plain text."""

from session_sync.actions.setup.encryption import reencrypt
from session_sync.cli.command import Yes, command, confirm
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.keys import encryption_blocks
from session_sync.cli.output.render import Result
from session_sync.machine.machine import Machine


@command
def encrypt(context: CommandContext, yes: Yes = False) -> Result:
    """It replaces the branch's history, so the host has to allow a force push."""
    machine = Machine(context.folders, context.progress)
    machine.require_remote()
    confirm(
        "This encrypts the repository and drops its history. Other machines stop until you give them the key, "
        "and the plugin and release 0.1 can no longer use it.",
        yes=yes,
    )
    # With `rotates=False`, a repository that is encrypted already keeps its key, and the result is None.
    encryption = reencrypt(machine, rotates=False)
    if not encryption:
        return Result(
            {"encrypted": True, "changed": False}, ["It is encrypted already. For its key: session-sync key show"]
        )
    blocks = encryption_blocks(encryption, "as plain text")
    return Result({"encrypted": True, "changed": True, "key": encryption.key}, blocks)
