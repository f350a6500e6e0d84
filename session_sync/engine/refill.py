"""What becomes of the selection when the branch is new to this machine, has been emptied, or has gone back."""

from msgspec.structs import replace

from session_sync.codes import Code
from session_sync.engine.plan.decisions import LONG_AGO, Decision, Decisions, Ending, Ledger, Pick, moment_after
from session_sync.errors import Problem, Trouble
from session_sync.local.selection import Rule, Selection
from session_sync.local.state import State
from session_sync.machine.machine import Machine
from session_sync.repo.documents import Removal
from session_sync.repo.roster import Roster
from session_sync.repo.seal import Seal
from session_sync.standing import Standing


def meet_branch(
    machine: Machine, roster: Roster, selection: Selection, state: State, decisions: Decisions, *, refill: bool
) -> dict[str, Decision]:
    """Adjusts the three files in place, and returns the decisions that the branch lacks.

    Only `refill` may fill a branch that we knew as full.
    """
    target = machine.target
    is_new = selection.remote != target
    if not (roster.exists or is_new or refill) and selection.sessions:
        raise Problem(
            Code.BRANCH_EMPTIED,
            f"The branch has vanished or lost its files; it used to hold {len(selection.sessions)} of your sessions.",
            "If the address is right, fill it again from this machine: session-sync init",
        )
    if former := selection.remote or state.remote:
        _adopt_selection(decisions.of(former), selection)
        note_identities(decisions.of(former), state)
        if former != target:
            _leave_removals_behind(decisions.of(former), selection, former)
            # Other people may read an unrelated repository, and what they decide there holds only there.
            if decisions.of(former).is_continued_by(roster):
                decisions.move(former, target)
                selection.rules = [
                    Rule(each.folder, target) if each.remote == former else each for each in selection.rules
                ]
            else:
                _leave_adds_behind(machine, selection)
    if is_new or not roster.exists:
        for edit in selection.edits.values():
            edit.basis = None
        # Their marks are not there, which must not pass for another machine's unarchiving.
        state.sessions = {
            each: tracked for each, tracked in state.sessions.items() if tracked.state != Standing.ARCHIVED
        }
    if not roster.exists:
        selection.sessions = set()
    selection.remote = target
    if state.remote != target:
        for tracked in state.sessions.values():
            tracked.version, tracked.title_seen = "", None
        state.remote, state.links, state.unrecorded, state.refusals = target, {}, {}, {}
        state.last_write = None
    decisions.of(target).learn(roster)
    return decisions.of(target).lacking_in(roster)


def meet_seal(machine: Machine, state: State, seal: Seal | None) -> None:
    if seal and state.last_write and not seal.includes(*state.last_write):
        message = "The encrypted repository has gone back to an earlier state, which no machine of yours does."
        machine.warn(
            Trouble(
                Code.ROLLED_BACK,
                message,
                "Each machine sends again what it has. If you restored nothing, find out who did.",
            )
        )
        # Under its old name, our next write would pass for the one that was taken back.
        machine.folders.writer_file.unlink(missing_ok=True)
        for tracked in state.sessions.values():
            tracked.version = ""


def note_identities(ledger: Ledger, state: State) -> None:
    """A pick that returns must not take along another session that has come to have its id."""
    for session_id, pick in ledger.picks.items():
        if pick.created_at is None and (tracked := state.sessions.get(session_id)) and tracked.key:
            ledger.picks[session_id] = replace(pick, created_at=tracked.created_at)


def _adopt_selection(ledger: Ledger, selection: Selection) -> None:
    """For a machine whose decisions were lost, or that release 0.1 set up."""
    for session_id in selection.sessions - ledger.picks.keys() - ledger.endings.keys():
        ledger.put(session_id, Pick(LONG_AGO))


def _leave_removals_behind(ledger: Ledger, selection: Selection, target: str) -> None:
    """Those that the old remote never heard of still hold, should this machine come back to it."""
    for session_id, edit in selection.edits.items():
        if edit.action == "remove" and (pick := ledger.picks.get(session_id)):
            note = Removal(session_id, pick.added_at, at=moment_after(pick, edit.at), purged=edit.purge == target)
            ledger.put(session_id, Ending(note))


def _leave_adds_behind(machine: Machine, selection: Selection) -> None:
    left = [each for each, edit in selection.edits.items() if edit.action == "add" and edit.remote != machine.target]
    selection.edits = {each: edit for each, edit in selection.edits.items() if each not in left}
    if left:
        message = f"Added for another repository, and not sent to this one: {', '.join(left)}."
        machine.warn(Trouble(Code.ADD_LEFT_BEHIND, message, "To send one here, add it again."))
