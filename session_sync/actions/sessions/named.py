"""The sessions that a command names."""

from msgspec import Struct

from session_sync.harness.logs.catalog import Catalog
from session_sync.local.state import State
from session_sync.machine.lookup import find_session
from session_sync.machine.machine import Machine
from session_sync.security.credentials import masked


class Picked(Struct, frozen=True):
    id: str
    label: str
    title: str
    folder: str = ""
    is_change: bool = True


def find_picked(machine: Machine, texts: list[str]) -> list[Picked]:
    machine.require_remote()
    state, selection = machine.load_state(), machine.load_selection()
    ids = [find_session(machine, state, text) for text in texts]
    with machine.catalog() as catalog:
        return described(machine, state, catalog, {each: selection.record_of(each).state.is_stored for each in ids})


def described(machine: Machine, state: State, catalog: Catalog, changes: dict[str, bool]) -> list[Picked]:
    labels, picked = machine.labels(state), []
    for session_id, is_change in changes.items():
        tracked = state.sessions.get(session_id)
        file = None if tracked else machine.home.find(session_id)
        found = catalog.describe(file) if file else None
        title = tracked.title if tracked else masked(found.title) if found else ""
        picked.append(Picked(session_id, labels.of(session_id), title, found.cwd if found else "", is_change))
    return picked
