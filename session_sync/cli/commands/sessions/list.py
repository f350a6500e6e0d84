"""The `list` command lists this machine's sessions."""

import time
from typing import Annotated

import typer

from session_sync.actions.sessions.listing import ListedSession, list_sessions
from session_sync.cli.command import command
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Block, Result, Row, Table
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import Text, tr
from session_sync.machine.machine import Machine
from session_sync.model.sync_state import SyncState
from session_sync.system import clock
from session_sync.text import formatting

_DEFAULT_LIMIT = 20
_HEADER = (tr("ID"), tr("ACTIVE"), tr("SIZE"), tr("SYNC"), tr("WORKSPACE"), tr("TITLE"))
_STATE_WORDS = {
    SyncState.SYNCED: tr("synced"),
    SyncState.AHEAD: tr("ahead"),
    SyncState.BEHIND: tr("behind"),
    SyncState.WAITING: tr("waiting"),
    SyncState.PENDING: tr("pending"),
    SyncState.BLOCKED: tr("blocked"),
    SyncState.CONFLICT: tr("conflict"),
    SyncState.HELD: tr("held"),
    SyncState.DAMAGED: tr("damaged"),
    SyncState.ARCHIVED: tr("archived"),
}


@command
def list_(
    context: CommandContext,
    text: Annotated[str | None, typer.Argument(help="A piece of a title, an id or a workspace name.")] = None,
    limit: Annotated[
        int | None, typer.Option(min=0, max=10**9, metavar="N", help="The newest N; 0 for all [default: 20].")
    ] = None,
) -> Result:
    """The newest session comes first. With TEXT or --json, all matches are listed."""
    machine = Machine(context.folders)
    if limit is None:
        # A limit of 0 means all sessions. A search or a script needs every match, so only the plain list is shortened.
        limit = 0 if text or context.wants_json else _DEFAULT_LIMIT
    # Ask for one session more than the limit. If that session exists, the output says that the list is incomplete.
    matches = list_sessions(machine, text, limit + 1 if limit else None)
    shown = matches[:limit] if limit else matches
    blocks: list[Block]
    if shown:
        blocks = [Table([_table_row(entry) for entry in shown], _HEADER)]
    elif text:
        blocks = [tr('No session matches "{text}".', text=text)]
    else:
        blocks = [tr("There are no sessions in {folder}.", folder=formatting.path(machine.home.path))]
    if len(matches) > len(shown):
        blocks += [
            tr("Newest {count}. Search with: {command}", count=len(shown), command=own_command("list", "TEXT")),
            tr("To list all: {command}", command=own_command("list", "--limit", "0")),
        ]
    return Result({"sessions": [_session_json(entry) for entry in shown]}, blocks)


def _table_row(listed: ListedSession) -> Row:
    """Return a session's cells: short id, age, size, sync and share status, workspace and title."""
    session = listed.session
    title = session.title if session.description.header else tr("(cannot be read)")
    age = formatting.age(time.time() - session.listing.modified)
    statuses: list[Text] = []
    if listed.state:
        statuses.append(_STATE_WORDS[listed.state])
    if listed.shares:
        statuses.append(tr("shared"))
    # `share.waiting` has the join requests that the owner has not answered yet.
    if join_requests := sum(len(share.waiting) for share in listed.shares):
        statuses.append(tr("{count} asking to join", count=join_requests))
    status = formatting.comma_separated(statuses) or "-"
    return listed.label, age, formatting.size(session.listing.size), status, listed.workspace, title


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
