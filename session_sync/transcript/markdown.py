"""Renders a transcript as Markdown, in the reader's language."""

import re
from collections.abc import Iterable, Iterator

from session_sync.i18n.messages import tr
from session_sync.i18n.reader import localized
from session_sync.text.patterns import WEB_ADDRESS
from session_sync.transcript.calls import call_of
from session_sync.transcript.formulas import FORMULA
from session_sync.transcript.items import Item, Transcript, prose_and_code
from session_sync.transcript.text import attachment_names, heading, subagent_line

# With these characters escaped, prose can hold no HTML, image, link or code fence.
_MARKUP_ESCAPES = str.maketrans({character: f"\\{character}" for character in "\\`<[~&"})
_ALL_ESCAPES = _MARKUP_ESCAPES | str.maketrans({"*": "\\*", "_": "\\_"})
_LITERAL = re.compile(f"{FORMULA.pattern}|{WEB_ADDRESS.pattern}", re.DOTALL)
_PLAIN_SENTENCE = re.compile(r"(?:[^\W\d_](?:[^\s$|]| (?! ))*+)?")
# GitHub's parser counts a fence's backticks only up to 255.
_LONGEST_BACKTICK_RUN = "`" * 200
# Inline code stays code, unless a table would split it.
_INLINE_CODE = re.compile(r"((?<!`)`[^`|\r\n]+`(?!`))")
# GitHub turns a bare URL into a link that swallows a following backtick. A backslash at these points prevents that.
_URL_ESCAPE_POINT = re.compile(r"(?i)(?=://)|(?<=www)(?=\.)")


def as_markdown(transcript: Transcript) -> Iterator[str]:
    """Yield the transcript as Markdown blocks, which the caller separates with blank lines."""
    yield f"# {_escaped(transcript.title)}"
    yield from _markdown_blocks(transcript.items)


def _markdown_blocks(items: Iterable[Item]) -> Iterator[str]:
    """Yield the items as Markdown blocks, with their content escaped, quoted or fenced."""
    for item in items:
        if item.kind == "turn":
            yield f"## {_escaped(heading(item))}"
        elif item.kind in ("note", "error"):
            yield f"*{_escaped(localized(item.text))}*"
            if item.detail:  # This is the longer text under a note's one line.
                yield _fenced(item.detail)
        elif item.kind == "tool":
            yield from _tool_as_markdown(item)
        elif item.kind == "subagent":
            yield f"**{_escaped(subagent_line(item))}**"
            yield from _quoted(_markdown_blocks(item.items))
        else:
            yield f"**{_escaped(localized(item.speaker))}**"
            as_blocks = _prompt_as_markdown if item.kind == "user" else _message_as_markdown
            yield from _quoted(as_blocks(localized(item.text)))
        for name in attachment_names(item):
            yield f"*{_escaped(name)}*"


def _tool_as_markdown(item: Item) -> Iterator[str]:
    """Yield a tool call as Markdown blocks: the tool's name, the call's arguments and its output."""
    call = call_of(item)
    name = localized(tr("Tool: {name}", name=item.label))
    bold_name = f"**{_escaped(name)}**"
    yield localized(tr("{tool} (failed)", tool=bold_name)) if item.failed else bold_name
    if call.others:
        yield _fenced(call.others)
    if call.body:
        # `call.language` may be a file's path, which does not belong after a fence.
        language = call.language if call.language.isalpha() else ""
        yield _fenced(call.body, language)
    if item.text:
        yield _fenced(localized(item.text))


def _prompt_as_markdown(prompt: str) -> Iterator[str]:
    """Yield a prompt so that it appears as it was typed. Anything but one plain sentence needs a code block."""
    yield _escaped(prompt) if _PLAIN_SENTENCE.fullmatch(prompt) else _fenced(prompt, "text")


def _message_as_markdown(message: str) -> Iterator[str]:
    """Yield a message as Markdown blocks, with its prose escaped and its code blocks fenced again."""
    for text, language in prose_and_code(message):
        if language is None:
            yield _escaped_outside_code(text)
        else:
            yield _fenced(text, language)


def _escaped_outside_code(prose: str) -> str:
    """Return the prose with its Markdown escaped, except inside inline code."""
    segments = _INLINE_CODE.split(prose)
    # The split alternates between prose and inline code, and begins with prose.
    segments[::2] = map(_escaped_keeping_emphasis, segments[::2])
    return "".join(segments)


def _escaped_keeping_emphasis(prose: str) -> str:
    """Escape prose, but leave its stars and underscores as they are outside of formulas and web addresses."""
    pieces, position = [], 0
    for literal in _LITERAL.finditer(prose):
        pieces += [_escaped(prose[position : literal.start()], _MARKUP_ESCAPES), _escaped(literal[0])]
        position = literal.end()
    return "".join([*pieces, _escaped(prose[position:], _MARKUP_ESCAPES)])


def _escaped(text: str, escapes: dict[int, str] = _ALL_ESCAPES) -> str:
    """Return the text with backslashes added, so that Markdown finds no HTML, image, link or code in it."""
    # GitHub also turns a bare URL into a link, so a backslash goes into each `://` and `www.` as well.
    return _URL_ESCAPE_POINT.sub(r"\\", text.translate(escapes))


def _quoted(blocks: Iterable[str]) -> list[str]:
    """Return the blocks joined into one Markdown quotation, as a list that is empty if they hold no text.

    Quoting keeps a message from posing as another turn or speaker.
    """
    text = "\n\n".join(blocks)
    return ["> " + text.replace("\n", "\n> ")] if text else []


def _fenced(text: str, language: str = "") -> str:
    """Return the text as a Markdown code block, whose fence is longer than any run of backticks in the text."""
    # GitHub counts a fence's backticks only up to 255, so no fence could enclose a longer run of backticks. Very long
    # runs are therefore broken up with an invisible character.
    text = text.replace(_LONGEST_BACKTICK_RUN, f"{_LONGEST_BACKTICK_RUN}\N{ZERO WIDTH SPACE}")
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("```+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
