"""Describes a conflict: where the two lines part, and what each goes on with."""

from contextlib import suppress
from functools import partial

from session_sync.credentials import masked
from session_sync.engine.compare import Reader
from session_sync.engine.faults import SESSION_FAULTS
from session_sync.engine.plan.model import SessionPlan
from session_sync.engine.report import Branching, EventKind, SyncEvent
from session_sync.errors import Code
from session_sync.harness.format.history import Summary
from session_sync.harness.format.messages import first_prompt
from session_sync.local.state import Tracked
from session_sync.machine.machine import Machine
from session_sync.repo.layout import Place
from session_sync.repo.snapshot import Snapshot
from session_sync.standing import Standing

_LONGEST_QUOTE = 60


def new_conflict(machine: Machine, snapshot: Snapshot, plan: SessionPlan, before: Tracked | None) -> list[SyncEvent]:
    tracked = plan.tracked
    if not tracked or tracked.state != Standing.CONFLICT or (before and before.state == Standing.CONFLICT):
        return []
    if tracked.code == Code.SECRET or tracked.leaving:
        return []  # This side is not all saved, which the standing advice explains.
    place, pair = Place(plan.id, plan.key), next(pair for pair in plan.sighting.logs if pair.has_parted)
    assert pair.here and pair.there
    common = pair.here.history.cut_before(pair.shared).turns

    def side(host: str, log: Summary, read: Reader, rows: int) -> Branching:
        prompt = masked(first_prompt(read(pair.shared, rows)))[:_LONGEST_QUOTE]
        return Branching(host, log.end.turns - common, log.end.time, prompt)

    sides: tuple[Branching, ...] = ()
    with suppress(*SESSION_FAULTS):
        if log := machine.logs.find(pair.id):
            read_there = partial(snapshot.logs.rows, snapshot.logs.read(place.slot(pair.id)))
            sides = (
                side(machine.settings.host, pair.here, log.rows, pair.here.end.events),
                side(snapshot.last_pusher(place), pair.there, read_there, pair.there.end.events),
            )
    return [SyncEvent(EventKind.CONFLICT, plan.id, tracked.title, total=common, sides=sides)]
