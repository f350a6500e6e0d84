"""Records a removal for the next cycle to publish, and works out what a purge would erase."""

from contextlib import suppress

from msgspec import Struct

from session_sync.actions.sessions.named import NamedSession
from session_sync.engine.observe.observer import Observer
from session_sync.engine.plan.model import SessionObservation
from session_sync.engine.plan.transfers import turns_only_there
from session_sync.engine.reconcile import reconcile_and_save
from session_sync.errors.exceptions import MalformedError, UserError
from session_sync.machine.labels import Labels
from session_sync.machine.lookup import local_sessions
from session_sync.machine.machine import Machine
from session_sync.model.records import RecordState
from session_sync.system import clock


class PurgeLoss(Struct, frozen=True):
    """What the repository has of a session, and this machine does not."""

    turns: int | None
    """None if they cannot be counted."""
    copies: tuple[str, ...] = ()


class PurgePreview(Struct, frozen=True):
    losses: dict[str, PurgeLoss] | None
    """None if the repository cannot be asked now."""
    relatives: list[str]
    """The labels of the sessions that stay in the repository with rows of these: forks, sources and copies."""


def record_removal(machine: Machine, picked: list[NamedSession], *, purge: bool) -> None:
    with machine.editing_selection() as selection:
        for each in picked:
            # Removing again must not take back a purge that is waiting.
            is_purged = purge or selection.record_of(each.id).state is RecordState.PURGED
            selection.decide(
                each.id, RecordState.PURGED if is_purged else RecordState.REMOVED, machine.id, clock.now_ms()
            )
        selection.purge = "" if purge else selection.purge


def preview_purge(machine: Machine, ids: set[str]) -> PurgePreview:
    state, selection, losses = machine.load_state(), machine.load_selection(), None
    headers = {each.id: each.description.header for each in local_sessions(machine) if each.description.header}
    with suppress(UserError), machine.repository(wait=3) as repository:
        machine.settings.require_enabled()
        # Having seen the newest records, the purge outranks them whatever the clocks say.
        selection = reconcile_and_save(machine, state, snapshot := repository.fetch())
        seen = map(Observer(machine, snapshot, state, selection).observe, sorted(ids))
        losses = {each.id: _loss(each) for each in seen if snapshot.repo_index.place_of(each.id)}
        for place in filter(
            None, map(snapshot.repo_index.place_of, snapshot.repo_index.records.keys() - headers.keys())
        ):
            with suppress(MalformedError):
                headers[place.id] = snapshot.logs.header(place.slot(place.id)).session
    headers_cache = {header.created_at for each, header in headers.items() if each in ids}
    sources = {header.parent_session for each, header in headers.items() if each in ids}
    related = {
        each
        for each, its in headers.items()
        if its.parent_session in ids or each in sources or its.created_at in headers_cache
    }
    labels = Labels([*headers, *selection.records])
    return PurgePreview(
        losses, sorted(labels.of(each) for each in related - ids if selection.record_of(each).state.is_stored)
    )


def _loss(seen: SessionObservation) -> PurgeLoss:
    copies = tuple(seen.lone_copies.values()) if seen.logs else seen.copies
    return PurgeLoss(turns_only_there(seen) if seen.logs else None, copies)
