"""The `list` command lists this machine's sessions."""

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
    context: CommandContext,
    text: Annotated[str | None, typer.Argument(help="A piece of a title, an id or a workspace name.")] = None,
    limit: Annotated[
        int | None, typer.Option(min=0, max=10**9, metavar="N", help="The newest N; 0 for all [default: 20].")
    ] = None,
) -> Result:
    """Newest first. With TEXT or --json, all matches are listed."""
    machine = Machine(context.folders)
    if limit is None:
        # A limit of 0 means all sessions. A search or a script needs every match, so only the plain list is shortened.
        limit = 0 if text or context.wants_json else _DEFAULT_LIMIT
    # Ask for one session more than the limit. If that session exists, the output says that the list is incomplete.
    matches = list_sessions(machine, text, limit + 1 if limit else None)
    shown = matches[:limit] if limit else matches
    blocks: list[Block]
    if shown:
        blocks = [Table([_table_row(entry) for entry in shown], ("ID", "ACTIVE", "SIZE", "SYNC", "WORKSPACE", "TITLE"))]
    elif text:
        blocks = [f'No session matches "{text}".']
    else:
        blocks = [f"There are no sessions in {formatting.path(machine.home.path)}."]
    if len(matches) > len(shown):
        blocks.append(f"Newest {len(shown)}. Search with: session-sync list TEXT    All: session-sync list --limit 0")
    return Result({"sessions": [_session_json(entry) for entry in shown]}, blocks)


def _table_row(listed: ListedSession) -> Row:
    """Return a session's cells: short id, age, size, sync and share status, workspace and title."""
    session = listed.session
    title = session.title if session.description.header else "(cannot be read)"
    age = formatting.age(time.time() - session.listing.modified)
    statuses: list[str] = []
    if listed.state:
        statuses.append(listed.state)
    if listed.shares:
        statuses.append("shared")
    # `share.waiting` has the join requests that the owner has not answered yet.
    if join_requests := sum(len(share.waiting) for share in listed.shares):
        statuses.append(f"{join_requests} asking")
    return listed.label, age, formatting.size(session.listing.size), ", ".join(statuses) or "-", listed.workspace, title


def _session_json(listed: ListedSession) -> dict[str, object]:
    """Return a session's entry in the `--json` output."""
    session = listed.session  # Its `listing` has the log file's size and modification time.
    return {
        "id": session.id,
        "title": session.title,
        "workspace": listed.workspace,
        "folder": session.description.cwd,
        "active": clock.iso(session.listing.modified),
        "bytes": session.listing.size,
        "state": listed.state,
        "shares": [share.id for share in listed.shares],
    }
