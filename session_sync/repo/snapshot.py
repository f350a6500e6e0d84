"""The repository at one tip, as the engine reads it."""

import functools

import msgspec
import xxhash

from session_sync.harness.format.history import Attachment
from session_sync.repo.artifact import Artifacts
from session_sync.repo.documents import (
    Allowed,
    CopyNote,
    Record,
    Surroundings,
    Withheld,
    load_if_readable,
    read_records,
)
from session_sync.repo.layout import EXTRA_SESSIONS, Place, folder_name
from session_sync.repo.roster import Roster, read_roster


class Snapshot:
    def __init__(self, logs: Artifacts, roster: Roster | None = None) -> None:
        self.logs = logs
        self.tip = logs.store.tip
        self.seal = logs.store.seal
        self.roster = roster or read_roster(logs.store)
        self._store = logs.store
        self._ids_in = functools.cache(logs.store.ids_in)

    def version_of(self, place: Place) -> str:
        """Changes whenever any file of the session, or of that conflict copy of it, does."""
        paths = (place.slot(place.id).artifact, place.folder)
        return b":".join(self._store.id_of(path) or b"" for path in paths).decode()

    def listed_version(self, session_id: str) -> str:
        """As `version_of`, with its entry and its workspace's name too. Quick, because it is asked of every session."""
        roster = self.roster
        if not (entry := roster.selected(session_id)):
            return ""
        keys = roster.stored_under.get(session_id)
        key, extras = keys[0] if keys else entry.key, self._ids_in(EXTRA_SESSIONS)
        artifact = self._ids_in(f"workspaces/{key}").get(f"{session_id}.jsonl", b"") if keys else b""
        folder = extras.get(session_id if keys else folder_name(session_id), b"")
        listing = msgspec.msgpack.encode((artifact, folder, entry, key, roster.names.get(key), roster.origins.get(key)))
        return xxhash.xxh3_64_hexdigest(listing)

    def has_subagents(self, place: Place) -> bool:
        return bool(self._store.id_of(f"{place.extras}/children"))

    def copies(self, place: Place) -> dict[str, str]:
        """The names of a session's conflict copies, and the host that each came from."""
        names = self._store.names(place.copies)
        notes = {name: load_if_readable(self._store, place.of_copy(name).note, CopyNote) for name in names}
        return {name: note.host for name, note in notes.items() if note}

    def allowed(self, place: Place) -> frozenset[str]:
        allowed = load_if_readable(self._store, place.allowed, Allowed)
        return frozenset(allowed.fingerprints if allowed else ())

    def withheld(self, place: Place) -> Withheld | None:
        return load_if_readable(self._store, place.withheld, Withheld)

    def surroundings(self, place: Place) -> Surroundings | None:
        return load_if_readable(self._store, place.surroundings, Surroundings)

    def attachments(self, place: Place) -> frozenset[str]:
        return frozenset(self._store.names(place.attachments))

    def attachment(self, place: Place, attachment: Attachment) -> bytes | None:
        return self._store.read(f"{place.attachments}/{attachment.sha256}")

    def records(self, place: Place) -> list[Record]:
        return read_records(self._store, place.records)

    def last_pusher(self, place: Place) -> str:
        pushes = [record for record in self.records(place) if record.direction == "push"]
        return max(pushes, key=lambda record: record.events).host if pushes else ""
