"""What the companion starts: a sync after a turn, and a look for newer turns before one."""

from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct

from session_sync.actions.sync import SyncResult, sync
from session_sync.engine.report import SessionView, SyncOptions
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import BusyError
from session_sync.local.folders import Folders
from session_sync.model.sync_state import SyncState
from session_sync.system.progress import silently

_WAIT_FOR_OTHER_RUN_SECONDS = 30


class PromptCheck(Struct, frozen=True, rename="camel"):
    is_checked: bool
    refusals: dict[str, str] = {}
    """The sessions in which a prompt is refused, once for each value that they get here."""
    should_push: bool = False


def after_a_change(folders: Folders, alarm: Callable[[SyncResult], str]) -> None:
    """Only the user's `on_problem` command hears of this run."""
    from session_sync.local.settings import Settings

    with suppress(BusyError):  # Another is waiting already.
        options = SyncOptions(is_unread=not Settings.load(folders).on_problem, queues=True)
        sync(folders, silently, options, alarm, is_watched=False)


def before_a_prompt(folders: Folders) -> PromptCheck:
    options = SyncOptions(pull_only=True, is_unread=True)
    report = sync(folders, silently, options, lambda _: "", is_watched=False, wait=_WAIT_FOR_OTHER_RUN_SECONDS).report
    refusals = {view.id: f"{view.state} {view.turns_there}" for view in report.unsettled if _lacks_turns(view)}
    has_unsent = any(view.state == SyncState.AHEAD or view.leaving for view in report.unsettled)
    return PromptCheck(not report.error, refusals, has_unsent)


def _lacks_turns(view: SessionView) -> bool:
    if view.state in (SyncState.BLOCKED, SyncState.CONFLICT) or view.code == Code.HELD_ELSEWHERE:
        return True
    return view.turns_there > view.turns_here
