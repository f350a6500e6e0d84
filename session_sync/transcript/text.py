"""Transcripts for a terminal, and as Markdown."""

import re
from collections.abc import Iterable, Iterator

from session_sync.system.clock import local_time
from session_sync.text import formatting
from session_sync.text.printable import one_line
from session_sync.transcript.calls import call_of
from session_sync.transcript.items import Item, Transcript, prose_and_code

_STYLES = {"user": "bold cyan", "assistant": "bold green", "reasoning": "dim", "note": "dim", "error": "red"}
_FOLDED_LINES = 3
_FOLDED_WIDTH = 160
# Without these, prose can hold no HTML, image, link or code fence.
_MARKUP = str.maketrans({character: f"\\{character}" for character in "\\`<[~&"})
# GitHub's parser counts a fence's backticks only up to 255.
_LONGEST_RUN = "`" * 200
# Code in a line stays code, unless a table would split it.
_INLINE_CODE = re.compile(r"((?<!`)`[^`|\r\n]+`(?!`))")
# GitHub makes a link of a bare address, and would take the backtick after it along.
_IN_AN_ADDRESS = re.compile(r"(?i)(?=://)|(?<=www)(?=\.)")


def for_terminal(transcript: Transcript, *, full: bool) -> Iterator[tuple[str, str]]:
    """Pieces of text with their styles. What was said is indented, so that it cannot pose as a heading."""
    yield transcript.title, "bold"
    yield from terminal_pieces(transcript.items, full=full)


def terminal_pieces(items: Iterable[Item], *, full: bool) -> Iterator[tuple[str, str]]:
    shortened = str if full else _folded
    for item in items:
        if item.kind == "turn":
            yield f"\n── {_heading(item)}, {local_time(item.time)} ──", "dim"
        elif item.kind in ("note", "error"):
            yield f"({item.text})", _STYLES[item.kind]
            yield from [(_indented(shortened(item.detail)), _STYLES[item.kind])] if item.detail else []
        elif item.kind == "tool":
            call = call_of(item)
            yield f"> {item.label}{' (failed)' if item.failed else ''} {call.gist[:_FOLDED_WIDTH]}", "yellow"
            is_news = call.body != call.gist[:_FOLDED_WIDTH] and (full or call.language == "diff")
            yield from [(_indented(shortened(call.body)), "yellow")] if call.body and is_news else []
            yield from [(_indented(shortened(item.text)), "dim")] if item.text else []
        elif item.kind == "subagent":
            yield f"> {subagent_line(item)}", "magenta"
            inner = terminal_pieces(item.items if full else (), full=full)
            yield from (("  │ " + text.lstrip("\n").replace("\n", "\n  │ "), style) for text, style in inner)
        elif full or item.kind != "reasoning":
            yield f"{item.speaker}:", _STYLES[item.kind]
            yield _indented(item.text), ""
        yield from ((f"  [{name}]", "dim") for name in attachment_names(item))


def as_markdown(transcript: Transcript) -> Iterator[str]:
    yield f"# {_escaped(transcript.title)}"
    yield from _markdown(transcript.items)


def _markdown(items: Iterable[Item]) -> Iterator[str]:
    for item in items:
        if item.kind == "turn":
            yield f"## {_escaped(_heading(item))}"
        elif item.kind in ("note", "error"):
            yield f"*{_escaped(item.text)}*"
            yield from [_fenced(item.detail)] if item.detail else []
        elif item.kind == "tool":
            call = call_of(item)
            yield f"**Tool: {_escaped(item.label)}**{' (failed)' if item.failed else ''}"
            yield from [_fenced(call.gist)] if call.language and call.gist != " ".join(call.body.split()) else []
            yield from [_fenced(call.body, call.language if call.language.isalpha() else "")] if call.body else []
            yield from [_fenced(item.text)] if item.text else []
        elif item.kind == "subagent":
            yield f"**{_escaped(subagent_line(item))}**"
            yield from _quoted(_markdown(item.items))
        else:
            yield f"**{_escaped(item.speaker)}**"
            pieces = prose_and_code(item.text)
            yield from _quoted(_inert(text) if kind is None else _fenced(text, kind) for text, kind in pieces)
        yield from (f"*{_escaped(name)}*" for name in attachment_names(item))


def subagent_line(item: Item) -> str:
    turns = sum(each.kind == "turn" for each in item.items)
    return f"Subagent: {item.text or 'unnamed'} ({formatting.count(turns, 'turn') if turns else 'its log is not here'})"


def _inert(prose: str) -> str:
    pieces = _INLINE_CODE.split(prose)
    pieces[::2] = map(_escaped, pieces[::2])
    return "".join(pieces)


def _escaped(text: str) -> str:
    return _IN_AN_ADDRESS.sub(r"\\", text.translate(_MARKUP))


def _quoted(blocks: Iterable[str]) -> list[str]:
    """So that what was said cannot pose as another turn or speaker."""
    text = "\n\n".join(blocks)
    return ["> " + text.replace("\n", "\n> ")] if text else []


def _heading(turn: Item) -> str:
    return f"{turn.text} from {turn.label}" if turn.label else turn.text


def attachment_names(item: Item) -> list[str]:
    return [f"file: {one_line(each.name)}" if each.name else "image" for each in item.attachments]


def _indented(text: str) -> str:
    return "  " + text.rstrip("\n").replace("\n", "\n  ")


def _folded(text: str) -> str:
    lines = text.rstrip("\n").split("\n")
    more = [f"… {len(lines) - _FOLDED_LINES} more lines"] if len(lines) > _FOLDED_LINES else []
    return "\n".join([*(line[:_FOLDED_WIDTH] for line in lines[:_FOLDED_LINES]), *more])


def _fenced(text: str, language: str = "") -> str:
    text = text.replace(_LONGEST_RUN, f"{_LONGEST_RUN}\N{ZERO WIDTH SPACE}")
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("```+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
