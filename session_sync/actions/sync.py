"""The one way into a sync: the engine, then the shares, then the user's command if there is a new problem."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec import Struct

from session_sync.engine.report import SyncOptions, SyncReport
from session_sync.engine.run import run_engine
from session_sync.errors.exceptions import UserError
from session_sync.local.folders import Folders
from session_sync.system.files import names_in
from session_sync.system.native import shell
from session_sync.system.progress import Progress

if TYPE_CHECKING:
    from session_sync.share.owner.status import ServeResult

_COMMAND_SECONDS = 30
_LONGEST_MESSAGE = 4000


class SyncResult(Struct):
    report: SyncReport
    is_news: bool
    """False when each standing problem has been reported before."""
    shares: "ServeResult | None" = None
    shares_have_news: bool = False
    command_fault: str = ""


def sync(
    folders: Folders,
    progress: Progress,
    options: SyncOptions,
    alarm: Callable[[SyncResult], str],
    *,
    is_watched: bool,
    wait: float = 0,
) -> SyncResult:
    """`alarm` words what needs attention, if anything does. `is_watched` says that somebody reads the output."""
    report = run_engine(folders, progress, options, wait=wait)
    synced = SyncResult(report, report.is_news)
    if names_in(folders.shares) and not (options.dry_run or options.pull_only or options.only):
        from session_sync.share.owner.hosting import serve_after_sync

        # The sync has reported such a problem, or another run is serving.
        with suppress(UserError):
            synced.shares, synced.shares_have_news = serve_after_sync(
                folders, is_watched=is_watched, is_unread=options.is_unread, only_ended=report.disabled
            )
    synced.is_news |= synced.shares_have_news
    if synced.is_news and not options.dry_run and (message := alarm(synced)):
        synced.command_fault = run_problem_command(folders, message)
    return synced


def run_problem_command(folders: Folders, message: str) -> str:
    """The message goes in a variable and on standard input, never into the command itself."""
    from session_sync.local.settings import Settings
    from session_sync.system.processes import run_captured

    message = message[:_LONGEST_MESSAGE]
    with suppress(UserError):
        if command := Settings.load(folders).on_problem:
            finished = run_captured(
                command, _COMMAND_SECONDS, message, SESSION_SYNC_MESSAGE=shell.harmless_in_a_variable(message)
            )
            if not finished or finished.returncode:
                return f"failed with status {finished.returncode}" if finished else "did not finish"
    return ""
