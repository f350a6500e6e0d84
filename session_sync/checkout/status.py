"""Asks git what has changed in a checkout, without reading the changed files and without writing anything."""

import os
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from session_sync.checkout.git import Git, GitError
from session_sync.git.project import git_dirs
from session_sync.i18n.messages import tr
from session_sync.system.cache import fingerprint

STASH = "refs/stash"
_TIMEOUT_SECONDS = 10
_STATUS_OPTIONS = (
    "--porcelain=v2",
    "-z",
    "--branch",
    "--no-ahead-behind",
    "--no-renames",
    "--untracked-files=all",
    "--ignored=matching",
    "--ignore-submodules=none",
)
_SIGNS_OF_AN_OPERATION = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply", "BISECT_LOG")


class Status(Struct):
    """A status is what `git status` and the list of refs say. Paths are relative to the checkout's root."""

    branch: str = ""
    head: str = ""
    refs: dict[str, str] = {}
    """Maps the full name of each branch and remote branch, and of the stash, to its commit."""
    default_branches: set[str] = set()
    """The branches that the remotes' HEADs name."""
    staged: set[bytes] = set()
    modified: set[bytes] = set()
    """The tracked files whose working copy differs from the index, apart from the `deleted` ones."""
    deleted: set[bytes] = set()
    submodules: set[bytes] = set()
    untracked: set[bytes] = set()
    """The untracked files. A nested repository is listed as one folder, with a slash at its end."""
    ignored: set[bytes] = set()
    is_in_operation: bool = False
    """Whether a merge, a rebase or a similar operation is under way."""
    stamp: str = ""
    """A hash that changes whenever a ref, the index or a changed file does."""

    def tip_of(self, branch: str) -> str:
        return self.refs.get(f"refs/heads/{branch}", "")

    @property
    def remote(self) -> str:
        """Return the name of the remote that the user most likely pushes to, or "" if none was ever fetched."""
        names = {ref.split("/")[2] for ref in self.refs if ref.startswith("refs/remotes/")}
        return "origin" if "origin" in names else min(names, default="")


def read_status(git: Git) -> Status:
    """Return the checkout's status. Raise GitError if git cannot tell it."""
    # Some people keep their settings in a checkout that is their home folder. Listing all its files takes too long.
    if Path.home().resolve().is_relative_to(git.root):
        raise GitError(git.root, tr("the checkout holds the whole home folder"))
    listing = git.run("status", *_STATUS_OPTIONS, timeout=_TIMEOUT_SECONDS)
    refs = git.text("for-each-ref", "--format=%(refname) %(objectname) %(symref)", "refs/heads", "refs/remotes", STASH)
    status = Status()
    for name, commit, *target in (line.split(" ") for line in refs.split("\n") if line):
        status.refs[name] = commit
        status.default_branches.update(ref.split("/", 3)[-1] for ref in target if ref)
    for entry in listing.split(b"\0"):
        _add_entry(status, entry)
    git_dir, _ = git_dirs(Path(git.root))
    status.is_in_operation |= any((git_dir / name).exists() for name in _SIGNS_OF_AN_OPERATION)
    file_stamps = [_stamp_of(git.root, path) for path in sorted(status.modified | status.untracked)]
    status.stamp = fingerprint(listing, refs, status.is_in_operation, file_stamps)
    return status


def checkout_stamp(root: str) -> str:
    """Return the stamp of the checkout's status, or "" if git cannot tell it."""
    with suppress(GitError, OSError):
        return read_status(Git(root)).stamp
    return ""


def file_status(root: str, path: bytes) -> os.stat_result | None:
    """Return the status of a file or link in the checkout, or None if there is none."""
    with suppress(OSError, ValueError):
        return os.lstat(os.path.join(root, os.fsdecode(path)))
    return None


def is_listed(path: bytes, entries: Container[bytes]) -> bool:
    """Tell whether a list in git's notation has the file, or a folder above it. A folder's entry ends with a slash."""
    return any(entry in entries for entry in with_folders_above(path))


def with_folders_above(path: bytes) -> list[bytes]:
    return [path, *(path[: place + 1] for place, byte in enumerate(path) if byte == ord("/"))]


def _add_entry(status: Status, entry: bytes) -> None:
    """Add one entry of `git status --porcelain=v2` to `status`."""
    kind, _, rest = entry.partition(b" ")
    if kind == b"#":
        name, _, value = os.fsdecode(rest).partition(" ")
        if name == "branch.oid" and value != "(initial)":
            status.head = value
        elif name == "branch.head" and value != "(detached)":
            status.branch = value
    elif kind == b"1":
        _add_tracked_file(status, rest)
    elif kind == b"u":
        status.is_in_operation = True
    elif kind == b"?":
        status.untracked.add(rest)
    elif kind == b"!":
        status.ignored.add(rest)


def _add_tracked_file(status: Status, entry: bytes) -> None:
    states, submodule, *_, path = entry.split(b" ", 7)
    in_index, in_working_tree = chr(states[0]), chr(states[1])
    if in_working_tree == "A":
        # `git add --intent-to-add` has only announced the file, often together with all others.
        status.untracked.add(path)
        return
    if in_index != ".":
        status.staged.add(path)
    if in_working_tree == "D":
        status.deleted.add(path)
    elif submodule.startswith(b"S"):
        status.submodules.add(path)
    elif in_working_tree != ".":
        status.modified.add(path)


def _stamp_of(root: str, path: bytes) -> tuple[int, ...]:
    found = file_status(root, path)
    return (found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino) if found else ()
