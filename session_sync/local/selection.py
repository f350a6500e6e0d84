"""`selection.json`: the sessions that were selected at the last sync, and edits made since."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType

from session_sync.codes import Code
from session_sync.local.folders import Folders
from session_sync.local.saved import SavedFile
from session_sync.system.locks import locked

_LOCK_WAIT_SECONDS = 30


class Edit(Struct, kw_only=True, forbid_unknown_fields=True):
    action: Literal["add", "remove"]
    at: str
    created_at: int | None = None
    """With the id, the identity of the session that was picked."""
    basis: str | None = None
    """The session's generation in the repository when a push of this edit was first tried.

    Once the generation differs, the edit has landed or been overtaken, and must not be made again.
    """
    replaces: tuple[str, str, str] | None = None
    """The session, conflict copy and version of that copy which this one takes the place of."""
    remote: str = ""
    """Of an add: the remote and branch that it was meant for."""
    is_named: bool = True
    """Of an add: the user named this very session, and no rule or whole workspace brought it in."""
    purge: str = ""
    """Of a removal: the remote and branch whose history is erased with it. There it waits for nothing."""


class Rule(Struct, frozen=True):
    """Sessions in this folder are picked by themselves. It is this machine's alone."""

    folder: str
    """Empty for all folders."""
    remote: str


class Selection(Struct, forbid_unknown_fields=True):
    version: Literal[1] = 1
    remote: str = ""
    sessions: set[str] = set()
    edits: dict[str, Edit] = {}
    allowed: dict[str, list[str]] = {}
    """Fingerprints of findings that may leave, until the repository has them."""
    purges: dict[str, str] = {}
    """Each remote and branch whose history is yet to be erased, and why it refused, if it did."""
    rules: list[Rule] = []
    kept_out: set[str] = set()
    """Removed here, perhaps before the repository ever heard of them. No rule picks these."""
    purge: bool | UnsetType = UNSET
    """Release 0.1 stored a bare flag."""

    def __post_init__(self) -> None:
        if self.purge is True:
            self.purges[self.remote] = ""
            for edit in self.edits.values():
                edit.purge = self.remote if edit.action == "remove" else ""
        self.purge = UNSET

    def has(self, session_id: str) -> bool:
        edit = self.edits.get(session_id)
        return edit.action == "add" if edit else session_id in self.sessions


def selection_file(folders: Folders) -> SavedFile[Selection]:
    remedy = "Delete the file: the selection comes back from the repository, without edits that were never synced."
    return SavedFile(folders.selection_file, Selection, Code.SELECTION_UNREADABLE, remedy)


@contextmanager
def editing_selection(folders: Folders) -> Iterator[Selection]:
    """Has a lock of its own, so that an edit made during a sync is neither refused nor undone."""
    with locked(folders.state / "selection.lock", wait=_LOCK_WAIT_SECONDS):
        selection = selection_file(folders).load() or Selection()
        before = msgspec.json.encode(selection)
        yield selection
        if msgspec.json.encode(selection) != before:
            selection_file(folders).save(selection)
