"""A transcript as one HTML page that runs no script and loads nothing."""

import base64
from collections.abc import Iterator
from html import escape
from pathlib import Path

from session_sync.clock import local_time
from session_sync.harness.home.attachments import image_type
from session_sync.transcript.items import Item, Transcript, prose_and_code
from session_sync.transcript.text import SPEAKERS, attachment_names

_HEAD = """\
<!doctype html>
<html>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
{style}</style>
<main>
<h1>{title}</h1>
"""
_SUMMARY_WIDTH = 120


def as_html(transcript: Transcript) -> Iterator[str]:
    yield _HEAD.format(title=escape(transcript.title), style=Path(__file__).with_name("page.css").read_text("utf-8"))
    for item in transcript.items:
        attached = "".join(_attachments(item, transcript))
        if item.kind == "turn":
            yield f"<h2>{item.text} <time>{local_time(item.time, relative=False)}</time></h2>\n"
        elif item.kind == "note":
            yield f'<p class="note">{escape(item.text)}</p>\n'
        elif item.kind == "tool":
            name = f"<b>{escape(item.label)}</b>{' <em>failed</em>' if item.failed else ''}"
            summary = f"<summary>{name} {escape(item.arguments[:_SUMMARY_WIDTH])}</summary>"
            yield f"<details>{summary}{_code(item.arguments)}{_code(item.text)}{attached}</details>\n"
        elif item.kind == "reasoning":
            yield f"<details><summary>Reasoning</summary>{_text(item.text)}</details>\n"
        else:
            yield f'<section class="{item.kind}"><h3>{SPEAKERS[item.kind]}</h3>{_text(item.text)}{attached}</section>\n'
    yield "</main>\n</html>\n"


def _text(text: str) -> str:
    pieces = prose_and_code(text)
    return "".join(
        f'<p dir="auto">{escape(piece, False)}</p>' if kind is None else _code(piece) for piece, kind in pieces
    )


def _code(text: str) -> str:
    return f"<pre>{escape(text, False)}</pre>" if text else ""


def _attachments(item: Item, transcript: Transcript) -> Iterator[str]:
    for attachment, name in zip(item.attachments, attachment_names(item), strict=True):
        data = b"" if attachment.name else transcript.read_attachment(attachment) or b""
        if kind := image_type(data):
            yield f'<img alt="An attached image" src="data:{kind};base64,{base64.b64encode(data).decode()}">'
        else:
            yield f'<p class="note">[{escape(name)}]</p>'
