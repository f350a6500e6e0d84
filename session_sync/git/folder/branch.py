"""This module reads and writes one branch of a bare repository in a folder, in place.

dulwich's local client is not used: it leaves a pack behind for every push, and sends every blob on every fetch. As in
git, a small push is written as loose objects and a large one as a pack. Replaced versions are packed later.
"""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import MalformedError, UsageError, UserError
from session_sync.git import remote_errors
from session_sync.git.address import Address
from session_sync.git.branch import Bases, PruneLeftovers, first_parent_history
from session_sync.git.folder.objects import FolderObjects, loose_path
from session_sync.git.folder.refs import PACKED_REFS, all_refs, delete_ref, move_ref, read_ref
from session_sync.git.folder.superseded import PACK_FOLDER, SupersededList
from session_sync.git.objects import BLOB, ObjectID, object_id
from session_sync.i18n.messages import tr
from session_sync.system.confined_dir import UnsafePathError
from session_sync.system.files import make_private_folder, names_in
from session_sync.system.locks import LockHeldError
from session_sync.system.threads import in_parallel

if TYPE_CHECKING:
    from dulwich.objects import Commit

_COMMIT_BYTES_LIMIT = 256
_FEWEST_FOR_A_PACK = 100
_NOT_WRITABLE = tr("this user may not write there")
_WRITER_MARKER = "session-sync.writing"
"""The file that exists while a writer is at work. It lists the writer's ref, then the objects that it is adding."""


def create_repository(address: Address, branch: str) -> None:
    """Create a bare repository in an empty or missing folder. Do nothing if the folder already holds one."""
    from dulwich.repo import Repo

    if address.scheme != "path":
        message = tr("--create works only for a folder.")
        raise UsageError(Code.BAD_REMOTE, message, tr("Create the repository on its server."))
    path = Path(address.path)
    if (path / "objects").is_dir():
        return
    if names_in(path):
        message = tr("{path} is not empty.", path=path)
        raise UserError(Code.REMOTE_EXISTS, message, tr("Name a new folder for the repository."))
    make_private_folder(path)
    Repo.init_bare(path, default_branch=branch.encode()).close()


class FolderBranch(FolderObjects):
    """A `FolderBranch` reads and writes one branch of a bare git repository in a folder, without running git.

    A *writer* is a session-sync process that holds the repository's write lock. To *prune* is to delete the git objects
    that a truncation, a deleted branch or a failed push has left unused. Such objects are called *dropped*.
    """

    _last_seen_tip: ObjectID | None = None
    _last_writer_was_killed = False

    def tips(self) -> dict[str, ObjectID]:
        self._check_repository()
        refs = all_refs(self.folder).items()
        return {ref.removeprefix("refs/heads/"): tip for ref, tip in refs if ref.startswith("refs/heads/")}

    def fetch(self, on_new_tip: Callable[[], None] | None = None) -> ObjectID | None:
        """Return the branch's tip, or None. Nothing is downloaded from a folder, so `on_new_tip` is never called."""
        self._check_repository()
        self._last_seen_tip = read_ref(self.folder, self.ref)
        return self._last_seen_tip

    def known_tip(self) -> ObjectID | None:
        """Return the branch's current tip. A folder needs no connection, so this is the same as `fetch`."""
        return self.fetch()

    def check_write_access(self) -> None:
        if not all(os.access(self.folder.root / name, os.W_OK) for name in ("", "objects", "refs")):
            raise remote_errors.PushRejectedError(self.address.display_name, _NOT_WRITABLE)

    def expect_push(self) -> None:
        """Do nothing, because a push to a folder has nothing to wait for."""

    def is_public(self) -> bool:
        return False

    def delete(self) -> None:
        """Delete the branch, and then prune the objects that only this branch used."""
        self._check_repository()
        with self._write_lock():
            if tip := all_refs(self.folder).get(self.ref):
                self._record_dropped(tip)
            delete_ref(self.folder, self.ref)
        self.prune_dropped()

    def close(self) -> None:
        """Close the open git packs, and the temporary file that holds the staged objects."""
        self._close_packs()
        self._staging.close()

    def _share_staging(self) -> dict[ObjectID, Any]:
        return self._staging.share_with_workers()

    def _store_staged(self, oid: ObjectID, kind: int, data: bytes) -> None:
        self._staging.put(oid, kind, data)

    def _raise_if_loss_is_explained(self) -> None:
        """Raise a specific error for a git object that could not be read, if a likely cause is known.

        If the branch has moved, another writer may have pruned the object, so raise `StaleBranchError`. If a pack is
        damaged, the object may be in that pack, so raise a `UserError` that names the pack.
        """
        if self._last_seen_tip != self.fetch():
            raise remote_errors.StaleBranchError
        # A pack is two files. While a writer adds or deletes a pack, one file is missing, so the pack would seem
        # damaged. Therefore report damage only if no writer is at work.
        # The marker file exists while a writer is at work, and `kind` returns None for a missing file.
        is_writer_at_work = bool(self.folder.kind(_WRITER_MARKER))
        if not is_writer_at_work and (error := self._damaged_pack_error(self.packs.unusable())):
            raise error

    def _damaged_pack_error(self, pack_names: list[str]) -> UserError | None:
        """Return the error that names the first of these damaged packs, or None if the list is empty."""
        if not pack_names:
            return None
        return remote_errors.damaged_pack(str(self.folder.root / PACK_FOLDER / f"{pack_names[0]}.pack"))

    def _push(self, expected: ObjectID | None, new: ObjectID, objects: Bases, *, drops_history: bool) -> None:
        """Write the objects, and move the branch from `expected` to `new`. Then pack and prune, if either is due.

        `objects` maps each new object's id to the id of the version that it replaces, or to None. `drops_history` says
        that `new` does not descend from `expected`. Raise `StaleBranchError` if the branch is not at `expected`.
        """
        with self._write_lock(list(objects)):
            self._check_repository()
            if read_ref(self.folder, self.ref) != expected:
                raise remote_errors.StaleBranchError
            if expected and drops_history:
                # Record the old history before the branch moves. Otherwise a kill could leave it unpruned for good.
                self._record_dropped(expected)
            try:
                packed = self._write_objects(objects)
                move_ref(self.folder, self.ref, expected, new)
            except BaseException:
                # The push failed, so let a later prune delete the objects that were already written.
                self._record_dropped(new, list(objects))
                raise
            self._last_seen_tip = new
            # `packed` has the objects that just went into a pack. Those count only if they replace an older version.
            self._pack_superseded_if_due({oid: base for oid, base in objects.items() if base or oid not in packed})
            # Prune before the lock is released. If a kill interrupts the pruning, the lock's marker file stays behind,
            # and tells the next writer to prune again.
            if drops_history or self._last_writer_was_killed:
                with suppress(MalformedError):
                    self._prune()

    def _pack_superseded_if_due(self, pushed: Bases, *, force: bool = False) -> None:
        """List the old versions that a push has replaced, and pack them as deltas once that saves enough space.

        `pushed` maps each new object's id to its base, which is the version that it replaces, or to None. With `force`,
        pack now, provided that session-sync has written a pack here before. Errors are ignored, because packing only
        saves space and the push has already succeeded.
        """
        with suppress(OSError, KeyError, MalformedError, UnsafePathError):
            superseded = SupersededList(self.folder)
            versions = []
            for oid, base in pushed.items():
                # `span` is the range of bytes that the compressed object occupies in the staging file.
                size = len(self._staging.objects[oid].span)
                # An object without a base is a new file, which needs no packing, or a commit. Commits are listed
                # as their own old version, so that these many tiny files get packed too.
                is_probably_a_commit = size < _COMMIT_BYTES_LIMIT
                if base or is_probably_a_commit:
                    versions.append((base or oid, oid, size))
            superseded.add(versions)
            if superseded.is_worth_packing() or (force and superseded.packed_bytes):
                from session_sync.git.folder.repack import pack_old_versions

                pack_old_versions(self, superseded.successors())
                superseded.clear()

    def _write_objects(self, objects: Bases) -> set[ObjectID]:
        """Write staged objects into the repository, and return the ids of those that went into a pack.

        Many small objects go into one pack, which saves creating and flushing a file for each. The rest are loose.
        """
        small = [oid for oid in objects if self._staging.objects[oid].suits_a_pack]
        packed = set(small) if len(small) >= _FEWEST_FOR_A_PACK else set()
        if packed:
            from session_sync.git.folder.repack import pack_staged

            pack_staged(self, self._staging, small)
            # An object may be pushed again because its loose file is damaged. Readers try the loose file first, so
            # delete that file to make them use the good copy in the new pack.
            for oid in packed & self.loose_ids():
                self.remove_loose(oid)
        for folder in set(in_parallel(self._write_loose, objects.keys() - packed)):
            self.folder.flush(folder)
        return packed

    def _write_loose(self, oid: ObjectID) -> str:
        """Write a staged object as a loose file, and return the folder of that file, for the caller to flush."""
        temporary = loose_path(oid, temporary=True)
        self.folder.remove(temporary)
        with self.folder.replacing(loose_path(oid), temporary, mode=0o444) as file:
            file.write(self._staging.as_loose(oid))
        return os.path.dirname(loose_path(oid))

    def _newest_commits(self, tip: ObjectID, count: int) -> list["Commit"]:
        return list(first_parent_history(tip, count, self.commit))

    def _record_dropped(self, tip: ObjectID, objects: list[ObjectID] | None = None) -> None:
        """Write a file into the repository that tells the next prune which git objects to delete.

        The file is named after `tip` and lists `objects`. If `objects` is not given, the file is empty, which stands
        for the commit `tip` with its whole git history. A prune never deletes an object that is still in use.
        """
        from session_sync.git.folder.prune import DROPPED_FILE_PREFIX

        self.folder.write(f"{DROPPED_FILE_PREFIX}{tip.decode()}", b"\n".join(objects or ()))

    def prune_dropped(self) -> PruneLeftovers:
        with self._write_lock():
            return self._prune()

    def _prune(self) -> PruneLeftovers:
        """Delete the objects that were recorded as dropped, and return the reasons why any of them had to stay.

        The caller holds the write lock.
        """
        from session_sync.git.folder.prune import prune

        self._last_writer_was_killed = False
        pruned = prune(self)
        # If objects were deleted, pack the remaining old versions of files now, instead of when packing is next due.
        if pruned.has_freed:
            self._pack_superseded_if_due({}, force=True)
        self._close_packs()
        # `is_kept_by_others` means that another ref, or a pack's .keep file, protects some dropped objects.
        return PruneLeftovers(pruned.is_kept_by_others, self._damaged_pack_error(pruned.damaged_packs))

    def _close_packs(self) -> None:
        """Close any open pack files. `packs` is a cached property, so the check avoids creating it just to close it."""
        if "packs" in vars(self):
            self.packs.close()

    def _check_repository(self) -> None:
        """Raise `UserError` unless the folder is a bare SHA-1 repository that keeps its refs in ordinary files.

        `folder.kind` returns the type of a file, or None if the file is missing. A "reftable" is git's newer, binary
        storage for refs, which we cannot read.
        """
        folder = self.folder
        address = self.address.text
        if not folder.root.is_dir():
            raise remote_errors.missing(address)
        if folder.kind(".git") or folder.root.name == ".git":
            raise remote_errors.unsupported(tr("The repository at {address} has a work tree.", address=address))
        # A bare repository has a config file, which we read up to a size of 1 MiB, and an objects folder.
        config = folder.read("config", 1 << 20)
        if config is None or not folder.kind("objects"):
            raise remote_errors.missing(address)
        # Only the section [extensions] can set another hash function, so most config files need no parsing.
        if b"extensions" in config.lower() and _hash_function(config) != b"sha1":
            raise remote_errors.unsupported_hash(address)
        if folder.kind("reftable") == stat.S_IFDIR:
            raise remote_errors.unsupported(
                tr("The repository at {address} keeps its branches in a reftable.", address=address)
            )

    @contextmanager
    def _write_lock(self, objects: list[ObjectID] | None = None) -> Iterator[None]:
        """Hold the lock that keeps other session-sync processes from writing to the repository. Git ignores this lock.

        While the block runs, a marker file names our branch and the `objects` that we are adding. If this process is
        killed, the marker stays behind and tells the next writer what to clean up.
        """
        try:
            with self.folder.locked("session-sync.lock", self._options.timeout):
                # Another writer may have replaced packs while we waited. Close our open packs, or we could copy
                # the content of a deleted pack into a new pack.
                self._close_packs()
                self._clean_up_after_killed_writer()
                # The marker is not flushed to the disk (`durable=False`), which saves time on every push.
                self.folder.write(_WRITER_MARKER, b"\n".join([self.ref.encode(), *(objects or ())]), durable=False)
                try:
                    yield
                finally:
                    self.folder.remove(_WRITER_MARKER)
        except LockHeldError:
            raise remote_errors.stalled(self.address.display_name, self._options.timeout) from None
        except PermissionError:
            raise remote_errors.PushRejectedError(self.address.display_name, _NOT_WRITABLE) from None

    def _clean_up_after_killed_writer(self) -> None:
        """Clean up after the previous writer if it was killed, which shows in the marker file that it left behind.

        The marker lists that writer's ref, and then the ids of the objects that it was adding. This method deletes the
        writer's unfinished packs and its git lock files, and records those objects for pruning.
        """
        if marker := self.folder.read(_WRITER_MARKER):
            from session_sync.git.folder.repack import remove_unfinished_packs

            remove_unfinished_packs(self)
            self._last_writer_was_killed = True
            ref, *objects = marker.split(b"\n")
            # The killed writer may have left git's lock files, which would block every later push. Anybody who can
            # write to the folder could forge the marker, so the name is checked before a file is deleted.
            for name in (os.fsdecode(ref), PACKED_REFS):
                if name.startswith(("refs/heads/", PACKED_REFS)) and name.isprintable():
                    self.folder.remove(f"{name}.lock")
            if objects:
                # No tip is known here, so a hash of the marker gives the file of dropped objects a unique name.
                self._record_dropped(object_id(BLOB, marker), list(map(ObjectID, objects)))


def _hash_function(config: bytes) -> bytes:
    """Return the name of the hash function that a repository's config file sets, which is sha1 by default."""
    from dulwich.config import ConfigFile

    with suppress(KeyError, ValueError):
        return ConfigFile.from_file(BytesIO(config), expand_includes=False).get("extensions", "objectformat")
    return b"sha1"
