"""Keeps the harness's archive marks and pins in step with the records."""

from msgspec.structs import replace

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Diagnostic
from session_sync.harness.home.registry import HostRequest, Registry
from session_sync.i18n.messages import tr
from session_sync.local.selection import Selection
from session_sync.local.state import RegistrySnapshot, State
from session_sync.machine.header_cache import HeaderCache
from session_sync.machine.machine import Machine
from session_sync.model.records import NO_MACHINE, UNSELECTED, Pin, Record, RecordState, time_after


def record_mark_changes(machine: Machine, state: State, selection: Selection) -> None:
    """Record in `selection` what the user has archived, unarchived, pinned or unpinned since the last check."""
    # Read the harness's workspace list. If the list was replaced, this call also resets the marks that are remembered
    # from the last check, so that the differences are not taken for the user's doing.
    if not (registry := _reconcile_registry(machine, state, selection)):
        return
    _record_archive_changes(machine, selection, registry.archived)
    if registry.pinned is not None:  # Old harness releases have no pins.
        _record_pin_changes(machine, selection, registry.pinned)


def _record_archive_changes(machine: Machine, selection: Selection, archived_in_harness: frozenset[str]) -> None:
    """Update the record of each session that the user has archived or unarchived in the harness.

    `selection.archived_here` holds what the harness had archived at the last check, so any difference from it is the
    user's doing. Unarchiving selects a session again only if it was selected before.
    """
    archived = selection.records.keys() & archived_in_harness
    # `^` gives the sessions whose archive mark has changed. `_present_sessions` keeps those that this machine has.
    for session_id in _present_sessions(machine, selection, archived ^ selection.archived_here):
        record = selection.record_of(session_id)
        if session_id in archived and record.state is RecordState.SELECTED:
            selection.decide(session_id, RecordState.ARCHIVED, machine.id)
        elif session_id not in archived and record.state.is_archived:
            new_state = RecordState.SELECTED if _was_picked(record) else RecordState.REMOVED
            selection.decide(session_id, new_state, machine.id)
    # Remember the marks for the next check. Release 0.1 also remembered marks of sessions that have no record yet.
    # Those marks stay remembered, so that they can be compared once the record has been received.
    selection.archived_here = archived | (selection.archived_here - selection.records.keys())


def _record_pin_changes(machine: Machine, selection: Selection, pinned_in_harness: frozenset[str]) -> None:
    """Update the record of each synced session that the user has pinned or unpinned in the harness.

    `selection.pinned_here` holds the pins at the last check, so any difference from it is the user's doing. Only
    sessions whose logs the repository stores (`is_stored`) have their pins synced.
    """
    pinned = {session_id for session_id in pinned_in_harness if selection.record_of(session_id).state.is_stored}
    # `^` gives the sessions whose pin has changed. `_present_sessions` keeps those that this machine has.
    for session_id in _present_sessions(machine, selection, pinned ^ selection.pinned_here):
        record = selection.record_of(session_id)
        is_pinned = session_id in pinned
        if record.state.is_stored and record.pin.is_pinned != is_pinned:
            # The new pin gets a later timestamp than the old pin, so that it wins the merge.
            selection.put(session_id, replace(record, pin=Pin(time_after(record.pin.time), is_pinned)))
    selection.pinned_here = pinned


def mark_requests(machine: Machine, selection: Selection) -> list[HostRequest]:
    """Return the requests that make the harness's archive marks and pins agree with the records."""
    if not (registry := machine.registry()):
        return []
    # A freed session is an archived session whose files `cleanup` has deleted from the repository.
    to_archive = selection.ids(RecordState.ARCHIVED, RecordState.FREED) - registry.archived
    to_unarchive = set(filter(selection.is_selected, registry.archived))
    requests = [HostRequest("archive", session_id) for session_id in _present_sessions(machine, selection, to_archive)]
    requests += [
        HostRequest("unarchive", session_id) for session_id in _present_sessions(machine, selection, to_unarchive)
    ]
    if registry.pinned is not None:  # Old harness releases have no pins.
        pinned = {session_id for session_id, record in selection.records.items() if record.pin.is_pinned}
        differing = _present_sessions(machine, selection, set(filter(selection.is_selected, pinned ^ registry.pinned)))
        requests += [HostRequest("pin" if session_id in pinned else "unpin", session_id) for session_id in differing]
    return requests


def _was_picked(record: Record) -> bool:
    """Return whether the record shows that the session was really selected for syncing at some time.

    An archived record may have been inferred from old files, and belong to a session that the user never added.
    Unarchiving such a private session must not upload it.
    """
    was_sent = bool(record.choice.key)  # A record gets its workspace key when the session is first sent.
    # The timestamp names the machine on which the decision was made, or `NO_MACHINE` if the record was only inferred.
    _, deciding_machine = record.choice.stamp
    return was_sent or deciding_machine != NO_MACHINE


def _present_sessions(machine: Machine, selection: Selection, ids: set[str]) -> list[str]:
    """Return those of `ids` for which this machine has the very session that the record is about.

    A local session whose creation time differs from the record's is another session with the same id. Its archive mark
    and pin must not be synced with the record. A creation time of 0 in the record means unknown, and matches.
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

    The list may have been recreated, or restored from a backup. Its marks then differ from those of the last check,
    although the user has not archived or pinned anything. In that case, reset the marks that `selection` remembers from
    the last check, so that the differences are not synced as the user's decisions.
    """
    registry = machine.registry()
    previous = state.registry
    path = machine.home.stores.registry
    if not registry:
        if previous:
            if not path.exists():
                message = tr(
                    "The harness's workspace list, {path}, is missing, so archive marks stay as they were.", path=path
                )
                remedy = tr("Restore it, or start dsh web, which makes a new one.")
                machine.warn(Diagnostic(Code.REGISTRY_MISSING, message, remedy))
            # Note the gap, so that the next list that can be read is treated as a new one.
            state.registry = replace(previous, is_missing=True)
        return None
    # `archived_here` has the ids of the sessions that the harness had archived at the last check.
    archived_before = selection.archived_here
    if previous:
        is_older = _is_older_list(previous, registry)
        is_new = previous.is_missing or _is_another_list(previous, registry)
    else:
        is_older = False
        # A list that was never seen before counts as new. The exception is a state from release 0.1, which has sessions
        # but no repository id: that release kept no note of the list, so the list is probably the same.
        is_state_of_release_0_1 = bool(state.sessions) and not state.repository
        is_new = not is_state_of_release_0_1
    if is_older or is_new:
        _reset_remembered_marks(selection, registry, previous, is_older=is_older)
    if selection.archived_here != archived_before:
        message = tr(
            "The harness's workspace list, {path}, was replaced by a new or an older one. "
            "The archive marks are put back.",
            path=path,
        )
        remedy = tr("If you meant to archive or unarchive a session, do that again.")
        machine.warn(Diagnostic(Code.REGISTRY_REPLACED, message, remedy))
    state.registry = RegistrySnapshot(registry.updates, registry.modified, archived=registry.archived)
    return registry


def _reset_remembered_marks(
    selection: Selection, registry: Registry, previous: RegistrySnapshot | None, *, is_older: bool
) -> None:
    """Reset the marks that `selection` remembers from the last check, after the workspace list was replaced.

    A mark that the new list lacks is forgotten, so that its absence is not taken for unarchiving or unpinning. If the
    list is an older one, its marks are all remembered, so that they are not taken for new marks.

    The remembered marks are `archived_here` and `pinned_here`. `previous` describes the list at the last check.

    `is_older` means that the workspace list was restored from a backup, as opposed to being a new list.
    """
    pinned = registry.pinned or frozenset()
    if is_older:
        selection.archived_here = selection.records.keys() & registry.archived
        selection.pinned_here = set(pinned)
    else:
        selection.archived_here = selection.archived_here & registry.archived
        selection.pinned_here = selection.pinned_here & pinned
    # Rules skip archived sessions. A session that has lost its archive mark could now be added by a rule and uploaded,
    # so it gets the "not selected" record unless it has a record already.
    lost_marks = previous.archived - registry.archived if previous else frozenset()
    selection.records = dict.fromkeys(lost_marks, UNSELECTED) | selection.records


def _is_older_list(previous: RegistrySnapshot, registry: Registry) -> bool:
    """Return whether the workspace list, or any workspace in it, is older than when it was last read.

    This shows that the list was restored from a backup. `updates` maps each workspace's id to the time of its last
    change, and `modified` is the modification time of the list's file.
    """
    has_older_workspace = any(
        registry.updates.get(workspace_id, updated_at) < updated_at
        for workspace_id, updated_at in previous.updates.items()
    )
    return has_older_workspace or registry.modified < previous.modified


def _is_another_list(previous: RegistrySnapshot, registry: Registry) -> bool:
    """Return whether the workspace list was made anew: it shares no workspace id or archive mark with `previous`."""
    # The keys of `updates` are the random ids that the harness gave its workspaces.
    old_ids, new_ids = previous.updates.keys(), registry.updates.keys()
    has_other_workspaces = old_ids != new_ids and old_ids.isdisjoint(new_ids)
    return has_other_workspaces and previous.archived.isdisjoint(registry.archived)
