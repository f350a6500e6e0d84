"""Works out which repository a branch holds, and merges its records into what this machine has filed under it."""

from msgspec.structs import replace

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Diagnostic, UserError
from session_sync.local.selection import Selection, Selections
from session_sync.local.state import State
from session_sync.machine.machine import Machine
from session_sync.machine.marks import record_mark_changes
from session_sync.machine.same_home import reconcile_home
from session_sync.model.records import NO_MACHINE, STORED, UNPICKED, RecordState
from session_sync.repo.index import RepositoryIndex, address_digest
from session_sync.repo.opening import no_longer_encrypted
from session_sync.repo.snapshot import Snapshot
from session_sync.text import formatting

_EARLIEST_REAL_TIME = 10**12


def reconcile_repository(
    machine: Machine,
    state: State,
    known: Selections,
    snapshot: Snapshot,
    *,
    is_init: bool = False,
    may_be_plain: bool = False,
) -> Selection:
    """Adjust `state` and `known` in place. Only `init` accepts a stranger or an empty branch at a known address."""
    repo_index, previous = snapshot.repo_index, known.find(state.remote)
    selection = _recognise(machine, known, repo_index, is_init=is_init)
    was_encrypted = machine.keyring().was_encrypted(selection.id) or machine.keyring(selection.address).expected
    if was_encrypted and not (snapshot.seal or may_be_plain):
        raise no_longer_encrypted(
            formatting.then(
                formatting.run("config", "set", "remote", machine.settings.remote), formatting.run("encrypt")
            )
        )
    selection.address = machine.target
    # A branch that was emptied, or restored from before it had an id, gets the one that it had.
    selection.id = repo_index.id = repo_index.id or selection.id
    if previous and previous is not selection:
        _say_what_stays(machine, previous)
    if (state.repository != selection.id) if state.repository else previous is not selection:
        state.sessions, state.links, state.unrecorded, state.refusals = {}, {}, {}, {}
    if state.remote != machine.target or previous is not selection:
        state.last_write = None
    state.remote = machine.target
    if state.registry and state.repository == selection.id and not selection.records:
        selection.archived_here = repo_index.records.keys() & state.registry.archived  # The selection's file was lost.
    elif state.registry and previous is not selection:
        state.registry = replace(state.registry, is_missing=True)  # It may have been replaced in the meantime.
    _check_for_a_rollback(machine, state, snapshot)
    _check_for_a_clone(machine, repo_index)
    record_mark_changes(machine, state, selection)
    _merge(machine, selection, repo_index)
    remember_repository(machine, state, selection, snapshot)
    return selection


def remember_repository(machine: Machine, state: State, selection: Selection, snapshot: Snapshot) -> None:
    """Remember the repository as it was fetched or pushed. The selection has learned its records already."""
    repo_index = snapshot.repo_index
    state.repository = selection.id = repo_index.id or selection.id
    state.machines, state.last_write = repo_index.machines, snapshot.seal.last_write if snapshot.seal else None
    if snapshot.seal:
        machine.keyring().note_encrypted(selection.id, True)
    record_mark_changes(machine, state, selection)


def reconcile_and_save(machine: Machine, state: State, snapshot: Snapshot, **options: bool) -> Selection:
    """For commands other than a sync."""
    reconcile_home(machine, state)
    with machine.selections.editing() as known:
        selection = reconcile_repository(machine, state, known, snapshot, **options)
    machine.save_state(state)
    return selection


def _recognise(machine: Machine, known: Selections, repo_index: RepositoryIndex, *, is_init: bool) -> Selection:
    here = known.at(machine.target)
    if not (repo_index.exists or is_init):
        _refuse_an_emptied_branch(here)
    has_lost_its_id = here.id and not repo_index.id and machine.id in repo_index.machines
    same = here if has_lost_its_id else _same_as(repo_index, [here, *reversed(known.repositories)])
    if same is not here and repo_index.exists and (here.id or _has_synced_elsewhere(here, repo_index)):
        if (here.records or here.rules) and not is_init:
            message = "The remote now holds another repository than the one that this machine has synced with."
            remedy = "Put the right one back. To go on with this one, which gets none of your picks: session-sync init"
            raise UserError(Code.OTHER_REPOSITORY, f"{message} Nothing was taken from it or sent.", remedy)
        same = same or Selection(machine.target)
    elif same and same is not here:
        same.absorb(here)
        known.repositories = [each for each in known.repositories if each is not here]
    found = same or here
    known.repositories = [*(each for each in known.repositories if each is not found), found]
    return found


def _has_synced_elsewhere(selection: Selection, repo_index: RepositoryIndex) -> bool:
    """Tell whether an earlier release, which knew no ids, has synced these sessions with another repository."""
    published = {each for each, record in selection.records.items() if record.choice.key}
    return bool(published) and published.isdisjoint(repo_index.records)


def _same_as(repo_index: RepositoryIndex, candidates: list[Selection]) -> Selection | None:
    if same := next((each for each in candidates if repo_index.id and each.id == repo_index.id), None):
        return same
    if same := next(
        (each for each in candidates if not each.id and address_digest(each.address) in repo_index.moved_from), None
    ):
        return same
    # A backup from before repositories had ids, or one whose id was lost, is known by the decisions made in it.
    stamps = {
        each: its.choice.stamp for each, its in repo_index.records.items() if its.choice.stamp[0] > _EARLIEST_REAL_TIME
    }
    return next(
        (it for it in candidates if any(it.record_of(each).choice.stamp == stamps[each] for each in stamps)), None
    )


def _refuse_an_emptied_branch(selection: Selection) -> None:
    if held := sum(record.state.is_stored and bool(record.choice.key) for record in selection.records.values()):
        message = f"The branch has vanished or lost its files; it used to hold {held} of your sessions."
        remedy = "If the address is right, fill it again from this machine: session-sync init"
        raise UserError(Code.BRANCH_EMPTIED, message, remedy)


def _say_what_stays(machine: Machine, previous: Selection) -> None:
    counts = (len(previous.ids(*STORED)), "session"), (len(previous.rules), "rule")
    if kept := [formatting.count(number, what) for number, what in counts if number]:
        message = (
            f"This is another repository. What you chose for {formatting.path(previous.address.rpartition('#')[0])}"
        )
        move = formatting.run("init", machine.settings.remote, "--move")
        remedy = f"To send a session here, add it. To move the whole old repository into an empty one: {move}"
        machine.warn(
            Diagnostic(Code.ADD_LEFT_BEHIND, f"{message} stays with that one: {formatting.listed(kept)}.", remedy)
        )


def _merge(machine: Machine, selection: Selection, repo_index: RepositoryIndex) -> None:
    listed, wanted = (
        repo_index.records,
        {each: selection.records[each] for each, again in selection.unsent.items() if not again},
    )
    for session_id in wanted.keys() & listed.keys():
        if (wanted[session_id].state, listed[session_id].state) == (RecordState.REMOVED, RecordState.PURGED):
            selection.records[session_id] = listed[session_id]  # Removing again does not take a purge back.
    for session_id in selection.records.keys() - listed.keys() if repo_index.exists else ():
        record = selection.records[session_id]
        if record.state.is_stored and record.choice.stamp[1] == NO_MACHINE:
            selection.records[session_id] = UNPICKED  # It was inferred from files that are gone now.
    selection.learn(listed)
    # A repository that has gone back has the history again that was erased, and the plugin may send it again too.
    suspects = selection.unsent.keys() | (repo_index.stored_under.keys() if repo_index.is_outdated else set())
    if any(selection.record_of(each).state is RecordState.PURGED for each in suspects if each in listed):
        selection.purge = selection.purge or ""
    overtaken = [
        each for each, record in wanted.items() if record.state.is_stored != selection.record_of(each).state.is_stored
    ]
    if overtaken:
        message = f"Another machine has decided otherwise about {formatting.listed(overtaken)}, and its decision holds."
        machine.warn(Diagnostic(Code.OVERTAKEN, message, "To overrule it, add or remove the session again."))


def _check_for_a_rollback(machine: Machine, state: State, snapshot: Snapshot) -> None:
    if snapshot.seal and state.last_write and not snapshot.seal.includes(*state.last_write):
        message = "The encrypted repository has gone back to an earlier state, which no machine of yours does."
        remedy = "Each machine sends again what it has. If you restored nothing, find out who did."
        machine.warn(Diagnostic(Code.ROLLED_BACK, message, remedy))
        # Under its old name, our next write would pass for the one that was taken back.
        machine.identity.renew(keep_id=True)


def _check_for_a_clone(machine: Machine, repo_index: RepositoryIndex) -> None:
    if (record := repo_index.machines.get(machine.id)) and record.written > machine.identity.names.written:
        machine.identity.renew(keep_id=False)
        message = f'This machine is a copy of "{record.host}", or was restored from a backup. It has taken a new id.'
        remedy = "If both are in use and have one name, run: session-sync config set host NAME"
        machine.warn(Diagnostic(Code.MACHINE_CLONED, message, remedy))
