"""Puts a session's turns, files and listing into the tree that will be pushed."""

from session_sync import clock
from session_sync.engine.machine import Machine
from session_sync.engine.model import (
    Allow,
    DropCopy,
    List,
    Send,
    SendFiles,
    SessionPlan,
    Unlist,
    Unmark,
)
from session_sync.errors import Malformed
from session_sync.git.tree import Changes, Tree
from session_sync.harness.log import LogChanged
from session_sync.repo.artifact import Artifacts, version_of
from session_sync.repo.documents import Allowed, CopyNote, Record, encode, with_record
from session_sync.repo.export import export
from session_sync.repo.layout import Place, is_plugin_id
from session_sync.repo.roster import Roster


def stage_session(machine: Machine, artifacts: Artifacts, roster: Roster, plan: SessionPlan) -> Changes:
    """Touches neither the tree nor the roster, so a session that fails halfway leaves no trace."""
    tree, place = artifacts.tree, Place(plan.id, plan.key)
    changes: Changes = {}
    documents: dict[str, bytes] = {}
    for action in plan.actions:
        if isinstance(action, Send):
            changes |= _export(machine, artifacts, plan, action)
            copy = place.of_copy(action.copy)
            if action.copy and not tree.id_of(copy.note):
                documents[copy.note] = encode(CopyNote(1, machine.settings.host))
                documents[place.records] = with_record(tree, place.records, _record(machine, "conflict", 0))
            elif not action.copy and action.log == plan.id:
                record = _record(machine, "push", action.stop.events)
                documents[place.records] = with_record(tree, place.records, record)
        elif isinstance(action, SendFiles):
            for attachment in action.files:
                path = f"{place.attachments}/{attachment.sha256}"
                try:
                    changes[path] = tree.stage(path, machine.home.attachments.read(attachment))
                except Malformed:
                    raise LogChanged from None
        elif isinstance(action, Allow):
            documents[place.allowed] = encode(Allowed(1, sorted(action.fingerprints)))
        elif isinstance(action, DropCopy) and (entry := roster.selected(action.session)):
            copy = roster.place(entry).of_copy(action.copy)
            # A copy that has grown since it was resolved holds turns that the new session lacks.
            if version_of(tree, copy) == action.version:
                changes |= {copy.slot(copy.id).artifact: None, copy.folder: None}
    return changes | {path: tree.stage(path, data) for path, data in documents.items()}


def update_roster(roster: Roster, plan: SessionPlan) -> None:
    for action in plan.actions:
        if isinstance(action, List):
            roster.entries[plan.id] = action.entry
            roster.names.setdefault(plan.key or action.entry.key, action.entry.workspace_name)
            roster.removed.pop(plan.id, None)
        elif isinstance(action, Unlist):
            roster.entries.pop(plan.id, None)
            roster.removed[plan.id] = action.removal
            if action.removal.archived and (action.key or not is_plugin_id(plan.id)):
                roster.archived[plan.id] = action.key
        elif isinstance(action, Send) and plan.tracked:
            # The plugin deletes the manifest of a workspace whose sessions it cannot see.
            roster.names.setdefault(plan.key, plan.tracked.workspace)
        if isinstance(action, List | Unmark):
            roster.archived.pop(plan.id, None)


def record_pull(machine: Machine, tree: Tree, place: Place, events: int) -> None:
    tree.write(place.records, with_record(tree, place.records, _record(machine, "pull", events)))


def _export(machine: Machine, artifacts: Artifacts, plan: SessionPlan, send: Send) -> Changes:
    log = machine.logs.find(send.log)
    if not (log and log.summary.history.cut_before(send.stop.events) == send.stop):
        raise LogChanged
    slot = Place(plan.id, plan.key, send.copy).slot(send.log)
    return export(artifacts, slot, plan.key, log, send.stop, extend=send.extend)


def _record(machine: Machine, what: str, events: int) -> Record:
    return Record(
        machine.settings.host,
        clock.now(),
        "push" if what == "push" else "pull",
        events,
        "conflict" if what == "conflict" else "ok",
        machine.id,
    )
