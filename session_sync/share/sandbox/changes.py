"""Every file that a viewer's turn writes, as it was before and after, so that the owner can see it and take it back."""

import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import BusyError
from session_sync.local.saved import SavedFile
from session_sync.share.authority import ShareFolder
from session_sync.system.files import read_if_present, write_file
from session_sync.system.locks import exclusive_lock, locked

LARGEST_FILE_BYTES = 64 << 20
ABSENT = ""
UNSEEN = "?"
"""The turn was cut off around the write, so what is in the file now may be anybody's."""


class ViewerWrite(Struct):
    path: str
    viewer: str
    before: str
    """The SHA-256 of the content, under which it is kept."""
    mode: int
    new_folders: list[str]
    after: str | None = None
    """None while the write is under way."""
    is_undone: bool = False
    first_path: str = ""
    """Where the file was written, if its folder has been renamed since."""


class UndoResult(Struct):
    restored: list[str]
    deleted: list[str]
    changed_since: dict[str, str]
    """Files that were left as they are, each with the copy from before the viewer wrote it."""
    not_found: list[str]
    """Files whose folder is gone, so that they may be somewhere else now."""


class ViewerWrites:
    def __init__(self, file: ShareFolder) -> None:
        self._file = file
        # Beside all else that `uninstall` leaves, since it may be the only copy.
        self._kept = file.folder.parents[1] / "displaced" / f"share-{file.id}"
        remedy = f"Restore or delete it. The files that viewers replaced are in {self._kept}."
        self._record = SavedFile(file.folder / "changes.json", list[ViewerWrite], Code.CHANGES_UNREADABLE, remedy)

    def before_writing(self, path: Path, viewer: str) -> None:
        with self._editing() as changes:
            self._settle(changes, str(path), was_watched=False)
            mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else 0
            new_folders = [str(folder) for folder in path.parents if not folder.exists()]
            changes.append(ViewerWrite(str(path), viewer, self._keep(path), mode, new_folders))

    def after_writing(self, path: Path | None = None) -> bool:
        """Without a path, for all writes that a turn left unfinished. Tells whether a file has changed."""
        if not self._record.path.exists():
            return False
        with self._editing() as changes:
            return self._settle(changes, str(path) if path else None, was_watched=bool(path))

    def follow_rename(self, old: str, new: str) -> None:
        """If the old folder is gone, the files that viewers wrote have gone along to the new one."""

        def renamed(path: str) -> str:
            return str(new / Path(path).relative_to(old)) if Path(path).is_relative_to(old) else path

        if self._record.path.exists() and not os.path.exists(old):
            with self._editing() as changes:
                for change in changes:
                    change.first_path = change.first_path or change.path
                    change.path, change.new_folders = renamed(change.path), list(map(renamed, change.new_folders))

    def unrecorded(self) -> list[str]:
        """The files that viewers wrote under release 0.1, which kept no copies."""
        written = {each.detail for each in self._file.audit_trail() if each.action == "file-written"}
        return sorted(written - {each.first_path or each.path for each in self._load()})

    def standing(self) -> list[ViewerWrite]:
        return [each for each in self._load() if each.after is not None and not each.is_undone]

    def content(self, digest: str) -> bytes:
        return (self._kept / digest).read_bytes() if digest else b""

    @contextmanager
    def at_rest(self) -> Iterator[None]:
        busy = BusyError(Code.BUSY, "A viewer's turn is running.", "Wait for it, or revoke that viewer first.")
        with exclusive_lock(self._file.folder / "turn.lock", busy):
            self.after_writing()
            yield

    def undo(self, viewer: str | None, ask: Callable[[list[str]], None]) -> UndoResult:
        with self.at_rest():
            if paths := sorted({each.path for each in self.standing() if viewer in (None, each.viewer)}):
                ask(paths)
            undone = self._undo(viewer)
        for path in [*undone.restored, *undone.deleted]:
            self._file.audit("file-undone", path)
        return undone

    def _undo(self, viewer: str | None) -> UndoResult:
        """Newest first. A file that somebody else has changed since is left alone."""
        undone = UndoResult([], [], {}, [])
        with self._editing() as changes:
            for change in reversed([each for each in changes if not each.is_undone and viewer in (None, each.viewer)]):
                path = Path(change.path)
                if not (Path(change.new_folders[-1]) if change.new_folders else path).parent.is_dir():
                    undone.not_found.append(change.path)
                    continue
                now = _digest(read_if_present(path)) if path.resolve() == path and not path.is_dir() else None
                if now not in (change.after, change.before):
                    undone.changed_since[change.path] = str(self._kept / change.before) if change.before else ""
                    continue
                change.is_undone = True
                if now == change.before:
                    continue
                self._restore(change)
                undone.restored = [each for each in undone.restored if each != change.path]
                (undone.restored if change.before else undone.deleted).append(change.path)
        return undone

    def _restore(self, change: ViewerWrite) -> None:
        if change.before:
            write_file(Path(change.path), self.content(change.before))
            os.chmod(change.path, change.mode)
            return
        Path(change.path).unlink(missing_ok=True)
        with suppress(OSError):
            for folder in change.new_folders:
                os.rmdir(folder)

    def _settle(self, changes: list[ViewerWrite], path: str | None, *, was_watched: bool) -> bool:
        pending = [each for each in changes if each.after is None and path in (None, each.path)]
        for change in pending:
            if (now := self._keep(Path(change.path))) == change.before:
                changes.remove(change)
            else:
                change.after = now if was_watched else UNSEEN
        return any(change.after is not None for change in pending)

    def _keep(self, path: Path) -> str:
        data = path.read_bytes() if path.is_file() else None
        if data is not None and not (self._kept / _digest(data)).exists():
            write_file(self._kept / _digest(data), data)
        return _digest(data)

    def _load(self) -> list[ViewerWrite]:
        return self._record.load() or []

    @contextmanager
    def _editing(self) -> Iterator[list[ViewerWrite]]:
        with locked(self._record.path.with_suffix(".lock"), wait=5):
            yield (changes := self._load())
            self._record.save(changes)


def _digest(data: bytes | None) -> str:
    return ABSENT if data is None else hashlib.sha256(data).hexdigest()
