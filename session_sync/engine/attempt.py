"""One look at both sides, and the plan that follows from it."""

from copy import deepcopy

from msgspec import Struct
from msgspec.structs import replace

from session_sync.codes import Code
from session_sync.engine.observe.observer import Observer
from session_sync.engine.observe.rules import drop_unnamed_picks, pick_by_rules
from session_sync.engine.plan.decisions import Decisions, Ending, generation_of
from session_sync.engine.plan.model import Plan, World
from session_sync.engine.plan.planner import make_plan
from session_sync.engine.refill import meet_branch, meet_seal
from session_sync.engine.report import Options
from session_sync.local.saved import SavedFile
from session_sync.local.selection import Selection, editing_selection
from session_sync.local.state import State
from session_sync.machine.lookup import find_among
from session_sync.machine.machine import Machine
from session_sync.machine.same_home import meet_registry
from session_sync.machine.sidebar import release_locks
from session_sync.repo.snapshot import Snapshot


class Memory(Struct, frozen=True):
    """What this machine remembers between runs. A cycle changes it in place."""

    state: State
    decisions: Decisions

    @classmethod
    def load(cls, machine: Machine) -> "Memory":
        return cls(machine.load_state(), _decisions_file(machine).load() or Decisions())

    def save_decisions(self, machine: Machine) -> None:
        _decisions_file(machine).save(self.decisions)

    def save(self, machine: Machine) -> None:
        self.save_decisions(machine)
        machine.save_state(self.state)


class Attempt(Struct, frozen=True):
    snapshot: Snapshot
    selection: Selection
    world: World
    plan: Plan
    releases: dict[str, Code] = {}
    """For each session that the harness was asked to let go of, why it may still hold it."""
    only: set[str] | None = None
    watched: dict[str, str] = {}
    """The files whose change could give a rule something to pick."""


def begin_attempt(machine: Machine, memory: Memory, snapshot: Snapshot, options: Options) -> Attempt:
    roster = snapshot.roster
    with editing_selection(machine.folders) as saved:
        selection = deepcopy(saved) if options.dry_run else saved
        recalled = meet_branch(machine, roster, selection, memory.state, memory.decisions, refill=False)
        meet_seal(machine, memory.state, snapshot.seal)
        left = {*memory.decisions.of(machine.target).endings, *roster.removed, *roster.archived}
        drop_unnamed_picks(machine, selection, left)
        watched = {} if options.only else pick_by_rules(machine, memory.state, selection, left)
        for session_id, edit in selection.edits.items():
            if edit.basis is None and not options.pull_only:
                edit.basis = generation_of(roster, recalled, session_id)
        # A repository that has gone back has the history again that was erased.
        endings = [each for session_id, each in recalled.items() if roster.generation(session_id)]
        if any(isinstance(each, Ending) and each.note.purged for each in endings):
            selection.purges.setdefault(machine.target, "")
        if not options.dry_run:
            memory.save_decisions(machine)
    only = {_named(machine, snapshot, text) for text in options.only} or None
    return replace(
        look(machine, memory, snapshot, selection, only, reads_all=options.dry_run), only=only, watched=watched
    )


def look(
    machine: Machine,
    memory: Memory,
    snapshot: Snapshot,
    selection: Selection,
    only: set[str] | None = None,
    *,
    reads_all: bool = False,
) -> Attempt:
    recalled = memory.decisions.of(machine.target).lacking_in(snapshot.roster)
    registry = meet_registry(machine, memory.state)
    world = Observer(machine, snapshot, memory.state, registry, recalled, reads_all=reads_all).world(selection, only)
    return Attempt(snapshot, selection, world, make_plan(world))


def unblocked(machine: Machine, memory: Memory, attempt: Attempt) -> Attempt:
    """Asks the harness for the sessions that it holds, and looks again if it answered."""
    blocked = [plan for plan in attempt.plan.sessions if plan.waits_for_the_lock]
    releases = {plan.id: release_locks(machine, plan.sighting.logs_here) for plan in blocked}
    if not any(releases.values()):
        return attempt
    again = look(machine, memory, attempt.snapshot, attempt.selection, attempt.only)
    return replace(attempt, world=again.world, plan=again.plan, releases=releases)


def _named(machine: Machine, snapshot: Snapshot, text: str) -> str:
    entries = {each: snapshot.roster.entries[each].title for each in snapshot.roster.selected_ids()}
    with machine.catalog() as catalog:
        files = {each: machine.home.find(each) for each in machine.load_selection().edits}
        added = {each: catalog.describe(file).title if file else "" for each, file in files.items()}
    return find_among(text, added | entries)


def _decisions_file(machine: Machine) -> SavedFile[Decisions]:
    remedy = "Restore it, or delete it: the next sync takes the repository's word for what is picked and removed."
    return SavedFile(machine.folders.decisions_file, Decisions, Code.DECISIONS_UNREADABLE, remedy)
