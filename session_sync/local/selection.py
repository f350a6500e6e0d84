"""`selection.json`: the sessions that were selected at the last sync, and edits made since."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, ClassVar, Literal

from pydantic import model_validator

from session_sync.errors import Code
from session_sync.local.folders import Folders
from session_sync.local.models import Document, Model
from session_sync.system.locks import locked

_LOCK_WAIT_SECONDS = 30


class Edit(Model):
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
    purge: str = ""
    """Of a removal: the remote and branch whose history is erased with it. There it waits for nothing."""


class Selection(Document):
    code: ClassVar[Code] = Code.SELECTION_UNREADABLE
    remedy: ClassVar[str] = (
        "Delete the file: the selection comes back from the repository, without edits that were never synced."
    )

    remote: str = ""
    sessions: set[str] = set()
    edits: dict[str, Edit] = {}
    allowed: dict[str, list[str]] = {}
    """Fingerprints of findings that may leave, until the repository has them."""
    purges: dict[str, str] = {}
    """Each remote and branch whose history is yet to be erased, and why it refused, if it did."""

    @model_validator(mode="before")
    @classmethod
    def _with_purge_tied_to_its_remote(cls, content: Any) -> Any:
        """Release 0.1 stored a bare flag."""
        if isinstance(content, dict) and content.pop("purge", False) is True:
            content["purges"] = {(target := str(content.get("remote", ""))): ""}
            with suppress(KeyError, TypeError, AttributeError):  # Validation names such faults.
                for edit in content["edits"].values():
                    edit["purge"] = target if edit["action"] == "remove" else ""
        return content

    def has(self, session_id: str) -> bool:
        edit = self.edits.get(session_id)
        return edit.action == "add" if edit else session_id in self.sessions


@contextmanager
def editing_selection(folders: Folders) -> Iterator[Selection]:
    """Has a lock of its own, so that an edit made during a sync is neither refused nor undone."""
    with locked(folders.state / "selection.lock", wait=_LOCK_WAIT_SECONDS):
        selection = Selection.load(folders.selection_file)
        before = selection.model_dump()
        yield selection
        if selection.model_dump() != before:
            selection.save(folders.selection_file)
