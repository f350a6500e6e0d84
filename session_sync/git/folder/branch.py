"""A branch of a bare repository in a folder, read in place.

dulwich's local client is not used: it leaves a pack behind for every push, and sends every blob
on every fetch. As in git, a small push is written loose and a large one as a pack. What is replaced is packed later.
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
from session_sync.git.folder.refs import PACKED, all_refs, delete_ref, move_ref, read_ref
from session_sync.git.folder.superseded import PACKS, SupersededList
from session_sync.git.objects import BLOB, ObjectID, object_id
from session_sync.system.confined_dir import UnsafePathError
from session_sync.system.files import make_private_folder, names_in
from session_sync.system.locks import LockHeldError
from session_sync.system.threads import in_parallel

if TYPE_CHECKING:
    from dulwich.objects import Commit

_SMALL_BYTES = 256
_FEWEST_FOR_A_PACK = 100
_WRITING = "session-sync.writing"
"""While a writer is at work: its ref, then the objects that it is moving in."""


def create_repository(address: Address, branch: str) -> None:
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
    _tip: ObjectID | None = None
    _follows_a_kill = False

    def tips(self) -> dict[str, ObjectID]:
        self._check_repository()
        refs = all_refs(self.folder).items()
        return {ref.removeprefix("refs/heads/"): tip for ref, tip in refs if ref.startswith("refs/heads/")}

    def fetch(self, on_news: Callable[[], None] | None = None) -> ObjectID | None:
        self._check_repository()
        self._tip = read_ref(self.folder, self.ref)
        return self._tip

    def known_tip(self) -> ObjectID | None:
        return self.fetch()

    def check_write_access(self) -> None:
        if not all(os.access(self.folder.root / name, os.W_OK) for name in ("", "objects", "refs")):
            raise remote_errors.PushRejectedError(self.address.place, "this user may not write there")

    def expect_push(self) -> None:
        """There is nothing to wait for."""

    def is_public(self) -> bool:
        return False

    def delete(self) -> None:
        self._check_repository()
        with self._writing():
            if tip := all_refs(self.folder).get(self.ref):
                self._note(tip)
            delete_ref(self.folder, self.ref)
        self.free_what_was_dropped()

    def close(self) -> None:
        self._close_packs()
        self._staging.close()

    def _store(self, identity: ObjectID, kind: int, data: bytes) -> None:
        self._staging.put(identity, kind, data)

    def _recover_from_loss(self) -> None:
        if self._tip != self.fetch():
            raise remote_errors.StaleBranchError
        # A writer's pack is half there for a moment.
        if not self.folder.kind(_WRITING) and (problem := self._damage_in(self.packs.unusable())):
            raise problem

    def _damage_in(self, packs: list[str]) -> UserError | None:
        return remote_errors.damaged_pack(str(self.folder.root / PACKS / f"{packs[0]}.pack")) if packs else None

    def _push(self, expected: ObjectID | None, new: ObjectID, objects: Bases, *, drops_history: bool) -> None:
        with self._writing(list(objects)):
            self._check_repository()
            if read_ref(self.folder, self.ref) != expected:
                raise remote_errors.StaleBranchError
            if expected and drops_history:
                self._note(expected)  # First, so that pruning it survives a kill.
            try:
                packed = self._move_in(objects)
                move_ref(self.folder, self.ref, expected, new)
            except BaseException:
                self._note(new, list(objects))
                raise
            self._tip = new
            self._keep_in_proportion({each: base for each, base in objects.items() if base or each not in packed})
            # Under the same lock, so that the next writer knows if a kill has cut it short.
            if drops_history or self._follows_a_kill:
                with suppress(MalformedError):
                    self._prune()

    def _keep_in_proportion(self, objects: Bases, *, at_once: bool = False) -> None:
        """The push has landed, so nothing here may fail it."""
        with suppress(OSError, KeyError, MalformedError, UnsafePathError):
            superseded = SupersededList(self.folder)
            # New files stay as they are. Commits have no base either, and are told by their size.
            sizes = {each: len(self._staging.objects[each].span) for each in objects}
            superseded.add(
                [
                    (base or each, each, sizes[each])
                    for each, base in objects.items()
                    if base or sizes[each] < _SMALL_BYTES
                ]
            )
            if superseded.is_worth_packing() or (at_once and superseded.packed_bytes):
                from session_sync.git.folder.repack import pack_old_versions

                pack_old_versions(self, superseded.successors())
                superseded.clear()

    def _move_in(self, objects: Bases) -> set[ObjectID]:
        """Returns those that went into a pack, which saves making and flushing a file for each."""
        small = [each for each in objects if self._staging.objects[each].suits_a_pack]
        packed = set(small) if len(small) >= _FEWEST_FOR_A_PACK else set()
        if packed:
            from session_sync.git.folder.repack import pack_new

            pack_new(self, self._staging, small)
            for identity in packed & self.loose_ids():  # It may be sent again because that copy is damaged.
                self.remove_loose(identity)
        for folder in set(in_parallel(self._write_loose, objects.keys() - packed)):
            self.folder.flush(folder)
        return packed

    def _write_loose(self, identity: ObjectID) -> str:
        self.folder.remove(temporary := loose_path(identity, arriving=True))
        with self.folder.replacing(loose_path(identity), temporary, mode=0o444) as file:
            file.write(self._staging.as_loose(identity))
        return os.path.dirname(loose_path(identity))

    def _newest_commits(self, tip: ObjectID, count: int) -> list["Commit"]:
        return list(first_parent_history(tip, count, self.commit))

    def _note(self, tip: ObjectID, objects: list[ObjectID] | None = None) -> None:
        from session_sync.git.folder.prune import NOTE

        self.folder.write(f"{NOTE}{tip.decode()}", b"\n".join(objects or ()))

    def free_what_was_dropped(self) -> PruneLeftovers:
        with self._writing():
            return self._prune()

    def _prune(self) -> PruneLeftovers:
        from session_sync.git.folder.prune import prune

        self._follows_a_kill = False
        pruned = prune(self)
        if pruned.has_freed:
            self._keep_in_proportion({}, at_once=True)
        self._close_packs()
        return PruneLeftovers(pruned.is_kept_by_others, self._damage_in(pruned.damaged_packs))

    def _close_packs(self) -> None:
        if "packs" in vars(self):
            self.packs.close()

    def _check_repository(self) -> None:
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
    def _writing(self, objects: list[ObjectID] | None = None) -> Iterator[None]:
        """Keeps our other writers and pruners out. Git's own ref lock still guards against git."""
        try:
            with self.folder.locked("session-sync.lock", self._access.timeout):
                self._close_packs()  # One that was replaced meanwhile must not be packed again.
                self._clear_up_after_a_kill()
                self.folder.write(_WRITING, b"\n".join([self.ref.encode(), *(objects or ())]), durable=False)
                try:
                    yield
                finally:
                    self.folder.remove(_WRITING)
        except LockHeldError:
            raise remote_errors.stalled(self.address.place, self._access.timeout) from None
        except PermissionError:
            raise remote_errors.PushRejectedError(self.address.place, "this user may not write there") from None

    def _clear_up_after_a_kill(self) -> None:
        if left := self.folder.read(_WRITING):
            from session_sync.git.folder.repack import clear_up_packing

            clear_up_packing(self)
            self._follows_a_kill = True
            ref, *objects = left.split(b"\n")
            # The ref lock that git would wait on for ever is the killed writer's.
            for name in (os.fsdecode(ref), PACKED):
                if name.startswith(("refs/heads/", PACKED)) and name.isprintable():
                    self.folder.remove(f"{name}.lock")
            if objects:
                self._note(object_id(BLOB, left), list(map(ObjectID, objects)))


def _hash_function(config: bytes) -> bytes:
    from dulwich.config import ConfigFile

    with suppress(KeyError, ValueError):
        return ConfigFile.from_file(BytesIO(config), expand_includes=False).get("extensions", "objectformat")
    return b"sha1"
