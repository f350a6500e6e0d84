"""A branch of a bare repository in a folder, read in place.

dulwich's local client is not used: it leaves a pack behind for every push, and sends every blob
on every fetch. New objects are written loose, as git writes those of a small push.
"""

import os
import shutil
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from dulwich.errors import FileFormatException
from dulwich.file import FileLocked
from dulwich.objects import ZERO_SHA, Commit, valid_hexsha
from dulwich.refs import DiskRefsContainer, Ref
from isal import isal_zlib

from session_sync.errors import Malformed, Problem, UsageProblem
from session_sync.files import LockHeld, flush_to_disk, locked, make_private_folder, names_in, write_file
from session_sync.git import faults
from session_sync.git.address import Address
from session_sync.git.branch import Access, Branch, first_parents
from session_sync.git.objects import TYPE_NAMES, CorruptStream, ObjectID, deflate, inflate, loose_header
from session_sync.threads import in_parallel

if TYPE_CHECKING:
    from dulwich.object_store import DiskObjectStore

_KINDS = {name: kind for kind, name in TYPE_NAMES.items()}
_LONGEST_LOOSE_HEADER = 32


def create_repository(address: Address, branch: str) -> None:
    from dulwich.repo import Repo

    if address.scheme != "path":
        raise UsageProblem("bad-remote", "--create works only for a folder.", "Create the repository on its server.")
    path = Path(address.path)
    if (path / "objects").is_dir():
        return
    if names_in(path):
        raise Problem("remote-exists", f"{path} is not empty.", "Name a new folder for the repository.")
    make_private_folder(path)
    Repo.init_bare(path, default_branch=branch.encode()).close()


class PathBranch(Branch):
    def __init__(self, address: Address, name: str, folder: Path, access: Access) -> None:
        super().__init__(address, name, folder, access)
        self.root = Path(address.path)
        self._tip: ObjectID | None = None
        self._packs: DiskObjectStore | None = None
        self._has_written = False
        self._packs_lock = threading.Lock()

    def tips(self) -> dict[str, ObjectID]:
        with self._refs() as refs:
            heads = refs.as_dict(Ref(b"refs/heads"))
        return {name.decode(errors="replace"): tip for name, tip in heads.items()}

    def fetch(self) -> ObjectID | None:
        with self._refs() as refs:
            tip = refs.follow(self._ref)[1]
        if tip is not None and not valid_hexsha(tip):
            raise faults.unsupported(self.address.text, "has a damaged branch")
        self._tip = tip
        return tip

    def known_tip(self) -> ObjectID | None:
        return self.fetch()

    def check_write_access(self) -> None:
        if not all(os.access(self.root / name, os.W_OK) for name in ("", "objects", "refs")):
            raise faults.rejected(self.address.place, "this user may not write there")

    def delete(self) -> None:
        if tip := self.fetch():
            self._note_dropped(tip)
            with self._writing() as refs:
                refs.remove_if_equals(self._ref, None)
        self._prune()

    def close(self) -> None:
        self._close_packs()
        # Only a writer holds the lock that makes this folder its own.
        if self._has_written:
            shutil.rmtree(self._folder, ignore_errors=True)

    def loose_path(self, identity: ObjectID) -> Path:
        name = identity.decode()
        return self.root / "objects" / name[:2] / name[2:]

    def write_loose(self, identity: ObjectID, kind: int, data: bytes) -> None:
        self._store(identity, kind, data)
        self._move_in(identity)

    def _load(self, identity: ObjectID, limit: int | None) -> tuple[int, bytes]:
        try:
            path = self._folder / identity.decode() if self.is_staged(identity) else self.loose_path(identity)
            stored = path.read_bytes()
        except FileNotFoundError:
            return self._load_packed(identity, limit)
        try:
            start = isal_zlib.decompressobj().decompress(stored[:4096], _LONGEST_LOOSE_HEADER)
            header = start[: start.index(b"\0")]
            name, size = header.split()
            return _KINDS[name], inflate(stored, int(size), skip=len(header) + 1, limit=limit)
        except (CorruptStream, ValueError):
            raise KeyError(identity) from None

    def _load_packed(self, identity: ObjectID, limit: int | None) -> tuple[int, bytes]:
        from dulwich.object_store import DiskObjectStore

        from session_sync.git.packed import read_packed

        with self._packs_lock:
            self._packs = self._packs or DiskObjectStore(self.root / "objects")
            return read_packed(self._packs, identity, limit)

    def _store(self, identity: ObjectID, kind: int, data: bytes) -> None:
        # Objects wait outside the repository, so that a push that loses leaves nothing in it.
        self._has_written = True
        make_private_folder(self._folder)
        (self._folder / identity.decode()).write_bytes(deflate([loose_header(kind, len(data)), data]))

    def _recover_from_loss(self) -> None:
        if self._tip != self.fetch():
            raise faults.Stale

    def _push(self, expected: ObjectID | None, new: ObjectID, objects: dict[ObjectID, ObjectID | None]) -> None:
        with self._writing() as refs:
            if self.fetch() != expected:
                raise faults.Stale
            for folder in set(in_parallel(self._move_in, objects)):
                flush_to_disk(folder)
            if not refs.set_if_equals(self._ref, expected or ZERO_SHA, new):
                raise faults.Stale
            flush_to_disk(self.root / os.fsdecode(self._ref))
        self._tip = new

    def _move_in(self, identity: ObjectID) -> Path:
        target = self.loose_path(identity)
        with suppress(FileExistsError):
            target.parent.mkdir()
            # Like git, let whoever shares the repository write to its new folders.
            target.parent.chmod(stat.S_IMODE(target.parent.parent.stat().st_mode))
        arriving = target.with_name(f"tmp_obj_{target.name}")
        arriving.unlink(missing_ok=True)
        shutil.move(self._folder / identity.decode(), arriving, copy_function=shutil.copyfile)
        flush_to_disk(arriving)
        with suppress(PermissionError):  # File systems on USB sticks have no modes.
            arriving.chmod(0o444)
        arriving.replace(target)
        return target.parent

    def _newest_commits(self, tip: ObjectID, count: int) -> list[Commit]:
        return list(first_parents(tip, count, self.commit))

    def _note_dropped(self, old_tip: ObjectID) -> None:
        write_file(self.root / f"session-sync.dropped-{old_tip.decode()}", b"", mode=0o666)

    def _prune(self) -> None:
        from session_sync.git.prune import prune

        with self._writing() as refs:
            prune(self, list(refs.as_dict().values()))
        self._close_packs()

    def _close_packs(self) -> None:
        if self._packs:
            self._packs.close()
            self._packs = None

    @contextmanager
    def _refs(self) -> Iterator[DiskRefsContainer]:
        if (self.root / ".git").exists() or self.root.name == ".git":
            raise faults.unsupported(self.address.text, "has a work tree")
        try:
            config = (self.root / "config").read_bytes()
            if not (self.root / "objects").is_dir():
                raise FileNotFoundError
            if b"objectformat = sha256" in config.lower():
                raise faults.unsupported(self.address.text, "uses SHA-256")
            if (self.root / "reftable").is_dir():
                raise faults.unsupported(self.address.text, "keeps its branches in a reftable")
        except (FileNotFoundError, NotADirectoryError):
            raise faults.missing(self.address.text) from None
        try:
            yield DiskRefsContainer(self.root)
        except FileFormatException as error:
            raise Malformed("its list of branches is damaged") from error

    @contextmanager
    def _writing(self) -> Iterator[DiskRefsContainer]:
        """Keeps our other writers and pruners out. Git's own ref lock still guards against git."""
        marker = self.root / "session-sync.writing"
        try:
            with (
                self._refs() as refs,
                locked(self.root / "session-sync.lock", wait=self._access.timeout, mode=0o666),
            ):
                if marker.exists():
                    # A writer was killed, so the ref lock that git would wait on for ever is its.
                    for name in (marker.read_text(), "packed-refs"):
                        if name.startswith(("refs/heads/", "packed-refs")) and ".." not in name:
                            (self.root / f"{name}.lock").unlink(missing_ok=True)
                marker.write_text(self._ref.decode())
                try:
                    yield refs
                finally:
                    marker.unlink()
        except LockHeld:
            raise faults.stalled(self.address.place, self._access.timeout) from None
        except FileLocked as error:
            raise faults.Stale(f"{os.fsdecode(error.lockfilename)} is in the way") from None
        except PermissionError:
            raise faults.rejected(self.address.place, "this user may not write there") from None
