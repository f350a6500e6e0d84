"""Markdown and code as HTML in which nothing runs, loads or leads anywhere."""

import functools
from html import escape
from typing import Any

from markdown_it import MarkdownIt
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_by_name, find_lexer_class_for_filename
from pygments.util import ClassNotFound

from session_sync.text.printable import safe
from session_sync.transcript.items import prose_and_code

# Past these, text is shown as it is: lexers take more than linear time on some lines.
_LONGEST_MARKDOWN = 200_000
_LONGEST_COLOURED = 20_000
_LONGEST_COLOURED_LINE = 400
_DEEPEST = 40
_FORMATTER = HtmlFormatter(nowrap=True)
_LINE_CLASSES = {"+": "added", "-": "removed"}


def markdown_html(text: str) -> str:
    tokens = _parser().parse(text) if len(text) <= _LONGEST_MARKDOWN else []
    # The parser drops what is nested deeper.
    if not tokens or any(token.level >= _DEEPEST - 2 for token in tokens):
        return plain_html(text)
    for token in tokens:
        if token.type.startswith("heading_"):  # Below the page's own.
            token.tag = f"h{min(int(token.tag[1]) + 3, 6)}"
    return safe(_parser().renderer.render(tokens, _parser().options, {}))  # Entities have become characters.


def plain_html(text: str) -> str:
    """As it was typed, but for fenced code."""
    return "".join(
        f'<p class="typed" dir="auto">{escape(piece, False)}</p>' if language is None else code_html(piece, language)
        for piece, language in prose_and_code(text)
    )


def code_html(code: str, language: str = "") -> str:
    lines = code.rstrip("\n").split("\n")
    if language == "diff":
        marked = (
            f'<span class="{_LINE_CLASSES.get(line[:1], "kept")}">{escape(line, False)}\n</span>' for line in lines
        )
        return f'<pre class="diff">{"".join(marked)}</pre>'
    is_small = len(code) <= _LONGEST_COLOURED and max(map(len, lines)) <= _LONGEST_COLOURED_LINE
    lexer = _lexer(language) if language and is_small else None
    return f"<pre>{highlight(code, lexer, _FORMATTER) if lexer else escape(code, False)}</pre>" if code else ""


@functools.cache
def _lexer(language: str) -> Lexer | None:
    try:
        found: Any = find_lexer_class_by_name(language.lower())
    except ClassNotFound:
        found = find_lexer_class_for_filename(language.replace("\\", "/").rpartition("/")[2])
    return found(stripnl=False, ensurenl=False) if found else None


@functools.cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"html": False, "breaks": True, "maxNesting": _DEEPEST})
    parser.enable(["table", "strikethrough"]).disable(["link", "image", "autolink", "reference"])

    def fence(_: object, tokens: Any, at: int, *__: object) -> str:
        return code_html(tokens[at].content, tokens[at].info.strip().partition(" ")[0])

    parser.add_render_rule("fence", fence)
    return parser
