"""`key`."""

import typer

from session_sync.actions.setup.encryption import current_key, reencrypt
from session_sync.cli.command import Yes, command, confirm
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.keys import encryption_blocks
from session_sync.cli.output.render import Result
from session_sync.local.key import Key
from session_sync.machine.machine import Machine

key = typer.Typer(help="Whoever has it, and can read the repository, can read every session in it.")


@key.command("show")
@command
def key_show(run: CommandContext) -> Result:
    """Print the repository's key, for another machine or for CI."""
    text = current_key(machine := Machine(run.folders)).text
    return Result({"key": text}, [text], [each.message for each in machine.warnings.values()])


@key.command("new")
@command
def key_new(run: CommandContext) -> Result:
    """Print a random key for SESSION_SYNC_KEY. Nothing is saved or changed."""
    text = Key.new().text
    return Result({"key": text}, [text])


@key.command("rotate")
@command
def key_rotate(run: CommandContext, yes: Yes = False) -> Result:
    """Encrypt the repository with a new key and drop its history, as after losing a laptop."""
    machine = Machine(run.folders, run.progress)
    question = (
        "This replaces the repository's key and drops its history. Other machines stop until you give them the new key."
    )
    confirm(question, yes=yes)
    sealed = reencrypt(machine, rotates=True)
    assert sealed
    blocks = encryption_blocks(sealed, "under the old key")
    return Result(
        {"key": sealed.key},
        [*blocks, "Also take away a lost machine's login, and change SESSION_SYNC_KEY wherever it is set."],
    )
