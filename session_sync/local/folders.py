"""Where this machine's own files are."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

from session_sync.codes import Code
from session_sync.errors import Busy, Problem
from session_sync.system.locks import alone
from session_sync.system.time_limits import time_limit

APP_NAME = "session-sync"


_RUN_SECONDS = 2 * 3600


class Folders:
    def __init__(self) -> None:
        if chosen := os.environ.get("SESSION_SYNC_HOME", "").strip():
            self.config = self.state = self.data = Path(os.path.expanduser(chosen)).absolute()
            self.cache = self.data / "cache"
        else:
            from platformdirs import PlatformDirs

            usual = PlatformDirs(APP_NAME, appauthor=False)
            self.config, self.state = usual.user_config_path, usual.user_state_path
            self.cache, self.data = usual.user_cache_path, usual.user_data_path
        self._own = [self.config / "share-key.lock", self.state / "selection.lock"]
        self._queue = self._owned(self.state / "queue.lock")
        self._own += [
            self.cache / name
            for name in ("rest", "settings", "births", "catalog", "logs", "artifacts", "inventory", "git")
        ]
        self.settings_file = self._owned(self.config / "settings.json")
        self.machine_file = self._owned(self.config / "machine-id")
        self.key_file = self._owned(self.config / "share-key")
        self.keys_file = self.config / "keys.json"
        """Not erased with the rest: it may be the only way to what the repository holds."""
        self.timer_file = self._owned(self.state / "timer.json")
        self.selection_file = self._owned(self.state / "selection.json")
        self.state_file = self._owned(self.state / "state.json")
        self.decisions_file = self._owned(self.state / "decisions.json")
        self.health_file = self._owned(self.state / "health.json")
        self.writer_file = self._owned(self.state / "writer")
        self.told_file = self._owned(self.state / "told")
        self.untold_file = self._owned(self.state / "untold")
        self.board_file = self._owned(self.state / "board.json")
        self.sharing_file = self._owned(self.state / "sharing.json")
        self.journal = self._owned(self.state / "journal")
        self.shares = self._owned(self.state / "shares")
        self.joined = self._owned(self.state / "joined")
        self.search_cache = self._owned(self.cache / "search")
        self.share_cache = self._owned(self.cache / "shares")
        self.displaced = self.state / "displaced"

    def erase(self, *, wait: float) -> None:
        """By name, because a folder may also hold a repository, displaced rows or the user's own files."""
        with self.one_run(wait=wait):
            for path in self._own:
                shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)
        (self.state / "run.lock").unlink(missing_ok=True)  # Windows deletes no file that is open.
        for folder in (self.cache, self.state, self.config):
            with suppress(OSError):
                folder.rmdir()

    @contextmanager
    def one_run(self, *, wait: float = 0, queues: bool = False) -> Iterator[None]:
        """Alone on this machine, and within a deadline."""
        busy = Busy(Code.BUSY, "Another session-sync run is at work.", "Try again when it has finished.")
        remedy = "Nothing is lost. On a slow line, add large sessions one at a time."
        too_long = Problem(Code.DEADLINE, f"The run was stopped after {_RUN_SECONDS // 3600} hours.", remedy)
        with ExitStack() as stack:
            # A run that is still waiting has read nothing yet, so it will see all that a later one would.
            with alone(self._queue, busy) if queues else nullcontext():
                stack.enter_context(alone(self.state / "run.lock", busy, wait=_RUN_SECONDS if queues else wait))
            with time_limit(_RUN_SECONDS, too_long):
                yield

    def _owned(self, path: Path) -> Path:
        self._own.append(path)
        return path
