"""The sessions that a command names."""

from msgspec import Struct

from session_sync.credentials import masked
from session_sync.machine.lookup import find_session
from session_sync.machine.machine import Machine


class Picked(Struct, frozen=True):
    id: str
    label: str
    title: str
    folder: str = ""
    is_change: bool = True


def find_picked(machine: Machine, texts: list[str]) -> list[Picked]:
    machine.require_remote()
    state, selection = machine.load_state(), machine.load_selection()
    labels, picked = machine.labels(state), []
    with machine.catalog() as catalog:
        for session_id in dict.fromkeys(find_session(machine, state, text) for text in texts):
            tracked = state.sessions.get(session_id)
            file = None if tracked else machine.home.find(session_id)
            title = tracked.title if tracked else masked(catalog.describe(file).title) if file else ""
            picked.append(Picked(session_id, labels.of(session_id), title, is_change=selection.has(session_id)))
    return picked
