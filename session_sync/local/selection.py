"""`selection.json`: all that this machine has decided and learned about each repository."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from session_sync.errors.codes import Code
from session_sync.local.folders import Folders
from session_sync.local.saved import SavedFile, as_utf8, version_of
from session_sync.model.records import UNPICKED, Record, RecordState, ids_in, newest
from session_sync.model.sync_state import KeptSide
from session_sync.system.locks import locked

_LOCK_WAIT_SECONDS = 30


class UserDecisions(Struct, frozen=True, omit_defaults=True):
    """What the user has settled about one session with `allow` or `resolve`, until a sync has acted on it."""

    allowed: frozenset[str] = frozenset()
    """The fingerprints of findings that may leave."""
    chosen: KeptSide | None = None
    """Which version of a rewritten log is the right one."""
    taken_copies: tuple[str, ...] = ()
    """The versions of the conflict copies that became sessions on this machine alone."""
    replaces: tuple[str, str, str] | None = None
    """The session, the conflict copy and the version of that copy which this session takes the place of."""


class Selection(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """What belongs to one repository."""

    address: str
    """The remote and branch where it was last seen."""
    id: str = ""
    """Empty until the repository has been seen with an id."""
    records: dict[str, Record] = {}
    unsent: dict[str, bool] = {}
    """The sessions whose record the repository lacks. The value is true if it once had that record."""
    answers: dict[str, UserDecisions] = {}
    rules: list[str] = []
    """The folders whose sessions are picked by themselves. An empty one stands for all folders."""
    purge: str | None = None
    """Set while the history has yet to be erased. It holds the server's reason, if the server has refused."""
    archived_here: set[str] = set()
    pinned_here: set[str] = set()
    """The marks that the harness had on recorded sessions at the last look. A difference is the user's doing."""

    def has(self, session_id: str) -> bool:
        return self.record_of(session_id).state is RecordState.SELECTED

    def ids(self, *states: RecordState) -> set[str]:
        return ids_in(self.records, *states)

    def record_of(self, session_id: str) -> Record:
        return self.records.get(session_id, UNPICKED)

    def answers_for(self, session_id: str) -> UserDecisions:
        return self.answers.get(session_id, UserDecisions())

    def put(self, session_id: str, record: Record) -> None:
        self.records[session_id], self.unsent[session_id] = record, False

    def decide(self, session_id: str, state: RecordState, machine: str, now: int = 0, created_at: int = 0) -> None:
        self.put(session_id, self.record_of(session_id).decided(state, machine, now, created_at))

    def learn(self, listed: dict[str, Record]) -> None:
        """Merge the repository's records into ours."""
        ours = self.records.items() if self.records != listed else ()
        differing = {each: mine for each, mine in ours if mine != listed.get(each)}
        merged = {each: newest(mine, listed.get(each)) or mine for each, mine in differing.items()}
        owed = [each for each, record in merged.items() if record.is_owed_to(listed.get(each))]
        self.records, self.unsent = listed | merged, {each: self.unsent.get(each, True) for each in owed}

    def absorb(self, other: "Selection") -> None:
        """Take over what was decided at another address, before it turned out to be this repository's."""
        self.records |= {each: newest(mine, self.records.get(each)) or mine for each, mine in other.records.items()}
        self.unsent |= other.unsent
        self.answers |= other.answers
        self.rules = list(dict.fromkeys([*self.rules, *other.rules]))
        self.purge = self.purge if other.purge is None else other.purge

    def copy(self) -> "Selection":
        return Selection(*map(copy, astuple(self)))


class Selections(Struct, forbid_unknown_fields=True):
    version: Literal[2] = 2
    repositories: list[Selection] = []
    """The one that was used last comes last."""

    def find(self, address: str) -> Selection | None:
        return next((each for each in reversed(self.repositories) if each.address == address), None)

    def at(self, address: str) -> Selection:
        if not (found := self.find(address)):
            self.repositories.append(found := Selection(address))
        return found

    def copy(self) -> "Selections":
        return Selections(2, [each.copy() for each in self.repositories])


class SelectionFile:
    def __init__(self, folders: Folders, upgrade: Callable[[bytes], Selections]) -> None:
        """`upgrade` converts the file of an earlier release."""
        remedy = "Delete the file: the selection comes back from the repository, without edits that were never synced."
        self._file = SavedFile(
            folders.selection_file, Selections, Code.SELECTION_UNREADABLE, remedy, self._parse, newest_version=2
        )
        self._folders, self._upgrade = folders, upgrade
        self._parsed: tuple[bytes, Selections] | None = None

    def load(self) -> Selections:
        """The result must not be changed, because later calls return it again."""
        return self._file.load() or Selections()

    @contextmanager
    def editing(self) -> Iterator[Selections]:
        """This has a lock of its own, so that an edit made during a sync is neither refused nor undone."""
        with locked(self._folders.state / "selection.lock", wait=_LOCK_WAIT_SECONDS):
            before = self.load()
            yield (edited := before.copy())
            if edited != before or (before.repositories and not self._parsed):
                self._file.save(edited)
                (self._folders.state / "decisions.json").unlink(missing_ok=True)
            elif self._parsed:
                # Its records are now the repository's own objects, which later comparisons pass at once.
                self._parsed = self._parsed[0], edited.copy()

    def _parse(self, data: bytes) -> Selections:
        if not data.startswith(b'{"version":2,') and version_of(data) == 1:
            self._parsed = None
            return self._upgrade(as_utf8(data))
        if not self._parsed or self._parsed[0] != data:
            self._parsed = data, msgspec.json.decode(as_utf8(data), type=Selections)
        return self._parsed[1]
