"""Renders code, and text that is not Markdown, as HTML."""

import functools
from html import escape
from typing import Any

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_by_name, find_lexer_class_for_filename
from pygments.util import ClassNotFound

from session_sync.transcript.items import prose_and_code

# Text beyond these limits is shown unformatted, because lexers take more than linear time on some lines.
_LONGEST_COLOURED = 20_000
_LONGEST_COLOURED_LINE = 400
_FORMATTER = HtmlFormatter(nowrap=True)
_LINE_CLASSES = {"+": "added", "-": "removed"}


def plain_html(text: str) -> str:
    """Render text as HTML just as it was typed. Fenced code keeps its fences, and is set in a code block."""
    blocks = []
    for segment, language in prose_and_code(text, keeps_fences=True):
        if language is None:
            blocks.append(f'<p class="typed" dir="auto">{escape(segment, quote=False)}</p>')
        else:
            blocks.append(code_html(segment))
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
