"""The repository at one tip, as the engine reads it."""

import functools

import msgspec
import xxhash

from session_sync.harness.format.history import Attachment
from session_sync.repo.documents import (
    AllowedFindings,
    CheckoutInfo,
    CopyNote,
    HeldTurns,
    Transfer,
    load_if_readable,
    read_transfers,
)
from session_sync.repo.index_files.files import IndexFiles
from session_sync.repo.layout import EXTRA_SESSIONS, SessionPaths, folder_name
from session_sync.repo.log_reader import StoredLogs


class Snapshot:
    def __init__(self, logs: StoredLogs, files: IndexFiles | None = None) -> None:
        self.logs = logs
        self.tip = logs.store.tip
        self.seal = logs.store.seal
        self.files = files or IndexFiles(logs)
        self.repo_index = self.files.repo_index
        self._store = logs.store
        self._ids_in = functools.cache(logs.store.ids_in)

    def version_of(self, place: SessionPaths) -> str:
        """Changes whenever any file of the session, or of that conflict copy of it, does."""
        paths = (place.slot(place.id).artifact, place.folder)
        return b":".join(self._store.id_of(path) or b"" for path in paths).decode()

    def listed_version(self, session_id: str) -> str:
        """As `version_of`, with its record and its workspace's name too. It is asked of every session."""
        repo_index = self.repo_index
        if not (record := repo_index.records.get(session_id)):
            return ""
        keys = repo_index.stored_under.get(session_id)
        key, extras = keys[0] if keys else record.choice.key, self._ids_in(EXTRA_SESSIONS)
        artifact = self._ids_in(f"workspaces/{key}").get(f"{session_id}.jsonl", b"") if keys else b""
        folder = extras.get(session_id if keys else folder_name(session_id), b"")
        listing = msgspec.msgpack.encode(
            (artifact, folder, record, key, repo_index.names.get(key), repo_index.origins.get(key))
        )
        return xxhash.xxh3_64_hexdigest(listing)

    def has_subagents(self, place: SessionPaths) -> bool:
        return bool(self._store.id_of(f"{place.extras}/children"))

    def copies(self, place: SessionPaths) -> dict[str, str]:
        """The names of a session's conflict copies, and the host that each came from."""
        names = self._store.names(place.copies)
        notes = {name: load_if_readable(self._store, place.of_copy(name).note, CopyNote) for name in names}
        return {name: note.host for name, note in notes.items() if note}

    def allowed(self, place: SessionPaths) -> frozenset[str]:
        allowed = load_if_readable(self._store, place.allowed, AllowedFindings)
        return frozenset(allowed.fingerprints if allowed else ())

    def withheld(self, place: SessionPaths) -> HeldTurns | None:
        return load_if_readable(self._store, place.withheld, HeldTurns)

    def checkout_info(self, place: SessionPaths) -> CheckoutInfo | None:
        return load_if_readable(self._store, place.checkout_info, CheckoutInfo)

    def attachments(self, place: SessionPaths) -> frozenset[str]:
        return frozenset(self._store.names(place.attachments))

    def attachment(self, place: SessionPaths, attachment: Attachment) -> bytes | None:
        return self._store.read(f"{place.attachments}/{attachment.sha256}")

    def transfers(self, place: SessionPaths) -> list[Transfer]:
        return read_transfers(self._store, place.transfers)

    def last_pusher(self, place: SessionPaths) -> str:
        pushes = [each for each in self.transfers(place) if each.direction == "push"]
        return max(pushes, key=lambda each: each.events).host if pushes else ""
