"""Runs a sync for every command: first the engine, then the shares, then `on_problem` if there is a new problem."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from session_sync.engine.report import SyncOptions, SyncReport
from session_sync.engine.run import run_engine
from session_sync.errors.exceptions import UserError
from session_sync.i18n.messages import Text, tr
from session_sync.local.folders import Folders
from session_sync.system.files import names_in
from session_sync.system.native import shell
from session_sync.system.progress import Progress

if TYPE_CHECKING:
    from session_sync.share.owner.status import ServeResult

_COMMAND_TIMEOUT_SECONDS = 30
_MAX_MESSAGE_LENGTH = 4000


class SyncResult(Struct):
    """The outcome of a sync, and of serving the shares after it."""

    report: SyncReport
    is_news: bool
    """Whether there is anything new to report. It is false when each current problem has been reported before."""
    shares: "ServeResult | None" = None
    shares_have_news: bool = False
    command_fault: Text = ""
    """A sentence on how the user's `on_problem` command failed, or an empty string if it did not fail."""


def sync(
    folders: Folders,
    progress: Progress,
    options: SyncOptions,
    alarm: Callable[[SyncResult], str],
    *,
    is_watched: bool,
    wait: float = 0,
) -> SyncResult:
    """Sync the sessions, serve this machine's shares, and run the user's `on_problem` command for a new problem.

    `alarm` returns the message for that command, or an empty string if nothing needs attention. `is_watched` says that
    somebody reads the output. `wait` is how many seconds to wait for another run to finish.
    """
    options = replace(options, around_split=partial(_keeping_shares, folders))
    report = run_engine(folders, progress, options, wait=wait)
    result = SyncResult(report, report.is_news)
    is_full_sync = not (options.dry_run or options.pull_only or options.only)
    # Serving pushes to the relays and takes time, so a sync that is limited in any way leaves it out.
    if names_in(folders.shares) and is_full_sync:
        from session_sync.share.owner.hosting import serve_after_sync

        # An error from serving is ignored: either the sync has reported the same error already, or another run is
        # serving the shares. While syncing is switched off, shares are served only to take ended ones down.
        with suppress(UserError):
            result.shares, result.shares_have_news = serve_after_sync(
                folders, is_watched=is_watched, is_unread=options.is_unread, only_ended=report.disabled
            )
    # "News" is anything that has not been reported before. A known problem does not run the command again.
    if result.shares_have_news:
        result.is_news = True
    if result.is_news and not options.dry_run and (message := alarm(result)):
        result.command_fault = run_problem_command(folders, message)
    return result


@contextmanager
def _keeping_shares(folders: Folders, session_id: str, other_side: str) -> Iterator[None]:
    """Let the session's shares follow a split. They show `other_side`, or else this machine's side."""
    from session_sync.machine.machine import Machine
    from session_sync.share.owner.decisions import follow_split, prepare_for_split

    shares = prepare_for_split(Machine(folders), session_id)
    yield
    follow_split(Machine(folders), shares, other_side)


def run_problem_command(folders: Folders, message: str) -> Text:
    """Run the user's `on_problem` command, if one is set. Return a sentence if it failed, or else an empty string.

    The message goes in an environment variable and on standard input. It is never put into the command line, where a
    shell could run parts of it.
    """
    from session_sync.local.settings import Settings
    from session_sync.system.processes import run_captured

    message = message[:_MAX_MESSAGE_LENGTH]
    with suppress(UserError):
        if command := Settings.load(folders).on_problem:
            finished = run_captured(
                command, _COMMAND_TIMEOUT_SECONDS, message, SESSION_SYNC_MESSAGE=shell.sanitize_for_variable(message)
            )
            if not finished:
                return tr("The on_problem command did not finish.")
            if finished.returncode:
                return tr("The on_problem command failed with status {status}.", status=finished.returncode)
    return ""
