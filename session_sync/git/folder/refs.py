"""This module reads the refs of a folder remote, and changes them under git's own lock files."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from session_sync.errors.exceptions import CorruptError
from session_sync.git import remote_errors
from session_sync.git.objects import ObjectID
from session_sync.i18n.messages import tr
from session_sync.system.confined_dir import ConfinedDir

PACKED_REFS = "packed-refs"
_LONGEST_REF_FILE = 4096
_ID = re.compile(rb"[0-9a-f]{40}")


def read_ref(folder: ConfinedDir, ref: str) -> ObjectID | None:
    """Return the id that a loose or packed ref points at, or None if there is no such ref."""
    loose = None if folder.kind(ref) == stat.S_IFDIR else folder.read(ref, _LONGEST_REF_FILE)
    if loose is None:
        return _read_packed_refs(folder).get(ref)
    # Accept only a commit id. A symbolic ref ("ref: ...") points at another branch, which a push must not move.
    if not _ID.fullmatch(loose.strip()):
        raise remote_errors.unsupported(tr("The repository at {address} has a damaged branch.", address=folder.root))
    return ObjectID(loose.strip())


def all_refs(folder: ConfinedDir) -> dict[str, ObjectID]:
    """Map the full name of every loose or packed ref to the id that it points at. Symbolic refs are left out."""
    # Read the loose refs (one file each) before the packed-refs file. Git may be moving a ref into packed-refs right
    # now, and deletes the loose file last. In the opposite order, we could miss that ref in both places.
    files = [path for path in folder.files_below("refs") if not path.endswith(".lock")]
    loose = {path: (folder.read(path, _LONGEST_REF_FILE) or b"").strip() for path in files}
    # As in git, a loose ref overrides a packed ref of the same name.
    return _read_packed_refs(folder) | {path: ObjectID(text) for path, text in loose.items() if _ID.fullmatch(text)}


def move_ref(folder: ConfinedDir, ref: str, expected: ObjectID | None, new: ObjectID) -> None:
    """Point `ref` at `new`. Raise `StaleBranchError` if it is not at `expected`, or if another writer has it locked."""
    # As git does, write the new id to `<ref>.lock`, which locks the ref, and then rename that file over the ref.
    with _raise_stale_if_locked(ref), folder.replacing(ref, f"{ref}.lock") as file:
        if read_ref(folder, ref) != expected:
            raise remote_errors.StaleBranchError
        file.write(new + b"\n")
    folder.flush(os.path.dirname(ref))


def delete_ref(folder: ConfinedDir, ref: str) -> None:
    """Delete a ref, both from the packed-refs file and as a loose file."""
    with suppress(FileNotFoundError):
        # This call serves as a check: it raises `UnsafePathError` if the ref's folder is a symbolic link. `remove`
        # would silently skip a ref behind a link, and git, which follows links, would still see the ref.
        folder.flush(os.path.dirname(ref))
    if ref in _read_packed_refs(folder):
        with _raise_stale_if_locked(PACKED_REFS), folder.replacing(PACKED_REFS, f"{PACKED_REFS}.lock") as file:
            # An entry is the line "<id> <ref>". For a tag, a line "^<id>" may follow.
            entry_pattern = rb"(?m)^\w{40} %s\n(\^.*\n)?" % re.escape(os.fsencode(ref))
            file.write(re.sub(entry_pattern, b"", folder.read(PACKED_REFS) or b""))
    folder.remove(ref)


def _read_packed_refs(folder: ConfinedDir) -> dict[str, ObjectID]:
    """Map the name of each ref in git's packed-refs file to its id. Each ref is a line "<40-digit id> <name>"."""
    # A line with "#" is the file's header, and a line with "^" gives the target of the tag above it.
    lines = [line for line in (folder.read(PACKED_REFS) or b"").splitlines() if not line.startswith((b"#", b"^"))]
    if not all(_ID.match(line) for line in lines):
        raise CorruptError(tr("its list of branches is damaged"))
    return {os.fsdecode(line[41:]): ObjectID(line[:40]) for line in lines}


@contextmanager
def _raise_stale_if_locked(ref: str) -> Iterator[None]:
    """Turn the block's failure to create `<ref>.lock` into `StaleBranchError`, so that the caller tries again.

    That lock file exists while another writer is changing the ref.
    """
    try:
        yield
    except FileExistsError:
        raise remote_errors.StaleBranchError(tr("the lock file {file} is in the way", file=f"{ref}.lock")) from None
