"""A transcript as one HTML page that runs no script and loads nothing."""

import base64
from collections.abc import Iterable, Iterator
from html import escape
from pathlib import Path

from session_sync.harness.home.attachments import image_type
from session_sync.system.clock import local_time
from session_sync.transcript.calls import call_of
from session_sync.transcript.items import Item, Transcript
from session_sync.transcript.markup import code_html, markdown_html, plain_html
from session_sync.transcript.text import attachment_names, subagent_line

_HEAD = """\
<!doctype html>
<html>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
{style}</style>
<header><h1>{title}</h1></header>
"""
_LINE_WIDTH = 120
_MOST_UNFOLDED_LINES = 40


def as_html(transcript: Transcript) -> Iterator[str]:
    yield _HEAD.format(title=escape(transcript.title), style=Path(__file__).with_name("page.css").read_text("utf-8"))
    turns = _by_turn(transcript.items)
    if len(turns) > 1:
        entries = "".join(f'<li><a href="#{anchor}">{_entry(items)}</a>' for anchor, items in turns.items())
        yield f'<nav aria-label="Contents"><ol>{entries}</ol></nav>\n'
    yield "<main>\n"
    for anchor, items in turns.items():
        yield f'<article id="{anchor}">{"".join(_item(each, transcript, anchor) for each in items)}</article>\n'
    yield "</main>\n</html>\n"


def _by_turn(items: Iterable[Item]) -> dict[str, list[Item]]:
    """By anchor. A share's forks repeat the numbers of turns."""
    turns: dict[str, list[Item]] = {}
    anchor, has_heading = "turn-1", False
    for item in items:
        if item.kind == "turn":
            anchor = f"turn-{item.turn}"
            anchor += f"-{len(turns)}" if anchor in turns and has_heading else ""
            has_heading = True
        turns.setdefault(anchor, []).append(item)
    return turns


def _entry(items: list[Item]) -> str:
    heading = next((at for at, each in enumerate(items) if each.kind == "turn"), 0)
    prompt = next((each for each in items[heading:] if each.kind == "user"), items[heading])
    return f"<b>{items[heading].turn or ''}</b> {escape(' '.join(prompt.text[:_LINE_WIDTH].split()))}"


def _item(item: Item, transcript: Transcript, anchor: str) -> str:
    attached = "".join(_attachments(item, transcript))
    match item.kind:
        case "turn":
            name = f'<a href="#{anchor}">{escape(item.text)}</a>' if anchor else escape(item.text)
            origin = f" from {escape(item.label)}" if item.label else ""
            return f"<h2>{name}{origin} <time>{escape(local_time(item.time, relative=False))}</time></h2>\n"
        case "note" | "error" if item.detail:
            return _folded(item.kind, escape(item.text), plain_html(item.detail))
        case "note" | "error":
            return f'<p class="{item.kind}">{escape(item.text)}</p>\n'
        case "tool":
            call = call_of(item)
            name = f"<b>{escape(item.label)}</b>{' <mark>failed</mark>' if item.failed else ''}"
            body = code_html(call.body, call.language) + code_html(item.text) + attached
            is_open = call.language == "diff" and call.body.count("\n") < _MOST_UNFOLDED_LINES and not item.failed
            return _folded("tool", f"{name} {escape(call.gist[:_LINE_WIDTH])}", body, is_open=is_open)
        case "reasoning":
            return _folded("reasoning", "Reasoning", plain_html(item.text))
        case "subagent":
            inner = "".join(_item(each, transcript, "") for each in item.items)
            return _folded("subagent", f"<b>{escape(subagent_line(item))}</b>", inner)
        case "user" | "assistant":
            text = markdown_html(item.text) if item.kind == "assistant" else plain_html(item.text)
            return f'<section class="{item.kind}"><h3>{escape(item.speaker)}</h3>{text}{attached}</section>\n'


def _folded(kind: str, summary: str, body: str, *, is_open: bool = False) -> str:
    return f'<details class="{kind}"{" open" if is_open else ""}><summary>{summary}</summary>{body}</details>\n'


def _attachments(item: Item, transcript: Transcript) -> Iterator[str]:
    for attachment, name in zip(item.attachments, attachment_names(item), strict=True):
        data = b"" if attachment.name else transcript.read_attachment(attachment) or b""
        if kind := image_type(data):
            yield f'<img alt="An attached image" src="data:{kind};base64,{base64.b64encode(data).decode()}">'
        else:
            yield f'<p class="note">[{escape(name)}]</p>'
