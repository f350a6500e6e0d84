"""How things stand, from what the last sync saved and what the logs say now. Never connects."""

from msgspec import Struct
from msgspec.structs import replace

from session_sync.engine.report import SessionView
from session_sync.engine.truncation import unfinished_purges
from session_sync.engine.views import flag_missing_requirements, sessions_shown, view_of, with_current_log
from session_sync.errors.exceptions import Diagnostic, UserError
from session_sync.local.health import Failure, Health, health_file
from session_sync.local.selection import Selection
from session_sync.local.state import State
from session_sync.local.timer import stalled_for, timer_file
from session_sync.machine.header_cache import HeaderCache
from session_sync.machine.machine import Machine
from session_sync.machine.same_home import reconcile_home
from session_sync.model.records import RecordState
from session_sync.share.owner.status import SharingStatus, load_sharing_status
from session_sync.system import clock


class Rule(Struct, frozen=True):
    folder: str
    remote: str


class KnownMachine(Struct, frozen=True):
    id: str
    host: str
    release: str
    last_write: str
    is_this_one: bool
    has_the_key: bool
    """False for one that has not written since the repository's key was replaced."""


class StatusReport(Struct, frozen=True):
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
    warnings: list[Diagnostic]
    rules: list[Rule]
    encrypted: bool
    sharing: SharingStatus
    machines: list[KnownMachine]
    unsynced_forks: list[str]
    """The labels of the forks of selected sessions that nobody has added or removed."""

    @property
    def is_healthy(self) -> bool:
        """Being offline counts only once it has lasted."""
        is_failing = self.failure and not self.failure.code.may_pass
        return bool(self.enabled and self.last_success and not (is_failing or self.stalled_seconds))


def status_report(machine: Machine, state: State, only: str | None = None) -> StatusReport:
    machine.require_remote()
    selection, health = machine.load_selection(), health_file(machine.folders).load() or Health()
    try:
        reconcile_home(machine, replace(state))
        astray = []
    except UserError as problem:
        astray = [Diagnostic.of(problem)]
    labels = machine.labels(state)
    now = {
        each: with_current_log(machine, each, its)
        for each, its in sessions_shown(selection, state).items()
        if only in (None, each)
    }
    views = [view_of(each, sync_base, labels) for each, sync_base in flag_missing_requirements(machine, now).items()]
    settings, timer = machine.settings, timer_file(machine.folders).load()
    return StatusReport(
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
        len(selection.ids(RecordState.ARCHIVED) - {each for each, was_sent in selection.unsent.items() if was_sent}),
        sum(view.unsent_turns for view in views),
        len(selection.unsent),
        [*astray, *unfinished_purges(machine)],
        [Rule(folder, machine.target) for folder in selection.rules],
        bool(machine.keyring().expected),
        load_sharing_status(machine.folders),
        _machines(machine, state) if state.repository == selection.id else [],
        sorted(map(labels.of, _unsynced_forks(machine, selection, set(now)))),
    )


def _machines(machine: Machine, state: State) -> list[KnownMachine]:
    key, newest_first = machine.keyring().expected, sorted(state.machines.items(), key=lambda each: -each[1].written)
    return [
        KnownMachine(
            its_id, each.host, each.release, clock.iso(each.written / 1000), its_id == machine.id, each.key == key
        )
        for its_id, each in newest_first
    ]


def _unsynced_forks(machine: Machine, selection: Selection, sources: set[str]) -> list[str]:
    headers_cache, registry = HeaderCache(machine), machine.registry()
    undecided = set(machine.home.ids()) - selection.records.keys() - (registry.archived if registry else set())
    found = {each: headers_cache.of(each) for each in undecided if sources}
    headers_cache.save()
    return [each for each, birth in found.items() if birth and birth.parent in sources and not birth.is_subagent]
