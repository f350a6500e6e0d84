"""Words the messages about a new key, and about a repository that was just encrypted with one."""

from session_sync.actions.setup.encryption import EncryptionResult
from session_sync.cli.output.render import Block, Styled


def new_key_blocks(key: str) -> list[Block]:
    """Return the lines that show a new repository key and ask the user to keep a copy."""
    return [
        "The repository's key, which your other machines ask for:",
        Styled(f"  {key}", "bold"),
        "Keep a copy in a password manager: without it, nobody can read the repository.",
        "To see it again: session-sync key show",
    ]


def encryption_blocks(encryption: EncryptionResult, old_form: str) -> list[Block]:
    """Report that the repository was encrypted, and warn that old copies may remain.

    `old_form` says how those copies hold the sessions, such as "as plain text".
    """
    blocks: list[Block] = [Styled(warning.message, "yellow") for warning in encryption.warnings]
    blocks.append("The repository is encrypted, and its history is cut.")
    has_new_key = encryption.is_new
    if has_new_key:
        blocks += new_key_blocks(encryption.key)
        blocks.append("Other machines stop, and lose nothing, until `session-sync init` there gets this key.")
    if encryption.is_on_a_server:
        opening = "The server may keep the old commits until it collects its garbage. Its backups, other"
    else:
        opening = "Backups, other"
    blocks.append(f"{opening} branches and clones may still have your sessions {old_form}.")
    blocks.append("To be sure, move to a new repository and delete this one.")
    return blocks
