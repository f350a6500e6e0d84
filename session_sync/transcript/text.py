"""Transcripts for a terminal, and as Markdown."""

import re
from collections.abc import Iterator

from session_sync.clock import local_time
from session_sync.printable import one_line
from session_sync.transcript.items import Item, Transcript, prose_and_code

SPEAKERS = {"user": "User", "assistant": "Assistant", "reasoning": "Reasoning"}
_STYLES = {"user": "bold cyan", "assistant": "bold green", "reasoning": "dim"}
_FOLDED_LINES = 3
_FOLDED_WIDTH = 160
# Without these, prose can hold no HTML, image, link or code fence.
_MARKUP = str.maketrans({character: f"\\{character}" for character in "\\`<[~&"})


def for_terminal(transcript: Transcript, *, full: bool) -> Iterator[tuple[str, str]]:
    """Pieces of text with their styles. What was said is indented, so that it cannot pose as a heading."""
    yield transcript.title, "bold"
    for item in transcript.items:
        if item.kind == "turn":
            yield f"\n── {item.text}, {local_time(item.time)} ──", "dim"
        elif item.kind == "note":
            yield f"({item.text})", "dim"
        elif item.kind == "tool":
            arguments = item.arguments if full else item.arguments[:_FOLDED_WIDTH]
            yield f"> {item.label}{' (failed)' if item.failed else ''} {' '.join(arguments.split())}", "yellow"
            yield from [(_indented(item.text if full else _folded(item.text)), "dim")] if item.text else []
        elif full or item.kind != "reasoning":
            yield f"{SPEAKERS[item.kind]}:", _STYLES[item.kind]
            yield _indented(item.text), ""
        yield from ((f"  [{name}]", "dim") for name in attachment_names(item))


def as_markdown(transcript: Transcript) -> Iterator[str]:
    yield f"# {transcript.title.translate(_MARKUP)}"
    for item in transcript.items:
        if item.kind == "turn":
            yield f"## {item.text}"
        elif item.kind == "note":
            yield f"*{item.text.translate(_MARKUP)}*"
        elif item.kind == "tool":
            yield f"**Tool: {item.label.translate(_MARKUP)}**{' (failed)' if item.failed else ''}"
            yield from (_fenced(text) for text in (item.arguments, item.text) if text)
        else:
            yield f"**{SPEAKERS[item.kind]}**"
            for text, language in prose_and_code(item.text):
                yield text.translate(_MARKUP) if language is None else _fenced(text, language)
        yield from (f"*{name.translate(_MARKUP)}*" for name in attachment_names(item))


def attachment_names(item: Item) -> list[str]:
    return [f"file: {one_line(each.name)}" if each.name else "image" for each in item.attachments]


def _indented(text: str) -> str:
    return "  " + text.rstrip("\n").replace("\n", "\n  ")


def _folded(text: str) -> str:
    lines = text.rstrip("\n").split("\n")
    more = [f"… {len(lines) - _FOLDED_LINES} more lines"] if len(lines) > _FOLDED_LINES else []
    return "\n".join([*(line[:_FOLDED_WIDTH] for line in lines[:_FOLDED_LINES]), *more])


def _fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("```+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
