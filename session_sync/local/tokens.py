"""Keeps `tokens.json`, which holds the HTTPS tokens that the user has saved, by the address of their remote."""

from contextlib import suppress

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import tr
from session_sync.local.folders import Folders
from session_sync.local.saved import SavedFile
from session_sync.text.printable import line_by_line


def saved_token(folders: Folders, remote: str) -> str | None:
    """Return the HTTPS access token that the user has saved for this remote, or None if there is none."""
    return (_tokens_file(folders).load() or {}).get(_normalized_remote(remote))


def save_token(folders: Folders, remote: str, token: str | None) -> bool:
    """Save a token for one remote, or forget it if `token` is None. Return whether a token was saved before."""
    tokens: dict[str, str] = {}
    with suppress(UserError):  # A file that cannot be read is replaced.
        tokens = _tokens_file(folders).load() or {}
    was_saved = bool(tokens.pop(_normalized_remote(remote), None))
    if token:
        tokens[_normalized_remote(remote)] = token
    if tokens:
        _tokens_file(folders).save(tokens)
    else:
        folders.tokens_file.unlink(missing_ok=True)
    return was_saved


def _normalized_remote(remote: str) -> str:
    """Return the address without a final slash or `.git`, so that each way to write it finds the same token."""
    return remote.rstrip("/").removesuffix(".git")


def _tokens_file(folders: Folders) -> SavedFile[dict[str, str]]:
    """Return the file that maps each remote's address to its token. `remedy` is shown if it cannot be read."""
    remedy = line_by_line(
        [
            tr("To replace the file, run: {command}", command=own_command("login")),
            tr("To do without a saved token, run: {command}", command=own_command("login", "--forget")),
        ]
    )
    return SavedFile(folders.tokens_file, dict[str, str], Code.TOKENS_UNREADABLE, remedy)
