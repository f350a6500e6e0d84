"""The sessions that a command names."""

from msgspec import Struct

from session_sync.harness.logs.catalog import Catalog
from session_sync.local.state import State
from session_sync.machine.lookup import find_session
from session_sync.machine.machine import Machine
from session_sync.security.credentials import mask_secrets


class NamedSession(Struct, frozen=True):
    id: str
    label: str
    title: str
    folder: str = ""
    is_change: bool = True


def find_picked(machine: Machine, texts: list[str]) -> list[NamedSession]:
    machine.require_remote()
    state, selection = machine.load_state(), machine.load_selection()
    ids = [find_session(machine, state, text) for text in texts]
    with machine.catalog() as catalog:
        return described(machine, state, catalog, {each: selection.record_of(each).state.is_stored for each in ids})


def described(machine: Machine, state: State, catalog: Catalog, changes: dict[str, bool]) -> list[NamedSession]:
    labels, picked = machine.labels(state), []
    for session_id, is_change in changes.items():
        sync_base = state.sessions.get(session_id)
        file = None if sync_base else machine.home.find(session_id)
        found = catalog.describe(file) if file else None
        title = sync_base.title if sync_base else mask_secrets(found.title) if found else ""
        picked.append(NamedSession(session_id, labels.of(session_id), title, found.cwd if found else "", is_change))
    return picked
