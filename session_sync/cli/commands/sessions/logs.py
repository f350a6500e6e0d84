"""The `logs` command shows recent runs, or one session's transfers."""

from typing import Annotated

import typer

from session_sync.cli.command import command
from session_sync.cli.completion import AnySession
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Result, Row, Table
from session_sync.local import journal
from session_sync.machine.lookup import find_session
from session_sync.machine.machine import Machine
from session_sync.text.formatting import local_time

_DEFAULT_LIMIT = 20


@command
def logs(
    context: CommandContext,
    session: AnySession = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="The newest N.")] = _DEFAULT_LIMIT,
) -> Result:
    """Runs are kept for three days. A session keeps its last 20 pushes and pulls, from all machines."""
    if session is not None:
        return _transfers_result(Machine(context.folders), session, limit)
    entries = journal.newest(context.folders.journal, limit)
    if not entries:
        return Result({"runs": entries}, ["No run in three days."])
    table = Table([_run_row(entry) for entry in entries], ("TIME", "RESULT", "TOOK", "WHAT"))
    return Result({"runs": entries}, [table])


def _run_row(entry: journal.JournalEntry) -> Row:
    """Return a run's cells: its time, its outcome, its duration, and its error or the counts of its events."""
    if entry.kind == "success":
        outcome = "ok"
    elif entry.repeats:
        # The journal folds consecutive identical failures into one entry. `repeats` counts the earlier failures.
        outcome = f"failed {entry.repeats + 1} times"
    else:
        outcome = "failed"
    event_counts = ", ".join(f"{kind} {len(ids)}" for kind, ids in entry.events.items())
    summary = entry.error or event_counts or "nothing to do"
    return local_time(entry.time), outcome, f"{entry.duration_ms / 1000:.1f}s", summary


def _transfers_result(machine: Machine, session: str, limit: int) -> Result:
    """List a session's newest transfers (sends and receives), as the repository had them at the last sync."""
    session_id = find_session(machine, machine.load_state(), session)
    with machine.repository() as repository:
        # `known_tip` is the newest commit that can be read without connecting, or None if there is none.
        snapshot = repository.at(repository.branch.known_tip())
        session_paths = snapshot.repo_index.stored_paths(session_id)
        transfers = snapshot.transfers(session_paths)[::-1][:limit] if session_paths else []
    # Two machines may have the same host name. The table then adds each machine's id, to tell them apart.
    machines = {(transfer.host, transfer.machine) for transfer in transfers}
    host_names_collide = len(machines) > len({host for host, _ in machines})
    rows = [
        (
            local_time(transfer.at),
            "conflict" if transfer.result == "conflict" else transfer.direction,
            str(transfer.events),
            f"{transfer.host} ({transfer.machine})" if host_names_collide and transfer.machine else transfer.host,
        )
        for transfer in transfers
    ]
    table = Table(rows, ("TIME", "WHAT", "EVENTS", "MACHINE"))
    # In this output, "records" are transfers, not entries of the selection, and "EVENTS" is a number of rows.
    return Result({"id": session_id, "records": transfers}, [table if rows else "The repository has no record of it."])
