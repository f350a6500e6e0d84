"""Makes checkpoints and packs in a folder of our own, so that nothing in the user's repository changes."""

import hashlib
import os
import shutil
import struct
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from session_sync.checkout.git import Git, path_list
from session_sync.checkout.limits import Survey
from session_sync.checkout.versions import Change, Contents, changes_in_index
from session_sync.git.project import git_dirs
from session_sync.model.checkout import CarriedFiles, Checkpoint, Pack
from session_sync.system.files import append_line, make_private_folder, read_if_present

_PACK_HEADER = struct.Struct(">4sII")
_AUTHOR = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "session-sync"), ("EMAIL", "session-sync@localhost"))
}
# With --shallow, git makes deltas against every excluded commit, and not only against parents.
_THIN_PACK = ("--thin", "--shallow", "--no-sparse", "--no-use-bitmap-index", "--delta-base-offset")
_SHA1_HEX_DIGITS = 40
_CHECKPOINTS_PER_FOLDER = 100


class ScratchIndex:
    """A scratch index is a copy of the checkout's index, which can be changed without the user seeing it."""

    def __init__(self, git: Git) -> None:
        self.git = git

    def add(self, paths: Iterable[bytes], *, stores: bool = True) -> None:
        """Put the working files at `paths` into the index. Without `stores`, they are only hashed."""
        options = ["--add", "--remove", "--replace"]
        self._update(options if stores else [*options, "--info-only"], paths)

    def remove(self, paths: Iterable[bytes]) -> None:
        self._update(["--force-remove"], paths)

    def add_working_files(self, survey: Survey, *, stores: bool = True) -> None:
        self.remove(survey.status.deleted)
        self.add(survey.to_read, stores=stores)

    def unwatched(self) -> set[bytes]:
        """Return the files that are marked skip-worktree or assume-unchanged. Any other has the tag H."""
        entries = self.git.run("ls-files", "-z", "-v").split(b"\0")
        return {entry[2:] for entry in entries if entry and not entry.startswith(b"H")}

    def tree(self) -> str:
        return self.run("write-tree")

    def commit(self, parent: str, message: str) -> str:
        parents = ["-p", parent] if parent else []
        return self.git.with_variables(**_AUTHOR).text("commit-tree", self.tree(), *parents, "-m", message)

    def run(self, *arguments: str, data: bytes = b"") -> str:
        # A split index would be written partly into the user's repository.
        return self.git.text("-c", "core.splitIndex=false", *arguments, data=data)

    def _update(self, options: list[str], paths: Iterable[bytes]) -> None:
        if listed := path_list(sorted(paths)):
            self.run("update-index", *options, "-z", "--stdin", data=listed)


@contextmanager
def scratch_index(git: Git) -> Iterator[ScratchIndex]:
    with tempfile.TemporaryDirectory(prefix="session-sync-") as folder:
        index = os.path.join(folder, "index")
        # git compares the index's own time with its entries' times, so the copy keeps it. A new repository has none.
        with suppress(FileNotFoundError):
            shutil.copy2(git_dirs(Path(git.root))[0] / "index", index)
        yield ScratchIndex(git.with_variables(GIT_INDEX_FILE=index))


def outside_sparse_checkout(git: Git, changes: list[Change]) -> set[bytes]:
    """Return the changed paths that a sparse checkout leaves out. git applies its rules to an index of only these."""
    entries = [
        b"100644 %s\t%s" % (change.old_object if change.is_deletion else change.new_object, change.path)
        for change in changes
    ]
    with tempfile.TemporaryDirectory(prefix="session-sync-") as folder:
        index = ScratchIndex(git.with_variables(GIT_INDEX_FILE=f"{folder}/.index", GIT_WORK_TREE=folder))
        index.run("update-index", "-z", "--index-info", data=path_list(entries))
        index.run("-c", "index.sparse=false", "read-tree", "-m", "-u", index.tree())
        return index.unwatched()


def hash_contents(git: Git, survey: Survey) -> Contents:
    """Hash the checkout's changed files, and store nothing."""
    head = survey.status.head
    if survey.obstacle:
        return Contents(head, unread=survey.status.stamp)
    if not survey.paths:
        return Contents(head)
    with scratch_index(git) as index:
        staged = changes_in_index(index.git, head) if survey.status.staged else []
        index.add_working_files(survey, stores=False)
        return Contents(head, staged, changes_in_index(index.git, head))


class PrivateObjects:
    """This is a git object folder in our cache, which borrows from the checkout's repository."""

    def __init__(self, checkout: Git, folder: Path) -> None:
        self._checkout = checkout
        self._folder = folder
        self.git = checkout.with_variables(GIT_OBJECT_DIRECTORY=str(folder))
        self._prepare()

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        self._prepare()

    def make_checkpoint(self, survey: Survey) -> Checkpoint:
        # Every checkpoint leaves objects behind. Those that are still needed come back from the repository's packs.
        counter = self._folder / "info" / "checkpoints"
        if len(read_if_present(counter) or b"") >= _CHECKPOINTS_PER_FOLDER:
            self.clear()
        append_line(counter, b"\n")
        with scratch_index(self.git) as index:
            staged = index.commit(survey.status.head, "Staged files")
            index.add_working_files(survey)
            return Checkpoint(staged, index.commit(staged, "Working files"))

    def make_pack(self, checkpoint: Checkpoint, known: Iterable[str]) -> tuple[int, bytes]:
        """Return the number and the bytes of the objects that somebody needs who has the commits `known`."""
        pack = self._pack([checkpoint.working], known, *_THIN_PACK)
        checksum_size = len(checkpoint.working) // 2
        return _PACK_HEADER.unpack_from(pack)[2], pack[_PACK_HEADER.size : -checksum_size]

    def note_pack(self, pack: Pack) -> None:
        """Note that this folder has the pack's objects."""
        self._note_of(pack).touch()

    def unpack(self, carried: CarriedFiles, read: Callable[[Pack], bytes]) -> None:
        """Add the objects of the packs that this folder lacks. The repository must have the bases."""
        missing = [pack for pack in carried.packs if not self._note_of(pack).exists()]
        if not missing:
            return
        # The packs are joined into one, so that git runs only once however many turns there were.
        joined = b"".join([_PACK_HEADER.pack(b"PACK", 2, sum(pack.objects for pack in missing)), *map(read, missing)])
        algorithm = "sha1" if len(carried.checkpoint.working) == _SHA1_HEX_DIGITS else "sha256"
        self.git.run("unpack-objects", "-q", data=joined + hashlib.new(algorithm, joined).digest())
        for pack in missing:
            self.note_pack(pack)

    def copy_to_checkout(self, commits: Iterable[str], known: Iterable[str]) -> None:
        """Copy the commits into the user's repository, which has the commits `known`. git checks each object."""
        pack = self._pack(commits, known, "--local", "--window=0")
        if _PACK_HEADER.unpack_from(pack)[2]:
            self._checkout.run("index-pack", "--stdin", "--fsck-objects", data=pack)

    def _pack(self, commits: Iterable[str], known: Iterable[str], *options: str) -> bytes:
        revisions = "".join([*(f"{commit}\n" for commit in commits), *(f"^{commit}\n" for commit in known if commit)])
        return self.git.run("pack-objects", "-q", "--revs", "--stdout", *options, data=revisions.encode())

    def _note_of(self, pack: Pack) -> Path:
        return self._folder / "info" / f"has-{pack.name}"

    def _prepare(self) -> None:
        make_private_folder(self._folder / "info")
        (self._folder / "pack").mkdir(exist_ok=True)
        borrowed = git_dirs(Path(self._checkout.root))[1].resolve() / "objects"
        (self._folder / "info" / "alternates").write_bytes(os.fsencode(borrowed.as_posix()) + b"\n")
