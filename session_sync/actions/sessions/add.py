"""Records what the user picks. The next cycle publishes it."""

from session_sync.actions.sessions.named import NamedSession, described
from session_sync.engine.companion_view import refresh_companion_view
from session_sync.engine.observe.rules import pick_in_folders
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.harness.format.names import is_usable_id
from session_sync.harness.logs.catalog import Catalog
from session_sync.local.selection import Selection
from session_sync.local.state import State
from session_sync.machine.lookup import find_session, find_workspace, local_sessions
from session_sync.machine.machine import Machine
from session_sync.machine.marks import record_mark_changes
from session_sync.machine.same_home import reconcile_home
from session_sync.model.records import RecordState
from session_sync.system import clock
from session_sync.text import formatting


def record_picks(
    machine: Machine, texts: list[str], *, last: bool, folders: list[str], follow: bool
) -> list[NamedSession]:
    """Among `folders`, an empty one stands for all."""
    machine.require_remote()
    state, registry = machine.load_state(), machine.registry()
    reconcile_home(machine, state)
    archived = registry.archived if registry else frozenset()
    ids = [find_session(machine, state, text, selected_first=False) for text in texts]
    ids += [_newest(machine, archived)] if last else []
    with machine.selections.editing() as known, machine.catalog() as catalog:
        selection = known.at(machine.target)
        record_mark_changes(machine, state, selection)
        for each in archived.intersection(ids) - selection.archived_here:
            raise UserError(
                Code.ARCHIVED, f"{machine.labels(state).of(each)} is archived.", "Unarchive it in the harness first."
            )
        changes = {each: _pick(machine, state, selection, catalog, each) for each in dict.fromkeys(ids)}
        changes |= dict.fromkeys(pick_in_folders(machine, known, selection, folders)[0] if folders else (), True)
        selection.rules = list(dict.fromkeys([*selection.rules, *(folders if follow else ())]))
        return described(machine, state, catalog, changes)


def _pick(machine: Machine, state: State, selection: Selection, catalog: Catalog, session_id: str) -> bool:
    """Select one session, and tell whether that is a change."""
    sync_base, created_at = state.sessions.get(session_id), 0
    is_change = not selection.has(session_id)

    def label(each: str = session_id) -> str:
        return machine.labels(state).of(each)

    if file := machine.home.find(session_id):
        header = (found := catalog.describe(file)).header
        if not (header and is_usable_id(session_id)):
            fault = "has an id too long for a file name" if header else f"cannot be read: {file.path}"
            raise UserError(Code.DAMAGED, f"Session {label()} {fault}.", "Leave it out; the harness can fork it.")
        if found.is_subagent:
            remedy = f"It follows its session: session-sync add {label(str(header.parent_session))}"
            raise UserError(Code.SUBAGENT, f"{label()} is a subagent.", remedy)
        created_at = header.created_at
    elif is_change and not (selection.record_of(session_id).state.is_stored or (sync_base and sync_base.leaving)):
        raise UserError(Code.NOT_HERE, f"{label()} is not on this machine.", "Add it on a machine that has it.")
    # Adding what is selected already must not undo a removal that this machine has not seen yet.
    if is_change or (file and sync_base and sync_base.code in (Code.NOT_UPLOADED, Code.NOT_HERE)):
        selection.decide(session_id, RecordState.SELECTED, machine.id, clock.now_ms(), created_at)
    return is_change


def _newest(machine: Machine, archived: frozenset[str]) -> str:
    # The web interface makes a blank session, which has no title, each time its page is loaded.
    for session in local_sessions(machine):
        if session.title and session.id not in archived:
            return session.id
    raise UserError(
        Code.UNKNOWN_SESSION, f"There is no conversation in {machine.home.path}.", "Is DSH_HOME set as it should be?"
    )


def end_rules(machine: Machine, text: str | None) -> list[str]:
    """The rule for that workspace, or the one for all. Returns the folders of those that are left."""
    with machine.editing_selection() as selection:
        folder = "" if text is None else text if text in selection.rules else find_workspace(machine, text)
        if folder not in selection.rules:
            remedy = "See the rules with: session-sync status"
            raise UserError(
                Code.UNKNOWN_RULE, f"There is no rule for {formatting.path(folder) or 'all workspaces'}.", remedy
            )
        selection.rules.remove(folder)
    refresh_companion_view(machine.folders)
    return selection.rules
