"""Cuts the repository's history: on demand, when it is due, or for a purge, which belongs to one remote and branch."""

import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from session_sync import words
from session_sync.codes import Code
from session_sync.engine.report import Report
from session_sync.errors import Problem, Trouble
from session_sync.git.faults import PushRejected
from session_sync.local.selection import Selection, editing_selection
from session_sync.local.state import State
from session_sync.machine.machine import Machine

_GIVE_UP = "To give that up: session-sync cleanup --cancel-purge"


if TYPE_CHECKING:
    from session_sync.repo.repository import Repository


def clean_up(machine: Machine, repository: "Repository", state: State, keep: int) -> bool:
    """Tells whether any commit was dropped."""
    machine.settings.require_enabled()
    dropped = repository.cut(keep)
    state.last_cleanup = datetime.now(UTC)
    machine.save_state(state)
    if repository.branch.unpruned:
        raise repository.branch.unpruned
    return dropped


def next_cleanup(machine: Machine, state: State) -> float | None:
    """When one is due, in seconds since the epoch."""
    cleanup = machine.settings.cleanup
    if not cleanup.enabled:
        return None
    last = state.last_cleanup.timestamp() if state.last_cleanup else 0
    return last + cleanup.period_hours * 3600


def is_cut_due(machine: Machine, state: State, selection: Selection) -> bool:
    due = next_cleanup(machine, state)
    return machine.target in selection.purges or (due is not None and due <= time.time())


def cut_after_sync(machine: Machine, repository: "Repository", state: State, report: Report) -> None:
    selection = machine.load_selection()
    try:
        if _is_purge_due(selection, machine.target):
            report.cleaned_up = _purge(machine, repository, state)
            if repository.branch.is_kept_by_others:
                message = "Another branch, tag, reflog or .keep file there may hold the purged session."
                report.warnings.append(
                    Trouble(Code.PURGE_LEFT_BEHIND, message, "Delete it, then run: session-sync cleanup")
                )
        elif machine.target not in selection.purges:
            report.cleaned_up = clean_up(machine, repository, state, machine.settings.cleanup.keep_commits)
    except PushRejected as refusal:
        message = f"Synced, but the history was not cut. {refusal.message}"
        remedy = "Allow force pushes to the branch, or run: session-sync config set cleanup.enabled false"
        report.warnings.append(Trouble(refusal.code, message, remedy))
    except Problem as problem:
        report.error = Trouble(problem.code, f"Synced, but the history was not cut. {problem.message}", problem.remedy)


def unfinished_purges(machine: Machine) -> list[Trouble]:
    troubles = []
    for place, refusal in machine.load_selection().purges.items():
        remote, _, branch = place.rpartition("#")
        message = f"A purged session is still in the history of {remote}, branch {branch}."
        if place != machine.target:
            back = words.run("init", remote, "--branch", branch)
            remedy = f"To erase it, run {back} and sync, or delete that repository. {_GIVE_UP}"
            troubles.append(Trouble(Code.PURGE_LEFT_BEHIND, message, remedy))
        else:
            waiting = Trouble(Code.PURGE_WAITING, message, f"The next sync erases it. {_GIVE_UP}")
            troubles.append(_refused_purge(refusal) if refusal else waiting)
    return troubles


def _refused_purge(cause: str) -> Trouble:
    return Trouble(
        Code.PURGE_REFUSED,
        f"A purged session is still in the repository's history. {cause}",
        f"Allow force pushes to the branch; the next sync then erases it. {_GIVE_UP}",
    )


def _is_purge_due(selection: Selection, target: str) -> bool:
    """Not before its removals are published, or the cut would keep them."""
    return target in selection.purges and not any(edit.purge == target for edit in selection.edits.values())


def _purge(machine: Machine, repository: "Repository", state: State) -> bool:
    """Tells whether any commit was dropped. Only the first refusal is raised."""
    try:
        dropped = clean_up(machine, repository, state, keep=1)
    except PushRejected as refusal:
        with editing_selection(machine.folders) as selection:
            is_news = selection.purges.get(machine.target) == ""
            if machine.target in selection.purges:
                selection.purges[machine.target] = refusal.message
        if is_news:
            trouble = _refused_purge(refusal.message)
            raise Problem(trouble.code, trouble.message, trouble.remedy) from None
        return False
    with editing_selection(machine.folders) as selection:
        if _is_purge_due(selection, machine.target):
            del selection.purges[machine.target]
    return dropped


def cancel_purges(machine: Machine) -> list[str]:
    with editing_selection(machine.folders) as selection:
        cancelled, selection.purges = list(selection.purges), {}
        for edit in selection.edits.values():
            edit.purge = ""
    return cancelled
