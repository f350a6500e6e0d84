"""Ends a conflict, or repairs a damaged log."""

from functools import partial

from session_sync.engine.apply.keep_both import Kept, Resolution, cannot_resolve
from session_sync.engine.apply.salvage import Salvaged, salvage
from session_sync.engine.observe import Observer
from session_sync.engine.plan.model import Refused
from session_sync.errors import Code, Problem
from session_sync.harness.logs.log import LogChanged
from session_sync.machine.lookup import find_session
from session_sync.machine.machine import Machine
from session_sync.machine.same_home import meet_home
from session_sync.machine.sidebar import release_locks
from session_sync.system.locks import LockHeld


def resolve(machine: Machine, text: str) -> list[Kept] | Salvaged:
    """The session as the repository has it, then each line that became a session of its own. Or a repair."""
    machine.settings.require_enabled()
    with machine.repository(wait=3) as repository:
        state = machine.load_state()
        session_id = find_session(machine, state, text)
        meet_home(machine, state)
        snapshot = repository.fetch()
        look = partial(Observer(machine, snapshot, state, machine.registry()).world, machine.load_selection())
        world = look({session_id})
        [sighting] = world.sightings
        has_parted = any(pair.has_parted for pair in sighting.logs)
        if sighting.locked and has_parted and release_locks(machine, sighting.logs_here):
            world = look({session_id})
        try:
            if sighting.damaged_log:
                return salvage(machine, snapshot.logs, world, sighting)
            kept = Resolution(machine, snapshot, world, world.sightings[0]).run()
        except (LockHeld, LogChanged):
            message = "The harness has this session open, so nothing can be written to it."
            remedy = "Stop dsh web (closing the tab does not release it), then run the same command again."
            raise Problem(Code.SESSION_OPEN, message, remedy) from None
        except Refused as refusal:
            raise cannot_resolve(refusal.verdict.detail) from None
        machine.save_state(state)
        return kept
