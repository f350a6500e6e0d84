"""Describes what a session's plan does, for the report of a real run or a dry one."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Literal

from session_sync.credentials import masked
from session_sync.engine.compare import Reader
from session_sync.engine.machine import Machine
from session_sync.engine.model import List, Receive, Retitle, Send, SendFiles, SessionPlan, Unlist, World
from session_sync.engine.observe import SESSION_FAULTS
from session_sync.engine.records import holders
from session_sync.engine.report import Branching, Event
from session_sync.harness.history import Summary
from session_sync.harness.messages import first_prompt
from session_sync.local.state import Tracked
from session_sync.repo.artifact import Artifacts
from session_sync.repo.documents import read_records
from session_sync.repo.layout import Place

_LONGEST_QUOTE = 60


def local_events(artifacts: Artifacts, world: World, plan: SessionPlan, after: Tracked | None) -> Iterator[Event]:
    """What happens here, whether or not the push succeeds. `after` is None in a dry run."""
    before = world.tracked.get(plan.id)
    root = plan.sighting.logs[0] if plan.sighting.logs else None
    turns_here = root.here.end.turns if root and root.here else 0
    if plan.was_dropped and before:
        unsent = max(turns_here - before.turns_there, 0) if before.state != "conflict" else turns_here
        roster = world.roster
        unasked = not any(
            plan.id in each for each in (roster.removed, roster.archived, roster.vouchers, world.recalled)
        )
        kind: Literal["archived", "dropped"] = "archived" if plan.id in roster.archived else "dropped"
        yield Event(kind, plan.id, before.title, turns=unsent, unasked=unasked)
    if not (tracked := after or plan.tracked):
        return
    receives = [action for action in plan.actions if isinstance(action, Receive)]
    if receives and root:
        total = None if root.unread and not after else tracked.turns_there
        turns = None if total is None else total - turns_here
        if turns != 0 or not root.here or receives[0].log != plan.id:
            folder = "" if root.here else receives[-1].folder
            host = last_pusher(artifacts, Place(plan.id, plan.key))
            yield Event("received", plan.id, tracked.title, turns=turns, total=total, host=host, path=folder)
    elif any(isinstance(action, Retitle) for action in plan.actions):
        yield Event("renamed", plan.id, tracked.title)


def published_events(machine: Machine, artifacts: Artifacts, world: World, plan: SessionPlan) -> Iterator[Event]:
    """What the push does."""
    before, title = world.tracked.get(plan.id), plan.tracked.title if plan.tracked else ""
    sends = [action for action in plan.actions if isinstance(action, Send)]
    files = sum(len(action.files) for action in plan.actions if isinstance(action, SendFiles))
    for action in plan.actions:
        if (
            isinstance(action, Unlist)
            and plan.tracked
            and (world.roster.selected(plan.id) or not action.removal.archived)
        ):
            hosts, behind = holders(machine, read_records(artifacts.tree, Place(plan.id, action.key).records))
            kind: Literal["archived", "removed"] = "archived" if action.removal.archived else "removed"
            yield Event(kind, plan.id, title, holders=hosts, behind=behind, again=plan.is_repair)
        elif isinstance(action, List) and plan.id in world.roster.archived and not plan.is_repair:
            yield Event("unarchived", plan.id, title)
        elif isinstance(action, List) and not sends and world.roster.selected(plan.id):
            yield Event("renamed", plan.id, title)
    if plan.tracked and plan.tracked.state == "conflict":
        # With a secret in it, this side is not all saved, which the standing advice explains.
        if (not before or before.state != "conflict") and plan.tracked.code != "secret" and not plan.tracked.leaving:
            yield _conflict(machine, artifacts, plan)
    elif plan.tracked and (sends or files):
        here = plan.sighting.logs[0].here
        total = next((send.stop.turns for send in sends if send.log == plan.id), plan.tracked.turns_there)
        running = bool(here and here.tail.open_turn)
        turns = total - plan.tracked.turns_there
        yield Event(
            "sent", plan.id, title, turns=turns, total=total, files=files, running=running, again=plan.is_repair
        )


def last_pusher(artifacts: Artifacts, place: Place) -> str:
    pushes = [record for record in read_records(artifacts.tree, place.records) if record.direction == "push"]
    return max(pushes, key=lambda record: record.events).host if pushes else ""


def _conflict(machine: Machine, artifacts: Artifacts, plan: SessionPlan) -> Event:
    assert plan.tracked
    place, pair = Place(plan.id, plan.key), next(pair for pair in plan.sighting.logs if pair.has_parted)
    assert pair.here and pair.there
    common = pair.here.history.cut_before(pair.shared).turns

    def side(host: str, log: Summary, read: Reader, rows: int) -> Branching:
        prompt = masked(first_prompt(read(pair.shared, rows)))[:_LONGEST_QUOTE]
        return Branching(host, log.end.turns - common, log.end.time, prompt)

    sides: tuple[Branching, ...] = ()
    with suppress(*SESSION_FAULTS):
        if log := machine.logs.find(pair.id):
            read_there = partial(artifacts.rows, artifacts.read(place.slot(pair.id)))
            sides = (
                side(machine.settings.host, pair.here, log.rows, pair.here.end.events),
                side(last_pusher(artifacts, place), pair.there, read_there, pair.there.end.events),
            )
    return Event("conflict", plan.id, plan.tracked.title, total=common, sides=sides)
