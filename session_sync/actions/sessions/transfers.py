"""Lists when each machine has sent or received a session."""

from session_sync.engine.apply.send import new_transfer
from session_sync.machine.machine import Machine
from session_sync.repo.documents import Transfer


def transfers_of(machine: Machine, session_id: str) -> list[Transfer]:
    """Return the session's transfers as of the last sync, the newest first. Nothing is fetched."""
    with machine.repository() as repository:
        # `known_tip` is the newest commit that can be read without connecting, or None if there is none.
        snapshot = repository.at(repository.branch.known_tip())
        paths = snapshot.repo_index.stored_paths(session_id)
        transfers = snapshot.transfers(paths) if paths else []
        state = machine.load_state()
    # A sync that only receives leaves its receipt for the next push.
    if rows := state.unrecorded.get(session_id):
        transfers = [*transfers, new_transfer(machine, "pull", rows, state.pulled_at.get(session_id))]
    return sorted(transfers, key=lambda transfer: transfer.at)[::-1]
