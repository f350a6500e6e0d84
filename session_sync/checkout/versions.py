"""Lists which version of which file a checkout, a commit or a range of commits has, by git's own hashes."""

import hashlib
from collections.abc import Iterable

from msgspec import Struct

from session_sync.checkout.git import Git
from session_sync.checkout.status import STASH, Status
from session_sync.model.checkout import Checkpoint
from session_sync.system.cache import fingerprint

SUBMODULE_MODE = b"160000"
_NO_FILE_MODE = b"000000"
_RAW = ("-z", "--raw", "--no-abbrev", "--no-renames", "--no-ext-diff")
_MAX_COMMITS_SEARCHED = 500
_MAX_STASHES_SEARCHED = 20


class Change(Struct, frozen=True):
    """A change is one line of git's raw diff. The side on which the file does not exist has only zeros."""

    path: bytes
    old_mode: bytes
    new_mode: bytes
    old_object: bytes
    new_object: bytes

    @property
    def is_addition(self) -> bool:
        return self.old_mode == _NO_FILE_MODE

    @property
    def is_deletion(self) -> bool:
        return self.new_mode == _NO_FILE_MODE

    @property
    def old_version(self) -> str:
        return _version(self.path, self.old_object)

    @property
    def new_version(self) -> str:
        return _version(self.path, self.new_object)


class Contents(Struct, frozen=True):
    """The contents of a checkout are its commit, and how its index and its working files differ from that commit."""

    head: str
    staged: list[Change] = []
    working: list[Change] = []
    unread: str = ""
    """The status's stamp, if the changed files were too many to read. Any change to them then changes the digest."""

    @property
    def paths(self) -> set[bytes]:
        return {change.path for change in (*self.staged, *self.working)}

    @property
    def versions(self) -> frozenset[str]:
        """Return the versions of files that are in no commit."""
        return frozenset(change.new_version for change in (*self.staged, *self.working))

    @property
    def digest(self) -> str:
        return fingerprint(self.head, self.staged, self.working, self.unread)[:16]


def changes_between(git: Git, old: str, new: str) -> list[Change]:
    """Return how the commit or tree `new` differs from `old`."""
    return _parse(git.run("diff-tree", "-r", *_RAW, old, new))


def changes_in_index(git: Git, head: str) -> list[Change]:
    """Return how the index differs from the commit `head`."""
    return _parse(git.run("diff-index", "--cached", "--ita-invisible-in-index", *_RAW, git.tree_or_empty(head), "--"))


def contents_of(git: Git, head: str, checkpoint: Checkpoint) -> Contents:
    base = git.tree_or_empty(head)
    return Contents(head, changes_between(git, base, checkpoint.staged), changes_between(git, base, checkpoint.working))


def committed_changes(git: Git, head: str, since: str) -> list[Change]:
    """Return the changes that the newest commits of `head` made, leaving out the history of `since`."""
    if head in ("", since):
        return []
    limits = [f"--max-count={_MAX_COMMITS_SEARCHED}", "--ignore-missing", head]
    if since:
        limits.append(f"^{since}")
    return _changes_of(git, git.run("rev-list", *limits, "--"))


def committed_versions(git: Git, head: str, since: str) -> set[str]:
    return {change.new_version for change in committed_changes(git, head, since)}


def stashed_paths(git: Git, status: Status, commit: str) -> set[bytes]:
    """Return the files in the stashes that were made on `commit`."""
    if STASH not in status.refs:
        return set()
    stashes = git.text("rev-list", "--walk-reflogs", f"--max-count={_MAX_STASHES_SEARCHED}", "--format=%P", STASH, "--")
    lines = stashes.split("\n")
    commits = []
    for heading, parents in zip(lines[::2], lines[1::2], strict=True):
        # A stash's parents are the commit that it was made on, the index, and the untracked files if it has any.
        base, *others = parents.split()
        if base == commit:
            commits += [f"{heading.split()[1]} {base}", *others]
    return {change.path for change in _changes_of(git, "".join(f"{each}\n" for each in commits).encode())}


def both_versions(changes: Iterable[Change]) -> set[str]:
    return {version for change in changes for version in (change.old_version, change.new_version)}


def _changes_of(git: Git, commits: bytes) -> list[Change]:
    return _parse(git.run("diff-tree", "--stdin", "--no-commit-id", "--root", "-m", "-r", *_RAW, data=commits))


def _version(path: bytes, object_name: bytes) -> str:
    """Return a hash that stands for one content at one path, and gives neither away."""
    return hashlib.sha256(path + b"\0" + object_name).hexdigest()[:16]


def _parse(listing: bytes) -> list[Change]:
    fields = listing.split(b"\0")
    return [
        Change(path, *details.lstrip(b":").split(b" ")[:4])
        for details, path in zip(fields[::2], fields[1::2], strict=False)
    ]
