"""`logs`."""

from typing import Annotated

import typer

from session_sync.cli.command import command
from session_sync.cli.completion import AnySession
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Result, Table
from session_sync.local import journal
from session_sync.machine.lookup import find_session
from session_sync.machine.machine import Machine
from session_sync.system import clock

_DEFAULT_LIMIT = 20


@command
def logs(
    run: CommandContext,
    session: AnySession = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="The newest N.")] = _DEFAULT_LIMIT,
) -> Result:
    """Runs are kept for three days. A session keeps its last 20 pushes and pulls, from all machines."""
    if session is not None:
        return _transfers(Machine(run.folders), session, limit)
    lines = journal.newest(run.folders.journal, limit)
    rows = [
        (
            clock.local_time(line.time),
            _outcome(line),
            f"{line.duration_ms / 1000:.1f}s",
            line.error or ", ".join(f"{kind} {len(ids)}" for kind, ids in line.events.items()) or "nothing to do",
        )
        for line in lines
    ]
    return Result(
        {"runs": lines}, [Table(rows, ("TIME", "RESULT", "TOOK", "WHAT")) if rows else "No run in three days."]
    )


def _outcome(line: journal.JournalEntry) -> str:
    if line.kind == "success":
        return "ok"
    return f"failed {line.repeats + 1} times" if line.repeats else "failed"


def _transfers(machine: Machine, text: str, limit: int) -> Result:
    session_id = find_session(machine, machine.load_state(), text)
    with machine.repository() as repository:
        snapshot = repository.at(repository.branch.known_tip())
        place = snapshot.repo_index.place_of(session_id)
        records = snapshot.transfers(place)[::-1][:limit] if place else []
    machines = {(record.host, record.machine) for record in records}
    is_ambiguous = len(machines) > len({host for host, _ in machines})
    rows = [
        (
            clock.local_time(record.at),
            "conflict" if record.result == "conflict" else record.direction,
            str(record.events),
            f"{record.host} ({record.machine})" if is_ambiguous and record.machine else record.host,
        )
        for record in records
    ]
    table = Table(rows, ("TIME", "WHAT", "EVENTS", "MACHINE"))
    return Result({"id": session_id, "records": records}, [table if rows else "The repository has no record of it."])
