"""`show`."""

from pathlib import Path
from typing import Annotated

import typer

from session_sync.cli.command import command
from session_sync.cli.execution import Run
from session_sync.cli.render import Passage, Result
from session_sync.engine.lookup import find_session
from session_sync.engine.machine import Machine
from session_sync.engine.reading import open_transcript
from session_sync.errors import UsageProblem
from session_sync.files import replacing
from session_sync.transcript.items import Transcript, without_secrets
from session_sync.transcript.text import as_markdown, for_terminal

Markdown = Annotated[bool, typer.Option("--markdown", help="Print Markdown.")]
Html = Annotated[Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Write one self-contained page.")]
Full = Annotated[bool, typer.Option("--full", help="In a terminal, print all reasoning and tool output.")]


@command
def show(
    run: Run,
    session: str,
    markdown: Markdown = False,
    html: Html = None,
    full: Full = False,
    remote: Annotated[bool, typer.Option("--remote", help="As the repository had it at the last sync.")] = False,
    copy: Annotated[str | None, typer.Option(metavar="HOST", help="That machine's conflict copy.")] = None,
    reveal: Annotated[bool, typer.Option("--reveal", help="Include what looks like a credential.")] = False,
) -> Result:
    """A session that has not arrived here is read from the repository."""
    machine = Machine(run.folders)
    session_id = find_session(machine, machine.load_state(), session, selected_first=False)
    with open_transcript(machine, session_id, remote=remote, copy=copy) as transcript:
        shown = transcript if reveal else without_secrets(transcript)
        return transcript_result(run, shown, markdown=markdown, html=html, full=full)


def transcript_result(run: Run, transcript: Transcript, *, markdown: bool, html: Path | None, full: bool) -> Result:
    if markdown and html:
        raise UsageProblem("two-formats", "--markdown and --html exclude each other.", "Use one of them.")
    if html:
        from session_sync.transcript.page import as_html

        target = html.expanduser().resolve()
        if not target.parent.is_dir() or (target.exists() and not target.is_file()):
            raise UsageProblem(
                "bad-file", f"{html} cannot be written as a file.", "Name a file in a folder that exists."
            )
        with replacing(target, durable=False) as file:
            file.writelines(piece.encode() for piece in as_html(transcript))
        return Result({"title": transcript.title, "html": str(target)}, [f"Wrote {html}."])
    if run.wants_json:
        return Result({"title": transcript.title, "items": list(transcript.items)})
    if markdown:
        return Result(None, [Passage("\n\n".join(as_markdown(transcript)))])
    return Result(None, [Passage(text, style) for text, style in for_terminal(transcript, full=full)])
