"""Keeps the harness's archive marks and pins in step with the records."""

from msgspec.structs import replace

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Diagnostic
from session_sync.harness.home.registry import HostRequest, Registry
from session_sync.local.selection import Selection
from session_sync.local.state import RegistrySeen, State
from session_sync.machine.header_cache import HeaderCache
from session_sync.machine.machine import Machine
from session_sync.model.records import NO_MACHINE, UNPICKED, Pin, Record, RecordState, time_after


def record_mark_changes(machine: Machine, state: State, selection: Selection) -> None:
    """Record what the user has archived, unarchived, pinned or unpinned in the harness since the last look."""
    if not (registry := _reconcile_registry(machine, state, selection)):
        return
    archived = selection.records.keys() & registry.archived
    for session_id in _here(machine, selection, archived ^ selection.archived_here):
        record = selection.record_of(session_id)
        if session_id in archived and record.state is RecordState.SELECTED:
            selection.decide(session_id, RecordState.ARCHIVED, machine.id)
        elif session_id not in archived and record.state.is_archived:
            selection.decide(
                session_id, RecordState.SELECTED if _was_picked(record) else RecordState.REMOVED, machine.id
            )
    # Release 0.1 kept marks without records, and those can be judged only once the record has come.
    selection.archived_here = archived | (selection.archived_here - selection.records.keys())
    if registry.pinned is not None:
        pinned = {each for each in registry.pinned if selection.record_of(each).state.is_stored}
        for session_id in _here(machine, selection, pinned ^ selection.pinned_here):
            record = selection.record_of(session_id)
            if record.state.is_stored and record.pin.is_pinned != (session_id in pinned):
                selection.put(session_id, replace(record, pin=Pin(time_after(record.pin.time), session_id in pinned)))
        selection.pinned_here = pinned


def mark_requests(machine: Machine, selection: Selection) -> list[HostRequest]:
    """Return what the harness has to be asked, so that its marks agree with the records."""
    if not (registry := machine.registry()):
        return []
    to_archive = selection.ids(RecordState.ARCHIVED, RecordState.FREED) - registry.archived
    to_unarchive = set(filter(selection.has, registry.archived))
    requests = [HostRequest("archive", each) for each in _here(machine, selection, to_archive)]
    requests += [HostRequest("unarchive", each) for each in _here(machine, selection, to_unarchive)]
    if registry.pinned is not None:
        pinned = {each for each, record in selection.records.items() if record.pin.is_pinned}
        differing = _here(machine, selection, set(filter(selection.has, pinned ^ registry.pinned)))
        requests += [HostRequest("pin" if each in pinned else "unpin", each) for each in differing]
    return requests


def _was_picked(record: Record) -> bool:
    """A mark that was only inferred may be that of a private session, which unarchiving must not upload."""
    return bool(record.choice.key) or record.choice.stamp[1] != NO_MACHINE


def _here(machine: Machine, selection: Selection, ids: set[str]) -> list[str]:
    """Keep those that are on this machine. The marks of another session with the same id mean nothing to a record."""
    if not (present := sorted(filter(machine.home.has, ids))):
        return []
    headers_cache = {
        each: birth for each, birth in zip(present, map(HeaderCache(machine).of, present), strict=True) if birth
    }
    return [
        each
        for each, birth in headers_cache.items()
        if selection.record_of(each).choice.created_at in (0, birth.created_at)
    ]


def _reconcile_registry(machine: Machine, state: State, selection: Selection) -> Registry | None:
    """Forget the marks that were seen in another list, so that their absence is not taken for the user's doing."""
    registry, seen, path = machine.registry(), state.registry, machine.home.stores.registry
    if not registry:
        if seen and not path.exists():
            message = f"The harness's workspace list, {path}, is missing, so archive marks stay as they were."
            machine.warn(
                Diagnostic(Code.REGISTRY_MISSING, message, "Restore it, or start dsh web, which makes a new one.")
            )
        state.registry = seen and replace(seen, is_missing=True)
        return None
    before, pinned = selection.archived_here, registry.pinned or frozenset()
    is_older = bool(seen and _went_back(seen, registry))
    # Release 0.1 kept no note of the list, so a state of that release gives no reason for doubt.
    is_new = (
        seen.is_missing or _is_another_list(seen, registry) if seen else bool(state.repository or not state.sessions)
    )
    if is_older or is_new:
        selection.archived_here = (selection.records.keys() if is_older else before) & registry.archived
        selection.pinned_here = set(pinned) if is_older else selection.pinned_here & pinned
        # No rule may pick a private session just because the list has lost its mark.
        selection.records = (
            dict.fromkeys(seen.archived - registry.archived if seen else (), UNPICKED) | selection.records
        )
    if selection.archived_here != before:
        message = f"The harness's workspace list, {path}, is a new or an older one. The archive marks are put back."
        machine.warn(Diagnostic(Code.REGISTRY_REPLACED, message, "Archive or unarchive again what you meant to."))
    state.registry = RegistrySeen(registry.updates, registry.modified, archived=registry.archived)
    return registry


def _went_back(seen: RegistrySeen, registry: Registry) -> bool:
    has_older_workspace = any(registry.updates.get(key, when) < when for key, when in seen.updates.items())
    return has_older_workspace or registry.modified < seen.modified


def _is_another_list(seen: RegistrySeen, registry: Registry) -> bool:
    has_other_workspaces = seen.updates.keys() != registry.updates.keys() and seen.updates.keys().isdisjoint(
        registry.updates
    )
    return has_other_workspaces and seen.archived.isdisjoint(registry.archived)
