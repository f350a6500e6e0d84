"""Erasing a branch's history after a removal. A purge belongs to the remote and branch that it was asked of."""

from contextlib import suppress

from msgspec import Struct

from session_sync.engine.cleanup import clean_up
from session_sync.engine.machine import Machine
from session_sync.engine.observe import Observer
from session_sync.engine.overview import refused_purge
from session_sync.engine.run import exclusive_run, readable_errors
from session_sync.engine.transfers import turns_only_there
from session_sync.errors import Problem
from session_sync.git.branch import Branch
from session_sync.git.faults import PushRejected
from session_sync.git.tree import Tree
from session_sync.local.selection import Selection, editing_selection
from session_sync.local.state import State
from session_sync.repo.artifact import Artifacts
from session_sync.repo.roster import read_roster

_WAIT_FOR_OTHER_RUN_SECONDS = 3


class Loss(Struct, frozen=True):
    """What the repository has of a session, and this machine does not."""

    turns: int | None
    """None if they cannot be counted."""
    copies: tuple[str, ...] = ()


def losses_of(machine: Machine, session_ids: list[str]) -> dict[str, Loss] | None:
    """None if the repository cannot be asked now."""
    with suppress(Problem), exclusive_run(machine.folders, wait=_WAIT_FOR_OTHER_RUN_SECONDS), readable_errors():
        machine.settings.require_enabled()
        with machine.open_branch() as branch:
            artifacts = Artifacts(Tree(branch, branch.fetch()), machine.folders.cache / "artifacts")
            roster = read_roster(artifacts.tree)
            observer = Observer(machine, artifacts, roster, machine.load_state())
            seen = [observer.sight(each) for each in session_ids if roster.selected(each)]
        copies = {each.id: each.copies if each.fault else tuple(each.lone_copies.values()) for each in seen}
        return {each.id: Loss(turns_only_there(each), copies[each.id]) for each in seen}
    return None


def is_due(selection: Selection, target: str) -> bool:
    """Not before its removals are published, or the cut would keep them."""
    return target in selection.purges and not any(edit.purge == target for edit in selection.edits.values())


def purge(machine: Machine, branch: Branch, state: State) -> bool:
    """Tells whether any commit was dropped. Only the first refusal is raised."""
    try:
        dropped = clean_up(machine, branch, state, keep=1)
    except PushRejected as refusal:
        with editing_selection(machine.folders) as selection:
            is_news = selection.purges.get(machine.target) == ""
            if machine.target in selection.purges:
                selection.purges[machine.target] = refusal.message
        if is_news:
            trouble = refused_purge(refusal.message)
            raise Problem(trouble.code, trouble.message, trouble.remedy) from None
        return False
    with editing_selection(machine.folders) as selection:
        if is_due(selection, machine.target):
            del selection.purges[machine.target]
    return dropped


def cancel_purges(machine: Machine) -> list[str]:
    with editing_selection(machine.folders) as selection:
        cancelled, selection.purges = list(selection.purges), {}
        for edit in selection.edits.values():
            edit.purge = ""
    return cancelled
