"""Works out how this machine differs from the one whose turns have arrived here."""

from msgspec.structs import replace

from session_sync.checkout.comparing import Comparer
from session_sync.checkout.info import compare_machines
from session_sync.checkout.notices import digest_of
from session_sync.checkout.wording import all_lines
from session_sync.engine.attempt import Attempt
from session_sync.harness.format.history import Summary
from session_sync.harness.format.tail import Notice, machine_switch_notice
from session_sync.local.state import State
from session_sync.machine.machine import Machine
from session_sync.model.sync_state import MachineDifferences, SyncState
from session_sync.repo.layout import SessionPaths
from session_sync.repo.snapshot import Snapshot


def describe_arrival(
    snapshot: Snapshot, comparer: Comparer, paths: SessionPaths, log: Summary, folder: str
) -> tuple[MachineDifferences, Notice]:
    """Return how `folder` and this machine differ from the sender of the stored `log`, and the model's notice of it."""
    host = snapshot.last_pusher(paths)
    checkout = snapshot.checkout_info(paths)
    if checkout and checkout.host != host:
        # The checkout is not that of the machine which sent the last turns, so it is out of date.
        checkout = None
    has_state = comparer.has_last_turn(paths.id, log.end.turns)
    arrival = compare_machines(log, folder, host, checkout, has_state=has_state)
    lines = all_lines(arrival, comparer.differences(paths.id, folder, log.end.turns))
    # The notice goes into the log, so it is in English on every machine.
    notice = machine_switch_notice(folder, host, list(map(str, lines)), has_checkout_info=has_state)
    return replace(arrival, told=digest_of(lines)), notice


def recover_arrivals(machine: Machine, state: State, attempt: Attempt, comparer: Comparer) -> None:
    """Note the turns that an earlier run has received, if that run ended before it could save the state.

    The differences go into the state and the plans. The next push adds the receipt, unless the repository has it.
    """
    snapshot = attempt.snapshot
    for plan in attempt.plan.sessions:
        sync_base, before = plan.sync_base, state.sessions.get(plan.id)
        turns_before = before.turns_here if before else 0
        if not (sync_base and sync_base.state == SyncState.SYNCED and sync_base.turns_here > turns_before):
            continue
        root, paths = plan.observation.logs[0], snapshot.repo_index.stored_paths(plan.id)
        if not (paths and root.here and root.there and root.here.end == root.there.end):
            continue
        transfers = snapshot.transfers_since_last_turn(paths)
        # The old plugin notes no machine, so its turns may have run here.
        if not transfers or transfers[0].machine in ("", machine.id):
            continue
        sync_base.arrived, _ = describe_arrival(snapshot, comparer, paths, root.there, plan.observation.folder)
        state.sessions[plan.id] = replace(sync_base)
        if all(transfer.machine != machine.id for transfer in transfers):
            rows = root.here.end.events - root.here.history.rows_through_turn(turns_before)
            state.unrecorded[plan.id] = state.unrecorded.get(plan.id, 0) + rows
