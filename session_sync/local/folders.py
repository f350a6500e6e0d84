"""Where this machine's own files are."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import BusyError, UserError
from session_sync.system.locks import Heartbeat, exclusive_lock
from session_sync.system.time_limits import time_limit

APP_NAME = "session-sync"
_CACHES = "rest settings births catalog logs artifacts inventory git dsh-version patch-stamp"
_OF_EARLIER_RELEASES = ("decisions.json", "writer", "told", "untold")
_RUN_SECONDS = 2 * 3600
_NOTICE_A_STALL_SECONDS = 0.5
_TAKE_OVER_SECONDS = 20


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
        self._waiting = Heartbeat(self._owned(self.state / "waiting.lock"))
        self._stalled = Heartbeat(self._owned(self.state / "stalled.lock"))
        self._own += [self.cache / name for name in _CACHES.split()]
        self._own += [self.config / "machine-id", *(self.state / name for name in _OF_EARLIER_RELEASES)]
        self.settings_file = self._owned(self.config / "settings.json")
        self.machine_file = self._owned(self.config / "machine.json")
        self.key_file = self._owned(self.config / "share-key")
        self.tokens_file = self._owned(self.config / "tokens.json")
        self.keys_file = self.config / "keys.json"
        """Not erased with the rest: it may be the only way to what the repository holds."""
        self.timer_file = self._owned(self.state / "timer.json")
        self.timer_variables_file = self._owned(self.state / "task-variables.json")
        self.selection_file = self._owned(self.state / "selection.json")
        self.state_file = self._owned(self.state / "state.json")
        self.health_file = self._owned(self.state / "health.json")
        self.told_of_shares_file = self._owned(self.state / "told-of-shares.json")
        self.companion_view_file = self._owned(self.state / "board.json")
        self.sharing_file = self._owned(self.state / "sharing.json")
        self.journal = self._owned(self.state / "journal")
        self.shares = self._owned(self.state / "shares")
        self.joined = self._owned(self.state / "joined")
        self.search_cache = self._owned(self.cache / "search")
        self.share_cache = self._owned(self.cache / "shares")
        self.displaced = self.state / "displaced"

    def erase(self, *, wait: float) -> None:
        """By name, because a folder may also hold a repository, displaced rows or the user's own files."""
        with self.run_lock(wait=wait):
            for path in self._own:
                shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)
        (self.state / "run.lock").unlink(missing_ok=True)  # Windows deletes no file that is open.
        for folder in (self.cache, self.state, self.config):
            with suppress(OSError):
                folder.rmdir()

    @contextmanager
    def run_lock(self, *, wait: float = 0, queues: bool = False, takes_over: bool = False) -> Iterator[None]:
        """Alone on this machine, and within a deadline.

        A run that `takes_over` asks a sync that is waiting for a silent server to give up.
        """
        busy = BusyError(Code.BUSY, "Another session-sync run is at work.", "Try again when it has finished.")
        remedy = "Nothing is lost. On a slow line, add large sessions one at a time."
        too_long = UserError(Code.DEADLINE, f"The run was stopped after {_RUN_SECONDS // 3600} hours.", remedy)
        deadline = time.monotonic() + (_RUN_SECONDS if queues else wait)

        def goes_on_waiting() -> bool:
            late = time.monotonic() - deadline
            if not takes_over:
                return late < 0
            self._waiting.beat()
            return late < (_TAKE_OVER_SECONDS if self._stalled.is_beating() else _NOTICE_A_STALL_SECONDS)

        with ExitStack() as stack:
            # A run that is still waiting has read nothing yet, so it will see all that a later one would.
            with exclusive_lock(self._queue, busy) if queues else nullcontext():
                stack.enter_context(exclusive_lock(self.state / "run.lock", busy, wait=goes_on_waiting))
            self._waiting.stop()
            with time_limit(_RUN_SECONDS, too_long):
                yield

    def is_another_run_waiting(self) -> bool:
        """The run that has the lock calls this while a server is silent, which tells the other to hold on."""
        self._stalled.beat()
        return self._waiting.is_beating()

    def _owned(self, path: Path) -> Path:
        self._own.append(path)
        return path
