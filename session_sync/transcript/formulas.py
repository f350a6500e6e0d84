"""Finds formulas between the four kinds of delimiters that the harness typesets, and renders them as MathML."""

import functools
import re
from html import escape
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from markdown_it.rules_block import StateBlock
    from markdown_it.rules_inline import StateInline
    from math_core import LatexToMathML

# The converter calls itself for each level of nesting, and would overflow the stack on a very long formula.
_LONGEST_FORMULA = 4000
_CLOSERS = {"$$": "$$", "\\[": "\\]"}
FORMULA = re.compile(
    r"\$\$(?P<dollars>(?:[^$\\]|\\.)++)\$\$"
    r"|\\\[(?P<brackets>(?:[^\\]|\\[^\[\]])++)\\\]"
    r"|\\\((?P<parentheses>(?:[^\\]|\\[^()])++)\\\)"
    # Prices and variables are no formulas. In "$5 and $10" or "$HOME/$USER", a digit or a letter follows each sign.
    r"|(?<!\$)\$(?P<dollar>(?![ \n])(?:[^$`\\]|\\.)++(?<![ \n])|(?= )(?:[^$`\\\n]|\\.)++(?<= ))\$(?![0-9A-Za-z({])",
    re.DOTALL,
)
_SIGN_OF_LATEX = re.compile(r"[\\^_=+*<>{}/|-]")
_PRICE_BEFORE = re.compile(r"\d ?\Z")
_PRICE_WITH_A_REMARK = re.compile(r"\d[^()\\]* \([^)\]]*\Z")
_COMMENT = re.compile(r"(?<!\\)%")


def inline_formula(state: "StateInline", silent: bool) -> bool:
    """Read a formula inside a line. This is a rule for markdown-it."""
    match = FORMULA.match(state.src, state.pos, state.posMax)
    if not match or _is_ordinary_text(match):
        return False
    if not silent:
        state.push("formula", "", 0).content = match[0]
    state.pos = match.end()
    return True


def _is_ordinary_text(match: re.Match[str]) -> bool:
    """Tell whether what looks like a formula inside a line is rather a price, a shell's `$$`, or escaped brackets."""
    if content := match["dollar"]:
        before = match.string[max(match.start() - 2, 0) : match.start()]
        follows_price = _PRICE_BEFORE.search(before) and not _SIGN_OF_LATEX.search(content) and not content.isalnum()
        return bool(follows_price or _PRICE_WITH_A_REMARK.match(content))
    content = match["brackets"] or match["dollars"] or ""
    is_words = " " in content.strip() or (content.isdigit() and match["brackets"])
    return bool(is_words) and not _SIGN_OF_LATEX.search(content)


def block_formula(state: "StateBlock", first: int, end: int, silent: bool) -> bool:
    """Read a formula that has lines of its own. Those may look like lists. This is a rule for markdown-it."""

    def line(number: int) -> str:
        return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]].rstrip()

    opener = line(first)[:2]
    if opener not in _CLOSERS or state.is_code_block(first):
        return False
    for last in range(first, end):
        text = line(last)[2:] if last == first else line(last)
        if _CLOSERS[opener] in text or text.startswith((opener, "```")):
            break
    source = "\n".join(map(line, range(first, last + 1)))
    if not FORMULA.fullmatch(source):
        return False
    if not silent:
        state.push("formula", "", 0).content = source
        state.line = last + 1
    return True


def formula_html(source: str) -> str:
    """Render a formula with its delimiters. One that cannot be typeset in full is shown as it was typed."""
    match = FORMULA.fullmatch(source)
    is_block = source.startswith(tuple(_CLOSERS))
    mathml = _typeset(match[match.lastgroup], is_block=is_block) if match and match.lastgroup else ""
    content = mathml or f"<code>{escape(source, quote=False)}</code>"
    return f'<span class="{"formula block" if is_block else "formula"}">{content}</span>'


def _typeset(latex: str, *, is_block: bool) -> str:
    from math_core import LatexError

    # LaTeX drops all that follows a percent sign, which is rarely what a model means.
    if len(latex) > _LONGEST_FORMULA or _COMMENT.search(latex):
        return ""
    # The harness accepts line breaks and tags anywhere, but the converter needs an environment for them.
    needs_environment = "\\tag" in latex or ("\\\\" in latex and "\\begin" not in latex)
    attempts = [f"\\begin{{gather*}}{latex}\\end{{gather*}}"] if is_block and needs_environment else []
    for attempt in [*attempts, latex]:
        try:
            return _converter().convert_with_local_state(attempt, displaystyle=is_block)
        except LatexError:
            continue
    return ""


@functools.cache
def _converter() -> "LatexToMathML":
    from math_core import LatexToMathML

    return LatexToMathML(allow_unreliable_rendering=True, fancy_error=False, id_prefix="formula-")
