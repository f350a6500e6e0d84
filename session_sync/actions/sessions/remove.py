"""Records a removal for the next cycle to publish, and works out what a purge would erase."""

from contextlib import suppress

from msgspec import Struct

from session_sync import clock
from session_sync.actions.sessions.picked import Picked
from session_sync.engine.observe.observer import Observer
from session_sync.engine.plan.transfers import turns_only_there
from session_sync.errors import Problem
from session_sync.local.selection import Edit, editing_selection
from session_sync.machine.lookup import local_sessions
from session_sync.machine.machine import Machine


class Loss(Struct, frozen=True):
    """What the repository has of a session, and this machine does not."""

    turns: int | None
    """None if they cannot be counted."""
    copies: tuple[str, ...] = ()


def record_removal(machine: Machine, picked: list[Picked], *, purge: bool) -> None:
    with editing_selection(machine.folders) as selection:
        target = machine.target if purge else ""
        for each in picked:
            # Removing again must not take back a purge that is waiting.
            asked = edit.purge if (edit := selection.edits.get(each.id)) else ""
            selection.edits[each.id] = Edit(action="remove", at=clock.now(), purge=target or asked)
        selection.kept_out |= {each.id for each in picked}
        selection.purges |= {target: ""} if purge else {}


def selected_relatives(machine: Machine, picked: list[Picked]) -> list[str]:
    """The labels of selected sessions that have rows of these: forks, sources, and copies from `resolve`."""
    selection, labels = machine.load_selection(), machine.labels(machine.load_state())
    headers = [each.description.header for each in local_sessions(machine) if each.description.header]
    ids = {each.id for each in picked}
    births = {header.created_at for header in headers if header.id in ids}
    sources = {header.parent_session for header in headers if header.id in ids}
    related = [
        each for each in headers if each.parent_session in ids or each.id in sources or each.created_at in births
    ]
    return [labels.of(each.id) for each in related if selection.has(each.id)]


def losses_of(machine: Machine, session_ids: list[str]) -> dict[str, Loss] | None:
    """None if the repository cannot be asked now."""
    with suppress(Problem), machine.repository(wait=3) as repository:
        machine.settings.require_enabled()
        snapshot = repository.fetch()
        observer = Observer(machine, snapshot, machine.load_state())
        seen = [observer.sight(each) for each in session_ids if snapshot.roster.selected(each)]
        copies = {each.id: each.copies if each.fault else tuple(each.lone_copies.values()) for each in seen}
        return {each.id: Loss(turns_only_there(each), copies[each.id]) for each in seen}
    return None
