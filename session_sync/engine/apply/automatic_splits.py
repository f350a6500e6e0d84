"""Makes the splits that need no word from the user, before a sync transfers anything."""

from msgspec.structs import replace

from session_sync.engine.apply.keep_both import Resolution
from session_sync.engine.attempt import Attempt, begin_attempt
from session_sync.engine.plan.model import SessionSkippedError
from session_sync.engine.report import SyncOptions
from session_sync.errors.exceptions import RecoverableError, UserError
from session_sync.local.state import State
from session_sync.machine.machine import Machine


def make_automatic_splits(machine: Machine, state: State, attempt: Attempt, options: SyncOptions) -> Attempt:
    """Make each planned split, and return an attempt that is planned anew if any split was made."""
    has_split = False
    for plan in attempt.plan.sessions:
        if not plan.split:
            continue
        try:
            resolution = Resolution(
                machine, attempt.snapshot, attempt.planner_input, plan.observation, plan.split.keep, plan.split
            )
            resolution.run()
        except (RecoverableError, SessionSkippedError, UserError, OSError):
            # The session may be locked, for example. Its plan then shows it as waiting or in conflict, and keeps its
            # turns safe. The next sync tries again.
            continue
        has_split = True
        if sync_base := state.sessions.get(plan.id):
            state.sessions[plan.id] = replace(sync_base, taken_over=None)
    if not has_split:
        return attempt
    replanned = begin_attempt(machine, state, attempt.snapshot, options)
    return replace(replanned, reasons_still_locked=attempt.reasons_still_locked)
