"""Records what the user picks. The next cycle publishes it."""

import os

from session_sync import clock
from session_sync.actions.sessions.picked import Picked
from session_sync.credentials import masked
from session_sync.errors import Code, Problem
from session_sync.harness.format.names import is_usable_id
from session_sync.local.selection import Edit, editing_selection
from session_sync.local.state import State
from session_sync.machine.lookup import find_session, local_sessions
from session_sync.machine.machine import Machine
from session_sync.machine.same_home import meet_home
from session_sync.machine.workspaces import comparable, local_workspaces


def record_picks(machine: Machine, texts: list[str], *, last: bool, workspace: str | None) -> list[Picked]:
    machine.require_remote()
    state, registry = machine.load_state(), machine.registry()
    meet_home(machine, state)
    archived = registry.archived if registry else frozenset()
    ids = [find_session(machine, state, text, selected_first=False) for text in texts]
    if last:
        ids.append(_newest(machine, archived))
    if workspace is not None:
        ids += _in_workspace(machine, state, workspace, archived)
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
                    action="add", remote=machine.target, at=clock.now(), created_at=found.header.created_at
                )
            picked.append(Picked(session_id, label, masked(found.title), found.cwd, is_change))
    with editing_selection(machine.folders) as selection:
        selection.edits |= edits
    return picked


def _newest(machine: Machine, archived: frozenset[str]) -> str:
    # The web interface makes a blank session, which has no title, each time its page is loaded.
    for session in local_sessions(machine):
        if session.title and session.id not in archived:
            return session.id
    raise Problem(
        Code.UNKNOWN_SESSION, f"There is no conversation in {machine.home.path}.", "Is DSH_HOME set as it should be?"
    )


def _in_workspace(machine: Machine, state: State, name: str, archived: frozenset[str]) -> list[str]:
    sessions = [each for each in local_sessions(machine) if each.description.header and each.id not in archived]
    real = {cwd: os.path.realpath(cwd) for cwd in {each.description.cwd for each in sessions} if cwd}
    known = local_workspaces(machine.settings, machine.registry(), {*real.values(), *state.links})
    folders = {each.path for each in known if each.name == comparable(name)}
    if not folders and os.path.realpath(name) in real.values():
        folders = {os.path.realpath(name)}
    if len(folders) > 1:
        raise Problem(
            Code.AMBIGUOUS_WORKSPACE,
            f'Several folders are called "{name}": {", ".join(sorted(folders))}.',
            "Give --workspace the path of one.",
        )
    if ids := [each.id for each in sessions if real.get(each.description.cwd) in folders]:
        return ids
    raise Problem(
        Code.UNKNOWN_WORKSPACE, f'No workspace called "{name}" has sessions here.', "See them with: session-sync list"
    )
