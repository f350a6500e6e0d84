"""The sync repository: opened, read, committed to and cut."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from session_sync import __version__
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import MalformedError, UserError
from session_sync.git.branch import Branch, retry_races
from session_sync.git.objects import ObjectID
from session_sync.local.identity import MachineIdentity
from session_sync.local.key import Key
from session_sync.model.records import MachineRecord
from session_sync.repo.documents import EncryptionMarker, Transfer, load_if_readable, with_transfer
from session_sync.repo.draft import Draft
from session_sync.repo.index import RepositoryIndex
from session_sync.repo.index_files.files import PLAIN_NAMES, IndexFiles
from session_sync.repo.layout import SELECTION
from session_sync.repo.log_reader import StoredLogs
from session_sync.repo.opening import SEALED_NAMES, Storage, StoreOpener, storage_of, stray_in
from session_sync.repo.seal import Seal
from session_sync.repo.snapshot import Snapshot
from session_sync.repo.store import PlainStore, Store
from session_sync.system.threads import in_parallel

# A CI runner is a new machine for each job, so only the latest ones are kept.
_MACHINES_PER_NAME = 3
_MOST_MACHINES = 64


class Repository:
    def __init__(
        self, branch: Branch, opener: StoreOpener, identity: MachineIdentity, host: str, cache_folder: Path
    ) -> None:
        self.branch = branch
        self.keyring = opener.keyring
        self._opener, self._identity, self._host = opener, identity, host
        self._cache_folder = cache_folder

    def at(self, tip: ObjectID | None) -> Snapshot:
        return Snapshot(StoredLogs(self._opener.open(tip), self._cache_folder))

    def empty(self) -> Snapshot:
        return Snapshot(StoredLogs(PlainStore(self.branch, None), self._cache_folder))

    def fetch(self) -> Snapshot:
        return self.at(self.branch.fetch())

    def commit(
        self,
        base: Snapshot,
        drafts: Sequence[Draft] = (),
        renames: dict[str, str] | None = None,
        pulls: dict[str, Transfer] | None = None,
        *,
        even_if_unedited: bool = False,
    ) -> Snapshot:
        """Uses `base` up, even if it fails. Raises `StaleBranchError` if the branch has moved."""
        store, repo_index = base.logs.store, base.repo_index.copy()
        repo_index.names |= renames or {}
        for draft in drafts:
            store.apply(draft.files)
            draft.apply_to(repo_index)
        for session_id, transfer in (pulls or {}).items():
            if place := repo_index.place_of(session_id):
                store.write(place.transfers, with_transfer(store, place.transfers, transfer))
        listed = repo_index.machines.get(self._identity.names.id)
        is_outdated = repo_index.is_outdated or not listed or listed != self._own_record(store, listed.written)
        if not (
            even_if_unedited or store.is_edited or repo_index != base.repo_index or (repo_index.exists and is_outdated)
        ):
            return base
        if not (repo_index.exists or store.seal):
            self._check_that_plain_was_chosen()
        self._push(base, repo_index)
        return Snapshot(base.logs, base.files)

    def _push(self, base: Snapshot, repo_index: RepositoryIndex) -> None:
        store = base.logs.store
        machines = {self._identity.names.id: self._own_record(store, self._identity.note_write())}
        for machine_id, record in sorted(repo_index.machines.items(), key=lambda each: -each[1].written):
            namesakes = sum(each.host == record.host for each in machines.values())
            if namesakes < _MACHINES_PER_NAME and len(machines) < _MOST_MACHINES:
                machines.setdefault(machine_id, record)
        repo_index.machines = machines
        base.files.write(repo_index, self._host)
        store.push()

    def _own_record(self, store: Store, written: int) -> MachineRecord:
        return MachineRecord(self._host, __version__, written, store.key_id)

    def rebuilt(self) -> Snapshot:
        """Read the repository without the lists that are damaged. The next commit replaces them."""
        logs = StoredLogs(self._opener.open(self.branch.fetch()), self._cache_folder)
        return Snapshot(logs, IndexFiles(logs, rebuilds=True))

    def truncate_history(self, keep: int) -> bool:
        """Tells whether any commit was dropped. The newest files are never touched."""

        def attempt(_: int) -> bool:
            # Reading it refuses a branch that is somebody's project.
            snapshot = self.fetch()
            return bool(
                snapshot.tip and snapshot.repo_index.exists and self.branch.truncate(snapshot.tip, keep) != snapshot.tip
            )

        return retry_races(self.branch, attempt)

    @property
    def needs_a_choice(self) -> bool:
        """Before an empty branch gets plain text. A folder needs none, unless this machine has been encrypting."""
        return (self.branch.is_on_a_server or bool(self.keyring.count)) and not self.keyring.may_be_plain

    def storage(self) -> Storage:
        return storage_of(PlainStore(self.branch, self.branch.fetch()))

    def open(self) -> None:
        """Raises unless the last tip that was fetched is stored as this machine expects."""
        self._opener.open(self.branch.known_tip())

    def for_reencryption(self) -> Snapshot:
        """Fetch the repository, although it may be plain or under a retired key."""
        return Snapshot(StoredLogs(self._opener.open(self.branch.fetch(), for_reencryption=True), self._cache_folder))

    def replace_with(self, source: Snapshot, key: Key | None) -> list[str]:
        """Store every file of `source` in place of what the branch held when it was last fetched, in a new history.

        Return the paths of the damaged files, which are left out. Raises `StaleBranchError` if the branch has moved.
        """
        outer, old = PlainStore(self.branch, self.branch.known_tip()), source.logs.store
        if stray := stray_in(outer, PLAIN_NAMES | SEALED_NAMES):
            message = f'Besides the sessions, the branch holds "{stray}". Nothing was changed.'
            raise UserError(Code.FOREIGN_REPOSITORY, message, "Move that out of the branch, then try again.")
        if storage_of(outer) != Storage.UNUSED:
            outer.begin_anew()
        marker, seal = load_if_readable(outer, SELECTION, EncryptionMarker), old.seal or Seal()
        outer.apply(dict.fromkeys(PLAIN_NAMES | SEALED_NAMES))
        new: Store = outer
        if key:
            self.keyring.keep(key)  # This comes first, because after a kill the repository may be under it.
            replaced = {*seal.replaces, *([marker.key, self.keyring.expected] if marker else [])} - {"", key.id}
            new = self._opener.sealed(outer, seal := replace(seal, replaces=sorted(replaced)), key)
        damaged = self._copy_files(old, new)
        self._push(Snapshot(StoredLogs(new, self._cache_folder)), source.repo_index.copy())
        if key:
            self.keyring.expect(key.id, seal.replaces)
        return damaged

    def _copy_files(self, old: Store, new: Store) -> list[str]:
        def stage(path: str) -> ObjectID | None:
            with suppress(MalformedError):
                return new.stage(path, old.read(path) or b"")
            return None

        paths = [path for name in sorted(PLAIN_NAMES) for path in _files_at(old, name)]
        staged = {}
        for path, file_id in zip(paths, in_parallel(stage, paths), strict=True):
            staged[path] = file_id
            self.branch.progress("Copying", len(staged), len(paths))
        new.apply(staged)
        return [path for path, file_id in staged.items() if not file_id]

    def _check_that_plain_was_chosen(self) -> None:
        if self.needs_a_choice:
            raise UserError(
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
