"""Renders a transcript as one HTML page, in the reader's language, that runs no script and loads nothing."""

import base64
from collections.abc import Iterable, Iterator
from html import escape
from pathlib import Path

from session_sync.harness.home.attachments import image_type
from session_sync.i18n.messages import Text, tr
from session_sync.i18n.reader import localized, reader_language
from session_sync.text.formatting import local_time
from session_sync.transcript.answers import markdown_html
from session_sync.transcript.calls import call_of
from session_sync.transcript.items import Item, Transcript
from session_sync.transcript.markup import code_html, plain_html
from session_sync.transcript.text import attachment_names, subagent_line

_HEAD = """\
<!doctype html>
<html lang="{language}">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta http-equiv="x-dns-prefetch-control" content="off">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
{style}</style>
<header><h1>{title}</h1></header>
"""
_LINE_WIDTH = 120
_MAX_OPEN_DIFF_LINES = 40


def as_html(transcript: Transcript) -> Iterator[str]:
    """Yield the page's HTML bit by bit: the head, a table of contents if there are several turns, and the turns."""
    style = Path(__file__).with_name("page.css").read_text("utf-8")
    yield _HEAD.format(language=reader_language(), title=escape(transcript.title), style=style)
    turns = _group_by_turn(transcript.items)
    if len(turns) > 1:
        entries = "".join(f'<li><a href="#{anchor}">{_contents_entry(items)}</a>' for anchor, items in turns.items())
        label = _text_html(tr("Contents"))
        yield f'<nav aria-label="{label}"><ol>{entries}</ol></nav>\n'
    yield "<main>\n"
    for anchor, items in turns.items():
        body = "".join(_item_html(item, transcript, anchor) for item in items)
        yield f'<article id="{anchor}">{body}</article>\n'
    yield "</main>\n</html>\n"


def _group_by_turn(items: Iterable[Item]) -> dict[str, list[Item]]:
    """Group the items by turn, under each turn's HTML anchor.

    An item of the kind "turn" is the heading that begins a turn. The transcript of a share may include forks, whose
    turns have the same numbers as other turns. Anchors must be unique, so a repeated anchor gets a suffix.
    """
    turns: dict[str, list[Item]] = {}
    anchor = "turn-1"  # Any items before the first heading go under this anchor.
    has_heading = False
    for item in items:
        if item.kind == "turn":
            anchor = f"turn-{item.turn}"
            # The first heading may share its anchor with the items before it, so only later ones get a suffix.
            if anchor in turns and has_heading:
                anchor += f"-{len(turns)}"
            has_heading = True
        turns.setdefault(anchor, []).append(item)
    return turns


def _contents_entry(items: list[Item]) -> str:
    """Return the HTML for one turn in the table of contents: its number, and the start of its first prompt.

    `items` are the transcript items of that turn. The item of the kind "turn" is its heading.
    """
    # A group may lack a heading or a prompt. The first item then stands in for the heading, and the heading for the
    # prompt.
    heading_index = next((index for index, item in enumerate(items) if item.kind == "turn"), 0)
    heading = items[heading_index]
    prompt = next((item for item in items[heading_index:] if item.kind == "user"), heading)
    excerpt = " ".join(localized(prompt.text)[:_LINE_WIDTH].split())
    return f"<b>{heading.turn or ''}</b> {escape(excerpt)}"


def _item_html(item: Item, transcript: Transcript, anchor: str) -> str:
    """Return the HTML for one entry of a transcript, such as a turn's heading, a message or a tool call.

    A turn's heading links to `anchor`, which is empty inside a subagent. For a tool, `item.label` is its name,
    `item.text` is the output, and `call.gist` is one line that identifies the call.
    """
    attachments = "".join(_attachments_html(item, transcript))
    text = localized(item.text)
    match item.kind:
        case "turn":
            return _heading_html(item, anchor)
        case "note" | "error" if item.detail:
            return _details_html(item.kind, escape(text), plain_html(item.detail))
        case "note" | "error":
            return f'<p class="{item.kind}">{escape(text)}</p>\n'
        case "tool":
            call = call_of(item)
            failure = _text_html(tr("failed"))
            name = f"<b>{_text_html(item.label)}</b>" + (f" <mark>{failure}</mark>" if item.failed else "")
            body = code_html(call.others) + code_html(call.body, call.language) + code_html(text) + attachments
            # A tool call starts folded. A short, successful edit starts open, so that the change is seen at once.
            is_open = call.language == "diff" and call.body.count("\n") < _MAX_OPEN_DIFF_LINES and not item.failed
            return _details_html("tool", f"{name} {escape(call.gist[:_LINE_WIDTH])}", body, is_open=is_open)
        case "reasoning":
            return _details_html("reasoning", _text_html(item.speaker), plain_html(text))
        case "subagent":
            inner = "".join(_item_html(nested, transcript, "") for nested in item.items)
            return _details_html("subagent", f"<b>{escape(subagent_line(item))}</b>", inner)
        case "user" | "assistant":
            # The model writes Markdown, whereas a prompt is shown as it was typed.
            body = markdown_html(text) if item.kind == "assistant" else plain_html(text)
            return f'<section class="{item.kind}"><h3>{_text_html(item.speaker)}</h3>{body}{attachments}</section>\n'


def _heading_html(turn: Item, anchor: str) -> str:
    """Return a turn's heading, with the machine that the turn came from (`label`) and its time."""
    name = _text_html(turn.text)
    if anchor:
        name = f'<a href="#{anchor}">{name}</a>'
    if turn.label:
        # Both facts are HTML already, so the result is not escaped again.
        name = localized(tr("{heading} from {host}", heading=name, host=_text_html(turn.label)))
    return f"<h2>{name} <time>{_text_html(local_time(turn.time, relative=False))}</time></h2>\n"


def _text_html(text: Text) -> str:
    """Return a text in the reader's language, escaped for HTML."""
    return escape(localized(text))


def _details_html(kind: str, summary: str, body: str, *, is_open: bool = False) -> str:
    """Return a collapsible `<details>` element of the CSS class `kind`. `summary` and `body` are already HTML."""
    return f'<details class="{kind}"{" open" if is_open else ""}><summary>{summary}</summary>{body}</details>\n'


def _attachments_html(item: Item, transcript: Transcript) -> Iterator[str]:
    """Yield the HTML for each of the item's attachments: an embedded image if possible, and otherwise its name."""
    for attachment, name in zip(item.attachments, attachment_names(item), strict=True):
        data = b""
        if not attachment.name:  # Only images have no name.
            data = transcript.read_attachment(attachment) or b""
        if media_type := image_type(data):
            caption = _text_html(tr("An attached image"))
            yield f'<img alt="{caption}" src="data:{media_type};base64,{base64.b64encode(data).decode()}">'
        else:
            yield f'<p class="note">[{escape(name)}]</p>'
