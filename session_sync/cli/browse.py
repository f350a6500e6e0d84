"""`list` and `logs`."""

import os
import time
from contextlib import closing
from functools import cache
from itertools import islice
from typing import Annotated

import typer

from session_sync import clock
from session_sync.cli import words
from session_sync.cli.command import command
from session_sync.cli.execution import Run
from session_sync.cli.render import Block, Result, Table
from session_sync.engine.lookup import LocalSession, find_session, folded, local_sessions
from session_sync.engine.machine import Machine
from session_sync.local import journal
from session_sync.local.selection import Selection

_DEFAULT_LIMIT = 20


@command
def list_sessions(
    run: Run,
    text: Annotated[str | None, typer.Argument(help="A piece of a title, an id or a workspace name.")] = None,
    limit: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="The newest N; 0 for all [default: 20].")
    ] = None,
) -> Result:
    """Newest first. With TEXT or --json, all matches are listed."""
    machine = Machine(run.folders)
    state, selection = machine.load_state(), Selection.load(run.folders.selection_file)
    registry, labels = machine.registry(), machine.labels(state)
    names = {each.path: each.title for each in registry.workspaces} if registry else {}
    names |= {folder: name for name, folder in machine.settings.workspaces.items()}

    @cache
    def workspace(cwd: str) -> str:
        return names.get(os.path.realpath(cwd), os.path.basename(cwd)) if cwd else ""

    def sync_state(session_id: str) -> str | None:
        if registry and session_id in registry.archived:
            return "archived"
        tracked = state.sessions.get(session_id)
        if not selection.has(session_id):
            return None
        return tracked.state if tracked and (tracked.state != "synced" or tracked.is_untouched()) else "selected"

    def matches(session: LocalSession) -> bool:
        return not text or folded(text) in folded(
            f"{session.title}\n{session.id}\n{workspace(session.description.cwd)}"
        )

    limit = (0 if text or run.wants_json else _DEFAULT_LIMIT) if limit is None else limit
    with closing(local_sessions(machine)) as sessions:
        found = list(islice(filter(matches, sessions), limit + 1 if limit else None))
    shown = found[: limit or None]
    data = [
        {
            "id": each.id,
            "title": each.title,
            "workspace": workspace(each.description.cwd),
            "folder": each.description.cwd,
            "active": clock.iso(each.listing.modified),
            "bytes": each.listing.size,
            "state": sync_state(each.id),
        }
        for each in shown
    ]
    rows = [
        (
            labels.of(each.id),
            words.age(time.time() - each.listing.modified),
            words.size(each.listing.size),
            str(item["state"] or "-"),
            str(item["workspace"]),
            each.title if each.description.header else "(cannot be read)",
        )
        for each, item in zip(shown, data, strict=True)
    ]
    blocks: list[Block] = [Table(rows, ("ID", "ACTIVE", "SIZE", "SYNC", "WORKSPACE", "TITLE"))]
    if not rows:
        blocks = [
            f'No session matches "{text}".' if text else f"There are no sessions in {words.path(machine.home.path)}."
        ]
    if len(found) > len(shown):
        blocks.append(f"Newest {len(shown)}. Search with: session-sync list TEXT    All: session-sync list --limit 0")
    return Result({"sessions": data}, blocks)


@command
def logs(
    run: Run,
    session: Annotated[str | None, typer.Argument()] = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="The newest N.")] = _DEFAULT_LIMIT,
) -> Result:
    """Runs are kept for three days. A session keeps its last 20 pushes and pulls, from all machines."""
    if session is not None:
        return _transfers(Machine(run.folders), session, limit)
    lines = journal.newest(run.folders.journal, limit)
    rows = [
        (
            clock.local_time(line.time),
            "ok" if line.kind == "success" else "failed",
            f"{line.duration_ms / 1000:.1f}s",
            line.error or ", ".join(f"{kind} {len(ids)}" for kind, ids in line.events.items()) or "nothing to do",
        )
        for line in lines
    ]
    return Result(
        {"runs": lines},
        [Table(rows, ("TIME", "RESULT", "TOOK", "WHAT")) if rows else "No run in three days."],
    )


def _transfers(machine: Machine, text: str, limit: int) -> Result:
    from session_sync.engine.records import session_records
    from session_sync.engine.run import exclusive_run, readable_errors

    session_id = find_session(machine, machine.load_state(), text)
    with exclusive_run(machine.folders, wait=5), readable_errors():
        records = session_records(machine, session_id)[::-1][:limit]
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
