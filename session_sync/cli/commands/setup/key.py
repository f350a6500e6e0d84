"""The `key` commands show, generate and replace the key of an encrypted repository."""

import typer

from session_sync.actions.setup.encryption import current_key, reencrypt
from session_sync.cli.command import Yes, command, confirm
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.keys import encryption_blocks
from session_sync.cli.output.render import Result
from session_sync.i18n.messages import tr
from session_sync.local.key import Key
from session_sync.machine.machine import Machine

key = typer.Typer(help="Whoever has the key, and can read the repository, can read every session in it.")


@key.command("show")
@command
def key_show(context: CommandContext) -> Result:
    """Print the repository's key, for another machine or for CI."""
    machine = Machine(context.folders)
    text = current_key(machine).text
    return Result({"key": text}, [text], [warning.message for warning in machine.warnings.values()])


@key.command("new")
@command
def key_new(context: CommandContext) -> Result:
    """Print a random key for SESSION_SYNC_KEY. Nothing is saved or changed."""
    text = Key.new().text
    return Result({"key": text}, [text])


@key.command("rotate")
@command
def key_rotate(context: CommandContext, yes: Yes = False) -> Result:
    """Encrypt the repository with a new key and drop its history, as after losing a laptop."""
    machine = Machine(context.folders, context.progress)
    question = tr(
        "This replaces the repository's key and drops its history. Other machines stop until you give them the new key."
    )
    confirm(question, yes=yes)
    encryption = reencrypt(machine, rotates=True)
    assert encryption  # The result is None only for `encrypt`, if the repository is encrypted already.
    blocks = encryption_blocks(encryption, tr("under the old key"))
    reminder = tr("Also take away a lost machine's login, and change SESSION_SYNC_KEY wherever it is set.")
    return Result({"key": encryption.key}, [*blocks, reminder])
