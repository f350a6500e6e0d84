"""How things stand, from what the last sync saved and what the logs say now. Never connects."""

from msgspec import Struct
from msgspec.structs import replace

from session_sync import clock
from session_sync.engine.cuts import unfinished_purges
from session_sync.engine.report import SessionView
from session_sync.engine.views import as_of_now, view_of, with_what_it_lacks
from session_sync.errors import Problem, Trouble
from session_sync.local.health import Failure, Health, health_file
from session_sync.local.selection import Rule
from session_sync.local.state import State
from session_sync.local.timer import stalled_for, timer_file
from session_sync.machine.machine import Machine
from session_sync.machine.same_home import meet_home
from session_sync.share.owner.standing import Sharing, sharing_now
from session_sync.standing import Standing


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
    rules: list[Rule]
    encrypted: bool
    sharing: Sharing

    @property
    def is_healthy(self) -> bool:
        """Being offline counts only once it has lasted."""
        is_failing = self.failure and not self.failure.code.may_pass
        return bool(self.enabled and self.last_success and not (is_failing or self.stalled_seconds))


def overview(machine: Machine, state: State, only: str | None = None) -> Overview:
    machine.require_remote()
    selection, health = machine.load_selection(), health_file(machine.folders).load() or Health()
    ids = {each for each in {*state.sessions, *selection.sessions, *selection.edits} if selection.has(each)}
    # Also those that have yet to leave the repository, or to return to it.
    ids |= {
        each
        for each, tracked in state.sessions.items()
        if tracked.leaving or (tracked.state != Standing.ARCHIVED and each not in selection.edits)
    }
    try:
        meet_home(machine, replace(state))
        astray = []
    except Problem as problem:
        astray = [Trouble.of(problem)]
    labels = machine.labels(state)
    now = {each: as_of_now(machine, each, state) for each in ids if only in (None, each)}
    views = [view_of(each, tracked, labels) for each, tracked in with_what_it_lacks(machine, now).items()]
    settings, timer = machine.settings, timer_file(machine.folders).load()
    return Overview(
        settings.remote,
        settings.branch,
        settings.host,
        settings.enabled,
        health.last_success,
        clock.iso(state.last_cleanup.timestamp()) if state.last_cleanup else None,
        health.failure,
        timer.minutes if timer else None,
        stalled_for(machine.folders),
        sorted(views, key=lambda view: (view.workspace, view.title, view.id)),
        sum(tracked.state == Standing.ARCHIVED for tracked in state.sessions.values()),
        sum(view.unsent_turns for view in views),
        len(selection.edits),
        [*astray, *unfinished_purges(machine)],
        [rule for rule in selection.rules if rule.remote == machine.target],
        bool(machine.keyring().expected),
        sharing_now(machine.folders),
    )
