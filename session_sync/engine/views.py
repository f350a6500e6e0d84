"""Describes the sync state of sessions in codes and facts, for reports, `status`, exit codes and the companion."""

import functools
import os
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from session_sync.checkout.comparing import Comparer
from session_sync.checkout.info import as_of_now
from session_sync.checkout.wording import all_lines
from session_sync.engine.report import SessionView
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import MalformedError
from session_sync.harness.home.requirements import has_preset_or_provider
from session_sync.local.selection import Selection
from session_sync.local.state import State, SyncBase
from session_sync.machine.labels import Labels
from session_sync.machine.machine import Machine
from session_sync.model.records import RecordState
from session_sync.model.sync_state import SyncState
from session_sync.security.credentials import mask_secrets
from session_sync.system.files import real_path

# This maps each named problem (a code or a state) to what the user can do about it. The first match counts.
_REMEDIES: dict[str, tuple[str, ...]] = {
    Code.COPIES: ("both",),
    SyncState.CONFLICT: ("both", "mine", "theirs"),
    "taken-over": (),
    Code.SPLIT_WAITING: (),
    Code.REWRITTEN: ("mine", "theirs"),
    Code.SECRET: ("allow", "stop"),
    Code.LOG: ("repair",),
    **dict.fromkeys(
        (Code.BUSY, Code.OPEN_ELSEWHERE, Code.HELD_ELSEWHERE, SyncState.BLOCKED, SyncState.BEHIND), ("now",)
    ),
    **dict.fromkeys(
        (Code.FOLDER_MISSING, Code.PRESET_MISSING, Code.PROVIDER_MISSING, SyncState.HELD, SyncState.DAMAGED), ()
    ),
    "leaving": ("now",),
    "running": (),
}


def sessions_shown(selection: Selection, state: State) -> dict[str, SyncBase]:
    """Map the id of each session that reports and `status` should show to its sync base.

    Those are the selected sessions, the archived ones that still have something to transfer, and those whose removal is
    still waiting (`leaving`). A selected session that was never synced is shown as waiting.
    """
    selected = selection.ids(RecordState.SELECTED)
    shown = state.sessions | {
        session_id: SyncBase(SyncState.WAITING) for session_id in selected - state.sessions.keys()
    }
    for session_id in shown.keys() - selected:
        sync_base = shown[session_id]
        has_nothing_to_transfer = (
            sync_base.state in (SyncState.SYNCED, SyncState.ARCHIVED) or sync_base.code == Code.NOT_SYNCED_YET
        )
        # A waiting removal is always shown. Otherwise hide a session that is done, or that has left the repository.
        if not sync_base.leaving and (has_nothing_to_transfer or not selection.record_of(session_id).state.is_stored):
            del shown[session_id]
    # A session that was unarchived since the last sync still has the saved state "archived". Show it as waiting.
    for session_id in selected.intersection(selection.unsent):
        if shown[session_id].state == SyncState.ARCHIVED:
            shown[session_id] = replace(shown[session_id], state=SyncState.WAITING, code=Code.NOT_SYNCED_YET)
    return shown


def session_view(
    session_id: str, sync_base: SyncBase, labels: Labels, *, is_change_unsent: bool = False
) -> SessionView:
    """Return a session's saved state in the form that reports, `status` and the companion show.

    The view names the session's most important problem, if any, and the remedies that the user can be offered for it.
    """
    # `_REMEDIES` is ordered by importance. Its keys are codes, states, and the names of the conditions below.
    conditions = {
        SyncState.CONFLICT: sync_base.sides,
        "taken-over": sync_base.taken_over,
        "leaving": sync_base.leaving,
        "running": sync_base.running,
    }
    names = {sync_base.code, sync_base.state, *(name for name, holds in conditions.items() if holds)}
    problem = next((name for name in _REMEDIES if name in names), "")
    brought = sync_base.brought
    return SessionView(
        id=session_id,
        label=labels.of(session_id),
        title=sync_base.title,
        workspace=sync_base.workspace,
        state=sync_base.state,
        code=sync_base.code,
        detail=sync_base.detail,
        turns_here=sync_base.turns_here,
        turns_there=sync_base.turns_there,
        copies=sync_base.copies,
        missing_files=sync_base.missing_files,
        leaving=sync_base.leaving,
        sides=sync_base.sides,
        project=sync_base.key,
        differences=all_lines(sync_base.arrival, sync_base.checkouts),
        folder=sync_base.folder,
        checkouts=sync_base.checkouts,
        brought=brought if brought and sync_base.turns_here <= brought.turns + 1 else None,
        finding=sync_base.finding,
        is_change_unsent=is_change_unsent,
        problem=problem,
        remedies=_REMEDIES.get(problem, ()),
        running=sync_base.running,
        taken_over_by=sync_base.taken_over.host if sync_base.taken_over else "",
    )


def with_current_log(machine: Machine, session_id: str, saved: SyncBase) -> SyncBase:
    """Return the state that the last sync saved for a session, updated from the local log if that has changed."""
    # A sync that looks at a session leaves file stamps (`watched`), a workspace key or a code. Only then does the saved
    # state describe the log, and it stays right while the file stamps are unchanged (`is_untouched`).
    was_observed = saved.watched or saved.key or saved.code
    if was_observed and saved.is_untouched():
        return saved
    sync_base = replace(saved)
    with suppress(MalformedError, OSError):
        if log := machine.logs.find(session_id):
            sync_base.turns_here = log.summary.end.turns
            sync_base.title = mask_secrets(log.summary.tail.facts.title)
            sync_base.folder = sync_base.folder or real_path(log.cwd or "/")
            sync_base.workspace = sync_base.workspace or os.path.basename(log.cwd)
            # New local turns or a new title make the session "ahead". Any other state matters more, and stays.
            is_renamed = saved.state == SyncState.SYNCED and not saved.code and saved.title != sync_base.title
            if (
                sync_base.state in (SyncState.SYNCED, SyncState.WAITING)
                and sync_base.code != Code.SPLIT_WAITING
                and (sync_base.turns_here > sync_base.turns_there or is_renamed)
            ):
                sync_base.state, sync_base.code = SyncState.AHEAD, Code.NONE
    return sync_base


def flag_missing_requirements(machine: Machine, sessions: dict[str, SyncBase]) -> dict[str, SyncBase]:
    """Return a copy of `sessions` in which a synced session has a code if its folder, provider or preset is missing.

    A session does not count as up to date on a machine where no turn of it could run.
    """
    folder_exists = functools.cache(os.path.isdir)
    harness_knows = functools.cache(partial(has_preset_or_provider, machine.home))
    flagged = dict(sessions)
    for session_id, sync_base in sessions.items():
        # A session that already shows a problem keeps that one.
        if sync_base.state != SyncState.SYNCED or sync_base.code:
            continue
        if sync_base.folder and not folder_exists(sync_base.folder):
            flagged[session_id] = replace(sync_base, code=Code.FOLDER_MISSING, detail=sync_base.folder)
        elif arrival := sync_base.arrival:
            # The last turn came from another machine. Its model provider and preset may not be installed here.
            for code, name in ((Code.PROVIDER_MISSING, arrival.provider), (Code.PRESET_MISSING, arrival.preset)):
                if name and not harness_knows(name):
                    flagged[session_id] = replace(sync_base, code=code, detail=name)
    return flagged


def unsettled_views(machine: Machine, sessions: dict[str, SyncBase]) -> list[SessionView]:
    """Return the views of the sessions that are not simply in sync, sorted by id.

    That includes a synced session that cannot simply be continued here.
    """
    unsettled = {
        session_id: sync_base
        for session_id, sync_base in flag_missing_requirements(machine, sessions).items()
        if sync_base.state != SyncState.SYNCED or _has_an_obstacle(sync_base)
    }
    if not unsettled:
        return []
    labels = Labels([*machine.home.ids(), *sessions])
    return [session_view(session_id, sync_base, labels) for session_id, sync_base in sorted(unsettled.items())]


def _has_an_obstacle(sync_base: SyncBase) -> bool:
    """Tell whether a session lacks attachments or files, has a code for a problem, or is in use on another machine."""
    is_used_elsewhere = sync_base.sides or sync_base.running or sync_base.taken_over
    lacks_files = sync_base.missing_files or any(difference.differs for difference in sync_base.checkouts)
    return bool(sync_base.code or lacks_files or is_used_elsewhere)


def with_current_differences(comparer: Comparer, session_id: str, saved: SyncBase) -> SyncBase:
    """Return a session's saved state with what differs from the other machines now."""
    checkouts = comparer.differences_of(session_id, saved)
    arrived = as_of_now(saved.arrival, saved.folder) if saved.arrival else saved.arrived
    return (
        saved
        if (checkouts, arrived) == (saved.checkouts, saved.arrived)
        else replace(saved, checkouts=checkouts, arrived=arrived)
    )
