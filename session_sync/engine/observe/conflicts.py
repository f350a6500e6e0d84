"""Describes a conflict: what each of the two lines goes on with."""

from functools import partial

from session_sync.engine.observe.compare import Reader
from session_sync.engine.plan.model import Sighting
from session_sync.harness.format.history import Summary
from session_sync.harness.format.messages import first_prompt
from session_sync.machine.machine import Machine
from session_sync.model.sync_state import Branching
from session_sync.repo.layout import Place
from session_sync.repo.snapshot import Snapshot
from session_sync.security.credentials import masked

_LONGEST_QUOTE = 60


def sides_of(machine: Machine, snapshot: Snapshot, sighting: Sighting, place: Place) -> tuple[Branching, ...]:
    pair = next(pair for pair in sighting.logs if pair.has_parted)
    if not (pair.here and pair.there and (log := machine.logs.find(pair.id))):
        return ()
    common = pair.here.history.cut_before(pair.shared).turns

    def side(host: str, log: Summary, read: Reader) -> Branching:
        prompt = masked(first_prompt(read(pair.shared, log.end.events)))[:_LONGEST_QUOTE]
        return Branching(host, log.end.turns - common, log.end.time, prompt, common)

    read_there = partial(snapshot.logs.rows, snapshot.logs.read(place.slot(pair.id)))
    return side(machine.settings.host, pair.here, log.rows), side(snapshot.last_pusher(place), pair.there, read_there)
