"""Describes a conflict: what each of the two lines goes on with."""

from functools import partial

from session_sync.engine.observe.compare import Reader
from session_sync.engine.plan.model import SessionObservation
from session_sync.harness.format.history import Summary
from session_sync.harness.format.messages import first_prompt
from session_sync.machine.machine import Machine
from session_sync.model.sync_state import ConflictSide
from session_sync.repo.layout import SessionPaths
from session_sync.repo.snapshot import Snapshot
from session_sync.security.credentials import mask_secrets

_LONGEST_QUOTE = 60


def sides_of(
    machine: Machine, snapshot: Snapshot, observation: SessionObservation, place: SessionPaths
) -> tuple[ConflictSide, ...]:
    pair = next(pair for pair in observation.logs if pair.has_parted)
    if not (pair.here and pair.there and (log := machine.logs.find(pair.id))):
        return ()
    common = pair.here.history.boundary_before(pair.shared).turns

    def side(host: str, log: Summary, read: Reader) -> ConflictSide:
        prompt = mask_secrets(first_prompt(read(pair.shared, log.end.events)))[:_LONGEST_QUOTE]
        return ConflictSide(host, log.end.turns - common, log.end.time, prompt, common)

    read_there = partial(snapshot.logs.rows, snapshot.logs.read(place.slot(pair.id)))
    return side(machine.settings.host, pair.here, log.rows), side(snapshot.last_pusher(place), pair.there, read_there)
