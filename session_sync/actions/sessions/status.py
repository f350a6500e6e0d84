"""Builds the report of `status` from what the last sync saved and what the logs say now. It never connects."""

from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from session_sync.checkout.comparing import Comparer
from session_sync.engine.checkouts import carrying_warnings, own_roots
from session_sync.engine.observe.rules import apply_rules
from session_sync.engine.report import EventKind, SessionView
from session_sync.engine.truncation import unfinished_purges
from session_sync.engine.views import (
    flag_missing_requirements,
    session_view,
    sessions_shown,
    with_current_differences,
    with_current_log,
)
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Diagnostic, UserError
from session_sync.git.worktrees import project_folder
from session_sync.i18n.messages import Text, tr
from session_sync.local.health import Failure, Health, health_file
from session_sync.local.selection import Selection
from session_sync.local.state import State
from session_sync.local.timer import stalled_for, timer_file
from session_sync.machine.header_cache import HeaderCache
from session_sync.machine.machine import Machine
from session_sync.machine.marks import record_mark_changes
from session_sync.machine.rule_scope import RuleScope
from session_sync.machine.same_home import reconcile_home
from session_sync.model.checkout import StaysBecause
from session_sync.model.records import RecordState
from session_sync.model.work import Split
from session_sync.share.owner.status import SharingStatus, load_sharing_status
from session_sync.system import clock
from session_sync.system.files import real_path
from session_sync.text import formatting


class Rule(Struct, frozen=True):
    """A followed folder, whose sessions are selected automatically. An empty `folder` stands for all folders."""

    folder: str
    remote: str
    covers_project: bool = False
    """Whether the rule also covers the folder's subfolders and the project's other worktrees."""
    skips: tuple[str, ...] = ()
    """The subfolders and worktrees that have sessions which the rule leaves out, because it does not cover them."""


class CarriedProject(Struct, frozen=True):
    """A project whose unfinished work leaves this machine, with the files that stayed the last time."""

    folder: str
    stays: dict[str, StaysBecause]
    staying: int


class KnownMachine(Struct, frozen=True):
    """A machine that has written to the repository."""

    id: str
    host: str
    release: str
    last_write: str
    is_this_one: bool
    has_the_key: bool
    """Whether the machine has written with the current key. It is false until its first write after a key change."""


class StatusReport(Struct, frozen=True):
    """Everything that the `status` command shows about this machine and its sessions."""

    remote: str
    branch: str
    host: str
    enabled: bool
    last_success: str | None
    last_cleanup: str | None
    failure: Failure | None
    is_offline: bool
    """Whether the `failure` is only that the remote cannot be reached."""
    unread_warnings: int
    """The number of warnings from the companion's syncs, which the next `sync` prints."""
    timer_minutes: int | None
    stalled_seconds: float | None
    sessions: list[SessionView]
    archived: int
    unsent_turns: int
    unsent_edits: int
    warnings: list[Diagnostic]
    rules: list[Rule]
    carried: list[CarriedProject]
    uncarried: dict[str, str]
    """Maps each session whose checkout has unfinished work that is not carried to the root of that checkout."""
    splits: list[Split]
    """The last split of each session that has had one."""
    encrypted: bool
    sharing: SharingStatus
    machines: list[KnownMachine]
    unsynced_forks: list[str]
    """The labels of the forks of selected sessions that nobody has added or removed."""

    @property
    def is_healthy(self) -> bool:
        """Return whether syncing is on, has succeeded before, and is not failing now.

        A temporary failure (`is_transient`), such as being offline, is tolerated until the last success is long ago.
        `stalled_seconds` is set from then on.
        """
        is_failing = self.failure and not self.failure.code.is_transient
        return bool(self.enabled and self.last_success and not (is_failing or self.stalled_seconds))


def status_report(machine: Machine, state: State, only: str | None = None, *, compares: bool = True) -> StatusReport:
    """Gather all that `status` shows, without connecting. `only` limits the listed sessions to the one with that id."""
    machine.require_remote()
    selection = _selection_as_of_now(machine, state)
    health = health_file(machine.folders).load() or Health()
    home_warnings = []
    try:
        # The check updates the state that it is given, so it gets a copy. Only its error is wanted here.
        reconcile_home(machine, replace(state))
    except UserError as error:
        home_warnings.append(Diagnostic.of(error))
    labels = machine.labels(state)
    views = session_views(machine, state, selection, only, compares=compares)
    settings = machine.settings
    timer = timer_file(machine.folders).load()
    # `unsent` has the records that the repository lacks. Its value is true if the repository once had the record.
    lost_by_repository = {session_id for session_id, was_sent in selection.unsent.items() if was_sent}
    return StatusReport(
        remote=settings.remote,
        branch=settings.branch,
        host=settings.host,
        enabled=settings.enabled,
        last_success=health.last_success,
        last_cleanup=clock.iso(state.last_cleanup.timestamp()) if state.last_cleanup else None,
        failure=health.failure,
        is_offline=bool(health.failure) and health.is_offline,
        unread_warnings=_count_unread_warnings(health),
        timer_minutes=timer.minutes if timer else None,
        stalled_seconds=stalled_for(machine.folders),
        sessions=sorted(views, key=lambda view: (view.workspace, view.title, view.id)),
        archived=len(selection.ids(RecordState.ARCHIVED) - lost_by_repository),
        unsent_turns=sum(view.unsent_turns for view in views),
        unsent_edits=len(selection.unsent),
        warnings=[*home_warnings, *unfinished_purges(machine), *carrying_warnings(machine, state.checkouts)],
        rules=[_rule(machine, selection, folder) for folder in selection.rules],
        carried=_carried_projects(machine, state, selection),
        uncarried=_uncarried_work(machine, state, selection),
        splits=[sync_base.split for sync_base in state.sessions.values() if sync_base.split],
        encrypted=bool(machine.keyring().expected_key_id),
        sharing=load_sharing_status(machine.folders),
        # The saved list of machines is valid only if the last sync was with the repository now in use.
        machines=_known_machines(machine, state) if state.repository == selection.id else [],
        unsynced_forks=sorted(map(labels.of, _unsynced_forks(machine, selection, {view.id for view in views}))),
    )


def session_views(
    machine: Machine, state: State, selection: Selection, only: str | None, *, compares: bool = True
) -> list[SessionView]:
    """Return the views of the selected sessions, as of now. With `compares`, git is asked about their checkouts."""
    labels = machine.labels(state)
    comparer = Comparer(machine, state.checkouts.states)
    sync_bases = {}
    for session_id, saved in sessions_shown(selection, state).items():
        if only in (None, session_id):
            sync_base = with_current_log(machine, session_id, saved)
            sync_bases[session_id] = (
                with_current_differences(comparer, session_id, sync_base) if compares else sync_base
            )
    return [
        session_view(session_id, sync_base, labels, is_change_unsent=session_id in selection.unsent)
        for session_id, sync_base in flag_missing_requirements(machine, sync_bases).items()
    ]


def _rule(machine: Machine, selection: Selection, folder: str) -> Rule:
    if not folder or folder in selection.project_rules:
        return Rule(folder, machine.target, covers_project=True)
    header_cache = HeaderCache(machine)
    headers = map(header_cache.get, set(machine.home.ids()) - selection.records.keys())
    used = {real_path(header.cwd) for header in headers if header and header.cwd and not header.is_subagent}
    header_cache.save()
    wider, current = RuleScope([folder], {folder}), RuleScope.of(selection)
    skipped = [each for each in used if wider.covers(each) and not current.covers(each)]
    return Rule(folder, machine.target, skips=tuple(sorted(skipped)))


def _selection_as_of_now(machine: Machine, state: State) -> Selection:
    """Return the selection with what the next sync adds by a rule, or finds archived or pinned. Nothing is saved."""
    selections = machine.selections.load().copy()
    selection = selections.get_or_create(machine.target)
    if state.repository == selection.id:
        with suppress(UserError):
            scratch = replace(state)
            record_mark_changes(machine, scratch, selection)
            apply_rules(machine, scratch, selections, selection)
    return selection


def _count_unread_warnings(health: Health) -> int:
    """Count the saved warnings, apart from splits and the offer to carry, which the report has in their own fields."""
    events, warnings = health.pending_warnings or ([], [])
    return sum(event["kind"] != EventKind.SPLIT for event in events) + sum(
        each.code != Code.WORK_LEFT_BEHIND for each in warnings
    )


def _uncarried_work(machine: Machine, state: State, selection: Selection) -> dict[str, str]:
    return {
        session_id: root
        for key, root in own_roots(machine, state.checkouts).items()
        if state.checkouts.states[key].has_unfinished_work and project_folder(root) not in selection.carried
        for session_id in state.checkouts.states[key].sessions
    }


def _carried_projects(machine: Machine, state: State, selection: Selection) -> list[CarriedProject]:
    projects = {folder: CarriedProject(folder, {}, 0) for folder in sorted(selection.carried)}
    roots = own_roots(machine, state.checkouts) if projects else {}
    # Of a project's checkouts and branches, the one with the newest turn is shown.
    for key in sorted(roots, key=lambda key: state.checkouts.states[key].last_turn):
        own, folder = state.checkouts.states[key], project_folder(roots[key])
        if folder in projects:
            projects[folder] = CarriedProject(folder, own.stays, own.staying)
    return list(projects.values())


def describe_rules(folders: list[str]) -> Text:
    """Say in which folders new sessions are added by a rule. An empty string stands for every workspace."""
    if not folders:
        return tr("New sessions stay here until you add them.")
    places = formatting.listed(formatting.path(folder) or tr("every workspace") for folder in folders)
    return tr("New sessions are added automatically in {folders}.", folders=places)


def _known_machines(machine: Machine, state: State) -> list[KnownMachine]:
    """Return the machines that have written to the repository, the most recent writer first."""
    # `expected_key_id` identifies the repository's current key. `written` is a machine's last write, in milliseconds.
    key_id = machine.keyring().expected_key_id
    newest_first = sorted(state.machines.items(), key=lambda item: -item[1].written)
    return [
        KnownMachine(
            id=machine_id,
            host=record.host,
            release=record.release,
            last_write=clock.iso(record.written / 1000),
            is_this_one=machine_id == machine.id,
            # `record.key` is the id of the encryption key that the machine last wrote with.
            has_the_key=record.key == key_id,
        )
        for machine_id, record in newest_first
    ]


def _unsynced_forks(machine: Machine, selection: Selection, source_ids: set[str]) -> list[str]:
    """Return the ids of the local forks of `source_ids` that nobody has added, removed or archived."""
    header_cache = HeaderCache(machine)
    registry = machine.registry()
    archived = registry.archived if registry else frozenset()
    undecided_ids = set(machine.home.ids()) - selection.records.keys() - archived
    if not source_ids:
        return []
    forks = []
    for session_id in undecided_ids:
        header = header_cache.get(session_id)
        # Forks and subagents both name a parent, but a subagent is synced together with its parent.
        if header and header.parent in source_ids and not header.is_subagent:
            forks.append(session_id)
    header_cache.save()
    return forks
