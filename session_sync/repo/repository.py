"""Opens the sync repository, reads it, commits to it and truncates its git history."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from session_sync import __version__
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import MalformedError, UserError
from session_sync.git.branch import Branch, retry_races
from session_sync.git.objects import ObjectID
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import tr
from session_sync.local.identity import MachineIdentity
from session_sync.local.key import Key
from session_sync.model.records import MachineRecord, MachineWork
from session_sync.repo.checkouts import CheckoutDraft
from session_sync.repo.documents import EncryptionMarker, Transfer, load_if_readable, with_transfer
from session_sync.repo.draft import Draft
from session_sync.repo.index import RepositoryIndex
from session_sync.repo.index_files.files import PLAIN_NAMES, IndexFiles
from session_sync.repo.layout import SYNC_JSON
from session_sync.repo.log_reader import StoredLogs
from session_sync.repo.opening import SEALED_NAMES, Storage, StoreOpener, find_unexpected_name, storage_of
from session_sync.repo.seal import Seal
from session_sync.repo.snapshot import Snapshot
from session_sync.repo.store import PlainStore, Store
from session_sync.system.threads import in_parallel
from session_sync.system.workers import VERY_MANY, can_use_workers, in_workers
from session_sync.text.printable import line_by_line

# A CI runner is a new machine for each job, under the same host name. To keep the index from growing without end, it
# lists only the machines that wrote most recently.
_MACHINES_PER_NAME = 3
_MAX_MACHINES = 64


class Repository:
    """This is the sync repository on one branch, as this machine reads and writes it."""

    def __init__(
        self, branch: Branch, opener: StoreOpener, identity: MachineIdentity, host: str, cache_folder: Path
    ) -> None:
        """`identity` (this machine's random ids) and `host` (its host name) are noted in the index with each commit."""
        self.branch = branch
        self.keyring = opener.keyring
        self._opener, self._identity, self._host = opener, identity, host
        self._cache_folder = cache_folder

    def at(self, tip: ObjectID | None) -> Snapshot:
        """Return the snapshot at a commit that was fetched already. None stands for a branch without commits."""
        return Snapshot(StoredLogs(self._opener.open(tip), self._cache_folder))

    def empty(self) -> Snapshot:
        """Return the snapshot of an empty, plain repository."""
        return Snapshot(StoredLogs(PlainStore(self.branch, None), self._cache_folder))

    def fetch(self) -> Snapshot:
        """Fetch the branch, and return the snapshot of its newest commit."""
        return self.at(self.branch.fetch())

    def commit(
        self,
        base: Snapshot,
        drafts: Sequence[Draft | CheckoutDraft] = (),
        renames: dict[str, str] | None = None,
        pulls: dict[str, Transfer] | None = None,
        *,
        work: MachineWork | None = None,
        even_if_unedited: bool = False,
    ) -> Snapshot:
        """Push the given changes as one commit on top of `base`, and return the new snapshot.

        `renames` maps workspace keys to new names. `pulls` maps session ids to receipts, which are added to the
        sessions' transfers files. `work` replaces what this machine's record says about work under way.

        `even_if_unedited` forces a commit although nothing has changed. Without it, `base` itself is returned if
        nothing has changed. Otherwise `base` has been edited and must not be used again, even after a failure. Raise
        `StaleBranchError` if the branch has moved.
        """
        store = base.logs.store
        repo_index = base.repo_index.copy()
        repo_index.names |= renames or {}
        for draft in drafts:
            store.apply(draft.files)
            draft.apply_to(repo_index)
        _add_receipts(store, repo_index, pulls or {})
        if work is not None and work != MachineWork.of(repo_index.machines.get(self._identity.names.id)):
            repo_index.machines[self._identity.names.id] = self._own_record(store, 0, work)
        has_changes = even_if_unedited or store.is_edited or repo_index != base.repo_index
        if not (has_changes or self._is_index_outdated(store, repo_index)):
            return base
        # The first commit to a store without a seal makes the repository unencrypted, which needs the user's consent.
        starts_plain_repository = not (repo_index.exists or store.seal)
        if starts_plain_repository:
            self._check_that_plain_was_chosen()
        self._push(base, repo_index)
        return Snapshot(base.logs, base.files)

    def _is_index_outdated(self, store: Store, repo_index: RepositoryIndex) -> bool:
        """Return whether the repository index needs a commit of its own, even if no session has changed.

        That is so if some of the index was only inferred from other files (`is_outdated`). It is also so if this
        machine's entry is missing, or has an old host name, release or key id.
        """
        if not repo_index.exists:
            return False
        own_record = repo_index.machines.get(self._identity.names.id)
        if repo_index.is_outdated or not own_record:
            return True
        return own_record != self._own_record(store, own_record.written, MachineWork.of(own_record))

    def _push(self, base: Snapshot, repo_index: RepositoryIndex) -> None:
        """Write `repo_index` into the store of `base`, and push all of that store's edits.

        The index's list of machines is updated first. This machine's entry gets the time of this write. If the list is
        too long, in all or for one host name, the machines that wrote longest ago are dropped.
        """
        store = base.logs.store
        own_work = MachineWork.of(repo_index.machines.get(self._identity.names.id))
        machines = {self._identity.names.id: self._own_record(store, self._identity.note_write(), own_work)}
        newest_first = sorted(repo_index.machines.items(), key=lambda item: -item[1].written)
        for machine_id, record in newest_first:
            # A CI runner is a new machine for each job, under one host name, and would otherwise fill the list.
            same_host_count = sum(listed.host == record.host for listed in machines.values())
            if same_host_count < _MACHINES_PER_NAME and len(machines) < _MAX_MACHINES:
                machines.setdefault(machine_id, record)
        repo_index.machines = {
            machine_id: _about_stored_sessions(record, repo_index) for machine_id, record in machines.items()
        }
        # `base.files` writes the repository index into the files that hold it.
        base.files.write(repo_index, self._host)
        store.push()

    def _own_record(self, store: Store, written: int, work: MachineWork) -> MachineRecord:
        """Return this machine's entry for the index's list of machines. `written` is the time of its last write."""
        return MachineRecord(self._host, __version__, written, store.key_id, work.running, work.takeovers)

    def fetch_for_rebuild(self) -> Snapshot:
        """Fetch the repository, inferring what its damaged index files held. The next commit replaces those files."""
        logs = StoredLogs(self._opener.open(self.branch.fetch()), self._cache_folder)
        return Snapshot(logs, IndexFiles(logs, rebuilds=True))

    def truncate_history(self, keep: int) -> bool:
        """Truncate the git history to the newest `keep` commits, and return whether any commit was dropped.

        The files of the newest commit are never touched.
        """

        def attempt(_: int) -> bool:
            # Fetching raises an error if the branch holds some other project, whose commits must not be dropped.
            snapshot = self.fetch()
            if not (snapshot.tip and snapshot.repo_index.exists):
                return False
            return self.branch.truncate(snapshot.tip, keep) != snapshot.tip

        return retry_races(self.branch, attempt)

    @property
    def needs_encryption_choice(self) -> bool:
        """Return whether unencrypted sessions may go to an empty branch only after the user has chosen that.

        The result is False once the user has chosen plain text. A remote in a folder is plain by default, so it needs
        the choice only if this machine has saved keys, which shows that the user encrypts elsewhere.
        """
        is_encryption_expected = self.branch.is_on_a_server or bool(self.keyring.count)
        return is_encryption_expected and not self.keyring.may_be_plain

    def storage(self) -> Storage:
        """Fetch the branch, and return whether it is unused, plain or encrypted."""
        return storage_of(PlainStore(self.branch, self.branch.fetch()))

    def check_encryption(self) -> None:
        """Raise UserError if the last fetched commit is not stored as this machine expects: plain, or under its key."""
        self._opener.open(self.branch.known_tip())  # Opening the store makes the checks.

    def for_reencryption(self) -> Snapshot:
        """Fetch the repository in order to encrypt it anew.

        Unlike `fetch`, this accepts a repository that is unexpectedly plain, or encrypted with a key that has been
        replaced.
        """
        return Snapshot(StoredLogs(self._opener.open(self.branch.fetch(), for_reencryption=True), self._cache_folder))

    def replace_with(self, source: Snapshot, key: Key | None) -> list[str]:
        """Replace what the branch held at the last fetch with the files of `source`, in a new git history.

        The files are encrypted with `key`, or plain if it is None. Return the paths of the damaged files, which are
        left out. Raise `StaleBranchError` if the branch has moved.
        """
        raw_store = PlainStore(self.branch, self.branch.known_tip())
        old_store = source.logs.store
        if stray := find_unexpected_name(raw_store, PLAIN_NAMES | SEALED_NAMES):
            message = tr('Besides the sessions, the branch holds "{file}". Nothing was changed.', file=stray)
            raise UserError(Code.FOREIGN_REPOSITORY, message, tr("Move that out of the branch, then try again."))
        # Drop the old commits, because they hold the sessions in plain text or under the old key.
        if storage_of(raw_store) != Storage.UNUSED:
            raw_store.start_new_history()
        marker = load_if_readable(raw_store, SYNC_JSON, EncryptionMarker)  # It names the branch's current key.
        seal = old_store.seal or Seal()
        raw_store.apply(dict.fromkeys(PLAIN_NAMES | SEALED_NAMES))  # This deletes our files of both formats.
        new_store: Store = raw_store
        if key:
            # The key is saved before the push. Otherwise a kill could leave the repository under a key that nobody has.
            self.keyring.save_key(key)
            # The new seal lists all former keys, so that other machines accept the new key as their successor.
            former_key_ids = set(seal.replaces)
            if marker:
                former_key_ids.update((marker.key, self.keyring.expected_key_id))
            seal = replace(seal, replaces=sorted(former_key_ids - {"", key.id}))
            new_store = self._opener.sealed(raw_store, seal, key)
        damaged = self._copy_files(old_store, new_store)
        self._push(Snapshot(StoredLogs(new_store, self._cache_folder)), source.repo_index.copy())
        if key:
            # From now on, this machine requires the new key, and treats the former keys as retired.
            self.keyring.expect(key.id, seal.replaces)
        return damaged

    def _copy_files(self, old: Store, new: Store) -> list[str]:
        """Copy all repository files from one store to another, and return the paths of those that cannot be read."""

        def stage(path: str) -> ObjectID | None:
            """Stage one file in the new store and return its id, or None if the old file is damaged."""
            with suppress(MalformedError):
                return new.stage(path, old.read(path) or b"")
            return None

        paths = [path for name in sorted(PLAIN_NAMES) for path in _files_at(old, name)]
        staged = {}
        for path, file_id in zip(paths, in_parallel(stage, paths), strict=True):
            staged[path] = file_id
            self.branch.progress(tr("Copying"), len(staged), len(paths))
        new.apply(staged)
        return [path for path, file_id in staged.items() if not file_id]

    def _check_that_plain_was_chosen(self) -> None:
        """Raise UserError if an empty branch is about to get unencrypted sessions without the user's consent."""
        if self.needs_encryption_choice:
            message = tr("The repository is empty, and nothing says whether to encrypt it. Nothing was sent.")
            choices = [
                tr("To encrypt it, run: {command}", command=own_command("init", "--encrypt")),
                tr("To leave it unencrypted, run: {command}", command=own_command("init", "--no-encrypt")),
                tr(
                    "With variables alone, set SESSION_SYNC_ENCRYPT=false, "
                    "or set SESSION_SYNC_KEY to the output of: {command}",
                    command=own_command("key", "new"),
                ),
            ]
            raise UserError(Code.ENCRYPTION_UNDECIDED, message, line_by_line(choices))


def _add_receipts(store: Store, repo_index: RepositoryIndex, pulls: dict[str, Transfer]) -> None:
    """Add each receipt to its session's transfers file. A first sync has one for every session."""
    receipts = [(paths.transfers, pulls[name]) for name in pulls if (paths := repo_index.stored_paths(name))]

    def stage(receipt: tuple[str, Transfer]) -> tuple[str, ObjectID]:
        path, transfer = receipt
        return path, store.stage(path, with_transfer(store, path, transfer))

    is_large = len(receipts) >= VERY_MANY and can_use_workers()
    store.apply(dict(in_workers(stage, receipts, store.share_with_workers()) if is_large else map(stage, receipts)))


def _about_stored_sessions(record: MachineRecord, repo_index: RepositoryIndex) -> MachineRecord:
    """Return a machine's record without what it says about sessions that have left the repository."""
    is_stored = repo_index.stored_paths
    return replace(
        record,
        running={session_id: entry for session_id, entry in record.running.items() if is_stored(session_id)},
        takeovers={session_id: entry for session_id, entry in record.takeovers.items() if is_stored(session_id)},
    )


def _files_at(store: Store, path: str) -> Iterator[str]:
    """Yield `path` if it is a file, or the paths of all files below it if it is a folder."""
    if names := store.names(path):
        for name in names:
            yield from _files_at(store, f"{path}/{name}")
    elif store.file_id(path):
        yield path
