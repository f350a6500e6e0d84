"""`search`."""

from itertools import islice
from typing import Annotated

import typer

from session_sync.actions.sessions.search import Search, SessionHits
from session_sync.cli.command import command
from session_sync.cli.completion import workspaces
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Block, Highlighted, Result, Styled
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UsageError
from session_sync.machine.machine import Machine
from session_sync.system import clock
from session_sync.text import formatting
from session_sync.transcript.index import Hit

_DEFAULT_LIMIT = 20
_SHOWN_PER_SESSION = 5
_MOST_UNREAD_NAMED = 3


@command
def search(
    run: CommandContext,
    text: Annotated[list[str], typer.Argument(metavar="TEXT", help="Any piece of text, in any case.")],
    tools: Annotated[bool, typer.Option("--tools", help="Also search tool calls and their output.")] = False,
    workspace: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only in this workspace.", autocompletion=workspaces)
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="A date, or a time ago such as 7d.")] = None,
    limit: Annotated[
        int | None,
        typer.Option(min=0, max=10**9, metavar="N", help="The newest N sessions; 0 for all matches [default: 20]."),
    ] = None,
) -> Result:
    """In prompts and answers, here and in sessions that wait in the repository. With --json, all matches are listed."""
    if not (wanted := " ".join(text).strip()):
        raise UsageError(Code.NOTHING_NAMED, "There is no text to search for.", "Run: session-sync search TEXT")
    machine = Machine(run.folders, run.progress)
    searching = Search(machine, wanted, tools=tools, workspace=workspace, since=_moment(since))
    limit = (0 if run.wants_json else _DEFAULT_LIMIT) if limit is None else limit
    found = list(islice(searching.sessions(), limit + 1 if limit else None))
    shown, labels = found[: limit or None], machine.labels(machine.load_state())
    blocks = [block for each in shown for block in _lines(each, labels.of(each.id), is_brief=bool(limit))]
    if len(found) > len(shown):
        blocks.append(f"These are the newest {limit} sessions that have it. For all, add --limit 0.")
    if shown:
        place = ["--turn", str(shown[0].hits[0].origin.turn), *([] if shown[0].is_here else ["--remote"])]
        blocks.append(f"To read one: {formatting.run_on('show', labels.of(shown[0].id), *place)}")
    else:
        blocks.append("Nothing was found." + ("" if tools else " To search tool calls and output too, add --tools."))
    unread = [f"{labels.of(each)} was not searched: {why}" for each, why in searching.unread.items()]
    more = [f"Nor were {len(unread) - _MOST_UNREAD_NAMED} more."] if unread[_MOST_UNREAD_NAMED:] else []
    data = {"matches": [_described(each, hit) for each in shown for hit in each.hits], "unread": searching.unread}
    return Result(data, blocks, [*unread[:_MOST_UNREAD_NAMED], *more])


def _moment(text: str | None) -> int:
    if text is None:
        return 0
    if span := clock.milliseconds_in(text):
        return clock.now_ms() - span
    if moment := clock.milliseconds(text.strip()):
        return moment
    raise UsageError(Code.BAD_TIME, f'"{text}" is not a time.', "Use one like 2026-12-31, 24h or 7d.")


def _lines(session: SessionHits, label: str, *, is_brief: bool) -> list[Block]:
    place = "" if session.is_here else " (in the repository)"
    blocks: list[Block] = [Styled(formatting.named(label, session.title) + place, "bold")]
    for hit in session.hits[: _SHOWN_PER_SESSION if is_brief else None]:
        lead = f"  turn {hit.origin.turn}, {hit.origin.speaker}: "
        blocks.append(Highlighted(lead + hit.line, len(lead) + hit.start, len(lead) + hit.end))
    return blocks + ([f"  and {more} more"] if (more := len(session.hits) + 1 - len(blocks)) else [])


def _described(session: SessionHits, hit: Hit) -> dict[str, object]:
    where = {"id": session.id, "title": session.title, "here": session.is_here, "turn": hit.origin.turn}
    return where | {"speaker": hit.origin.speaker, "line": hit.line, "start": hit.start, "end": hit.end}
