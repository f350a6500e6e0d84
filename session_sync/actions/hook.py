"""Runs the syncs that the companion starts: a full sync after a turn, and a check for newer turns before a prompt."""

from collections.abc import Callable
from contextlib import suppress

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from session_sync.actions.sync import SyncResult, sync
from session_sync.engine.report import SyncOptions
from session_sync.errors.exceptions import BusyError
from session_sync.local.folders import Folders
from session_sync.model.sync_state import SyncState
from session_sync.model.work import Takeover
from session_sync.system.progress import silently

_WAIT_FOR_OTHER_RUN_SECONDS = 30


class PromptCheck(Struct, frozen=True, rename="camel"):
    """The answer that the companion gets before it lets a prompt run."""

    is_checked: bool
    """Whether the check for newer turns succeeded."""
    should_push: bool = False
    """Whether this machine has turns, removals or announcements that are still to be sent."""


def after_a_change(folders: Folders, alarm: Callable[[SyncResult], str]) -> None:
    """Run the sync that the companion starts after a session has changed. Nothing is printed.

    A problem is reported only through the user's `on_problem` command, and `alarm` returns the message for it.
    """
    from session_sync.local.settings import Settings

    # With `queues`, this run waits for a sync in progress. If another run is waiting already, this run gets `BusyError`
    # and can stop, because the waiting run will send this change too.
    with suppress(BusyError):
        nobody_gets_the_report = not Settings.load(folders).on_problem
        # With `is_unread`, a warning that is given only once is saved for a later sync, whose report somebody sees.
        options = SyncOptions(is_unread=nobody_gets_the_report, queues=True, is_hook=True)
        # `silently` shows no progress, and `is_watched=False` says that no person reads the output.
        sync(folders, silently, options, alarm, is_watched=False)


def before_a_prompt(folders: Folders) -> PromptCheck:
    """Receive newer turns. The companion then reads in its view which sessions should not take a prompt yet.

    This sync only receives, so the result also tells the companion whether anything is waiting to be sent.
    """
    options = SyncOptions(pull_only=True, is_unread=True, is_hook=True)  # No person sees this sync's report.
    report = sync(folders, silently, options, lambda _: "", is_watched=False, wait=_WAIT_FOR_OTHER_RUN_SECONDS).report
    # A session that is `leaving` has a removal that is still to be sent.
    has_unsent = any(view.state == SyncState.AHEAD or view.leaving for view in report.unsettled)
    return PromptCheck(is_checked=not report.error, should_push=has_unsent or report.has_unsent_announcement)


def record_takeover(folders: Folders, session_id: str, takeover_json: str) -> None:
    """Record that the user has gone on with a session, although another machine is at work in it.

    `takeover_json` is the `takeover` of the refusal that the user has seen.
    """
    from session_sync.machine.machine import Machine

    takeover = msgspec.json.decode(takeover_json, type=Takeover)
    with Machine(folders).editing_selection() as selection:
        selection.answers[session_id] = replace(selection.decisions_for(session_id), takeover=takeover)
