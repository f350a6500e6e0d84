"""Where this machine's own files are."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import Struct

from session_sync.errors import Busy
from session_sync.files import LockHeld, locked

APP_NAME = "session-sync"


class Folders(Struct, frozen=True):
    config: Path
    state: Path
    cache: Path
    data: Path

    @classmethod
    def find(cls) -> "Folders":
        if chosen := os.environ.get("SESSION_SYNC_HOME", "").strip():
            root = Path(chosen).expanduser().absolute()
            return cls(root, root, root / "cache", root)
        from platformdirs import PlatformDirs

        folders = PlatformDirs(APP_NAME)
        return cls(folders.user_config_path, folders.user_state_path, folders.user_cache_path, folders.user_data_path)

    @property
    def settings_file(self) -> Path:
        return self.config / "settings.json"

    @property
    def machine_file(self) -> Path:
        return self.config / "machine-id"

    @property
    def timer_file(self) -> Path:
        return self.state / "timer.json"

    @property
    def selection_file(self) -> Path:
        return self.state / "selection.json"

    @property
    def state_file(self) -> Path:
        return self.state / "state.json"

    @property
    def decisions_file(self) -> Path:
        return self.state / "decisions.json"

    @property
    def health_file(self) -> Path:
        return self.state / "health.json"

    @property
    def journal(self) -> Path:
        return self.state / "journal"

    @property
    def displaced(self) -> Path:
        return self.state / "displaced"

    @property
    def key_file(self) -> Path:
        return self.config / "share-key"

    @property
    def shares(self) -> Path:
        return self.state / "shares"

    @property
    def joined(self) -> Path:
        return self.state / "joined"

    @property
    def share_cache(self) -> Path:
        return self.cache / "shares"

    def erase(self) -> None:
        """By name, because a folder may also hold a repository, displaced rows or the user's own files."""
        files = [
            self.settings_file,
            self.machine_file,
            self.selection_file,
            self.state_file,
            self.decisions_file,
            self.health_file,
            self.key_file,
            self.config / "share-key.lock",
        ]
        for file in [
            *files,
            self.cache / "rest",
            self.cache / "catalog",
            *(self.state / f"{name}.lock" for name in ("run", "selection")),
        ]:
            file.unlink(missing_ok=True)
        for folder in [
            self.journal,
            self.shares,
            self.joined,
            self.share_cache,
            *(self.cache / name for name in ("logs", "artifacts", "git")),
        ]:
            shutil.rmtree(folder, ignore_errors=True)
        for folder in (self.cache, self.state, self.config):
            with suppress(OSError):
                folder.rmdir()

    @contextmanager
    def one_run(self, *, wait: float = 0) -> Iterator[None]:
        try:
            with locked(self.state / "run.lock", wait=wait):
                yield
        except LockHeld as held:
            if held.args[0] != self.state / "run.lock":
                raise
            raise Busy("busy", "Another session-sync run is at work.", "Try again when it has finished.") from None
