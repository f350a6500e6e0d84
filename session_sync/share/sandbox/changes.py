"""Keeps each file that a viewer's turn writes, as it was before and after, so the owner can review and undo it."""

import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import BusyError
from session_sync.i18n.messages import tr
from session_sync.local.saved import SavedFile
from session_sync.share.authority import ShareFolder
from session_sync.system.files import read_if_present, write_file
from session_sync.system.locks import exclusive_lock, locked

LARGEST_FILE_BYTES = 64 << 20
ABSENT = ""
"""The digest that stands for a file that does not exist."""
UNKNOWN_CONTENT = "?"
"""The digest recorded if a turn was cut off during a write. Somebody else may have changed the file since."""


class ViewerWrite(Struct):
    """One write to one file by a viewer's turn."""

    path: str
    viewer: str
    before: str
    """The SHA-256 of the earlier content, which also names its saved copy. It is `ABSENT` for a new file."""
    mode: int
    """The file's permission bits before the write."""
    new_folders: list[str]
    """The parent folders that did not exist before the write, innermost first."""
    after: str | None = None
    """The SHA-256 of the content after the write, or `UNKNOWN_CONTENT`. It is None while the write is under way."""
    is_undone: bool = False
    first_path: str = ""
    """Where the file was written, if its folder has been renamed since."""


class UndoResult(Struct):
    """The paths of the files that `share undo` handled, grouped by what it did with them."""

    restored: list[str]
    deleted: list[str]
    changed_since: dict[str, str]
    """Maps each file that was left alone to the path of its copy from before the write, or to "" if it was new."""
    not_found: list[str]
    """The files whose folder is gone, so that they may be somewhere else now."""


class ViewerWrites:
    """Records each file write by a share's viewers, so that the owner can review and undo the writes.

    Each `ViewerWrite` has the digests of the file's content `before` and `after` the write, and a copy of each content
    is saved under its digest. `before` is empty if the file was new. `after` is None while the write is *pending*,
    which means that it has been permitted but its result has not been recorded.
    """

    def __init__(self, share_folder: ShareFolder) -> None:
        self._share_folder = share_folder
        # A saved copy may be all that is left of a file that a viewer overwrote. The copies therefore go into
        # `displaced/`, which `uninstall` does not delete.
        self._copies_folder = share_folder.folder.parents[1] / "displaced" / f"share-{share_folder.id}"
        remedy = tr(
            "Restore or delete it. The files that viewers replaced are in {folder}.", folder=self._copies_folder
        )
        self._writes_file = SavedFile(
            share_folder.folder / "changes.json", list[ViewerWrite], Code.CHANGES_UNREADABLE, remedy
        )

    def before_writing(self, path: Path, viewer: str) -> None:
        """Save a copy of the file, and record that the viewer with this fingerprint is about to write it."""
        with self._editing() as writes:
            # An earlier write to this file may never have reported its end. Finish that write first.
            self._finish_pending(writes, str(path), was_observed=False)
            mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else 0
            new_folders = [str(folder) for folder in path.parents if not folder.exists()]
            writes.append(ViewerWrite(str(path), viewer, self._save_copy(path), mode, new_folders))

    def after_writing(self, path: Path | None = None) -> bool:
        """Record the result of the pending write to `path`, and tell whether a file has changed.

        Without a path, do so for all writes that a turn left unfinished.
        """
        if not self._writes_file.path.exists():
            return False
        with self._editing() as writes:
            return self._finish_pending(writes, str(path) if path else None, was_observed=bool(path))

    def follow_rename(self, old: str, new: str) -> None:
        """Update the recorded paths after the workspace has moved from the folder `old` to `new`.

        If `old` still exists, the folder was not renamed and the written files are still there, so nothing is updated.
        """

        def renamed(path: str) -> str:
            return str(new / Path(path).relative_to(old)) if Path(path).is_relative_to(old) else path

        if self._writes_file.path.exists() and not os.path.exists(old):
            with self._editing() as writes:
                for write in writes:
                    # `first_path` keeps the original path, under which the audit trail lists the write.
                    write.first_path = write.first_path or write.path
                    write.path = renamed(write.path)
                    write.new_folders = list(map(renamed, write.new_folders))

    def unrecorded(self) -> list[str]:
        """List the files that viewers wrote according to the audit trail, but that have no recorded write to undo.

        Release 0.1 wrote such files without saving copies. The audit trail has each file's original path, which is
        `first_path` if the workspace has been renamed since.
        """
        written = {str(entry.detail) for entry in self._share_folder.audit_trail() if entry.action == "file-written"}
        return sorted(written - {write.first_path or write.path for write in self._load()})

    def in_effect(self) -> list[ViewerWrite]:
        """List the writes that have finished and have not been undone, oldest first."""
        return [write for write in self._load() if write.after is not None and not write.is_undone]

    def content(self, digest: str) -> bytes:
        """Return the saved content with this digest, or no bytes for `ABSENT`."""
        return (self._copies_folder / digest).read_bytes() if digest else b""

    @contextmanager
    def between_turns(self) -> Iterator[None]:
        """Keep viewers' turns from starting during the block, and first record any unfinished writes.

        Raise `BusyError` if a turn is running.
        """
        busy = BusyError(Code.BUSY, tr("A viewer's turn is running."), tr("Wait for it, or revoke that viewer first."))
        with exclusive_lock(self._share_folder.folder / "turn.lock", busy):
            self.after_writing()
            yield

    def undo(self, viewer: str | None, ask: Callable[[list[str]], None]) -> UndoResult:
        """Take back the writes of one viewer, or of all if `viewer` is None, and audit that.

        `ask` is first called with the affected paths, if there are any, and may raise to cancel.
        """
        with self.between_turns():
            if paths := sorted({write.path for write in self.in_effect() if viewer in (None, write.viewer)}):
                ask(paths)
            result = self._undo(viewer)
        for path in [*result.restored, *result.deleted]:
            self._share_folder.audit("file-undone", path)
        return result

    def _undo(self, viewer: str | None) -> UndoResult:
        """Undo the writes of one viewer, or of all if `viewer` is None, newest first."""
        result = UndoResult(restored=[], deleted=[], changed_since={}, not_found=[])
        with self._editing() as writes:
            for write in reversed(writes):
                if not write.is_undone and viewer in (None, write.viewer):
                    self._undo_write(write, result)
        return result

    def _undo_write(self, write: ViewerWrite, result: UndoResult) -> None:
        """Undo one write, and add its file to `result`. A file that somebody else has changed since is left alone."""
        path = Path(write.path)
        # If the folder that existed before the write is gone, the file may have been moved along with that folder.
        outermost_written = Path(write.new_folders[-1]) if write.new_folders else path
        if not outermost_written.parent.is_dir():
            result.not_found.append(write.path)
            return
        # A path that has become a folder, or now leads through a link, counts as changed.
        is_plain_path = path.resolve() == path and not path.is_dir()
        current_digest = _digest(read_if_present(path)) if is_plain_path else None
        # `before` and `after` are hashes of the file around the write. `before` is empty if the viewer made the file.
        # Any other content is somebody's later edit, so the owner is only told where the saved copy is.
        if current_digest not in (write.after, write.before):
            result.changed_since[write.path] = str(self._copies_folder / write.before) if write.before else ""
            return
        write.is_undone = True
        # The file is already as it was before the write, so there is nothing to restore.
        if current_digest == write.before:
            return
        self._restore(write)
        # Undoing a later write may have listed the same file already.
        result.restored = [restored for restored in result.restored if restored != write.path]
        if write.before:
            result.restored.append(write.path)
        else:
            result.deleted.append(write.path)

    def _restore(self, write: ViewerWrite) -> None:
        """Put the file's earlier content back. Delete a file that was new, and its new folders if they are empty."""
        if write.before:
            write_file(Path(write.path), self.content(write.before))
            # `mode` has the permission bits that the file had before the write.
            os.chmod(write.path, write.mode)
            return
        Path(write.path).unlink(missing_ok=True)
        with suppress(OSError):
            for folder in write.new_folders:
                os.rmdir(folder)

    def _finish_pending(self, writes: list[ViewerWrite], path: str | None, *, was_observed: bool) -> bool:
        """Record the result of the pending writes to `path`, or of all pending writes if `path` is None.

        Return whether any of these writes changed its file. A write that changed nothing is removed from `writes`.
        `was_observed` says that the write has only just ended, so the file's content is the viewer's. Otherwise
        somebody else may have edited the file since, and the result is recorded as `UNKNOWN_CONTENT`.
        """
        # `before` and `after` are hashes of the file's content. A write is pending until its `after` is recorded.
        pending = [write for write in writes if write.after is None and path in (None, write.path)]
        for write in pending:
            if (current_digest := self._save_copy(Path(write.path))) == write.before:
                writes.remove(write)
            else:
                write.after = current_digest if was_observed else UNKNOWN_CONTENT
        return any(write.after is not None for write in pending)

    def _save_copy(self, path: Path) -> str:
        """Save a copy of the file under its digest, and return the digest, or `ABSENT` if there is no file."""
        data = path.read_bytes() if path.is_file() else None
        if data is not None and not (self._copies_folder / _digest(data)).exists():
            write_file(self._copies_folder / _digest(data), data)
        return _digest(data)

    def _load(self) -> list[ViewerWrite]:
        """Return all recorded writes, oldest first."""
        return self._writes_file.load() or []

    @contextmanager
    def _editing(self) -> Iterator[list[ViewerWrite]]:
        """Lock and load the list of writes, yield it for editing, and save it."""
        with locked(self._writes_file.path.with_suffix(".lock"), wait=5):
            writes = self._load()
            yield writes
            self._writes_file.save(writes)


def _digest(data: bytes | None) -> str:
    """Return the SHA-256 of a file's content, or `ABSENT` if `data` is None because the file does not exist."""
    return ABSENT if data is None else hashlib.sha256(data).hexdigest()
