"""Gives the engine read access to the repository at one commit."""

import functools

import msgspec
import xxhash

from session_sync.harness.format.history import Attachment
from session_sync.model.work import Split
from session_sync.repo.checkouts import StoredCheckouts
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
    """A snapshot is the repository's content at one commit: its index, its stored logs and each session's files."""

    def __init__(self, logs: StoredLogs, files: IndexFiles | None = None) -> None:
        """Read the commit that `logs` is opened on. `files` is its repository index, if that was read already."""
        self.logs = logs
        self.tip = logs.store.tip
        self.seal = logs.store.seal
        self.files = files or IndexFiles(logs)
        self.repo_index = self.files.repo_index
        self.checkouts = StoredCheckouts(logs.store)
        self._store = logs.store
        self._ids_in = functools.cache(logs.store.ids_in)

    def version_of(self, paths: SessionPaths) -> str:
        """Return a string that changes whenever a file of this session, or of this conflict copy, changes.

        The string joins the ids of the artifact and of the folder that holds the other files.
        """
        artifact = paths.log_paths(paths.id).artifact
        return b":".join(self._store.id_of(path) or b"" for path in (artifact, paths.folder)).decode()

    def session_fingerprint(self, session_id: str) -> str:
        """Return a hash that changes with the session's files, its record, or its workspace's name or git remote.

        The result is empty if the session has no record. Each cycle calls this for every session, so the ids of the
        files come from cached folder listings.
        """
        repo_index = self.repo_index
        record = repo_index.records.get(session_id)
        if not record:
            return ""
        session_folders = self._ids_in(EXTRA_SESSIONS)
        if keys := repo_index.stored_under.get(session_id):
            # The artifact is in `workspaces/<key>/`, so the id of the session's `extras` folder does not cover it.
            key = keys[0]
            artifact_id = self._ids_in(f"workspaces/{key}").get(f"{session_id}.jsonl", b"")
            folder_id = session_folders.get(session_id, b"")
        else:
            key = record.choice.key
            artifact_id = b""  # The artifact is inside the session's `extras` folder.
            folder_id = session_folders.get(folder_name(session_id), b"")
        listing = msgspec.msgpack.encode(
            (artifact_id, folder_id, record, key, repo_index.names.get(key), repo_index.origins.get(key))
        )
        return xxhash.xxh3_64_hexdigest(listing)

    def has_subagents(self, paths: SessionPaths) -> bool:
        """Return whether the repository has the folder `children`, which holds the logs of the session's subagents."""
        return bool(self._store.id_of(f"{paths.extras}/children"))

    def copies(self, paths: SessionPaths) -> dict[str, str]:
        """Map the name of each of the session's conflict copies to the host name of the machine that it came from.

        Each copy has a small file, its `note`, with that host name. A copy without a readable note is left out.
        """
        names = self._store.names(paths.copies)
        notes = {name: load_if_readable(self._store, paths.of_copy(name).note, CopyNote) for name in names}
        return {name: note.host for name, note in notes.items() if note}

    def splits(self, paths: SessionPaths) -> list[Split]:
        """Return the notes of the session's splits. Unreadable notes, and notes about other sessions, are left out."""
        names = self._store.names(paths.splits)
        notes = (load_if_readable(self._store, f"{paths.splits}/{name}", Split) for name in names)
        return [note for note in notes if note and note.original == paths.id]

    def allowed(self, paths: SessionPaths) -> frozenset[str]:
        """Return the fingerprints of the session's findings that the user allows to be sent."""
        allowed = load_if_readable(self._store, paths.allowed, AllowedFindings)
        return frozenset(allowed.fingerprints if allowed else ())

    def withheld(self, paths: SessionPaths) -> HeldTurns | None:
        """Return the note that a machine has turns of this session which it may not send, or None."""
        return load_if_readable(self._store, paths.withheld, HeldTurns)

    def checkout_info(self, paths: SessionPaths) -> CheckoutInfo | None:
        """Return the description of the project's checkout on the machine that sent the last turn, or None."""
        return load_if_readable(self._store, paths.checkout_info, CheckoutInfo)

    def attachments(self, paths: SessionPaths) -> frozenset[str]:
        """Return the SHA-256 of each of the session's stored attachments."""
        return frozenset(self._store.names(paths.attachments))

    def attachment(self, paths: SessionPaths, attachment: Attachment) -> bytes | None:
        """Return the content of one of the session's attachments, or None if the repository lacks it."""
        return self._store.read(f"{paths.attachments}/{attachment.sha256}")

    def transfers(self, paths: SessionPaths) -> list[Transfer]:
        """Return the notes of which machines recently sent or received the session."""
        return read_transfers(self._store, paths.transfers)

    def last_pusher(self, paths: SessionPaths) -> str:
        """Return the host name of the machine that sent the session's newest turns, or "" if no send is noted."""
        return next((push.host for push in self.transfers_since_last_turn(paths)), "")

    def transfers_since_last_turn(self, paths: SessionPaths) -> list[Transfer]:
        """Return the send of the session's newest turns, followed by all later transfers.

        Each noted send ("push") has the log's resulting number of rows in `events`. The first send with the most rows
        counts as that of the newest turns.
        """
        transfers = self.transfers(paths)
        pushes = [transfer for transfer in transfers if transfer.direction == "push"]
        return transfers[transfers.index(max(pushes, key=lambda push: push.events)) :] if pushes else []
