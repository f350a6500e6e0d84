"""The `show` command prints a session, or saves it as a page."""

from typing import Annotated

import typer

from session_sync.actions.sessions.show import TurnRange, open_transcript
from session_sync.cli.command import command
from session_sync.cli.completion import OneSession
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Result
from session_sync.cli.transcripts import Full, Html, Last, Markdown, transcript_result
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UsageError
from session_sync.i18n.messages import tr
from session_sync.machine.lookup import find_session
from session_sync.machine.machine import Machine
from session_sync.transcript.items import without_secrets


@command
def show(
    context: CommandContext,
    session: OneSession,
    turn: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only this turn.")] = None,
    last: Last = None,
    markdown: Markdown = False,
    html: Html = None,
    full: Full = False,
    remote: Annotated[
        bool, typer.Option("--remote", help="Show the repository's version, as of the last sync.")
    ] = False,
    copy: Annotated[str | None, typer.Option(metavar="HOST", help="Show that machine's conflict copy.")] = None,
    reveal: Annotated[bool, typer.Option("--reveal", help="Also show what looks like a secret.")] = False,
) -> Result:
    """A session that has not arrived here is read from the repository."""
    if turn and last:
        raise UsageError(Code.TWO_FORMATS, tr("--turn and --last exclude each other."), tr("Use one of them."))
    machine = Machine(context.folders)
    session_id = find_session(machine, machine.load_state(), session, selected_first=False)
    with open_transcript(machine, session_id, TurnRange(turn, last), remote=remote, copy=copy) as transcript:
        shown = transcript if reveal else without_secrets(transcript, context.language)
        return transcript_result(context, shown, markdown=markdown, html=html, full=full)
