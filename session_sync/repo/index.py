"""What a repository says about itself, its sessions, their workspaces and the machines that write to it."""

import hashlib
from copy import copy

from msgspec import Struct
from msgspec.structs import astuple

from session_sync.model.records import STORED, MachineRecord, Record, RecordState, ids_in
from session_sync.repo.layout import SessionPaths


class RepositoryIndex(Struct):
    id: str = ""
    """Empty until this release has written to the repository."""
    moved_from: list[str] = []
    """The digests of its former addresses, for machines that have never seen its id."""
    records: dict[str, Record] = {}
    names: dict[str, str] = {}
    """Workspace keys, and the name of each."""
    origins: dict[str, str] = {}
    """Workspace keys, and the git remote of each, as far as that is known."""
    machines: dict[str, MachineRecord] = {}
    stored_under: dict[str, list[str]] = {}
    """Ids, and the keys of the workspace folders that hold an artifact of each."""
    exists: bool = False
    is_outdated: bool = False
    """Some of this was worked out from other files, and should be written down."""

    def selected_ids(self) -> set[str]:
        return ids_in(self.records, RecordState.SELECTED)

    def stored_ids(self) -> set[str]:
        return ids_in(self.records, *STORED)

    def place(self, session_id: str, key: str) -> SessionPaths:
        """Return where the session's files are, or would go under that key."""
        keys = self.stored_under.get(session_id)
        return SessionPaths(session_id, keys[0], is_in_workspace=True) if keys else SessionPaths(session_id, key)

    def place_of(self, session_id: str) -> SessionPaths | None:
        """Return where the session's files are, if it is selected or archived."""
        record = self.records.get(session_id)
        return self.place(session_id, record.choice.key) if record and record.state.is_stored else None

    def key_of(self, session_id: str) -> str:
        keys = self.stored_under.get(session_id)
        return keys[0] if keys else self.records[session_id].choice.key

    def name_of(self, key: str) -> str:
        return self.names.get(key, key)

    def workspaces(self) -> dict[str, str]:
        """The keys under which sessions are stored, and the name of each."""
        return {key: self.name_of(key) for key in set(map(self.key_of, self.stored_ids()))}

    def has_the_writes_of(self, other: "RepositoryIndex", apart_from: str) -> bool:
        """Tell whether this goes on from another copy of the repository, as far as other machines have written."""
        writes = {each: record.written for each, record in self.machines.items()}
        return all(writes.get(each, 0) >= its.written for each, its in other.machines.items() if each != apart_from)

    def copy(self) -> "RepositoryIndex":
        return RepositoryIndex(*map(copy, astuple(self)))


def address_digest(address: str) -> str:
    return hashlib.sha256(address.encode()).hexdigest()[:16]
