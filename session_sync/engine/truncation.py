"""Truncates the repository's git history: on demand, when that is due, or for a purge.

A purge belongs to one repository.
"""

import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from session_sync.engine.report import SyncReport
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Diagnostic, UserError
from session_sync.git.remote_errors import PushRejectedError
from session_sync.i18n.commands import own_command, then
from session_sync.i18n.messages import Text, sentences, tr
from session_sync.local.selection import Selection
from session_sync.local.state import State
from session_sync.machine.machine import Machine
from session_sync.model.records import RecordState
from session_sync.text.printable import line_by_line

_HOW_TO_CANCEL = tr("To cancel the purge: {command}", command=own_command("cleanup", "--cancel-purge"))
_NOT_TRUNCATED = tr("Synced, but the repository's old history was not erased.")


if TYPE_CHECKING:
    from session_sync.repo.repository import Repository


def truncate_history(machine: Machine, repository: "Repository", state: State, keep: int) -> bool:
    """Truncate the git history to the newest `keep` commits, and return whether any commit was dropped."""
    # This raises UserError if the user has turned syncing off.
    machine.settings.require_enabled()
    dropped = repository.truncate_history(keep)
    # Delete the data of the dropped commits from the disk too. `leftovers` says whether any of it had to stay.
    leftovers = repository.branch.prune_dropped()
    state.last_cleanup = datetime.now(UTC)
    machine.save_state(state)
    # `damage` is the error about a git pack that may hold such data and could not be rewritten.
    if leftovers.damage:
        raise leftovers.damage
    # Data that stays matters only during a purge, because the user then expects the session to be erased.
    if leftovers.is_kept_by_others and machine.load_selection().purge is not None:
        message = tr("Another branch, tag, reflog or .keep file in the repository may hold the purged session.")
        remedy = tr("Delete it, then run: {command}", command=own_command("cleanup"))
        machine.warn(Diagnostic(Code.PURGE_LEFT_BEHIND, message, remedy))
    return dropped


def next_cleanup(machine: Machine, state: State) -> float | None:
    """Return when the periodic truncation (cleanup) is next due, in seconds since the epoch, or None if it is off."""
    cleanup = machine.settings.cleanup
    if not cleanup.enabled:
        return None
    last = state.last_cleanup.timestamp() if state.last_cleanup else 0
    return last + cleanup.period_hours * 3600


def is_truncation_due(machine: Machine, state: State, selection: Selection) -> bool:
    """Return whether a purge is waiting or the periodic cleanup is due."""
    # `selection.purge` is None unless a purge is unfinished.
    due = next_cleanup(machine, state)
    return selection.purge is not None or (due is not None and due <= time.time())


def truncate_after_sync(machine: Machine, repository: "Repository", state: State, report: SyncReport) -> None:
    """Carry out the waiting purge or else the periodic cleanup, and note the result or the failure in `report`.

    `selection.purge` is None unless a purge is unfinished. While a purge waits for its removals to be sent, nothing is
    truncated. `report.cleaned_up` says whether any commit was dropped.
    """
    selection = machine.load_selection()
    try:
        if _is_purge_due(selection):
            report.cleaned_up = _purge(machine, repository, state)
            # The purge may have added warnings since the report was built.
            report.warnings = list(machine.warnings.values())
        elif selection.purge is None:
            report.cleaned_up = truncate_history(machine, repository, state, machine.settings.cleanup.keep_commits)
    except PushRejectedError as refusal:
        turn_off = own_command("config", "set", "cleanup.enabled", "false")
        remedy = tr("Allow force pushes to the branch, or run: {command}", command=turn_off)
        report.warnings.append(Diagnostic(refusal.code, sentences(_NOT_TRUNCATED, refusal.message), remedy))
    except UserError as error:
        report.error = Diagnostic(error.code, sentences(_NOT_TRUNCATED, error.message), error.remedy)


def unfinished_purges(machine: Machine) -> list[Diagnostic]:
    """Return a warning for each known repository whose git history still holds a purged session."""
    warnings = []
    for selection in machine.selections.load().repositories:
        # `purge` is None if no purge is unfinished, empty if one is waiting, or else why the git server refused it.
        if selection.purge is None:
            continue
        remote, _, branch = selection.address.rpartition("#")
        message = tr(
            "A purged session is still in the history of {remote}, branch {branch}.", remote=remote, branch=branch
        )
        # A sync can only purge the repository that is in use, so for another one the user has to switch back.
        if selection is not machine.load_selection():
            switch_back = then(own_command("init", remote, "--branch", branch), own_command("sync"))
            how_to_erase = tr("To erase it, delete that repository, or run: {command}", command=switch_back)
            remedy = line_by_line([how_to_erase, _HOW_TO_CANCEL])
            warnings.append(Diagnostic(Code.PURGE_LEFT_BEHIND, message, remedy))
        elif selection.purge:
            warnings.append(_refused_purge(cause=selection.purge))
        else:
            remedy = sentences(tr("The next sync erases it."), _HOW_TO_CANCEL)
            warnings.append(Diagnostic(Code.PURGE_WAITING, message, remedy))
    return warnings


def _refused_purge(cause: Text) -> Diagnostic:
    """Return the warning that a purge is unfinished, because the git server refused the force push with `cause`."""
    return Diagnostic(
        Code.PURGE_REFUSED,
        sentences(tr("A purged session is still in the repository's history."), cause),
        sentences(tr("Allow force pushes to the branch; the next sync then erases it."), _HOW_TO_CANCEL),
    )


def _is_purge_due(selection: Selection) -> bool:
    """Return whether a purge is waiting, and the removal of every purged session has been sent to the repository.

    Truncating keeps the newest commit. Until the removals are sent, that commit still contains the purged sessions.
    """
    return selection.purge is not None and selection.ids(RecordState.PURGED).isdisjoint(selection.unsent)


def _purge(machine: Machine, repository: "Repository", state: State) -> bool:
    """Truncate the git history to one commit, and return whether any commit was dropped.

    If the git server refuses, the purge stays unfinished, and the server's reason is saved in `selection.purge`. Only
    the first refusal raises UserError, so that later syncs do not keep failing.
    """
    try:
        dropped = truncate_history(machine, repository, state, keep=1)
    except PushRejectedError as refusal:
        with machine.editing_selection() as selection:
            # An empty string stands for a purge that is waiting and has not been refused before.
            is_first_refusal = selection.purge == ""
            # None would mean that the user has cancelled the purge meanwhile.
            if selection.purge is not None:
                selection.purge = refusal.message
        if is_first_refusal:
            diagnostic = _refused_purge(refusal.message)
            raise UserError(diagnostic.code, diagnostic.message, diagnostic.remedy) from None
        return False
    with machine.editing_selection() as selection:
        # The user may have purged another session meanwhile. In that case the purge has to stay waiting.
        if _is_purge_due(selection):
            selection.purge = None
    return dropped


def cancel_purges(machine: Machine) -> list[str]:
    """Cancel all waiting purges, and return the addresses of their repositories.

    `selection.purge` is None unless a purge is unfinished. A purged session whose record has not been sent yet
    (`unsent`) becomes an ordinary removal.
    """
    with machine.selections.editing() as selections:
        waiting = [selection for selection in selections.repositories if selection.purge is not None]
        for selection in waiting:
            selection.purge = None
            for session_id in selection.ids(RecordState.PURGED) & selection.unsent.keys():
                selection.decide(session_id, RecordState.REMOVED, machine.id)
    return [selection.address for selection in waiting]
