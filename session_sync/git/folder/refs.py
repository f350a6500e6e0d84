"""This module reads the refs of a folder remote, and changes them under git's own lock files."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from session_sync.errors.exceptions import CorruptError
from session_sync.git import remote_errors
from session_sync.git.objects import ObjectID
from session_sync.system.confined_dir import ConfinedDir

PACKED_REFS = "packed-refs"
_LONGEST_REF_FILE = 4096
_ID = re.compile(rb"[0-9a-f]{40}")


def read_ref(folder: ConfinedDir, ref: str) -> ObjectID | None:
    """Return the id that a loose or packed ref points at, or None if there is no such ref."""
    loose = None if folder.kind(ref) == stat.S_IFDIR else folder.read(ref, _LONGEST_REF_FILE)
    if loose is None:
        return _read_packed_refs(folder).get(ref)
    # A symbolic ref would have us move some other branch.
    if not _ID.fullmatch(loose.strip()):
        raise remote_errors.unsupported(str(folder.root), "has a damaged branch")
    return ObjectID(loose.strip())


def all_refs(folder: ConfinedDir) -> dict[str, ObjectID]:
    """Return the id of every loose or packed ref, by the ref's full name. Symbolic refs are left out."""
    # Loose refs are read first, because git packs a ref before it deletes its file.
    files = [path for path in folder.files_below("refs") if not path.endswith(".lock")]
    loose = {path: (folder.read(path, _LONGEST_REF_FILE) or b"").strip() for path in files}
    return _read_packed_refs(folder) | {path: ObjectID(text) for path, text in loose.items() if _ID.fullmatch(text)}


def move_ref(folder: ConfinedDir, ref: str, expected: ObjectID | None, new: ObjectID) -> None:
    """Point `ref` at `new`. Raise `StaleBranchError` if it is not at `expected`, or if another writer has it locked."""
    with _held_lock_as_stale_branch(ref), folder.replacing(ref, f"{ref}.lock") as file:
        if read_ref(folder, ref) != expected:
            raise remote_errors.StaleBranchError
        file.write(new + b"\n")
    folder.flush(os.path.dirname(ref))


def delete_ref(folder: ConfinedDir, ref: str) -> None:
    """Delete a ref, both from the packed-refs file and as a loose file."""
    with suppress(FileNotFoundError):
        folder.flush(os.path.dirname(ref))  # This refuses a link, behind which git would still find the ref.
    if ref in _read_packed_refs(folder):
        with _held_lock_as_stale_branch(PACKED_REFS), folder.replacing(PACKED_REFS, f"{PACKED_REFS}.lock") as file:
            entry_pattern = rb"(?m)^\w{40} %s\n(\^.*\n)?" % re.escape(os.fsencode(ref))
            file.write(re.sub(entry_pattern, b"", folder.read(PACKED_REFS) or b""))
    folder.remove(ref)


def _read_packed_refs(folder: ConfinedDir) -> dict[str, ObjectID]:
    lines = [line for line in (folder.read(PACKED_REFS) or b"").splitlines() if not line.startswith((b"#", b"^"))]
    if not all(_ID.match(line) for line in lines):
        raise CorruptError("its list of branches is damaged")
    return {os.fsdecode(line[41:]): ObjectID(line[:40]) for line in lines}


@contextmanager
def _held_lock_as_stale_branch(ref: str) -> Iterator[None]:
    """Raise `StaleBranchError` if the block finds that the lock file of `ref` already exists."""
    try:
        yield
    except FileExistsError:
        raise remote_errors.StaleBranchError(f"{ref}.lock is in the way") from None
