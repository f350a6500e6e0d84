"""What is said about a new key, and about a repository that was just sealed with one."""

from session_sync.actions.setup.encryption import EncryptionResult
from session_sync.cli.output.render import Block, Styled


def new_key_blocks(key: str) -> list[Block]:
    return [
        "The repository's key, which your other machines ask for:",
        Styled(f"  {key}", "bold"),
        "Keep a copy in a password manager: without it, nobody can read the repository.",
        "To see it again: session-sync key show",
    ]


def encryption_blocks(sealed: EncryptionResult, old_form: str) -> list[Block]:
    holders = (
        "The server may keep the old commits until it collects its garbage. Its backups, other"
        if sealed.is_on_a_server
        else "Backups, other"
    )
    return [
        *(Styled(each.message, "yellow") for each in sealed.warnings),
        "The repository is encrypted, and its history is cut.",
        *(
            [
                *new_key_blocks(sealed.key),
                "Other machines stop, and lose nothing, until `session-sync init` there gets this key.",
            ]
            if sealed.is_new
            else []
        ),
        f"{holders} branches and clones may still have your sessions {old_form}.",
        "To be sure, move to a new repository and delete this one.",
    ]
