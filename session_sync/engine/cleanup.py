"""Cuts the repository's history, on demand or when it is due."""

from datetime import UTC, datetime

from session_sync.engine.machine import Machine
from session_sync.git.branch import Branch, retrying_races
from session_sync.git.tree import Tree
from session_sync.local.state import State
from session_sync.repo.roster import read_roster


def clean_up(machine: Machine, branch: Branch, state: State, keep: int) -> bool:
    """Tells whether any commit was dropped. The newest files are never touched."""

    machine.settings.require_enabled()
    branch.vet = None  # A cut sends nothing new.

    def attempt(_: int) -> bool:
        tip = branch.fetch()
        # Reading the roster refuses a branch that is somebody's project.
        return bool(tip and read_roster(Tree(branch, tip)).exists and branch.truncate(tip, keep))

    dropped = retrying_races(branch, attempt)
    state.last_cleanup = datetime.now(UTC)
    state.save(machine.folders.state_file)
    return dropped


def next_cleanup(machine: Machine, state: State) -> float | None:
    """When one is due, in seconds since the epoch."""
    cleanup = machine.settings.cleanup
    if not cleanup.enabled:
        return None
    last = state.last_cleanup.timestamp() if state.last_cleanup else 0
    return last + cleanup.period_hours * 3600
