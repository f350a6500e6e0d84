"""Ends a conflict, or repairs a damaged log."""

from msgspec.structs import replace

from session_sync.engine.apply.keep_both import KeptSession, Resolution, cannot_resolve
from session_sync.engine.apply.repair import RepairResult, repair_log
from session_sync.engine.observe.observer import Observer
from session_sync.engine.plan.model import SessionObservation, SessionSkippedError
from session_sync.engine.reconcile import reconcile_and_save
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.harness.format.event_types import KNOWN_TYPES
from session_sync.harness.logs.log import LogChangedError
from session_sync.machine.lookup import find_session
from session_sync.machine.machine import Machine
from session_sync.machine.sidebar import archive_session, release_locks
from session_sync.model.sync_state import KeptSide
from session_sync.share.owner.decisions import shares_of, switch_to_other_turns
from session_sync.share.owner.source import follow_source
from session_sync.system.locks import LockHeldError


def resolve(machine: Machine, text: str, keep: KeptSide | None) -> list[KeptSession] | RepairResult | KeptSide:
    """The session as the repository has it, then each line that became a session of its own.

    Or how a damaged log was repaired, or which version of a rewritten one the next sync takes.
    """
    machine.settings.require_enabled()
    with machine.repository(wait=15) as repository:
        state = machine.load_state()
        session_id = find_session(machine, state, text)
        snapshot = repository.fetch()
        look = Observer(machine, snapshot, state, reconcile_and_save(machine, state, snapshot)).planner_input
        planner_input = look({session_id})
        [observation] = planner_input.observations
        has_parted = any(pair.has_parted for pair in observation.logs)
        if observation.locked and has_parted and release_locks(machine, observation.logs_here):
            planner_input = look({session_id})
        if side := _version_to_take(observation, keep):
            with machine.editing_selection() as selection:
                selection.answers[session_id] = replace(selection.answers_for(session_id), chosen=side)
            return side
        shares = shares_of(machine.folders, {session_id}) if has_parted else []
        for file in shares:
            follow_source(machine, file)  # From this, each share finds this machine's turns under their new id.
        try:
            if observation.damaged_log:
                return repair_log(machine, snapshot.logs, planner_input, observation)
            kept = Resolution(machine, snapshot, planner_input, planner_input.observations[0], keep).run()
        except (LockHeldError, LogChangedError):
            message = "The harness has this session open, so nothing can be written to it."
            remedy = "Stop dsh web (closing the tab does not release it), then run the same command again."
            raise UserError(Code.SESSION_OPEN, message, remedy) from None
        except SessionSkippedError as refusal:
            raise cannot_resolve(refusal.status.detail) from None
        for file in shares:
            if keep is KeptSide.THEIRS:
                switch_to_other_turns(file, session_id)
            follow_source(machine.reloaded(), file)
        return kept


def archive_the_other(machine: Machine, kept: list[KeptSession], keep: KeptSide) -> tuple[KeptSession, bool]:
    """Return the side that was not chosen, and whether the harness has archived it."""
    loser, successor = (kept[0], kept[1].id) if keep is KeptSide.MINE else (kept[1], None)
    return loser, archive_session(machine.reloaded(), loser.id, successor)


def _version_to_take(observation: SessionObservation, keep: KeptSide | None) -> KeptSide | None:
    """None if the lines differ in their turns, or if taking that version would lose some."""
    parted = [pair for pair in observation.logs if pair.has_parted]
    logs = [(pair.here, pair.there) for pair in parted if pair.here and pair.there and pair.is_rewritten]
    if not logs or len(logs) < len(parted):
        return None
    is_repaired = all(here.later_types - KNOWN_TYPES < there.later_types - KNOWN_TYPES for here, there in logs)
    if not (keep or is_repaired):
        remedy = "Say which version is the right one, with --keep mine or --keep theirs."
        raise UserError(Code.REWRITTEN, "This log was edited, here or elsewhere, and has the same turns.", remedy)
    if keep is KeptSide.THEIRS:
        return (
            keep if all(there.end.turns >= here.end.turns and not here.tail.open_turn for here, there in logs) else None
        )
    return KeptSide.MINE if all(here.end.turns >= there.end.turns for here, there in logs) else None
