"""This module renders a transcript for a terminal, in the reader's language."""

from collections.abc import Iterable, Iterator

from session_sync.i18n.messages import tr, tr_plural
from session_sync.i18n.reader import localized
from session_sync.text.formatting import local_time
from session_sync.text.printable import one_line
from session_sync.transcript.calls import call_of
from session_sync.transcript.items import Item, Transcript

_STYLES = {"user": "bold cyan", "assistant": "bold green", "reasoning": "dim", "note": "dim", "error": "red"}
_SHORTENED_LINES = 3
_SHORTENED_WIDTH = 160


def for_terminal(transcript: Transcript, *, full: bool) -> Iterator[tuple[str, str]]:
    """Yield the transcript's title and items as (text, style) pairs. Unless `full` is set, long output is cut."""
    yield transcript.title, "bold"
    yield from terminal_pieces(transcript.items, full=full)


def terminal_pieces(items: Iterable[Item], *, full: bool) -> Iterator[tuple[str, str]]:
    """Yield the items as (text, style) pairs for a terminal. Content is indented, so that it cannot pose as a heading.

    Unless `full` is set, tool output and details are shortened, and reasoning and subagents' conversations are hidden.
    """
    for item in items:
        if item.kind == "turn":
            line = tr("{heading}, {time}", heading=heading(item), time=local_time(item.time))
            yield f"\n── {localized(line)} ──", "dim"
        elif item.kind in ("note", "error"):
            yield localized(tr("({note})", note=item.text)), _STYLES[item.kind]
            if item.detail:  # This is the longer text under a note's one line.
                yield _terminal_block(item.detail, full=full), _STYLES[item.kind]
        elif item.kind == "tool":
            yield from _tool_for_terminal(item, full=full)
        elif item.kind == "subagent":
            yield from _subagent_for_terminal(item, full=full)
        elif full or item.kind != "reasoning":
            yield localized(tr("{speaker}:", speaker=item.speaker)), _STYLES[item.kind]
            yield _indented(localized(item.text)), ""
        for name in attachment_names(item):
            yield f"  [{name}]", "dim"


def _tool_for_terminal(item: Item, *, full: bool) -> Iterator[tuple[str, str]]:
    """Yield a tool call as (text, style) pairs: a line that names the call, then its arguments, then its output.

    A diff is always shown, because it is the change itself. Other arguments are shown only with `full`. Arguments that
    merely repeat the first line are left out.
    """
    call = call_of(item)
    gist = call.gist[:_SHORTENED_WIDTH]  # The gist is the main argument, such as a command or a path.
    name = tr("{tool} (failed)", tool=item.label) if item.failed else item.label
    yield f"> {localized(name)} {gist}", "yellow"
    if call.others and full:
        yield _terminal_block(call.others, full=True), "yellow"
    if call.body and call.body != gist and (full or call.language == "diff"):
        yield _terminal_block(call.body, full=full), "yellow"
    if item.text:
        yield _terminal_block(localized(item.text), full=full), "dim"


def _subagent_for_terminal(item: Item, *, full: bool) -> Iterator[tuple[str, str]]:
    """Yield a subagent as (text, style) pairs: one line and, with `full`, its conversation behind a vertical bar."""
    yield f"> {subagent_line(item)}", "magenta"
    if full:
        for text, style in terminal_pieces(item.items, full=True):
            yield "  │ " + text.lstrip("\n").replace("\n", "\n  │ "), style


def _terminal_block(text: str, *, full: bool) -> str:
    """Return the text indented, and shortened to its first lines unless `full` is set."""
    return _indented(text if full else _shortened(text))


def subagent_line(item: Item) -> str:
    """Return the line that introduces a subagent, with its name and its number of turns.

    `item.text` is the subagent's name. `item.items` is its conversation, which is empty if its log is missing.
    """
    turns = sum(nested.kind == "turn" for nested in item.items)
    name = item.text or tr("unnamed")
    if not turns:
        return localized(tr("Subagent: {name} (its log is not here)", name=name))
    return localized(tr_plural("Subagent: {name} ({count} turn)", "Subagent: {name} ({count} turns)", turns, name=name))


def heading(turn: Item) -> str:
    """Return a turn's heading: its text, such as "Turn 3", and the machine that it came from (`label`), if known."""
    return localized(tr("{heading} from {host}", heading=turn.text, host=turn.label) if turn.label else turn.text)


def attachment_names(item: Item) -> list[str]:
    """Return a caption for each of the item's attachments: "file: NAME", or "image" for one that has no name."""
    names = [one_line(attachment.name or "") for attachment in item.attachments]
    return [localized(tr("file: {name}", name=name) if name else tr("image")) for name in names]


def _indented(text: str) -> str:
    return "  " + text.rstrip("\n").replace("\n", "\n  ")


def _shortened(text: str) -> str:
    """Return the first few lines of the text, each limited in width, and a count of the lines left out."""
    lines = text.rstrip("\n").split("\n")
    shown = [line[:_SHORTENED_WIDTH] for line in lines[:_SHORTENED_LINES]]
    if omitted := len(lines) - len(shown):
        shown.append(localized(tr_plural("… {count} more line", "… {count} more lines", omitted)))
    return "\n".join(shown)
