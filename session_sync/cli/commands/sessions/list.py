"""`list`."""

import time
from typing import Annotated

import typer

from session_sync.actions.sessions.listing import ListedSession, list_sessions
from session_sync.cli.command import command
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Block, Result, Row, Table
from session_sync.machine.machine import Machine
from session_sync.system import clock
from session_sync.text import formatting

_DEFAULT_LIMIT = 20


@command
def list_(
    run: CommandContext,
    text: Annotated[str | None, typer.Argument(help="A piece of a title, an id or a workspace name.")] = None,
    limit: Annotated[
        int | None, typer.Option(min=0, max=10**9, metavar="N", help="The newest N; 0 for all [default: 20].")
    ] = None,
) -> Result:
    """Newest first. With TEXT or --json, all matches are listed."""
    machine = Machine(run.folders)
    limit = (0 if text or run.wants_json else _DEFAULT_LIMIT) if limit is None else limit
    found = list_sessions(machine, text, limit + 1 if limit else None)
    shown = found[: limit or None]
    table = Table([_row(each) for each in shown], ("ID", "ACTIVE", "SIZE", "SYNC", "WORKSPACE", "TITLE"))
    blocks: list[Block] = [table]
    if not shown:
        blocks = [
            f'No session matches "{text}".'
            if text
            else f"There are no sessions in {formatting.path(machine.home.path)}."
        ]
    if len(found) > len(shown):
        blocks.append(f"Newest {len(shown)}. Search with: session-sync list TEXT    All: session-sync list --limit 0")
    return Result({"sessions": [_described(each) for each in shown]}, blocks)


def _row(listed: ListedSession) -> Row:
    session, file = listed.session, listed.session.listing
    title = session.title if session.description.header else "(cannot be read)"
    age = formatting.age(time.time() - file.modified)
    waiting = sum(len(each.waiting) for each in listed.shares)
    marks = [listed.state or "", "shared" if listed.shares else "", f"{waiting} asking" if waiting else ""]
    return listed.label, age, formatting.size(file.size), ", ".join(filter(None, marks)) or "-", listed.workspace, title


def _described(listed: ListedSession) -> dict[str, object]:
    session = listed.session
    return {
        "id": session.id,
        "title": session.title,
        "workspace": listed.workspace,
        "folder": session.description.cwd,
        "active": clock.iso(session.listing.modified),
        "bytes": session.listing.size,
        "state": listed.state,
        "shares": [each.id for each in listed.shares],
    }
