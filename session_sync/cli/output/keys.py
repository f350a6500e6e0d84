"""Words the messages about a new key, and about a repository that was just encrypted with one."""

from session_sync.actions.setup.encryption import EncryptionResult
from session_sync.cli.output.render import Block, Styled
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import Text, tr


def new_key_blocks(key: str) -> list[Block]:
    """Return the lines that show a new repository key and ask the user to keep a copy."""
    return [
        tr("The repository's key, which your other machines ask for:"),
        Styled(f"  {key}", "bold"),
        tr("Keep a copy in a password manager: without it, nobody can read the repository."),
        tr("To see it again: {command}", command=own_command("key", "show")),
    ]


def encryption_blocks(encryption: EncryptionResult, old_form: Text) -> list[Block]:
    """Report that the repository was encrypted, and warn that old copies may remain.

    `old_form` says how those copies hold the sessions, such as "as plain text".
    """
    blocks: list[Block] = [Styled(warning.message, "yellow") for warning in encryption.warnings]
    blocks.append(tr("The repository is encrypted, and its history is erased."))
    has_new_key = encryption.is_new
    if has_new_key:
        blocks += new_key_blocks(encryption.key)
        blocks.append(
            tr(
                "Other machines stop syncing, and lose nothing, until they have this key. On each one, run: {command}",
                command=own_command("init"),
            )
        )
    if encryption.is_on_a_server:
        old_copies = tr(
            "The server may keep the old commits until it collects its garbage. "
            "Its backups, other branches and clones may still have your sessions {old_form}.",
            old_form=old_form,
        )
    else:
        old_copies = tr(
            "Backups, other branches and clones may still have your sessions {old_form}.", old_form=old_form
        )
    blocks.append(old_copies)
    blocks.append(tr("To be sure, move to a new repository and delete this one."))
    return blocks
