"""Defines the repository index, which lists the repository's sessions, their workspaces and the machines that write."""

import hashlib
from copy import copy

from msgspec import Struct
from msgspec.structs import astuple

from session_sync.model.records import STORED, MachineRecord, Record, RecordState, ids_in
from session_sync.repo.documents import Project
from session_sync.repo.layout import SessionPaths


class RepositoryIndex(Struct):
    """The repository index holds the repository's id, and its records, workspaces and machines."""

    id: str = ""
    """The repository's random id. It is empty until this release has written to the repository."""
    moved_from: list[str] = []
    """The digests of the repository's former addresses, for machines that have never seen its id."""
    records: dict[str, Record] = {}
    names: dict[str, str] = {}
    """Maps each workspace key to the workspace's name."""
    origins: dict[str, str] = {}
    """Maps each workspace key to the project's origin, where that is known."""
    aliases: dict[str, tuple[str, ...]] = {}
    """Maps workspace keys to other spellings of their origins."""
    machines: dict[str, MachineRecord] = {}
    stored_under: dict[str, list[str]] = {}
    """For each session id, the keys of the `workspaces/` folders that hold its artifact, longest artifact first."""
    exists: bool = False
    """Whether the branch holds a repository index at all."""
    is_outdated: bool = False
    """Whether part of this index was inferred from other files, and should be written with the next commit."""

    def selected_ids(self) -> set[str]:
        return ids_in(self.records, RecordState.SELECTED)

    def stored_ids(self) -> set[str]:
        """Return the ids of the sessions whose logs the repository keeps: the selected and the archived sessions."""
        return ids_in(self.records, *STORED)

    def paths_for(self, session_id: str, key: str) -> SessionPaths:
        """Return the paths of the session's files.

        If a folder under `workspaces/` holds the session's artifact, the paths use that folder's workspace key.
        Otherwise they use `key`, and the artifact belongs in the session's `extras` folder.
        """
        keys = self.stored_under.get(session_id)
        if keys:
            return SessionPaths(session_id, keys[0], is_in_workspace=True)
        return SessionPaths(session_id, key)

    def stored_paths(self, session_id: str) -> SessionPaths | None:
        """Return the paths of the session's files, or None unless the session is selected or archived.

        A selected or archived session is one whose state `is_stored`. `choice.key` is the workspace key in its record.
        """
        record = self.records.get(session_id)
        return self.paths_for(session_id, record.choice.key) if record and record.state.is_stored else None

    def key_of(self, session_id: str) -> str:
        """Return the session's workspace key.

        If a folder `workspaces/<key>` holds the session's artifact, that folder decides. Otherwise the session's record
        does.
        """
        keys = self.stored_under.get(session_id)
        return keys[0] if keys else self.records[session_id].choice.key

    def name_of(self, key: str) -> str:
        """Return the name of the workspace with this key, or the key itself if the name is unknown."""
        return self.names.get(key, key)

    def workspaces(self) -> dict[str, str]:
        """Map the key of each workspace that has stored sessions to its name."""
        return {key: self.name_of(key) for key in set(map(self.key_of, self.stored_ids()))}

    def projects(self) -> dict[str, Project]:
        """Return each workspace's entry. A stored name may not be empty, so "?" stands in for an empty one."""
        return {
            key: Project(name or "?", self.origins.get(key), self.aliases.get(key, ()))
            for key, name in self.names.items()
        }

    def has_the_writes_of(self, other: "RepositoryIndex", apart_from: str) -> bool:
        """Return whether this copy of a repository has everything that the machines wrote to the `other` copy.

        Each index notes the time of each machine's last write (`written`), and those times are compared. The machine
        with the id `apart_from` is ignored.
        """
        last_writes = {machine_id: record.written for machine_id, record in self.machines.items()}
        return all(
            last_writes.get(machine_id, 0) >= other_record.written
            for machine_id, other_record in other.machines.items()
            if machine_id != apart_from
        )

    def copy(self) -> "RepositoryIndex":
        """Return a copy whose dictionaries and lists can be changed without affecting this index."""
        return RepositoryIndex(*map(copy, astuple(self)))


def address_digest(address: str) -> str:
    """Return the short hash under which the index lists a former address of a repository that has moved."""
    return hashlib.sha256(address.encode()).hexdigest()[:16]
