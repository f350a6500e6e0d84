"""`tokens.json`: the HTTPS tokens that the user has asked us to keep, by the address of their remote."""

from session_sync.codes import Code
from session_sync.local.folders import Folders
from session_sync.local.saved import SavedFile


def saved_token(folders: Folders, remote: str) -> str | None:
    return (_file(folders).load() or {}).get(_name(remote))


def save_token(folders: Folders, remote: str, token: str | None) -> None:
    """Keep the token for that remote alone. None forgets the one that was kept."""
    tokens = _file(folders).load() or {}
    tokens.pop(_name(remote), None)
    if token:
        tokens[_name(remote)] = token
    if tokens:
        _file(folders).save(tokens)
    else:
        folders.tokens_file.unlink(missing_ok=True)


def _name(remote: str) -> str:
    return remote.rstrip("/").removesuffix(".git")


def _file(folders: Folders) -> SavedFile[dict[str, str]]:
    remedy = "Delete the file, then run: session-sync login"
    return SavedFile(folders.tokens_file, dict[str, str], Code.TOKENS_UNREADABLE, remedy)
