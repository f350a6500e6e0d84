"""What becomes of the selection when the branch is new to this machine, or has been emptied."""

from contextlib import suppress

from session_sync import clock
from session_sync.engine.machine import Machine
from session_sync.errors import Malformed, Problem
from session_sync.git.branch import Branch
from session_sync.local.selection import Edit, Selection
from session_sync.local.state import State
from session_sync.repo.roster import Roster


def target_of(branch: Branch) -> str:
    return f"{branch.address.text}#{branch.name}"


def meet_branch(
    machine: Machine, target: str, roster: Roster, selection: Selection, state: State, *, refill: bool
) -> None:
    """Adjusts `selection` and `state` in place. Only `refill` may fill a branch that we knew as full."""
    is_new = selection.remote != target
    if not (roster.exists or is_new or refill) and selection.sessions:
        raise Problem(
            "branch-emptied",
            f"The branch has vanished or lost its files; it used to hold {len(selection.sessions)} of your sessions.",
            "If the address is right, fill it again from this machine: session-sync init",
        )
    if not roster.exists and (is_new or refill):
        # Only what is selected now goes there, never the old repository's history.
        for session_id in selection.sessions - selection.edits.keys():
            created_at = _created_at(machine, state, session_id)
            selection.edits[session_id] = Edit(action="add", at=clock.now(), created_at=created_at)
        selection.sessions = set()
    if is_new or not roster.exists:
        for edit in selection.edits.values():
            edit.basis = None
        # Their marks are not there, which must not pass for another machine's unarchiving.
        state.sessions = {each: tracked for each, tracked in state.sessions.items() if tracked.state != "archived"}
    selection.remote = target
    if (state.remote, state.home) != (target, str(machine.home.path)):
        if state.home != str(machine.home.path):
            state.sessions = {}
        for tracked in state.sessions.values():
            tracked.version, tracked.title_seen = "", None
        state.remote, state.home, state.links, state.unrecorded = target, str(machine.home.path), {}, {}


def _created_at(machine: Machine, state: State, session_id: str) -> int | None:
    if tracked := state.sessions.get(session_id):
        return tracked.created_at
    with suppress(Malformed):
        if log := machine.logs.find(session_id):
            return log.summary.header.created_at
    return None
