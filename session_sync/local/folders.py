"""Names the files that session-sync keeps on this machine, and provides the lock that allows one run at a time."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import BusyError, UserError
from session_sync.i18n.messages import tr
from session_sync.system.locks import Heartbeat, exclusive_lock
from session_sync.system.time_limits import time_limit

APP_NAME = "session-sync"
_CACHE_NAMES = "rest settings births inventory git dsh-version patch-stamp"
_FILES_OF_EARLIER_RELEASES = ("decisions.json", "writer", "told", "untold")
_RUN_SECONDS = 2 * 3600
_STALL_DETECTION_SECONDS = 0.5
_TAKE_OVER_SECONDS = 20


class Folders:
    """The paths of session-sync's own folders and files.

    They lie in SESSION_SYNC_HOME if that is set, and otherwise in the operating system's usual folders.
    """

    def __init__(self) -> None:
        """Work out all paths, and list the paths that `erase` deletes. Nothing is created on disk."""
        if custom_home := os.environ.get("SESSION_SYNC_HOME", "").strip():
            self.config = self.state = self.data = Path(os.path.expanduser(custom_home)).absolute()
            self.cache = self.data / "cache"
        else:
            from platformdirs import PlatformDirs

            platform_dirs = PlatformDirs(APP_NAME, appauthor=False)
            self.config, self.state = platform_dirs.user_config_path, platform_dirs.user_state_path
            self.cache, self.data = platform_dirs.user_cache_path, platform_dirs.user_data_path
        self._paths_to_erase = [self.config / "share-key.lock", self.state / "selection.lock"]
        self._queue_lock_file = self._register_for_erasure(self.state / "queue.lock")
        # A heartbeat is a file through which one run signals to another. With these two, a run says that it is waiting
        # for the run lock, or that it holds the lock and is stalled by an unresponsive git server.
        self._waiting_heartbeat = Heartbeat(self._register_for_erasure(self.state / "waiting.lock"))
        self._stalled_heartbeat = Heartbeat(self._register_for_erasure(self.state / "stalled.lock"))
        self._paths_to_erase += [self.cache / name for name in _CACHE_NAMES.split()]
        self._paths_to_erase += [
            self.config / "machine-id",
            *(self.state / name for name in _FILES_OF_EARLIER_RELEASES),
        ]
        self.settings_file = self._register_for_erasure(self.config / "settings.json")
        self.machine_file = self._register_for_erasure(self.config / "machine.json")
        self.key_file = self._register_for_erasure(self.config / "share-key")
        self.tokens_file = self._register_for_erasure(self.config / "tokens.json")
        self.keys_file = self.config / "keys.json"
        """`erase` keeps this file, because it may hold the only key to the repository's content."""
        self.timer_file = self._register_for_erasure(self.state / "timer.json")
        self.timer_variables_file = self._register_for_erasure(self.state / "task-variables.json")
        self.selection_file = self._register_for_erasure(self.state / "selection.json")
        self.state_file = self._register_for_erasure(self.state / "state.json")
        self.health_file = self._register_for_erasure(self.state / "health.json")
        self.reported_share_problems_file = self._register_for_erasure(self.state / "told-of-shares.json")
        self.companion_view_file = self._register_for_erasure(self.state / "board.json")
        self.sharing_file = self._register_for_erasure(self.state / "sharing.json")
        self.journal = self._register_for_erasure(self.state / "journal")
        self.shares = self._register_for_erasure(self.state / "shares")
        self.joined = self._register_for_erasure(self.state / "joined")
        self.checkouts = self._register_for_erasure(self.state / "checkouts")
        self.checkout_cache = self._register_for_erasure(self.cache / "checkouts")
        self.search_cache = self._register_for_erasure(self.cache / "search")
        self.log_cache = self._register_for_erasure(self.cache / "logs")
        self.artifact_cache = self._register_for_erasure(self.cache / "artifacts")
        self.catalog_file = self._register_for_erasure(self.cache / "catalog")
        self.cleaning_stamps_file = self._register_for_erasure(self.cache / "cleaned")
        self.share_cache = self._register_for_erasure(self.cache / "shares")
        self.displaced = self.state / "displaced"

    def erase(self, *, wait: float) -> None:
        """Delete session-sync's own files, and then those of its folders that are empty.

        Files are deleted by name, because a folder may also hold a repository, displaced rows or the user's own files.
        `wait` is how many seconds to wait for the run lock.
        """
        with self.run_lock(wait=wait):
            for path in self._paths_to_erase:
                if path.is_dir():
                    shutil.rmtree(path, ignore_errors=True)
                else:
                    path.unlink(missing_ok=True)
        # Windows cannot delete an open file, so the lock's own file is deleted only after the lock is released.
        (self.state / "run.lock").unlink(missing_ok=True)
        for folder in (self.cache, self.state, self.config):
            with suppress(OSError):
                folder.rmdir()

    @contextmanager
    def run_lock(self, *, wait: float = 0, queues: bool = False, takes_over: bool = False) -> Iterator[None]:
        """Hold the lock that allows only one run on this machine, and stop the run if it exceeds the time limit.

        Raise `BusyError` if the lock is not free within `wait` seconds.

        With `queues`, wait for as long as a run may last. Only one run can queue at a time, and a second gets
        `BusyError`. With `takes_over`, ask the lock's holder to give up if it is stalled by an unresponsive git server.
        """
        busy = BusyError(
            Code.BUSY, tr("Another session-sync run is in progress."), tr("Try again when it has finished.")
        )
        remedy = tr("Nothing is lost. On a slow connection, add large sessions one at a time.")
        message = tr("The run was stopped after {hours} hours.", hours=_RUN_SECONDS // 3600)
        too_long = UserError(Code.DEADLINE, message, remedy)
        deadline = time.monotonic() + (_RUN_SECONDS if queues else wait)

        def should_keep_waiting() -> bool:
            """Return whether to go on waiting for the run lock."""
            seconds_overdue = time.monotonic() - deadline
            if not takes_over:
                return seconds_overdue < 0
            # Signal to the lock's holder that this run is waiting. If the holder signals back that it is stalled, then
            # it is about to give up, so wait longer for that.
            self._waiting_heartbeat.beat()
            grace_seconds = _TAKE_OVER_SECONDS if self._stalled_heartbeat.is_beating() else _STALL_DETECTION_SECONDS
            return seconds_overdue < grace_seconds

        with ExitStack() as stack:
            # A second run need not queue. The run that is queued already has not read any file yet, so it will sync
            # every change that the second run was started for.
            with exclusive_lock(self._queue_lock_file, busy) if queues else nullcontext():
                stack.enter_context(exclusive_lock(self.state / "run.lock", busy, wait=should_keep_waiting))
            self._waiting_heartbeat.stop()
            with time_limit(_RUN_SECONDS, too_long):
                yield

    def is_another_run_waiting(self) -> bool:
        """Signal that this run is stalled, and return whether another run is waiting to take over the run lock.

        The run that holds the lock calls this while the git server does not answer, to decide whether to give up. The
        signal makes the waiting run wait longer, which leaves this run time to release the lock.
        """
        self._stalled_heartbeat.beat()
        return self._waiting_heartbeat.is_beating()

    def _register_for_erasure(self, path: Path) -> Path:
        """Add `path` to the paths that `erase` deletes, and return it."""
        self._paths_to_erase.append(path)
        return path
