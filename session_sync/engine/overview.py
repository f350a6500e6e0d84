"""How things stand, from what the last sync saved and what the logs say now. Never connects."""

import os
import shlex
from contextlib import suppress

from msgspec import Struct

from session_sync import clock
from session_sync.credentials import masked
from session_sync.engine.machine import Machine
from session_sync.engine.report import SessionView, Trouble
from session_sync.engine.same_home import meet_home
from session_sync.engine.views import view_of
from session_sync.errors import Malformed, Problem
from session_sync.local.health import Failure, Health
from session_sync.local.selection import Selection
from session_sync.local.state import State, Tracked
from session_sync.local.timer import Timer, stalled_for

_GIVE_UP = "To give that up: session-sync cleanup --cancel-purge"


class Overview(Struct, frozen=True):
    remote: str
    branch: str
    host: str
    enabled: bool
    last_success: str | None
    last_cleanup: str | None
    failure: Failure | None
    timer_minutes: int | None
    stalled_seconds: float | None
    sessions: list[SessionView]
    archived: int
    unsent_turns: int
    unsent_edits: int
    warnings: list[Trouble]


def overview(machine: Machine, state: State, only: str | None = None) -> Overview:
    machine.require_remote()
    selection, health = (
        Selection.load(machine.folders.selection_file),
        Health.load(machine.folders.health_file),
    )
    ids = {each for each in {*state.sessions, *selection.sessions, *selection.edits} if selection.has(each)}
    # Also those that have yet to leave the repository, or to return to it.
    ids |= {
        each
        for each, tracked in state.sessions.items()
        if tracked.leaving or (tracked.state != "archived" and each not in selection.edits)
    }
    try:
        meet_home(machine, state.model_copy())
        astray = []
    except Problem as problem:
        astray = [Trouble.of(problem)]
    labels = machine.labels(state)
    views = [view_of(each, _now(machine, each, state), labels) for each in ids if only in (None, each)]
    settings, timer = machine.settings, Timer.load(machine.folders)
    return Overview(
        settings.remote,
        settings.branch,
        settings.host,
        settings.enabled,
        health.last_success,
        clock.iso(state.last_cleanup.timestamp()) if state.last_cleanup else None,
        health.failure,
        timer.minutes if timer else None,
        stalled_for(health, timer),
        sorted(views, key=lambda view: (view.workspace, view.title, view.id)),
        sum(tracked.state == "archived" for tracked in state.sessions.values()),
        sum(view.unsent_turns for view in views),
        len(selection.edits),
        [*astray, *unfinished_purges(selection, machine.target)],
    )


def unfinished_purges(selection: Selection, target: str) -> list[Trouble]:
    troubles = []
    for place, refusal in selection.purges.items():
        remote, _, branch = place.rpartition("#")
        message = f"A purged session is still in the history of {remote}, branch {branch}."
        if place != target:
            back = shlex.join(["session-sync", "init", remote, "--branch", branch])
            remedy = f"To erase it, run {back} and sync, or delete that repository. {_GIVE_UP}"
            troubles.append(Trouble("purge-left-behind", message, remedy))
        else:
            waiting = Trouble("purge-waiting", message, f"The next sync erases it. {_GIVE_UP}")
            troubles.append(refused_purge(refusal) if refusal else waiting)
    return troubles


def refused_purge(cause: str) -> Trouble:
    return Trouble(
        "purge-refused",
        f"A purged session is still in the repository's history. {cause}",
        f"Allow force pushes to the branch; the next sync then erases it. {_GIVE_UP}",
    )


def _now(machine: Machine, session_id: str, state: State) -> Tracked:
    saved = state.sessions.get(session_id)
    if saved and saved.is_untouched():
        return saved
    tracked = saved.model_copy() if saved else Tracked(state="waiting")
    with suppress(Malformed, OSError):
        if log := machine.logs.find(session_id):
            tracked.turns_here, tracked.title = log.summary.end.turns, masked(log.summary.tail.facts.title)
            tracked.workspace = tracked.workspace or os.path.basename(log.cwd)
            if tracked.state in ("synced", "waiting", "archived") and tracked.turns_here > tracked.turns_there:
                tracked.state, tracked.code = "ahead", ""
    return tracked
