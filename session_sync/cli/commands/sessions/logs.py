"""The `logs` command shows recent runs, or one session's transfers."""

from typing import Annotated

import typer

from session_sync.actions.sessions.transfers import transfers_of
from session_sync.cli.command import command
from session_sync.cli.completion import AnySession
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Result, Row, Table
from session_sync.engine.report import EventKind
from session_sync.i18n.messages import Text, tr, tr_plural
from session_sync.local import journal
from session_sync.machine.lookup import find_session
from session_sync.machine.machine import Machine
from session_sync.text.formatting import comma_separated, local_time

_DEFAULT_LIMIT = 20
_DIRECTION_WORDS = {"push": tr("push"), "pull": tr("pull")}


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
        return Result({"runs": entries}, [tr("No sync has run in the last three days.")])
    table = Table([_run_row(entry) for entry in entries], (tr("TIME"), tr("RESULT"), tr("TOOK"), tr("WHAT")))
    return Result({"runs": entries}, [table])


def _run_row(entry: journal.JournalEntry) -> Row:
    """Return a run's cells: its time, its outcome, its duration, and its error or the counts of its events."""
    if entry.kind == "success":
        outcome = tr("ok")
    elif entry.repeats:
        # The journal folds consecutive identical failures into one entry. `repeats` counts the earlier failures.
        outcome = tr_plural("failed {count} time", "failed {count} times", entry.repeats + 1)
    else:
        outcome = tr("failed")
    event_counts = comma_separated(_event_count(kind, len(ids)) for kind, ids in entry.events.items())
    summary = entry.error or event_counts or tr("nothing to do")
    return local_time(entry.time), outcome, f"{entry.duration_ms / 1000:.1f}s", summary


def _event_count(kind: str, count: int) -> Text:
    """Say how many sessions had an event of this kind, such as "sent 2". An unknown kind is shown as its code."""
    phrases: dict[str, Text] = {
        EventKind.SENT: tr("sent {count}", count=count),
        EventKind.RECEIVED: tr("received {count}", count=count),
        EventKind.CONFLICT: tr("conflict {count}", count=count),
        EventKind.REMOVED: tr("removed {count}", count=count),
        EventKind.DROPPED: tr("stopped syncing {count}", count=count),
        EventKind.ARCHIVED: tr("archived {count}", count=count),
        EventKind.UNARCHIVED: tr("unarchived {count}", count=count),
        EventKind.RENAMED: tr("renamed {count}", count=count),
        EventKind.SPLIT: tr("split {count}", count=count),
        EventKind.DISPLACED: tr("set aside the last rows of {count}", count=count),
    }
    return phrases.get(kind, f"{kind} {count}")


def _transfers_result(machine: Machine, session: str, limit: int) -> Result:
    """List a session's newest transfers (sends and receives), as the repository had them at the last sync."""
    session_id = find_session(machine, machine.load_state(), session)
    transfers = transfers_of(machine, session_id)[:limit]
    # Two machines may have the same host name. The table then adds each machine's id, to tell them apart.
    machines = {(transfer.host, transfer.machine) for transfer in transfers}
    host_names_collide = len(machines) > len({host for host, _ in machines})
    rows = [
        (
            local_time(transfer.at),
            tr("conflict") if transfer.result == "conflict" else _DIRECTION_WORDS[transfer.direction],
            str(transfer.events),
            f"{transfer.host} ({transfer.machine})" if host_names_collide and transfer.machine else transfer.host,
        )
        for transfer in transfers
    ]
    table = Table(rows, (tr("TIME"), tr("WHAT"), tr("EVENTS"), tr("MACHINE")))
    block = table if rows else tr("The repository has no record of this session's transfers.")
    # In this output, "records" are transfers, not entries of the selection, and "EVENTS" is a number of rows.
    return Result({"id": session_id, "records": transfers}, [block])
