"""Cuts the repository's history: on demand, when it is due, or for a purge, which belongs to one repository."""

import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from session_sync.engine.report import SyncReport
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Diagnostic, UserError
from session_sync.git.remote_errors import PushRejectedError
from session_sync.local.selection import Selection
from session_sync.local.state import State
from session_sync.machine.machine import Machine
from session_sync.model.records import RecordState
from session_sync.text import formatting

_GIVE_UP = "To give that up: session-sync cleanup --cancel-purge"


if TYPE_CHECKING:
    from session_sync.repo.repository import Repository


def clean_up(machine: Machine, repository: "Repository", state: State, keep: int) -> bool:
    """Tells whether any commit was dropped."""
    machine.settings.require_enabled()
    dropped = repository.truncate_history(keep)
    leftovers = repository.branch.free_what_was_dropped()
    state.last_cleanup = datetime.now(UTC)
    machine.save_state(state)
    if leftovers.damage:
        raise leftovers.damage
    if leftovers.is_kept_by_others and machine.load_selection().purge is not None:
        message = "Another branch, tag, reflog or .keep file there may hold the purged session."
        machine.warn(Diagnostic(Code.PURGE_LEFT_BEHIND, message, "Delete it, then run: session-sync cleanup"))
    return dropped


def next_cleanup(machine: Machine, state: State) -> float | None:
    """When one is due, in seconds since the epoch."""
    cleanup = machine.settings.cleanup
    if not cleanup.enabled:
        return None
    last = state.last_cleanup.timestamp() if state.last_cleanup else 0
    return last + cleanup.period_hours * 3600


def is_truncation_due(machine: Machine, state: State, selection: Selection) -> bool:
    due = next_cleanup(machine, state)
    return selection.purge is not None or (due is not None and due <= time.time())


def truncate_after_sync(machine: Machine, repository: "Repository", state: State, report: SyncReport) -> None:
    selection = machine.load_selection()
    try:
        if _is_purge_due(selection):
            report.cleaned_up = _purge(machine, repository, state)
            report.warnings = list(machine.warnings.values())
        elif selection.purge is None:
            report.cleaned_up = clean_up(machine, repository, state, machine.settings.cleanup.keep_commits)
    except PushRejectedError as refusal:
        message = f"Synced, but the history was not cut. {refusal.message}"
        remedy = "Allow force pushes to the branch, or run: session-sync config set cleanup.enabled false"
        report.warnings.append(Diagnostic(refusal.code, message, remedy))
    except UserError as problem:
        report.error = Diagnostic(
            problem.code, f"Synced, but the history was not cut. {problem.message}", problem.remedy
        )


def unfinished_purges(machine: Machine) -> list[Diagnostic]:
    troubles = []
    for selection in (each for each in machine.selections.load().repositories if each.purge is not None):
        remote, _, branch = selection.address.rpartition("#")
        message = f"A purged session is still in the history of {remote}, branch {branch}."
        if selection is not machine.load_selection():
            back = formatting.run("init", remote, "--branch", branch)
            remedy = f"To erase it, run {back} and sync, or delete that repository. {_GIVE_UP}"
            troubles.append(Diagnostic(Code.PURGE_LEFT_BEHIND, message, remedy))
        else:
            waiting = Diagnostic(Code.PURGE_WAITING, message, f"The next sync erases it. {_GIVE_UP}")
            troubles.append(_refused_purge(selection.purge) if selection.purge else waiting)
    return troubles


def _refused_purge(cause: str) -> Diagnostic:
    return Diagnostic(
        Code.PURGE_REFUSED,
        f"A purged session is still in the repository's history. {cause}",
        f"Allow force pushes to the branch; the next sync then erases it. {_GIVE_UP}",
    )


def _is_purge_due(selection: Selection) -> bool:
    """Not before its removals are published, or the cut would keep them."""
    return selection.purge is not None and selection.ids(RecordState.PURGED).isdisjoint(selection.unsent)


def _purge(machine: Machine, repository: "Repository", state: State) -> bool:
    """Tells whether any commit was dropped. Only the first refusal is raised."""
    try:
        dropped = clean_up(machine, repository, state, keep=1)
    except PushRejectedError as refusal:
        with machine.editing_selection() as selection:
            is_news = selection.purge == ""
            selection.purge = None if selection.purge is None else refusal.message
        if is_news:
            trouble = _refused_purge(refusal.message)
            raise UserError(trouble.code, trouble.message, trouble.remedy) from None
        return False
    with machine.editing_selection() as selection:
        if _is_purge_due(selection):
            selection.purge = None
    return dropped


def cancel_purges(machine: Machine) -> list[str]:
    with machine.selections.editing() as known:
        waiting = [each for each in known.repositories if each.purge is not None]
        for selection in waiting:
            selection.purge = None
            for session_id in selection.ids(RecordState.PURGED) & selection.unsent.keys():
                selection.decide(session_id, RecordState.REMOVED, machine.id)
    return [each.address for each in waiting]
