"""Carries out `resolve`, which ends a conflict or repairs a damaged log."""

from msgspec.structs import replace

from session_sync.engine.apply.keep_both import KeptSession, Resolution, cannot_resolve
from session_sync.engine.apply.repair import RepairResult, repair_log
from session_sync.engine.observe.observer import Observer
from session_sync.engine.plan.model import SessionObservation, SessionSkippedError
from session_sync.engine.plan.shared_work import split_made_elsewhere
from session_sync.engine.reconcile import reconcile_and_save
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.harness.format.event_types import KNOWN_TYPES
from session_sync.harness.format.history import Summary
from session_sync.harness.logs.log import LogChangedError
from session_sync.i18n.messages import Text, tr
from session_sync.machine.lookup import find_session
from session_sync.machine.machine import Machine
from session_sync.machine.sidebar import archive_session, release_locks
from session_sync.model.sync_state import KeptSide
from session_sync.share.owner.decisions import follow_split, prepare_for_split
from session_sync.system.locks import LockHeldError


def resolve(machine: Machine, text: str, keep: KeptSide | None) -> list[KeptSession] | RepairResult | KeptSide:
    """Resolve the conflict or damage in the session that `text` names. `keep` is the side that the user prefers.

    For a conflict, return a list: the session as the repository has it, then each side that became a session of its
    own. The list is empty if another machine has resolved the conflict already. For a damaged log, return how it was
    repaired. For a log that was edited in place and still has the same turns, return which version the next sync takes.
    """
    machine.settings.require_enabled()
    with machine.repository(wait=15) as repository:
        state = machine.load_state()
        session_id = find_session(machine, state, text)
        snapshot = repository.fetch()
        selection = reconcile_and_save(machine, state, snapshot)
        observer = Observer(machine, snapshot, state, selection)
        planner_input = observer.planner_input({session_id})
        [observation] = planner_input.observations
        has_diverged = any(pair.has_diverged for pair in observation.logs)
        # If the harness has the session open, ask it to close the session. If that may have worked, observe again.
        must_release = observation.locked and has_diverged
        reason_if_locked = release_locks(machine, observation.logs_here) if must_release else Code.NONE
        if reason_if_locked:
            planner_input = observer.planner_input({session_id})
        if side := _version_to_take(observation, keep):
            with machine.editing_selection() as selection:
                # Save the chosen version among the user's decisions (`answers`), so that the next sync applies it.
                selection.answers[session_id] = replace(selection.decisions_for(session_id), chosen=side)
            return side
        if split_made_elsewhere(observation):
            return []
        if keep is KeptSide.THEIRS and observation.work and not has_diverged:
            raise _session_open_error(Code.BUSY)  # This machine's side would be archived while it is at work.
        shares = prepare_for_split(machine, session_id) if has_diverged or keep else []
        try:
            if observation.damaged_log:
                return repair_log(machine, snapshot.logs, planner_input, observation)
            kept = Resolution(machine, snapshot, planner_input, planner_input.observations[0], keep).run()
        except (LockHeldError, LogChangedError):
            raise _session_open_error(reason_if_locked) from None
        except SessionSkippedError as refusal:
            raise cannot_resolve(_cause_of(refusal)) from None
        other_side = next(side.id for side in kept if side.goes_on) if keep is KeptSide.THEIRS else ""
        follow_split(machine.reloaded(), shares, other_side)
        return kept


def archive_losing_side(machine: Machine, sides: list[KeptSession]) -> tuple[KeptSession, bool]:
    """Archive the side of a resolved conflict that the user did not prefer.

    `sides` is the result of `resolve`: the original session, then the new one. Return the losing side, and whether the
    harness has archived it.
    """
    original, new = sides[0], sides[1]
    # A `successor` takes over the archived session's pin and its position in the sidebar.
    if new.goes_on:
        return original, archive_session(machine.reloaded(), original.id, successor=new.id)
    return new, archive_session(machine.reloaded(), new.id, successor=None)


def _session_open_error(reason: Code) -> UserError:
    """Return the error for a session whose lock is held. `reason` is why the web host could not release it."""
    message = tr("The harness has this session open, so nothing can be written to it.")
    if reason == Code.BUSY:
        message = tr("A turn or a background job is still running in this session. Nothing was changed.")
        remedy = tr("Wait for it to end, or stop it, and then choose again.")
    elif reason == Code.OPEN_ELSEWHERE:
        remedy = tr("An editor, a script or a headless run has it. Close it there, then run the same command again.")
    else:
        remedy = tr("Stop dsh web (closing the tab does not release it), then run the same command again.")
    return UserError(Code.SESSION_OPEN, message, remedy)


def _cause_of(refusal: SessionSkippedError) -> Text:
    """Return the clause that says why a session was skipped. For unknown events, the detail has only their types."""
    detail = refusal.status.detail
    if refusal.status.code == Code.UNKNOWN_EVENT:
        return tr("it has events that the harness here may not know ({event_types})", event_types=detail)
    return detail


def _version_to_take(observation: SessionObservation, keep: KeptSide | None) -> KeptSide | None:
    """Return which version should replace the other, if the logs differ only because one was edited in place.

    Such a *rewritten* log has the same turns on both sides, but different rows. Return None if the sides differ in
    their turns, or if taking that version would lose turns. `keep` is the user's choice. Without it, the local version
    is taken if it is a repair, and otherwise `UserError` asks the user to choose.
    """
    diverged = [pair for pair in observation.logs if pair.has_diverged]
    rewritten = [(pair.here, pair.there) for pair in diverged if pair.here and pair.there and pair.is_rewritten]
    # If even one of the session's logs differs in its turns, the session has a real conflict.
    if not rewritten or len(rewritten) < len(diverged):
        return None
    is_repaired = all(_is_repair_of(local, stored) for local, stored in rewritten)
    if not (keep or is_repaired):
        message = tr("This log was edited, here or elsewhere. Both versions have the same turns.")
        remedy = tr("Say which version is the right one, with --keep mine or --keep theirs.")
        raise UserError(Code.REWRITTEN, message, remedy)
    side = keep or KeptSide.MINE
    if any(_would_lose_turns(side, local, stored) for local, stored in rewritten):
        return None
    return side


def _is_repair_of(local: Summary, stored: Summary) -> bool:
    """Return whether the local log is a repair: it has lost some event types that make the stored log unreadable.

    `later_types` are the event types in a log that not every harness knows, and that a harness may not skip.
    """
    unreadable_here = local.later_types - KNOWN_TYPES
    unreadable_there = stored.later_types - KNOWN_TYPES
    return unreadable_here < unreadable_there


def _would_lose_turns(side: KeptSide, local: Summary, stored: Summary) -> bool:
    """Return whether keeping only that `side` of a log would lose turns, counting a turn that is still open here."""
    # THEIRS is the repository's version (`stored`). `end.turns` is a log's number of closed turns.
    if side is KeptSide.THEIRS:
        return stored.end.turns < local.end.turns or bool(local.tail.open_turn)
    return local.end.turns < stored.end.turns
