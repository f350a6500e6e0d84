"""Makes a checkout match a position, unless that would overwrite something that exists only there."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct

from session_sync.checkout import limits
from session_sync.checkout.git import Git, GitError, is_inside_checkout, shown
from session_sync.checkout.history import Position
from session_sync.checkout.objects import PrivateObjects, ScratchIndex, outside_sparse_checkout, scratch_index
from session_sync.checkout.status import Status, file_status, is_listed
from session_sync.checkout.versions import SUBMODULE_MODE, Change, changes_between, contents_of
from session_sync.git.project import git_dirs
from session_sync.i18n.messages import Text, tr
from session_sync.model.checkout import Checkpoint, NotCarriedBecause

_REFLOG_MESSAGE = "session-sync continue"


class Replaceable(Struct, frozen=True):
    """This lists what a switch may replace besides pushed commits, because it exists elsewhere too."""

    versions: set[str]
    commits: list[str]
    stays_there: frozenset[bytes] = frozenset()
    """The files and folders that the target lacks only because they were not carried. Those are left alone here."""
    unsettled_paths: set[bytes] | None = None
    """The files that an earlier switch has changed, or may have before it was cut off."""


class Obstacles(Struct, frozen=True):
    """Obstacles are what exists only in this checkout, and any other reason for which it cannot be changed."""

    files: tuple[str, ...] = ()
    commits: int = 0
    other: Text = ""
    unwatched: tuple[str, ...] = ()
    """The changed files that git would not show here, so that the changes would be missing on the way back."""
    is_sparse: bool = False

    def __bool__(self) -> bool:
        return bool(self.files or self.commits or self.other or self.unwatched)


class Switch:
    """A switch is a planned change of a checkout. It is valid while the block of `planned_switch` lasts."""

    def __init__(self, objects: PrivateObjects, index: ScratchIndex, survey: limits.Survey, target: Position) -> None:
        self._git = objects.git
        self._index = index
        self._survey = survey
        self._status = survey.status
        self._root = objects.git.root
        self.target = target
        self.before = target
        """Where the checkout is now. It is known once the switch has been planned."""
        self.changes: list[Change] = []
        self.obstacles = Obstacles()
        self.discards_changes = False
        """Whether a file's uncommitted change is taken back, and not replaced by another."""

    def plan(self, replaceable: Replaceable) -> None:
        """Work out `before`, `changes` and `obstacles`. Nothing in the checkout or its repository changes."""
        if other := self._reason_not_to_start(replaceable):
            self.obstacles = Obstacles(other=other)
            return
        self.before = self._capture(replaceable)
        self.changes = self._changes_from(self.before.checkpoint.working)
        kept = {
            change.path
            for change in self.changes
            if change.is_deletion and is_listed(change.path, replaceable.stays_there)
        }
        self._index.remove(kept)
        self.changes = [change for change in self.changes if change.path not in kept]
        files = self._files_only_here(replaceable) | self._files_in_the_way()
        self.obstacles = Obstacles(tuple(sorted(map(shown, files))), self._commits_only_here(replaceable))
        if not self.obstacles and replaceable.unsettled_paths is None:
            self.obstacles = self._unwatched_files()
        if not self.obstacles:
            try:
                self._index.run("update-index", "-q", "--ignore-submodules", "--refresh")
                self._write_files("--dry-run")
            except GitError as error:
                # git protects files that its status does not show, such as one that is marked skip-worktree.
                self.obstacles = Obstacles(other=error.cause)

    def carry_out(self) -> None:
        """Change the files, then HEAD, then the index. The user's repository must have the target's objects."""
        checkout, target = Git(self._root), self.target
        self._write_files()
        if target.branch:
            set_branch(checkout, target.branch, target.head)
            checkout.run("symbolic-ref", "-m", _REFLOG_MESSAGE, "HEAD", f"refs/heads/{target.branch}")
        else:
            checkout.run("update-ref", "--no-deref", "-m", _REFLOG_MESSAGE, "HEAD", target.head)
        # With a path, `reset` changes only the entries that differ, and so keeps marks such as skip-worktree.
        checkout.run("reset", "--quiet", target.checkpoint.staged, "--", ":/")

    def _write_files(self, *options: str) -> None:
        self._index.run("read-tree", "-m", "-u", *options, self._index.tree(), self.target.checkpoint.working)

    def _reason_not_to_start(self, replaceable: Replaceable) -> Text:
        obstacle = self._survey.obstacle
        if obstacle == NotCarriedBecause.OPERATION:
            return tr("a merge, a rebase or a similar operation is under way")
        if obstacle and replaceable.unsettled_paths is None:
            return tr("it has more changed files than can be saved")
        if (lock := git_dirs(Path(self._root))[0] / "index.lock").exists():
            return tr("another git command is running, or has left the file {file} behind", file=lock)
        wanted = f"refs/heads/{self.target.branch}/"
        for ref in self._status.refs:
            if f"{ref}/" != wanted and (wanted.startswith(f"{ref}/") or ref.startswith(wanted)):
                return tr("the branch {branch} cannot exist next to {other}", branch=self.target.branch, other=ref)
        return ""

    def _capture(self, replaceable: Replaceable) -> Position:
        """Make a checkpoint of the checkout. It includes the files that would stay home, if they are to be replaced."""
        status, index = self._status, self._index
        staged = index.commit(status.head, "Staged files")
        index.add_working_files(self._survey)
        changes = self._changes_from(index.tree())
        # On a disk that ignores case, a file that is only renamed would seem to be in its own way.
        deleted = {change.path.lower() for change in changes if change.is_deletion}
        touched = {change.path for change in changes if change.is_addition and change.path.lower() not in deleted}
        touched |= {change.path for change in changes if change.path in self._survey.stays}
        index.add(filter(self._can_be_saved, touched | (replaceable.unsettled_paths or set())))
        return Position(status.branch, status.head, Checkpoint(staged, index.commit(staged, "Working files")))

    def _changes_from(self, tree: str) -> list[Change]:
        changes = changes_between(self._git, tree, self.target.checkpoint.working)
        for change in changes:
            if not is_inside_checkout(change.path):
                raise GitError(self._root, tr("the carried path {path} is not allowed", path=shown(change.path)))
        return changes

    def _can_be_saved(self, path: bytes) -> bool:
        found = None if self._parent_that_is_no_folder(path) else file_status(self._root, path)
        if not found or found.st_size > limits.MAX_BYTES:
            return False
        is_readable = os.access(os.path.join(self._root, os.fsdecode(path)), os.R_OK)
        return stat.S_ISLNK(found.st_mode) or (stat.S_ISREG(found.st_mode) and is_readable)

    def _files_only_here(self, replaceable: Replaceable) -> set[bytes]:
        """Return the files that would be overwritten, and whose uncommitted version is known nowhere else."""
        before, target = self.before, self.target
        ours = contents_of(self._git, before.head, before.checkpoint)
        theirs = contents_of(self._git, target.head, target.checkpoint)
        committed = {change.old_version for change in ours.working}
        self.discards_changes = any(change.new_version in committed for change in self.changes)
        only_here = ours.versions - theirs.versions - replaceable.versions
        files = {change.path for change in self.changes if change.old_version in only_here}
        # If a switch was cut off while git wrote a file, the file is missing or empty.
        files -= {path for path in files & (replaceable.unsettled_paths or set()) if self._is_missing_or_empty(path)}
        only_staged = only_here - {change.new_version for change in ours.working}
        staged_changes = changes_between(self._git, before.checkpoint.staged, target.checkpoint.staged)
        return files | {change.path for change in staged_changes if change.old_version in only_staged}

    def _unwatched_files(self) -> Obstacles:
        """Find the unstaged changes that a sparse checkout leaves out, or whose files git was told not to look at."""
        changes = changes_between(self._git, self.target.checkpoint.staged, self.target.checkpoint.working)
        if not changes:
            return Obstacles()
        is_sparse = self._git.text("config", "--type=bool", "--default=false", "core.sparseCheckout") == "true"
        if is_sparse:
            unwatched = outside_sparse_checkout(self._git, changes)
        else:
            unwatched = self._index.unwatched() & {change.path for change in changes}
        return Obstacles(unwatched=tuple(sorted(map(shown, unwatched))), is_sparse=is_sparse)

    def _is_missing_or_empty(self, path: bytes) -> bool:
        found = file_status(self._root, path)
        return not (found and found.st_size)

    def _files_in_the_way(self) -> set[bytes]:
        """Return what lies where a new file belongs, and is in no checkpoint. git would overwrite an ignored file."""
        deleted = {change.path for change in self.changes if change.is_deletion}
        in_the_way = set()
        for change in self.changes:
            if change.is_deletion or not (change.is_addition or change.old_mode == SUBMODULE_MODE):
                continue
            if parent := self._parent_that_is_no_folder(change.path):
                in_the_way.add(parent)
            elif found := file_status(self._root, change.path):
                if not stat.S_ISDIR(found.st_mode):
                    in_the_way.add(change.path)
                elif change.new_mode != SUBMODULE_MODE and any(
                    path not in deleted for path in self._below(change.path)
                ):
                    in_the_way.add(change.path + b"/")
        lowercase = {path.lower(): path for path in deleted}
        return {path for path in in_the_way if not self._is_same_file(path, lowercase.get(path.lower()))}

    def _is_same_file(self, path: bytes, other: bytes | None) -> bool:
        first, second = file_status(self._root, path), file_status(self._root, other) if other else None
        return bool(first and second and os.path.samestat(first, second))

    def _parent_that_is_no_folder(self, path: bytes) -> bytes:
        """Return the file or link that is on the way to `path`, or b"" if there is none."""
        parts = path.split(b"/")
        for length in range(1, len(parts)):
            parent = b"/".join(parts[:length])
            if not (found := file_status(self._root, parent)):
                break
            if not stat.S_ISDIR(found.st_mode):
                return parent
        return b""

    def _below(self, folder: bytes) -> Iterator[bytes]:
        with os.scandir(os.path.join(self._root, os.fsdecode(folder))) as entries:
            for entry in entries:
                path = folder + b"/" + os.fsencode(entry.name)
                yield from self._below(path) if entry.is_dir(follow_symlinks=False) else [path]

    def _commits_only_here(self, replaceable: Replaceable) -> int:
        """Count the commits that no branch, tag or remote would have any more."""
        status, target = self._status, self.target
        moved = [tip for tip in (status.tip_of(target.branch), "" if status.branch else status.head) if tip]
        if not moved:
            return 0
        elsewhere = [commit for commit in (target.head, *replaceable.commits) if commit]
        other_refs = ["--remotes", "--tags", f"--exclude={target.branch}", "--branches"]
        return int(self._git.text("rev-list", "--count", "--ignore-missing", *moved, "--not", *elsewhere, *other_refs))


@contextmanager
def planned_switch(
    objects: PrivateObjects, status: Status, target: Position, replaceable: Replaceable
) -> Iterator[Switch]:
    with scratch_index(objects.git) as index:
        switch = Switch(objects, index, limits.survey(objects.git, status), target)
        switch.plan(replaceable)
        yield switch


def set_branch(git: Git, branch: str, commit: str) -> None:
    """Point the branch at `commit`, or delete it if `commit` is empty."""
    arguments = [f"refs/heads/{branch}", commit] if commit else ["-d", f"refs/heads/{branch}"]
    git.run("update-ref", "-m", _REFLOG_MESSAGE, *arguments)
