"""Records a removal for the next cycle to publish, and works out what a purge would erase."""

from contextlib import suppress

from msgspec import Struct

from session_sync.actions.sessions.named import NamedSession
from session_sync.engine.observe.observer import Observer
from session_sync.engine.plan.model import SessionObservation
from session_sync.engine.plan.transfers import turns_only_there
from session_sync.engine.reconcile import reconcile_and_save
from session_sync.errors.exceptions import MalformedError, UserError
from session_sync.harness.format.rows import Header
from session_sync.machine.labels import Labels
from session_sync.machine.lookup import local_sessions
from session_sync.machine.machine import Machine
from session_sync.model.records import RecordState
from session_sync.system import clock


class PurgeLoss(Struct, frozen=True):
    """What a purge would destroy of one session, because the repository has it and this machine does not."""

    turns: int | None
    """The number of turns that only the repository has, or None if they cannot be counted."""
    copies: tuple[str, ...] = ()
    """The host names of the conflict copies that would be lost."""


class PurgePreview(Struct, frozen=True):
    """What the user is told before a purge: what it destroys, and which related sessions stay."""

    losses: dict[str, PurgeLoss] | None
    """Maps each session id to what would be lost of that session. It is None if the repository cannot be read now."""
    relatives: list[str]
    """The labels of the sessions that stay in the repository with rows of these: forks, sources and copies."""


def record_removal(machine: Machine, sessions: list[NamedSession], *, purge: bool) -> None:
    """Set the sessions' records to removed. The next sync sends them and, with `purge`, truncates the git history."""
    with machine.editing_selection() as selection:
        for session in sessions:
            # If a purge of this session has not been synced yet, a plain `remove` must not weaken it to a removal.
            is_purged = purge or selection.record_of(session.id).state is RecordState.PURGED
            new_state = RecordState.PURGED if is_purged else RecordState.REMOVED
            selection.decide(session.id, new_state, machine.id, clock.now_ms())
        if purge:
            selection.purge = ""  # A string, even an empty one, tells the next sync to truncate.


def preview_purge(machine: Machine, ids: set[str]) -> PurgePreview:
    """Return what purging the sessions `ids` would destroy, and which related sessions would stay in the repository.

    If the repository cannot be read now, the losses are None, and related sessions are sought only among local logs.
    """
    state = machine.load_state()
    selection = machine.load_selection()
    losses = None
    headers = {
        session.id: session.description.header for session in local_sessions(machine) if session.description.header
    }
    with suppress(UserError), machine.repository(wait=3) as repository:
        machine.settings.require_enabled()
        snapshot = repository.fetch()
        # Merge the repository's records now. The purge then gets a later timestamp than all of them, and so wins even
        # if this machine's clock is behind.
        selection = reconcile_and_save(machine, state, snapshot)
        repo_index = snapshot.repo_index
        observations = map(Observer(machine, snapshot, state, selection).observe, sorted(ids))
        losses = {
            observation.id: _purge_loss(observation)
            for observation in observations
            if repo_index.stored_paths(observation.id)
        }
        # A related session may exist only in the repository, so the headers of those sessions are read too.
        for session_id in repo_index.records.keys() - headers.keys():
            if paths := repo_index.stored_paths(session_id):
                with suppress(MalformedError):
                    headers[paths.id] = snapshot.logs.header(paths.log_paths(paths.id)).session
    labels = Labels([*headers, *selection.records])
    relatives = [
        labels.of(session_id)
        for session_id in _relatives_of(ids, headers)
        if selection.record_of(session_id).state.is_stored
    ]
    return PurgePreview(losses, sorted(relatives))


def _relatives_of(ids: set[str], headers: dict[str, Header]) -> set[str]:
    """Return the other sessions that share rows with `ids`: their forks, their parents, and their copies.

    `headers` maps the id of every known session to its header. A copy is known by having the same creation time.
    """
    own_headers = [header for session_id, header in headers.items() if session_id in ids]
    creation_times = {header.created_at for header in own_headers}
    source_ids = {header.parent_session for header in own_headers}
    related = {
        session_id
        for session_id, header in headers.items()
        if header.parent_session in ids or session_id in source_ids or header.created_at in creation_times
    }
    return related - ids


def _purge_loss(observation: SessionObservation) -> PurgeLoss:
    """Return what a purge would destroy of one session: the turns and conflict copies that only the repository has.

    If the session's logs cannot be read, the number of turns is unknown, and every conflict copy counts as lost.
    """
    if not observation.logs:  # The logs could not be read.
        return PurgeLoss(turns=None, copies=observation.copies)
    # `lone_copies` has the host name of each conflict copy with turns that both the local and the stored log lack.
    hosts_of_copies_with_unique_turns = tuple(observation.lone_copies.values())
    return PurgeLoss(turns=turns_only_there(observation), copies=hosts_of_copies_with_unique_turns)
