"""This module renders a transcript for a terminal, and as Markdown."""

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
# With these characters escaped, prose can hold no HTML, image, link or code fence.
_MARKUP_ESCAPES = str.maketrans({character: f"\\{character}" for character in "\\`<[~&"})
# GitHub's parser counts a fence's backticks only up to 255.
_LONGEST_BACKTICK_RUN = "`" * 200
# Inline code stays code, unless a table would split it.
_INLINE_CODE = re.compile(r"((?<!`)`[^`|\r\n]+`(?!`))")
# GitHub turns a bare URL into a link that swallows a following backtick. A backslash at these points prevents that.
_URL_ESCAPE_POINT = re.compile(r"(?i)(?=://)|(?<=www)(?=\.)")


def for_terminal(transcript: Transcript, *, full: bool) -> Iterator[tuple[str, str]]:
    """Yield the transcript's title and items as (text, style) pairs. `terminal_pieces` explains `full`."""
    yield transcript.title, "bold"
    yield from terminal_pieces(transcript.items, full=full)


def terminal_pieces(items: Iterable[Item], *, full: bool) -> Iterator[tuple[str, str]]:
    """Yield the items as (text, style) pairs for a terminal. Content is indented, so that it cannot pose as a heading.

    Unless `full` is set, tool output and details are shortened, and reasoning and subagents' conversations are hidden.
    """
    for item in items:
        if item.kind == "turn":
            yield f"\n── {_heading(item)}, {local_time(item.time)} ──", "dim"
        elif item.kind in ("note", "error"):
            yield f"({item.text})", _STYLES[item.kind]
            if item.detail:
                yield _terminal_block(item.detail, full=full), _STYLES[item.kind]
        elif item.kind == "tool":
            yield from _tool_for_terminal(item, full=full)
        elif item.kind == "subagent":
            yield from _subagent_for_terminal(item, full=full)
        elif full or item.kind != "reasoning":
            yield f"{item.speaker}:", _STYLES[item.kind]
            yield _indented(item.text), ""
        for name in attachment_names(item):
            yield f"  [{name}]", "dim"


def _tool_for_terminal(item: Item, *, full: bool) -> Iterator[tuple[str, str]]:
    """Yield a tool call as (text, style) pairs: one line, its arguments if they are a diff or `full`, its output."""
    call = call_of(item)
    gist = call.gist[:_FOLDED_WIDTH]
    failure = " (failed)" if item.failed else ""
    yield f"> {item.label}{failure} {gist}", "yellow"
    if call.body and call.body != gist and (full or call.language == "diff"):
        yield _terminal_block(call.body, full=full), "yellow"
    if item.text:
        yield _terminal_block(item.text, full=full), "dim"


def _subagent_for_terminal(item: Item, *, full: bool) -> Iterator[tuple[str, str]]:
    """Yield a subagent as (text, style) pairs: one line and, with `full`, its conversation behind a vertical bar."""
    yield f"> {subagent_line(item)}", "magenta"
    if full:
        for text, style in terminal_pieces(item.items, full=True):
            yield "  │ " + text.lstrip("\n").replace("\n", "\n  │ "), style


def _terminal_block(text: str, *, full: bool) -> str:
    """Return the text indented, and shortened to its first lines unless `full` is set."""
    return _indented(text if full else _shortened(text))


def as_markdown(transcript: Transcript) -> Iterator[str]:
    """Yield the transcript as Markdown blocks, which the caller separates with blank lines."""
    yield f"# {_escaped(transcript.title)}"
    yield from _markdown_blocks(transcript.items)


def _markdown_blocks(items: Iterable[Item]) -> Iterator[str]:
    """Yield the items as Markdown blocks, with their content escaped, quoted or fenced."""
    for item in items:
        if item.kind == "turn":
            yield f"## {_escaped(_heading(item))}"
        elif item.kind in ("note", "error"):
            yield f"*{_escaped(item.text)}*"
            if item.detail:
                yield _fenced(item.detail)
        elif item.kind == "tool":
            yield from _tool_as_markdown(item)
        elif item.kind == "subagent":
            yield f"**{_escaped(subagent_line(item))}**"
            yield from _quoted(_markdown_blocks(item.items))
        else:
            yield f"**{_escaped(item.speaker)}**"
            yield from _quoted(_message_as_markdown(item.text))
        for name in attachment_names(item):
            yield f"*{_escaped(name)}*"


def _tool_as_markdown(item: Item) -> Iterator[str]:
    """Yield a tool call as Markdown blocks: its name, its gist if that adds anything, its arguments and its output."""
    call = call_of(item)
    failure = " (failed)" if item.failed else ""
    yield f"**Tool: {_escaped(item.label)}**{failure}"
    if call.language and call.gist != " ".join(call.body.split()):
        yield _fenced(call.gist)
    if call.body:
        # `call.language` may be a file's path, which does not belong after a fence.
        language = call.language if call.language.isalpha() else ""
        yield _fenced(call.body, language)
    if item.text:
        yield _fenced(item.text)


def _message_as_markdown(message: str) -> Iterator[str]:
    """Yield a message as Markdown blocks, with its prose escaped and its code blocks fenced again."""
    for text, language in prose_and_code(message):
        if language is None:
            yield _escaped_outside_code(text)
        else:
            yield _fenced(text, language)


def subagent_line(item: Item) -> str:
    """Return the line that introduces a subagent, with its name and its number of turns."""
    turns = sum(nested.kind == "turn" for nested in item.items)
    length = formatting.count(turns, "turn") if turns else "its log is not here"
    return f"Subagent: {item.text or 'unnamed'} ({length})"


def _escaped_outside_code(prose: str) -> str:
    """Return the prose with its Markdown escaped, except inside inline code."""
    segments = _INLINE_CODE.split(prose)
    # The split alternates between prose and inline code, and begins with prose.
    segments[::2] = map(_escaped, segments[::2])
    return "".join(segments)


def _escaped(text: str) -> str:
    """Return the text with backslashes added, so that Markdown finds no HTML, image, link or code in it."""
    return _URL_ESCAPE_POINT.sub(r"\\", text.translate(_MARKUP_ESCAPES))


def _quoted(blocks: Iterable[str]) -> list[str]:
    """Return the blocks joined into one Markdown quotation, as a list that is empty if they hold no text.

    Quoting keeps a message from posing as another turn or speaker.
    """
    text = "\n\n".join(blocks)
    return ["> " + text.replace("\n", "\n> ")] if text else []


def _heading(turn: Item) -> str:
    """Return a turn's heading, with the machine that the turn came from if that is known."""
    return f"{turn.text} from {turn.label}" if turn.label else turn.text


def attachment_names(item: Item) -> list[str]:
    """Return a label for each of the item's attachments: "file: NAME" or "image"."""
    return [f"file: {one_line(attachment.name)}" if attachment.name else "image" for attachment in item.attachments]


def _indented(text: str) -> str:
    return "  " + text.rstrip("\n").replace("\n", "\n  ")


def _shortened(text: str) -> str:
    """Return the first few lines of the text, each limited in width, and a count of the lines left out."""
    lines = text.rstrip("\n").split("\n")
    shown = [line[:_FOLDED_WIDTH] for line in lines[:_FOLDED_LINES]]
    if len(lines) > _FOLDED_LINES:
        shown.append(f"… {len(lines) - _FOLDED_LINES} more lines")
    return "\n".join(shown)


def _fenced(text: str, language: str = "") -> str:
    """Return the text as a Markdown code block, whose fence is longer than any run of backticks in the text."""
    text = text.replace(_LONGEST_BACKTICK_RUN, f"{_LONGEST_BACKTICK_RUN}\N{ZERO WIDTH SPACE}")
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("```+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
