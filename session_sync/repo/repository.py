"""The sync repository: opened, read, committed to and cut."""

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from session_sync.codes import Code
from session_sync.errors import Problem
from session_sync.git.branch import Branch, retrying_races
from session_sync.git.objects import ObjectID
from session_sync.local.key import Key
from session_sync.repo.artifact import Artifacts
from session_sync.repo.documents import Marker, Record, load_if_readable, with_record
from session_sync.repo.draft import Draft
from session_sync.repo.layout import SELECTION
from session_sync.repo.opening import SEALED_NAMES, Opener, Storage, storage_of, stray_in
from session_sync.repo.publishing import rebuild_roster, write_roster
from session_sync.repo.roster import PLAIN_NAMES, read_roster
from session_sync.repo.seal import Seal
from session_sync.repo.snapshot import Snapshot
from session_sync.repo.store import PlainStore, Store
from session_sync.threads import in_parallel


class Repository:
    def __init__(self, branch: Branch, opener: Opener, cache_folder: Path) -> None:
        self.branch = branch
        self.keyring = opener.keyring
        self._opener = opener
        self._cache_folder = cache_folder

    def at(self, tip: ObjectID | None) -> Snapshot:
        return Snapshot(Artifacts(self._opener.open(tip), self._cache_folder))

    def fetch(self) -> Snapshot:
        return self.at(self.branch.fetch())

    def commit(
        self, base: Snapshot, drafts: list[Draft], renames: dict[str, str], pulls: dict[str, Record], host: str
    ) -> Snapshot:
        """Uses `base` up, even if it fails. Raises `Stale` if the branch has moved."""
        store, roster = base.logs.store, base.roster.copy()
        roster.rename(renames)
        for draft in drafts:
            store.apply(draft.files)
            for edit in draft.roster_edits:
                edit(roster)
        for session_id, record in pulls.items():
            if place := roster.place_of(session_id):
                store.write(place.records, with_record(store, place.records, record))
        write_roster(store, base.roster, roster, host)
        if store.is_edited and not base.roster.exists and not store.seal:
            self._check_that_plain_was_chosen()
        store.push()
        is_as_listed = roster == base.roster and roster.exists and not any(draft.is_first for draft in drafts)
        return base if store.tip == base.tip else Snapshot(base.logs, roster if is_as_listed else None)

    def rebuild_roster(self, host: str) -> Snapshot:
        rebuild_roster(store := self._opener.open(self.branch.fetch()), host)
        store.push()
        return self.at(store.tip)

    def check_pushing(self) -> None:
        """A server's rules are for a branch that exists, and show only in a real push."""
        self.branch.check_write_access()
        if self.branch.is_on_a_server:
            retrying_races(self.branch, lambda _: (tip := self.branch.fetch()) and self.branch.push_nothing(tip))

    def cut(self, keep: int) -> bool:
        """Tells whether any commit was dropped. The newest files are never touched."""
        self.branch.vet = None  # A cut sends nothing new.

        def attempt(_: int) -> bool:
            # Reading it refuses a branch that is somebody's project.
            snapshot = self.fetch()
            return bool(
                snapshot.tip and snapshot.roster.exists and self.branch.truncate(snapshot.tip, keep) != snapshot.tip
            )

        return retrying_races(self.branch, attempt)

    @property
    def needs_a_choice(self) -> bool:
        """Before an empty branch gets plain text. A folder needs none, unless this machine has been encrypting."""
        return (self.branch.is_on_a_server or bool(self.keyring.count)) and not self.keyring.may_be_plain

    def storage(self) -> Storage:
        return storage_of(PlainStore(self.branch, self.branch.fetch()))

    def open(self, *, to_seal_again: bool = False) -> Seal | None:
        """Raises unless the last tip that was fetched is stored as this machine expects."""
        return self._opener.open(self.branch.known_tip(), to_seal_again=to_seal_again).seal

    def seal_with(self, key: Key, *, only_if_unused: bool = False) -> None:
        """Stores every file anew under that key, in a history of its own unless there is nothing to erase."""
        self.branch.vet = None

        def attempt(_: int) -> None:
            outer = PlainStore(self.branch, tip := self.branch.fetch())
            is_unused = storage_of(outer) == Storage.UNUSED
            if only_if_unused and not is_unused:
                return
            old = self._opener.open(tip, to_seal_again=True)
            read_roster(old)  # Refuses a branch that is somebody's project, or damaged.
            if stray := stray_in(outer, PLAIN_NAMES | SEALED_NAMES):
                message = f'Besides the sessions, the branch holds "{stray}". Nothing was changed.'
                raise Problem(Code.FOREIGN_REPOSITORY, message, "Move that out of the branch, then try again.")
            if not is_unused:
                outer.begin_anew()
            marker, seal = load_if_readable(outer, SELECTION, Marker), old.seal or Seal()
            replaced = {*seal.replaces, *([marker.key, self.keyring.expected] if marker else [])} - {"", key.id}
            outer.apply(dict.fromkeys(PLAIN_NAMES | SEALED_NAMES))
            new = self._opener.sealed(outer, replace(seal, replaces=sorted(replaced)), key)
            paths = [path for name in sorted(PLAIN_NAMES) for path in _files_at(old, name)]
            for done, change in enumerate(
                in_parallel(lambda path: {path: new.stage(path, old.read(path) or b"")}, paths)
            ):
                new.apply(dict(change))
                self.branch.progress("Encrypting", done, len(paths))
            new.push(even_if_unedited=True)
            self.keyring.expect(key.id, replaced)

        if self.keyring.is_retired(key.id):
            raise Problem(
                Code.KEY_WRONG, "That key has been replaced.", "Unset SESSION_SYNC_KEY, or set it to the new one."
            )
        self.keyring.keep(key)  # First: after a kill, the repository may be under it.
        retrying_races(self.branch, attempt)

    def _check_that_plain_was_chosen(self) -> None:
        if self.needs_a_choice:
            raise Problem(
                Code.ENCRYPTION_UNDECIDED,
                "The repository is empty, and nothing says whether to encrypt it. Nothing was sent.",
                "Run `session-sync init`, or `init --no-encrypt`. With variables alone, set SESSION_SYNC_KEY "
                "to the output of `session-sync key new`, or SESSION_SYNC_ENCRYPT=false.",
            )


def _files_at(store: Store, path: str) -> Iterator[str]:
    if names := store.names(path):
        for name in names:
            yield from _files_at(store, f"{path}/{name}")
    elif store.file_id(path):
        yield path
