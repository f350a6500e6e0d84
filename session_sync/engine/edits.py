"""Records what the user picks, drops or allows. The next cycle publishes it."""

import os

from msgspec import Struct

from session_sync import clock
from session_sync.credentials import Credential, credentials_in, masked
from session_sync.engine.lookup import find_session, local_sessions
from session_sync.engine.machine import Machine
from session_sync.engine.placement import comparable
from session_sync.engine.same_home import meet_home
from session_sync.engine.workspaces import local_workspaces
from session_sync.errors import Malformed, Problem
from session_sync.harness.findings import findings_in
from session_sync.harness.names import is_usable_id
from session_sync.local.selection import Edit, Selection, editing_selection
from session_sync.local.state import State


class Picked(Struct, frozen=True):
    id: str
    label: str
    title: str
    folder: str = ""
    is_change: bool = True


def add(machine: Machine, texts: list[str], *, last: bool, workspace: str | None) -> list[Picked]:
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
    selection = Selection.load(machine.folders.selection_file)
    with machine.catalog() as catalog:
        for session_id in dict.fromkeys(ids):
            label, file = labels.of(session_id), machine.home.find(session_id)
            tracked = state.sessions.get(session_id)
            is_change = not selection.has(session_id) or bool(tracked and tracked.leaving)
            if not file:
                if is_change and not (tracked and tracked.leaving):
                    raise Problem("not-here", f"{label} is not on this machine.", "Add it on a machine that has it.")
                edits |= {session_id: Edit(action="add", remote=machine.target, at=clock.now())} if is_change else {}
                picked.append(Picked(session_id, label, tracked.title if tracked else "", is_change=is_change))
                continue
            found = catalog.describe(file)
            if not (found.header and is_usable_id(session_id)):
                fault = "has an id too long for a file name" if found.header else f"cannot be read: {file.path}"
                raise Problem("damaged", f"Session {label} {fault}.", "Leave it out; the harness can fork it.")
            if found.is_subagent:
                parent = labels.of(str(found.header.parent_session))
                raise Problem(
                    "subagent",
                    f"{label} is a subagent.",
                    f"It follows its session: session-sync add {parent}",
                )
            if session_id in archived:
                raise Problem("archived", f"{label} is archived.", "Unarchive it in the harness first.")
            # Adding what is selected already must not undo a removal that this machine has not seen yet.
            if is_change or (tracked and tracked.code == "not-uploaded"):
                edits[session_id] = Edit(
                    action="add", remote=machine.target, at=clock.now(), created_at=found.header.created_at
                )
            picked.append(Picked(session_id, label, masked(found.title), found.cwd, is_change))
    with editing_selection(machine.folders) as selection:
        selection.edits |= edits
    return picked


def find_picked(machine: Machine, texts: list[str]) -> list[Picked]:
    machine.require_remote()
    state, selection = machine.load_state(), Selection.load(machine.folders.selection_file)
    labels, picked = machine.labels(state), []
    with machine.catalog() as catalog:
        for session_id in dict.fromkeys(find_session(machine, state, text) for text in texts):
            tracked = state.sessions.get(session_id)
            file = None if tracked else machine.home.find(session_id)
            title = tracked.title if tracked else masked(catalog.describe(file).title) if file else ""
            picked.append(Picked(session_id, labels.of(session_id), title, is_change=selection.has(session_id)))
    return picked


def remove(machine: Machine, picked: list[Picked], *, purge: bool) -> None:
    with editing_selection(machine.folders) as selection:
        target = machine.target if purge else ""
        for each in picked:
            # Removing again must not take back a purge that is waiting.
            asked = edit.purge if (edit := selection.edits.get(each.id)) else ""
            selection.edits[each.id] = Edit(action="remove", at=clock.now(), purge=target or asked)
        selection.purges |= {target: ""} if purge else {}


def selected_relatives(machine: Machine, picked: list[Picked]) -> list[str]:
    """The labels of selected sessions that have rows of these: forks, sources, and copies from `resolve`."""
    selection, labels = Selection.load(machine.folders.selection_file), machine.labels(machine.load_state())
    headers = [each.description.header for each in local_sessions(machine) if each.description.header]
    ids = {each.id for each in picked}
    births = {header.created_at for header in headers if header.id in ids}
    sources = {header.parent_session for header in headers if header.id in ids}
    related = [
        each for each in headers if each.parent_session in ids or each.id in sources or each.created_at in births
    ]
    return [labels.of(each.id) for each in related if selection.has(each.id)]


def findings_of(machine: Machine, session_id: str) -> list[Credential]:
    """All that the session and its subagents hold now."""
    found: list[Credential] = []
    family = [session_id]
    for log_id in family:  # Grows as children are found.
        try:
            log = machine.logs.find(log_id)
        except Malformed as fault:
            raise Problem(
                "damaged", f"The log of {log_id} cannot be read: {fault}.", "See: session-sync status"
            ) from None
        if log:
            history = log.summary.history
            family += [child for child in history.children(history.end) if child not in family]
            found += [finding.credential for finding in findings_in(log.summary.history, machine.home.attachments)]
            found += credentials_in(log.summary.tail.facts.title)
    return list(dict.fromkeys(found))


def allow(machine: Machine, session_id: str, found: list[Credential]) -> None:
    with editing_selection(machine.folders) as selection:
        fingerprints = {credential.fingerprint for credential in found}
        selection.allowed[session_id] = sorted(fingerprints.union(selection.allowed.get(session_id, ())))


def _newest(machine: Machine, archived: frozenset[str]) -> str:
    # The web interface makes a blank session, which has no title, each time its page is loaded.
    for session in local_sessions(machine):
        if session.title and session.id not in archived:
            return session.id
    raise Problem(
        "unknown-session",
        f"There is no conversation in {machine.home.path}.",
        "Is DSH_HOME set as it should be?",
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
            "ambiguous-workspace",
            f'Several folders are called "{name}": {", ".join(sorted(folders))}.',
            "Give --workspace the path of one.",
        )
    if ids := [each.id for each in sessions if real.get(each.description.cwd) in folders]:
        return ids
    raise Problem(
        "unknown-workspace",
        f'No workspace called "{name}" has sessions here.',
        "See them with: session-sync list",
    )
