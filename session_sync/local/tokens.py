"""`tokens.json`: the HTTPS tokens that the user has asked us to keep, by the address of their remote."""

from contextlib import suppress

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.local.folders import Folders
from session_sync.local.saved import SavedFile


def saved_token(folders: Folders, remote: str) -> str | None:
    return (_file(folders).load() or {}).get(_name(remote))


def save_token(folders: Folders, remote: str, token: str | None) -> bool:
    """Keep the token for that remote alone, or forget it if it is None. Tell whether one was kept before."""
    tokens: dict[str, str] = {}
    with suppress(UserError):  # A file that cannot be read is replaced.
        tokens = _file(folders).load() or {}
    was_saved = bool(tokens.pop(_name(remote), None))
    if token:
        tokens[_name(remote)] = token
    if tokens:
        _file(folders).save(tokens)
    else:
        folders.tokens_file.unlink(missing_ok=True)
    return was_saved


def _name(remote: str) -> str:
    return remote.rstrip("/").removesuffix(".git")


def _file(folders: Folders) -> SavedFile[dict[str, str]]:
    remedy = "To replace it, run: session-sync login    To do without: session-sync login --forget"
    return SavedFile(folders.tokens_file, dict[str, str], Code.TOKENS_UNREADABLE, remedy)
