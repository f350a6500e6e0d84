"""This module renders Markdown and code as HTML that runs no script, loads nothing and has no links."""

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

# Text beyond these limits is shown unformatted, because lexers take more than linear time on some lines.
_LONGEST_MARKDOWN = 200_000
_LONGEST_COLOURED = 20_000
_LONGEST_COLOURED_LINE = 400
_MAX_NESTING = 40
_FORMATTER = HtmlFormatter(nowrap=True)
_LINE_CLASSES = {"+": "added", "-": "removed"}


def markdown_html(text: str) -> str:
    """Render Markdown as HTML. Text that is too long or too deeply nested is rendered as plain text."""
    # Very long text would be slow to parse.
    tokens = _parser().parse(text) if len(text) <= _LONGEST_MARKDOWN else []
    # The parser silently drops content beyond its nesting limit. Text that comes near the limit is therefore shown
    # plain, so that nothing is lost.
    if not tokens or any(token.level >= _MAX_NESTING - 2 for token in tokens):
        return plain_html(text)
    for token in tokens:
        if token.type.startswith("heading_"):
            # The page itself uses h1 to h3, so a message's headings are moved three levels down.
            token.tag = f"h{min(int(token.tag[1]) + 3, 6)}"
    # The parser has decoded entities such as `&#x202E;`, which may yield control characters. `safe` replaces those.
    return safe(_parser().renderer.render(tokens, _parser().options, {}))


def plain_html(text: str) -> str:
    """Render text as HTML just as it was typed, except that fenced code becomes a code block."""
    blocks = []
    for segment, language in prose_and_code(text):
        if language is None:
            blocks.append(f'<p class="typed" dir="auto">{escape(segment, quote=False)}</p>')
        else:
            blocks.append(code_html(segment, language))
    return "".join(blocks)


def code_html(code: str, language: str = "") -> str:
    """Render code as a `<pre>` element, highlighted if `language` is known and the code is small enough.

    `language` may also be a file name. Empty code gives an empty string, unless it is a diff.
    """
    lines = code.rstrip("\n").split("\n")
    if language == "diff":
        spans = (
            f'<span class="{_LINE_CLASSES.get(line[:1], "kept")}">{escape(line, quote=False)}\n</span>'
            for line in lines
        )
        return f'<pre class="diff">{"".join(spans)}</pre>'
    if not code:
        return ""
    # Highlighting can be very slow for long code or long lines.
    is_small = len(code) <= _LONGEST_COLOURED and max(map(len, lines)) <= _LONGEST_COLOURED_LINE
    lexer = _find_lexer(language) if language and is_small else None
    body = highlight(code, lexer, _FORMATTER) if lexer else escape(code, quote=False)
    return f"<pre>{body}</pre>"


@functools.cache
def _find_lexer(language: str) -> Lexer | None:
    """Return the Pygments lexer for a language name or a file's path, or None if there is none."""
    try:
        lexer_class: Any = find_lexer_class_by_name(language.lower())
    except ClassNotFound:
        lexer_class = find_lexer_class_for_filename(language.replace("\\", "/").rpartition("/")[2])
    return lexer_class(stripnl=False, ensurenl=False) if lexer_class else None


@functools.cache
def _parser() -> MarkdownIt:
    """Return the Markdown parser, which allows no raw HTML, links or images, and highlights fenced code."""
    parser = MarkdownIt("commonmark", {"html": False, "breaks": True, "maxNesting": _MAX_NESTING})
    parser.enable(["table", "strikethrough"]).disable(["link", "image", "autolink", "reference"])

    def fence(_: object, tokens: Any, index: int, *__: object) -> str:
        """Render the fenced code block `tokens[index]`. The first word after its opening fence is the language."""
        return code_html(tokens[index].content, tokens[index].info.strip().partition(" ")[0])

    parser.add_render_rule("fence", fence)
    return parser
