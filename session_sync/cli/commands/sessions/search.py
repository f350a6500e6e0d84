"""The `search` command finds text in sessions."""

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
from session_sync.i18n.commands import Command, own_command, own_command_for
from session_sync.i18n.messages import Text, tr, tr_plural
from session_sync.i18n.reader import localized
from session_sync.machine.labels import Labels
from session_sync.machine.machine import Machine
from session_sync.system import clock
from session_sync.text import formatting
from session_sync.transcript.query import TITLE, Hit, Query

_DEFAULT_LIMIT = 20
_SHOWN_PER_SESSION = 5
_MAX_UNREAD_NAMED = 3
_SPEAKER_BY_KIND: dict[Text, Text] = {"user": tr("user"), "assistant": tr("assistant")}


@command
def search(
    context: CommandContext,
    text: Annotated[
        list[str],
        typer.Argument(
            metavar="TEXT", help="The words to find in one turn, in any order and case. Put a phrase in double quotes."
        ),
    ],
    tools: Annotated[bool, typer.Option("--tools", help="Also search tool calls and their output.")] = False,
    workspace: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only in this workspace.", autocompletion=workspaces)
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="A date, or a time ago such as 7d.")] = None,
    limit: Annotated[
        int | None,
        typer.Option(min=0, max=10**9, metavar="N", help="The first N sessions; 0 for all matches [default: 20]."),
    ] = None,
) -> Result:
    """Searches titles, prompts and answers, on this machine and in the turns that only the repository has.

    With --json, all matches are listed.
    """
    query = " ".join(text).strip()
    if not query:
        remedy = tr("Run: {command}", command=own_command("search", "TEXT"))
        raise UsageError(Code.NOTHING_NAMED, tr("There is no text to search for."), remedy)
    machine = Machine(context.folders, context.progress)
    searcher = Search(
        machine, Query(query, context.language), tools=tools, workspace=workspace, since=_parse_since(since)
    )
    if limit is None:
        # A limit of 0 means all sessions, which is what a script that reads the JSON expects.
        limit = 0 if context.wants_json else _DEFAULT_LIMIT
    # Ask for one session more than the limit. If that session exists, the output says that the list is incomplete.
    matches = list(islice(searcher.sessions(), limit + 1 if limit else None))
    shown = matches[:limit] if limit else matches
    labels = machine.labels(machine.load_state())

    blocks: list[Block] = []
    for session in shown:
        blocks += _session_blocks(session, labels.of(session.id), is_brief=bool(limit))
    if len(matches) > len(shown):
        blocks.append(
            tr_plural(
                "This is the first session that has it. For all, add --limit 0.",
                "These are the first {count} sessions that have it. For all, add --limit 0.",
                limit,
            )
        )
    if shown:
        blocks.append(tr("To read one: {command}", command=_show_command(shown[0], labels.of(shown[0].id))))
    elif tools:
        blocks.append(tr("Nothing was found."))
    else:
        blocks.append(tr("Nothing was found. To search tool calls and output too, add --tools."))

    hits = [_hit_json(session, hit) for session in shown for hit in session.hits]
    return Result({"matches": hits, "unread": searcher.unread}, blocks, _unread_lines(searcher.unread, labels))


def _unread_lines(reason_by_id: dict[str, Text], labels: Labels) -> list[Block]:
    """Say why the first few unreadable sessions were not searched, and count the others."""
    lines: list[Block] = [
        tr("{session} was not searched: {reason}", session=labels.of(session_id), reason=reason)
        for session_id, reason in islice(reason_by_id.items(), _MAX_UNREAD_NAMED)
    ]
    if omitted := len(reason_by_id) - len(lines):
        lines.append(
            tr_plural("{count} more session was not searched.", "{count} more sessions were not searched.", omitted)
        )
    return lines


def _show_command(session: SessionHits, label: str) -> Command:
    """Return the `show` command that prints the turn of a session's first hit."""
    # A hit's `origin` is its place in the conversation.
    options = ["--turn", str(session.hits[0].origin.turn)]
    # If the hits are in turns that only the repository has, `show` has to read the repository's version.
    if not session.is_here:
        options.append("--remote")
    return own_command_for("show", label, *options)


def _parse_since(text: str | None) -> int:
    """Convert `--since`, a date or a time ago such as "7d", to milliseconds since the epoch. None gives 0."""
    if text is None:
        return 0
    if span := clock.parse_duration_ms(text):
        return clock.now_ms() - span
    if moment := clock.iso_to_ms(text.strip()):
        return moment
    raise UsageError(Code.BAD_TIME, tr('"{text}" is not a time.', text=text), tr("Use one like 2026-12-31, 24h or 7d."))


def _session_blocks(session: SessionHits, label: str, *, is_brief: bool) -> list[Block]:
    """Return a session's heading and a highlighted line for each hit. With `is_brief`, later hits are only counted."""
    name = formatting.named(label, session.title)
    heading = name if session.is_here else tr("{session} (in the repository)", session=name)
    blocks: list[Block] = [Styled(heading, "bold")]
    shown_hits = session.hits[:_SHOWN_PER_SESSION] if is_brief else session.hits
    for hit in shown_hits:
        speaker = _SPEAKER_BY_KIND.get(hit.origin.speaker, hit.origin.speaker)
        place = tr("turn {turn}, {speaker}: ", turn=hit.origin.turn, speaker=speaker)
        prefix = "  " + localized(tr("title: ") if speaker == TITLE else place)
        blocks.append(Highlighted(prefix + hit.line, len(prefix) + hit.start, len(prefix) + hit.end))
    if omitted := len(session.hits) - len(shown_hits):
        blocks.append("  " + localized(tr_plural("and {count} more match", "and {count} more matches", omitted)))
    return blocks


def _hit_json(session: SessionHits, hit: Hit) -> dict[str, object]:
    """Return a hit's entry in the `--json` output.

    `hit.origin` is the hit's place in the conversation, and `line[start:end]` is the matching text. `here` is false if
    the hit is in a turn that only the repository has.
    """
    return {
        "id": session.id,
        "title": session.title,
        "here": session.is_here,
        "turn": hit.origin.turn,
        "speaker": hit.origin.speaker,
        "line": hit.line,
        "start": hit.start,
        "end": hit.end,
        "exact": hit.is_exact,
    }
