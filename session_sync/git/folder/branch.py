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
from typing import TYPE_CHECKING

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import MalformedError, UsageError, UserError
from session_sync.git import remote_errors
from session_sync.git.address import Address
from session_sync.git.branch import Bases, PruneLeftovers, first_parent_history
from session_sync.git.folder.objects import FolderObjects, loose_path
from session_sync.git.folder.refs import PACKED_REFS, all_refs, delete_ref, move_ref, read_ref
from session_sync.git.folder.superseded import PACK_FOLDER, SupersededList
from session_sync.git.objects import BLOB, ObjectID, object_id
from session_sync.system.confined_dir import UnsafePathError
from session_sync.system.files import make_private_folder, names_in
from session_sync.system.locks import LockHeldError
from session_sync.system.threads import in_parallel

if TYPE_CHECKING:
    from dulwich.objects import Commit

_COMMIT_BYTES_LIMIT = 256
_FEWEST_FOR_A_PACK = 100
_WRITER_JOURNAL = "session-sync.writing"
"""The file that exists while a writer is at work. It lists the writer's ref, then the objects that it is adding."""


def create_repository(address: Address, branch: str) -> None:
    """Create a bare repository in an empty or missing folder. Do nothing if the folder already holds one."""
    from dulwich.repo import Repo

    if address.scheme != "path":
        raise UsageError(Code.BAD_REMOTE, "--create works only for a folder.", "Create the repository on its server.")
    path = Path(address.path)
    if (path / "objects").is_dir():
        return
    if names_in(path):
        raise UserError(Code.REMOTE_EXISTS, f"{path} is not empty.", "Name a new folder for the repository.")
    make_private_folder(path)
    Repo.init_bare(path, default_branch=branch.encode()).close()


class FolderBranch(FolderObjects):
    """A branch of a bare repository in a folder. This class adds refs, pushing and pruning to `FolderObjects`."""

    _tip: ObjectID | None = None
    _last_writer_was_killed = False

    def tips(self) -> dict[str, ObjectID]:
        self._check_repository()
        refs = all_refs(self.folder).items()
        return {ref.removeprefix("refs/heads/"): tip for ref, tip in refs if ref.startswith("refs/heads/")}

    def fetch(self, on_new_tip: Callable[[], None] | None = None) -> ObjectID | None:
        self._check_repository()
        self._tip = read_ref(self.folder, self.ref)
        return self._tip

    def known_tip(self) -> ObjectID | None:
        return self.fetch()

    def check_write_access(self) -> None:
        if not all(os.access(self.folder.root / name, os.W_OK) for name in ("", "objects", "refs")):
            raise remote_errors.PushRejectedError(self.address.display_name, "this user may not write there")

    def expect_push(self) -> None:
        """Do nothing, because a push to a folder has nothing to wait for."""

    def is_public(self) -> bool:
        return False

    def delete(self) -> None:
        self._check_repository()
        with self._write_lock():
            if tip := all_refs(self.folder).get(self.ref):
                self._record_dropped(tip)
            delete_ref(self.folder, self.ref)
        self.prune_dropped()

    def close(self) -> None:
        self._close_packs()
        self._staging.close()

    def _store_staged(self, oid: ObjectID, kind: int, data: bytes) -> None:
        self._staging.put(oid, kind, data)

    def _handle_missing_object(self) -> None:
        """Raise `StaleBranchError` if the branch has moved, or `UserError` if a damaged pack may explain the loss."""
        if self._tip != self.fetch():
            raise remote_errors.StaleBranchError
        # While a writer is at work, its pack lacks one of its two files for a moment, which is not damage.
        if not self.folder.kind(_WRITER_JOURNAL) and (error := self._damaged_pack_error(self.packs.unusable())):
            raise error

    def _damaged_pack_error(self, pack_names: list[str]) -> UserError | None:
        """Return the error that names the first of these damaged packs, or None if the list is empty."""
        if not pack_names:
            return None
        return remote_errors.damaged_pack(str(self.folder.root / PACK_FOLDER / f"{pack_names[0]}.pack"))

    def _push(self, expected: ObjectID | None, new: ObjectID, objects: Bases, *, drops_history: bool) -> None:
        """Write the objects and move the ref under the write lock. Then pack and prune, if either is due."""
        with self._write_lock(list(objects)):
            self._check_repository()
            if read_ref(self.folder, self.ref) != expected:
                raise remote_errors.StaleBranchError
            if expected and drops_history:
                self._record_dropped(expected)  # This comes first, so that it is pruned even after a kill.
            try:
                packed = self._write_objects(objects)
                move_ref(self.folder, self.ref, expected, new)
            except BaseException:
                self._record_dropped(new, list(objects))
                raise
            self._tip = new
            self._pack_superseded_if_due({oid: base for oid, base in objects.items() if base or oid not in packed})
            # Pruning runs under the same lock, so that the next writer can tell if a kill interrupted it.
            if drops_history or self._last_writer_was_killed:
                with suppress(MalformedError):
                    self._prune()

    def _pack_superseded_if_due(self, pushed: Bases, *, force: bool = False) -> None:
        """Record which versions the pushed objects replace, and pack the replaced versions once that pays.

        With `force`, they are packed now if a pack of ours exists. Errors are ignored, because the push has succeeded.
        """
        with suppress(OSError, KeyError, MalformedError, UnsafePathError):
            superseded = SupersededList(self.folder)
            versions = []
            for oid, base in pushed.items():
                size = len(self._staging.objects[oid].span)
                # New files stay as they are. Commits have no base either, and are recognised by their small size.
                if base or size < _COMMIT_BYTES_LIMIT:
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
            # An object may have been sent again because its loose copy is damaged.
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
        """Write a file that asks the next prune to delete `objects`, or without them all that `tip` leads to."""
        from session_sync.git.folder.prune import DROPPED_FILE_PREFIX

        self.folder.write(f"{DROPPED_FILE_PREFIX}{tip.decode()}", b"\n".join(objects or ()))

    def prune_dropped(self) -> PruneLeftovers:
        with self._write_lock():
            return self._prune()

    def _prune(self) -> PruneLeftovers:
        """Delete the objects that were recorded as dropped, and report what stays. The caller holds the write lock."""
        from session_sync.git.folder.prune import prune

        self._last_writer_was_killed = False
        pruned = prune(self)
        if pruned.has_freed:
            self._pack_superseded_if_due({}, force=True)
        self._close_packs()
        return PruneLeftovers(pruned.is_kept_by_others, self._damaged_pack_error(pruned.damaged_packs))

    def _close_packs(self) -> None:
        """Close the pack files, if the cached property `packs` has been used."""
        if "packs" in vars(self):
            self.packs.close()

    def _check_repository(self) -> None:
        """Raise `UserError` unless the folder is a bare SHA-1 repository that keeps its refs in ordinary files."""
        folder = self.folder
        if not folder.root.is_dir():
            raise remote_errors.missing(self.address.text)
        if folder.kind(".git") or folder.root.name == ".git":
            raise remote_errors.unsupported(self.address.text, "has a work tree")
        config = folder.read("config", 1 << 20)
        if config is None or not folder.kind("objects"):
            raise remote_errors.missing(self.address.text)
        if b"extensions" in config.lower() and _hash_function(config) != b"sha1":
            raise remote_errors.unsupported(self.address.text, "uses SHA-256")
        if folder.kind("reftable") == stat.S_IFDIR:
            raise remote_errors.unsupported(self.address.text, "keeps its branches in a reftable")

    @contextmanager
    def _write_lock(self, objects: list[ObjectID] | None = None) -> Iterator[None]:
        """Hold the lock that keeps our other writers and pruners out, and list `objects` in the writer's journal.

        The journal lets the next writer clean up if this one is killed. Git's own ref lock still guards against git.
        """
        try:
            with self.folder.locked("session-sync.lock", self._options.timeout):
                self._close_packs()  # A pack that was replaced while we waited must not be packed again.
                self._clean_up_after_killed_writer()
                self.folder.write(_WRITER_JOURNAL, b"\n".join([self.ref.encode(), *(objects or ())]), durable=False)
                try:
                    yield
                finally:
                    self.folder.remove(_WRITER_JOURNAL)
        except LockHeldError:
            raise remote_errors.stalled(self.address.display_name, self._options.timeout) from None
        except PermissionError:
            raise remote_errors.PushRejectedError(self.address.display_name, "this user may not write there") from None

    def _clean_up_after_killed_writer(self) -> None:
        """Clean up after a killed writer, if its journal is still in the repository.

        This removes its unfinished packs and its ref locks, and records its objects for pruning.
        """
        if journal := self.folder.read(_WRITER_JOURNAL):
            from session_sync.git.folder.repack import remove_unfinished_packs

            remove_unfinished_packs(self)
            self._last_writer_was_killed = True
            ref, *objects = journal.split(b"\n")
            # These lock files belong to the killed writer, and git would wait on them for ever.
            for name in (os.fsdecode(ref), PACKED_REFS):
                if name.startswith(("refs/heads/", PACKED_REFS)) and name.isprintable():
                    self.folder.remove(f"{name}.lock")
            if objects:
                self._record_dropped(object_id(BLOB, journal), list(map(ObjectID, objects)))


def _hash_function(config: bytes) -> bytes:
    """Return the name of the hash function that a repository's config file sets, which is sha1 by default."""
    from dulwich.config import ConfigFile

    with suppress(KeyError, ValueError):
        return ConfigFile.from_file(BytesIO(config), expand_includes=False).get("extensions", "objectformat")
    return b"sha1"
