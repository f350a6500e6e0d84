"""Looks up and describes the sessions that a command's arguments name."""

from msgspec import Struct

from session_sync.harness.logs.catalog import Catalog
from session_sync.local.state import State
from session_sync.machine.lookup import find_session
from session_sync.machine.machine import Machine
from session_sync.security.credentials import mask_secrets


class NamedSession(Struct, frozen=True):
    """A session that a command acts on, with what is needed to name it in the output."""

    id: str
    label: str
    title: str
    folder: str = ""
    """The session's folder. It is filled in only for a local session that has not been synced yet."""
    is_change: bool = True
    """Whether the command applies: for `add`, that the session was not selected, and otherwise that it is synced."""


def find_named_sessions(machine: Machine, texts: list[str]) -> list[NamedSession]:
    """Return the sessions that `texts` name, with `is_change` set for those that are being synced."""
    machine.require_remote()
    state = machine.load_state()
    selection = machine.load_selection()
    ids = [find_session(machine, state, text) for text in texts]
    is_synced = {session_id: selection.record_of(session_id).state.is_stored for session_id in ids}
    with machine.catalog() as catalog:
        return describe_sessions(machine, state, catalog, is_synced)


def describe_sessions(machine: Machine, state: State, catalog: Catalog, changes: dict[str, bool]) -> list[NamedSession]:
    """Return a `NamedSession` for each entry of `changes`, which maps session ids to their `is_change`."""
    labels = machine.labels(state)
    sessions = []
    for session_id, is_change in changes.items():
        title = folder = ""
        if sync_base := state.sessions.get(session_id):
            title = sync_base.title
        elif file := machine.home.find(session_id):
            description = catalog.describe(file)
            title = mask_secrets(description.title)
            folder = description.cwd
        sessions.append(NamedSession(session_id, labels.of(session_id), title, folder, is_change))
    return sessions
