"""Keeps the harness's archive marks and pins in step with the records."""

from msgspec.structs import replace

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Diagnostic
from session_sync.harness.home.registry import HostRequest, Registry
from session_sync.local.selection import Selection
from session_sync.local.state import RegistrySnapshot, State
from session_sync.machine.header_cache import HeaderCache
from session_sync.machine.machine import Machine
from session_sync.model.records import NO_MACHINE, UNPICKED, Pin, Record, RecordState, time_after


def record_mark_changes(machine: Machine, state: State, selection: Selection) -> None:
    """Record in `selection` what the user has archived, unarchived, pinned or unpinned since the last check."""
    if not (registry := _reconcile_registry(machine, state, selection)):
        return
    _record_archive_changes(machine, selection, registry.archived)
    if registry.pinned is not None:
        _record_pin_changes(machine, selection, registry.pinned)


def _record_archive_changes(machine: Machine, selection: Selection, archived_in_harness: frozenset[str]) -> None:
    """Update the record of each session that the user has archived or unarchived in the harness."""
    archived = selection.records.keys() & archived_in_harness
    for session_id in _present_sessions(machine, selection, archived ^ selection.archived_here):
        record = selection.record_of(session_id)
        if session_id in archived and record.state is RecordState.SELECTED:
            selection.decide(session_id, RecordState.ARCHIVED, machine.id)
        elif session_id not in archived and record.state.is_archived:
            new_state = RecordState.SELECTED if _was_picked(record) else RecordState.REMOVED
            selection.decide(session_id, new_state, machine.id)
    # Release 0.1 kept marks without records, and those can be judged only once the record has come.
    selection.archived_here = archived | (selection.archived_here - selection.records.keys())


def _record_pin_changes(machine: Machine, selection: Selection, pinned_in_harness: frozenset[str]) -> None:
    """Update the record of each stored session that the user has pinned or unpinned in the harness."""
    pinned = {session_id for session_id in pinned_in_harness if selection.record_of(session_id).state.is_stored}
    for session_id in _present_sessions(machine, selection, pinned ^ selection.pinned_here):
        record = selection.record_of(session_id)
        is_pinned = session_id in pinned
        if record.state.is_stored and record.pin.is_pinned != is_pinned:
            selection.put(session_id, replace(record, pin=Pin(time_after(record.pin.time), is_pinned)))
    selection.pinned_here = pinned


def mark_requests(machine: Machine, selection: Selection) -> list[HostRequest]:
    """Return the requests that make the harness's archive marks and pins agree with the records."""
    if not (registry := machine.registry()):
        return []
    to_archive = selection.ids(RecordState.ARCHIVED, RecordState.FREED) - registry.archived
    to_unarchive = set(filter(selection.is_selected, registry.archived))
    requests = [HostRequest("archive", session_id) for session_id in _present_sessions(machine, selection, to_archive)]
    requests += [
        HostRequest("unarchive", session_id) for session_id in _present_sessions(machine, selection, to_unarchive)
    ]
    if registry.pinned is not None:
        pinned = {session_id for session_id, record in selection.records.items() if record.pin.is_pinned}
        differing = _present_sessions(machine, selection, set(filter(selection.is_selected, pinned ^ registry.pinned)))
        requests += [HostRequest("pin" if session_id in pinned else "unpin", session_id) for session_id in differing]
    return requests


def _was_picked(record: Record) -> bool:
    """Return whether the record shows that the session was really selected for syncing at some time.

    An archive mark that was only inferred may be that of a private session, which unarchiving must not upload.
    """
    return bool(record.choice.key) or record.choice.stamp[1] != NO_MACHINE


def _present_sessions(machine: Machine, selection: Selection, ids: set[str]) -> list[str]:
    """Return those of `ids` whose session is on this machine and was created when its record says.

    A local session with another creation time merely has the same id, so its marks mean nothing to the record.
    """
    if not (local_ids := sorted(filter(machine.home.has, ids))):
        return []
    header_cache = HeaderCache(machine)
    present = []
    for session_id in local_ids:
        header = header_cache.get(session_id)
        if header and selection.record_of(session_id).choice.created_at in (0, header.created_at):
            present.append(session_id)
    return present


def _reconcile_registry(machine: Machine, state: State, selection: Selection) -> Registry | None:
    """Read the harness's workspace list, note it in `state`, and return it. Return None if it cannot be read.

    If the list was replaced by a new or an older one, reset the marks that `selection` remembers, so that the
    differences are not taken for the user's doing.
    """
    registry = machine.registry()
    previous = state.registry
    path = machine.home.stores.registry
    if not registry:
        if previous:
            if not path.exists():
                message = f"The harness's workspace list, {path}, is missing, so archive marks stay as they were."
                remedy = "Restore it, or start dsh web, which makes a new one."
                machine.warn(Diagnostic(Code.REGISTRY_MISSING, message, remedy))
            state.registry = replace(previous, is_missing=True)
        return None
    archived_before = selection.archived_here
    if previous:
        is_older = _is_older_list(previous, registry)
        is_new = previous.is_missing or _is_another_list(previous, registry)
    else:
        is_older = False
        # Release 0.1 kept no note of the list, so a state of that release gives no reason for doubt.
        is_new = bool(state.repository or not state.sessions)
    if is_older or is_new:
        _reset_remembered_marks(selection, registry, previous, is_older=is_older)
    if selection.archived_here != archived_before:
        message = f"The harness's workspace list, {path}, is a new or an older one. The archive marks are put back."
        machine.warn(Diagnostic(Code.REGISTRY_REPLACED, message, "Archive or unarchive again what you meant to."))
    state.registry = RegistrySnapshot(registry.updates, registry.modified, archived=registry.archived)
    return registry


def _reset_remembered_marks(
    selection: Selection, registry: Registry, previous: RegistrySnapshot | None, *, is_older: bool
) -> None:
    """Adjust the marks that `selection` remembers to a workspace list that has replaced the `previous` one.

    Marks that the list lacks are forgotten. If the list is an older one, the marks that it has count as seen before.
    """
    pinned = registry.pinned or frozenset()
    if is_older:
        selection.archived_here = selection.records.keys() & registry.archived
        selection.pinned_here = set(pinned)
    else:
        selection.archived_here = selection.archived_here & registry.archived
        selection.pinned_here = selection.pinned_here & pinned
    # No rule may pick a private session just because the list has lost its mark.
    lost_marks = previous.archived - registry.archived if previous else frozenset()
    selection.records = dict.fromkeys(lost_marks, UNPICKED) | selection.records


def _is_older_list(previous: RegistrySnapshot, registry: Registry) -> bool:
    """Return whether the workspace list, or any workspace in it, is older than when it was last read."""
    has_older_workspace = any(
        registry.updates.get(workspace_id, updated_at) < updated_at
        for workspace_id, updated_at in previous.updates.items()
    )
    return has_older_workspace or registry.modified < previous.modified


def _is_another_list(previous: RegistrySnapshot, registry: Registry) -> bool:
    """Return whether the workspace list has changed so that it shares no workspace or archive mark with `previous`."""
    old_ids, new_ids = previous.updates.keys(), registry.updates.keys()
    has_other_workspaces = old_ids != new_ids and old_ids.isdisjoint(new_ids)
    return has_other_workspaces and previous.archived.isdisjoint(registry.archived)
