"""Makes the splits that need no word from the user, before a sync transfers anything."""

from msgspec.structs import replace

from session_sync.engine.apply.keep_both import KeptSession, Resolution
from session_sync.engine.attempt import Attempt, begin_attempt
from session_sync.engine.plan.model import AutomaticSplit, SessionPlan, SessionSkippedError
from session_sync.engine.report import SyncOptions
from session_sync.errors.exceptions import RecoverableError, UserError
from session_sync.harness.home.registry import HostRequest
from session_sync.local.state import State
from session_sync.machine.machine import Machine
from session_sync.machine.sidebar import update_sidebar
from session_sync.model.sync_state import KeptSide


def make_automatic_splits(machine: Machine, state: State, attempt: Attempt, options: SyncOptions) -> Attempt:
    """Make each planned split, and return an attempt that is planned anew if any split was made."""
    new_ids = []
    for plan in attempt.plan.sessions:
        if not plan.split:
            continue
        try:
            new_ids.append(_split(machine, attempt, plan, plan.split, options).id)
        except (RecoverableError, SessionSkippedError, UserError, OSError):
            # The session may be locked, for example. Its plan then shows it as waiting or in conflict, and keeps its
            # turns safe. The next sync tries again.
            continue
        if sync_base := state.sessions.get(plan.id):
            state.sessions[plan.id] = replace(sync_base, taken_over=None)
    if not new_ids:
        return attempt
    if attempt.only:
        # A title that named one session before the split may now match both.
        options = replace(options, only=(*attempt.only, *filter(machine.load_selection().is_selected, new_ids)))
    replanned = begin_attempt(machine, state, attempt.snapshot, options)
    return replace(replanned, reasons_still_locked=attempt.reasons_still_locked)


def _split(
    machine: Machine, attempt: Attempt, plan: SessionPlan, split: AutomaticSplit, options: SyncOptions
) -> KeptSession:
    """Make this machine's side a session of its own, and return that session."""
    resolution = Resolution(machine, attempt.snapshot, attempt.planner_input, plan.observation, split.keep, split)
    with options.around_split(plan.id, plan.id if split.keep is KeptSide.THEIRS else ""):
        _, new_session = resolution.run()
    if new_session.goes_on:
        update_sidebar(machine, {}, [HostRequest("succeed", new_session.id, plan.id)])
    return new_session
