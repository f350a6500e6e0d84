"""Outputs a transcript in the format that the user asked for."""

from pathlib import Path
from typing import Annotated

import typer

from session_sync.cli.command import resolve_output_file
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Passage, Result
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UsageError
from session_sync.i18n.messages import tr
from session_sync.machine.machine import Machine
from session_sync.system.files import replacing
from session_sync.transcript.items import Transcript
from session_sync.transcript.markdown import as_markdown
from session_sync.transcript.text import for_terminal

Markdown = Annotated[bool, typer.Option("--markdown", help="Print Markdown.")]
Html = Annotated[
    Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Save it as one self-contained HTML page.")
]
Full = Annotated[bool, typer.Option("--full", help="In a terminal, print all reasoning, tool output and subagents.")]
Last = Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the last N turns.")]


def transcript_result(
    context: CommandContext, transcript: Transcript, *, markdown: bool, html: Path | None, full: bool
) -> Result:
    """Return a transcript as JSON, Markdown or terminal text, or write it as a page to the file `html`.

    With `full`, terminal text includes all reasoning, tool output and subagents. `is_paged` sends long text to a pager.
    """
    if markdown and html:
        raise UsageError(Code.TWO_FORMATS, tr("--markdown and --html exclude each other."), tr("Use one of them."))
    if html:
        target = _write_page(context, transcript, html)
        return Result({"title": transcript.title, "html": str(target)}, [tr("Wrote {file}.", file=html)])
    if context.wants_json:
        return Result({"title": transcript.title, "items": list(transcript.items)})
    if markdown:
        return Result(None, [Passage("\n\n".join(as_markdown(transcript)))], is_paged=True)
    return Result(None, [Passage(text, style) for text, style in for_terminal(transcript, full=full)], is_paged=True)


def _write_page(context: CommandContext, transcript: Transcript, path: Path) -> Path:
    """Write a transcript as an HTML page, and return the page's absolute path.

    A mistyped path must not destroy a log or a setting. In the folders of the harness and of session-sync, an existing
    file is therefore overwritten only if it is an HTML file.
    """
    from session_sync.transcript.page import as_html

    target = resolve_output_file(path)
    home = Machine(context.folders).home
    protected_folders = (home.path, home.sessions_root, context.folders.config, context.folders.state)
    replaces_other_file = target.exists() and target.suffix != ".html"
    if replaces_other_file and any(target.is_relative_to(folder.resolve()) for folder in protected_folders):
        message = tr("{file} belongs to the harness or to session-sync.", file=path)
        raise UsageError(Code.BAD_FILE, message, tr("Name another file."))
    # The page is not flushed to disk (`durable=False`), because it can be made again after a crash.
    with replacing(target, durable=False) as file:
        file.writelines(html.encode() for html in as_html(transcript))
    return target
