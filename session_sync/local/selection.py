"""Keeps `selection.json`, which holds all that this machine has decided and learned about each repository."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from session_sync.errors.codes import Code
from session_sync.i18n.messages import Text, tr
from session_sync.local.folders import Folders
from session_sync.local.saved import SavedFile, as_utf8, version_of
from session_sync.model.records import UNSELECTED, Record, RecordState, ids_in, merge_records
from session_sync.model.sync_state import KeptSide
from session_sync.model.work import Split, Takeover
from session_sync.system.locks import locked

_LOCK_WAIT_SECONDS = 30


class UserDecisions(Struct, frozen=True, omit_defaults=True):
    """What the user has settled about one session with `allow`, `resolve` or a prompt, until a sync has acted on it."""

    allowed: frozenset[str] = frozenset()
    """The fingerprints of the findings that the user allows to be sent."""
    chosen: KeptSide | None = None
    """Which version of a rewritten log is the right one."""
    taken_copies: tuple[str, ...] = ()
    """The versions of the conflict copies that became sessions on this machine alone."""
    replaces: tuple[str, str, str] | None = None
    """What this session takes the place of: a session's id, its conflict copy, and the version of that copy."""
    split: Split | None = None
    """The split that made this session, which is published with the session's first send."""
    takeover: Takeover | None = None
    """The other machine's work that the user has gone on without."""


class Selection(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """This machine's records, rules and decisions for one repository."""

    address: str
    """The remote and branch where the repository was last seen."""
    id: str = ""
    """The repository's id. It is empty until the repository has been seen with one."""
    records: dict[str, Record] = {}
    unsent: dict[str, bool] = {}
    """The sessions whose record the repository lacks. The value is true if it once had that record."""
    answers: dict[str, UserDecisions] = {}
    rules: list[str] = []
    """The folders whose sessions are selected automatically. An empty string stands for all folders."""
    project_rules: set[str] = set()
    """The `rules` that also cover their folder's subfolders and worktrees. Those that release 0.3 made do not."""
    carried: set[str] = set()
    """The projects whose unfinished work leaves this machine, each by its `project_folder`."""
    purge: Text | None = None
    """None unless a purge has yet to erase the git history. It is then empty, or the git server's reason to refuse."""
    archived_here: set[str] = set()
    """The recorded sessions that the harness had archived at the last check. Any change since is the user's doing."""
    pinned_here: set[str] = set()
    """The recorded sessions that the harness had pinned at the last check. Any change since is the user's doing."""

    def is_selected(self, session_id: str) -> bool:
        """Return whether the session is selected. An archived or removed session is not."""
        return self.record_of(session_id).state is RecordState.SELECTED

    def ids(self, *states: RecordState) -> set[str]:
        """Return the ids of the sessions whose record is in one of `states`."""
        return ids_in(self.records, *states)

    def record_of(self, session_id: str) -> Record:
        """Return the session's record. A session without one gets `UNSELECTED`, a record in the state REMOVED."""
        return self.records.get(session_id, UNSELECTED)

    def decisions_for(self, session_id: str) -> UserDecisions:
        """Return what the user has decided about the session with `allow` or `resolve`, for a sync to act on."""
        return self.answers.get(session_id, UserDecisions())

    def put(self, session_id: str, record: Record) -> None:
        """Store a session's new record, and note that the record has yet to be sent to the repository."""
        self.records[session_id] = record
        # Every session in `unsent` waits to be sent. The value False says that the repository never had this record.
        self.unsent[session_id] = False

    def decide(self, session_id: str, state: RecordState, machine: str, now: int = 0, created_at: int = 0) -> None:
        """Record that the machine with the id `machine` has put a session into `state`, for the next sync to send.

        `now` is the time of the decision in milliseconds. Without it, the new timestamp is only just later than the
        current record's, so any later decision wins a merge. `created_at` is the session's creation time, which tells
        apart sessions with the same id. If it is 0, the record keeps the creation time that it has.
        """
        self.put(session_id, self.record_of(session_id).with_decision(state, machine, now, created_at))

    def merge_repository_records(self, repo_records: dict[str, Record]) -> None:
        """Merge the repository's records into this machine's, and work out which records still have to be sent."""
        merged: dict[str, Record] = {}
        # Usually all records are equal, and this one comparison saves the loop over them.
        if self.records != repo_records:
            merged = {
                session_id: merge_records(record, repo_records.get(session_id)) or record
                for session_id, record in self.records.items()
                if record != repo_records.get(session_id)
            }
        # `unsent` lists the merged records that the repository needs. The value is True if the repository once had the
        # record. A record that is new to this list was in sync before, so the repository must have lost it.
        self.unsent = {
            session_id: self.unsent.get(session_id, True)
            for session_id, record in merged.items()
            if record.must_be_sent_to(repo_records.get(session_id))
        }
        self.records = repo_records | merged

    def absorb(self, other: "Selection") -> None:
        """Merge in the selection that was kept for another address, which has turned out to be the same repository."""
        self.records |= {
            session_id: merge_records(record, self.records.get(session_id)) or record
            for session_id, record in other.records.items()
        }
        self.unsent |= other.unsent
        self.answers |= other.answers  # These are the user's decisions from `allow` and `resolve`.
        self.rules = list(dict.fromkeys([*self.rules, *other.rules]))
        self.project_rules |= other.project_rules
        self.carried |= other.carried
        if other.purge is not None:  # The other selection has an unfinished purge.
            self.purge = other.purge

    def copy(self) -> "Selection":
        """Return a copy whose dicts, sets and lists can be changed without affecting this selection."""
        return Selection(*map(copy, astuple(self)))


class Selections(Struct, forbid_unknown_fields=True):
    """The content of `selection.json`: one selection for each repository that this machine has used."""

    version: Literal[2] = 2
    repositories: list[Selection] = []
    """The selections, of which the most recently used comes last."""

    def find(self, address: str) -> Selection | None:
        """Return the most recently used selection for a remote and branch, or None if there is none."""
        return next((selection for selection in reversed(self.repositories) if selection.address == address), None)

    def get_or_create(self, address: str) -> Selection:
        """Return the selection for a remote and branch, adding an empty one if there is none."""
        selection = self.find(address)
        if not selection:
            selection = Selection(address)
            self.repositories.append(selection)
        return selection

    def copy(self) -> "Selections":
        """Return a copy that can be edited without affecting these selections. The 2 is the file's format version."""
        return Selections(2, [selection.copy() for selection in self.repositories])


class SelectionFile:
    """Loads and edits `selection.json`, and parses it again only when its bytes have changed."""

    def __init__(self, folders: Folders, upgrade: Callable[[bytes], Selections]) -> None:
        """Prepare to read the file. `upgrade` converts the bytes of a file that an earlier release wrote.

        A file with a format version above `newest_version` is refused, with the advice to upgrade session-sync.
        """
        remedy = tr(
            "Delete the file. The list of synced sessions comes back from the repository, "
            "without the changes that were never synced."
        )
        self._file = SavedFile(
            folders.selection_file, Selections, Code.SELECTION_UNREADABLE, remedy, self._parse, newest_version=2
        )
        self._folders = folders
        self._upgrade = upgrade
        self._cached: tuple[bytes, Selections] | None = None
        """The bytes that were parsed last, and their value. It is None after reading an earlier release's file."""

    def load(self) -> Selections:
        """Return the saved selections. The caller must not change them, because later calls return the same object."""
        return self._file.load() or Selections()

    @contextmanager
    def editing(self) -> Iterator[Selections]:
        """Yield a copy of the selections to edit, and save it afterwards if it has changed or was in an old format.

        The file has a lock of its own, so that an edit made during a sync is neither refused nor undone.
        """
        with locked(self._folders.state / "selection.lock", wait=_LOCK_WAIT_SECONDS):
            before = self.load()
            edited = before.copy()
            yield edited
            # `_parse` leaves `_cached` empty when it has converted an earlier release's file.
            was_upgraded = bool(before.repositories) and not self._cached
            if edited != before or was_upgraded:
                self._file.save(edited)
                # An earlier release kept this file. The saved selection replaces it.
                (self._folders.state / "decisions.json").unlink(missing_ok=True)
            elif self._cached:
                # Nothing has changed, but a merge may have put the repository index's own record objects into `edited`.
                # Caching those objects makes later comparisons with the index fast, as identical objects are equal.
                cached_bytes, _ = self._cached
                self._cached = cached_bytes, edited.copy()

    def _parse(self, data: bytes) -> Selections:
        """Parse the file's bytes, converting version 1 and reusing the last result if the bytes are the same."""
        # The test of the first bytes saves parsing a current file just to learn its version.
        if not data.startswith(b'{"version":2,') and version_of(data) == 1:
            self._cached = None
            return self._upgrade(as_utf8(data))
        if not self._cached or self._cached[0] != data:
            self._cached = data, msgspec.json.decode(as_utf8(data), type=Selections)
        return self._cached[1]
