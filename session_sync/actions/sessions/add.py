"""Records what the user picks. The next cycle publishes it."""

import functools
from contextlib import suppress

from session_sync import clock, words
from session_sync.actions.sessions.picked import Picked
from session_sync.codes import Code
from session_sync.credentials import masked
from session_sync.engine.attempt import Memory
from session_sync.engine.board import note_edits
from session_sync.errors import Malformed, Problem
from session_sync.harness.format.names import is_usable_id
from session_sync.local.selection import Edit, Rule, editing_selection
from session_sync.machine.births import Births
from session_sync.machine.lookup import find_session, find_workspace, local_sessions
from session_sync.machine.machine import Machine
from session_sync.machine.same_home import meet_home
from session_sync.system.files import real_path


def record_picks(machine: Machine, texts: list[str], *, last: bool, folders: list[str], follow: bool) -> list[Picked]:
    """Among `folders`, an empty one stands for all."""
    machine.require_remote()
    state, registry = machine.load_state(), machine.registry()
    meet_home(machine, state)
    archived = registry.archived if registry else frozenset()
    ids = [find_session(machine, state, text, selected_first=False) for text in texts]
    if last:
        ids.append(_newest(machine, archived))
    named = set(ids)
    if folders:
        ids += _in_folders(machine, folders, archived)
    labels, picked = machine.labels(state), []
    edits: dict[str, Edit] = {}
    selection = machine.load_selection()
    with machine.catalog() as catalog:
        for session_id in dict.fromkeys(ids):
            label, file = labels.of(session_id), machine.home.find(session_id)
            tracked = state.sessions.get(session_id)
            is_change = not selection.has(session_id) or bool(tracked and tracked.leaving)
            if not file:
                if is_change and not (tracked and tracked.leaving):
                    raise Problem(Code.NOT_HERE, f"{label} is not on this machine.", "Add it on a machine that has it.")
                edits |= {session_id: Edit(action="add", remote=machine.target, at=clock.now())} if is_change else {}
                picked.append(Picked(session_id, label, tracked.title if tracked else "", is_change=is_change))
                continue
            found = catalog.describe(file)
            if not (found.header and is_usable_id(session_id)):
                fault = "has an id too long for a file name" if found.header else f"cannot be read: {file.path}"
                raise Problem(Code.DAMAGED, f"Session {label} {fault}.", "Leave it out; the harness can fork it.")
            if found.is_subagent:
                parent = labels.of(str(found.header.parent_session))
                raise Problem(
                    Code.SUBAGENT, f"{label} is a subagent.", f"It follows its session: session-sync add {parent}"
                )
            if session_id in archived:
                raise Problem(Code.ARCHIVED, f"{label} is archived.", "Unarchive it in the harness first.")
            # Adding what is selected already must not undo a removal that this machine has not seen yet.
            if is_change or (tracked and tracked.code == Code.NOT_UPLOADED):
                edits[session_id] = Edit(
                    action="add",
                    remote=machine.target,
                    at=clock.now(),
                    created_at=found.header.created_at,
                    is_named=session_id in named,
                )
            picked.append(Picked(session_id, label, masked(found.title), found.cwd, is_change))
    with editing_selection(machine.folders) as selection:
        selection.edits |= edits
        selection.kept_out -= edits.keys()
        rules = [Rule(folder, machine.target) for folder in folders if follow]
        selection.rules = list(dict.fromkeys([*selection.rules, *rules]))
    return picked


def _newest(machine: Machine, archived: frozenset[str]) -> str:
    # The web interface makes a blank session, which has no title, each time its page is loaded.
    for session in local_sessions(machine):
        if session.title and session.id not in archived:
            return session.id
    raise Problem(
        Code.UNKNOWN_SESSION, f"There is no conversation in {machine.home.path}.", "Is DSH_HOME set as it should be?"
    )


def _in_folders(machine: Machine, folders: list[str], archived: frozenset[str]) -> list[str]:
    """Not the blank ones, nor those that the user has taken out."""
    out = {*archived, *machine.load_selection().kept_out, *Memory.load(machine).decisions.of(machine.target).endings}
    real, births, found = functools.cache(real_path), Births(machine), []
    for session in local_sessions(machine):
        header, cwd = session.description.header, session.description.cwd
        is_there = "" in folders or (cwd and real(cwd) in folders)
        if header and is_there and is_usable_id(session.id) and not (out and births.stems_from(session.id, out)):
            found += [session.id] if session.title or _has_begun(machine, session.id) else []
    return found


def _has_begun(machine: Machine, session_id: str) -> bool:
    with suppress(Malformed):
        log = machine.logs.find(session_id)
        return bool(log and (log.summary.end.turns or log.summary.tail.open_turn))
    return False


def end_rules(machine: Machine, text: str | None) -> list[str]:
    """The rule for that workspace, or the one for all. Returns the folders of those that are left."""
    with editing_selection(machine.folders) as selection:
        folders = [rule.folder for rule in selection.rules]
        folder = "" if text is None else text if text in folders else find_workspace(machine, text)
        if folder not in folders:
            remedy = "See the rules with: session-sync status"
            raise Problem(Code.UNKNOWN_RULE, f"There is no rule for {words.path(folder) or 'all workspaces'}.", remedy)
        selection.rules = [rule for rule in selection.rules if rule.folder != folder]
    note_edits(machine.folders)
    return [rule.folder for rule in selection.rules]
