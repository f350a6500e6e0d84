"""Works out which repository a branch holds, and merges its records into what this machine has filed under it."""

from session_sync import words
from session_sync.codes import Code
from session_sync.errors import Problem, Trouble
from session_sync.local.selection import Selection, Selections
from session_sync.local.state import State
from session_sync.machine.machine import Machine
from session_sync.machine.marks import notice_marks
from session_sync.machine.same_home import meet_home
from session_sync.records import BY_RULE, NO_MACHINE, UNKNOWN_MACHINE, UNPICKED, RecordState
from session_sync.repo.opening import no_longer_encrypted
from session_sync.repo.roster import Roster
from session_sync.repo.snapshot import Snapshot


def meet_repository(
    machine: Machine,
    state: State,
    known: Selections,
    snapshot: Snapshot,
    *,
    is_init: bool = False,
    may_be_plain: bool = False,
) -> Selection:
    """Adjust `state` and `known` in place. Only `init` accepts a stranger or an empty branch at a known address."""
    roster, previous = snapshot.roster, known.find(state.remote)
    selection = _recognise(known, machine.target, roster, is_init=is_init)
    if not (snapshot.seal or may_be_plain) and machine.keyring().was_encrypted(selection.id):
        raise no_longer_encrypted(
            words.then(words.run("config", "set", "remote", machine.settings.remote), words.run("encrypt"))
        )
    # A branch that was emptied, or restored from before it had an id, gets the one that it had.
    selection.id = roster.id = roster.id or selection.id
    if previous and previous is not selection:
        _say_what_stays(machine, previous)
    if (state.repository != selection.id) if state.repository else previous is not selection:
        state.sessions, state.links, state.unrecorded, state.refusals = {}, {}, {}, {}
    if state.remote != machine.target or previous is not selection:
        state.last_write = None
    state.remote = machine.target
    _check_for_a_rollback(machine, state, snapshot)
    _check_for_a_clone(machine, roster)
    notice_marks(machine, state, selection)
    _merge(machine, selection, roster)
    take_note(machine, state, selection, snapshot)
    return selection


def take_note(machine: Machine, state: State, selection: Selection, snapshot: Snapshot) -> None:
    """Remember the repository as it was fetched or pushed."""
    roster = snapshot.roster
    state.repository = selection.id = roster.id or selection.id
    state.machines, state.last_write = roster.machines, snapshot.seal.last_write if snapshot.seal else None
    if snapshot.seal:
        machine.keyring().note_encrypted(selection.id, True)
    selection.learn(roster.records)
    notice_marks(machine, state, selection)


def meet_and_save(machine: Machine, state: State, snapshot: Snapshot, **options: bool) -> Selection:
    """For commands other than a sync."""
    meet_home(machine, state)
    with machine.selections.editing() as known:
        selection = meet_repository(machine, state, known, snapshot, **options)
    machine.save_state(state)
    return selection


def _recognise(known: Selections, address: str, roster: Roster, *, is_init: bool) -> Selection:
    here = known.at(address)
    if not (roster.exists or is_init):
        _refuse_an_emptied_branch(here)
    same = _same_as(roster, [here, *reversed(known.repositories)])
    if same is not here and roster.exists and here.id:
        if (here.records or here.rules) and not is_init:
            message = "The remote now holds another repository than the one that this machine has synced with."
            remedy = "Put the right one back. To go on with this one, which gets none of your picks: session-sync init"
            raise Problem(Code.OTHER_REPOSITORY, f"{message} Nothing was taken from it or sent.", remedy)
        same = same or Selection(address)
    elif same and same is not here:
        same.absorb(here)
        known.repositories = [each for each in known.repositories if each is not here]
    found = same or here
    found.address = address
    known.repositories = [*(each for each in known.repositories if each is not found), found]
    return found


def _same_as(roster: Roster, candidates: list[Selection]) -> Selection | None:
    if same := next((each for each in candidates if roster.id and each.id == roster.id), None):
        return same
    # A backup from before repositories had ids is known by the decisions of that time.
    stamps = {each: record.choice.stamp for each, record in roster.records.items()}
    early = {
        each: stamp
        for each, stamp in stamps.items()
        if stamp[0] > BY_RULE + 1 and stamp[1] in (UNKNOWN_MACHINE, NO_MACHINE)
    }
    return next(
        (it for it in candidates if any(it.record_of(each).choice.stamp == early[each] for each in early)), None
    )


def _refuse_an_emptied_branch(selection: Selection) -> None:
    if held := sum(record.state.is_stored and bool(record.choice.key) for record in selection.records.values()):
        message = f"The branch has vanished or lost its files; it used to hold {held} of your sessions."
        remedy = "If the address is right, fill it again from this machine: session-sync init"
        raise Problem(Code.BRANCH_EMPTIED, message, remedy)


def _say_what_stays(machine: Machine, previous: Selection) -> None:
    counts = (len(previous.ids(RecordState.SELECTED, RecordState.ARCHIVED)), "session"), (len(previous.rules), "rule")
    if kept := [words.count(number, what) for number, what in counts if number]:
        message = f"This is another repository. What you chose for {words.path(previous.address.rpartition('#')[0])}"
        move = words.run("init", machine.settings.remote, "--move")
        remedy = f"To send a session here, add it. To move the whole old repository into an empty one: {move}"
        machine.warn(Trouble(Code.ADD_LEFT_BEHIND, f"{message} stays with that one: {words.listed(kept)}.", remedy))


def _merge(machine: Machine, selection: Selection, roster: Roster) -> None:
    listed, wanted = (
        roster.records,
        {each: selection.records[each] for each, again in selection.unsent.items() if not again},
    )
    selection.received |= {each for each in listed.keys() - selection.records.keys() if not machine.home.has(each)}
    for session_id in selection.records.keys() - listed.keys() if roster.exists else ():
        record = selection.records[session_id]
        if record.state.is_stored and record.choice.stamp[1] == NO_MACHINE:
            selection.records[session_id] = UNPICKED  # It was inferred from files that are gone now.
    selection.learn(listed)
    # A repository that has gone back has the history again that was erased.
    if any(each in listed and selection.records[each].state is RecordState.PURGED for each in selection.unsent):
        selection.purge = selection.purge or ""
    overtaken = [
        each for each, record in wanted.items() if record.state.is_stored != selection.record_of(each).state.is_stored
    ]
    if overtaken:
        message = f"Another machine has decided otherwise about {words.listed(overtaken)}, and its decision holds."
        machine.warn(Trouble(Code.OVERTAKEN, message, "To overrule it, add or remove the session again."))


def _check_for_a_rollback(machine: Machine, state: State, snapshot: Snapshot) -> None:
    if snapshot.seal and state.last_write and not snapshot.seal.includes(*state.last_write):
        message = "The encrypted repository has gone back to an earlier state, which no machine of yours does."
        remedy = "Each machine sends again what it has. If you restored nothing, find out who did."
        machine.warn(Trouble(Code.ROLLED_BACK, message, remedy))
        # Under its old name, our next write would pass for the one that was taken back.
        machine.identity.renew(keep_id=True)


def _check_for_a_clone(machine: Machine, roster: Roster) -> None:
    if (record := roster.machines.get(machine.id)) and record.written > machine.identity.names.written:
        machine.identity.renew(keep_id=False)
        message = f'This machine is a copy of "{record.host}", or was restored from a backup. It has taken a new id.'
        remedy = "If both are in use and have one name, run: session-sync config set host NAME"
        machine.warn(Trouble(Code.MACHINE_CLONED, message, remedy))
