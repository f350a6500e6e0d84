"""Renders the model's Markdown as the harness's own page does, in HTML that runs no script and loads nothing."""

import functools
import re
from collections.abc import Callable, Sequence
from html import escape

from markdown_it import MarkdownIt
from markdown_it.rules_block.table import escapedSplit
from markdown_it.rules_inline import StateInline, emphasis
from markdown_it.token import Token
from mdit_py_plugins.footnote import footnote_plugin
from mdit_py_plugins.tasklists import tasklists_plugin

from session_sync.text.patterns import CJK, WEB_ADDRESS
from session_sync.text.printable import safe
from session_sync.transcript.formulas import block_formula, formula_html, inline_formula
from session_sync.transcript.markup import code_html, plain_html

_LONGEST_MARKDOWN = 200_000
_MAX_NESTING = 40
_LONGEST_PATH = 260
_LONGEST_UNBROKEN_CELL = 12
_IS_CJK = re.compile(f"[{CJK}]").match
# A drive earlier in the line, or a variable or another separator in the word, shows that this is a Windows path.
_PATH_SO_FAR = re.compile(r"\b[A-Za-z]:(?:\\.*)?\Z|[%~]\Z|\\[^\W_]\S*\Z")
# Only a digit can make a full stop the mark of a list, so no other full stop needs an escape.
_SEPARATOR = re.compile(r"(?<!\d)\\\.|(?<!\S)\\\\(?=\w)")
_OPENS_A_PHRASE = re.compile(r"""[\w`$\[("'“‘「『《〈（【]""").match
_CAN_BE_FOLLOWED = re.compile(r"(?i)https?://|mailto:").match


def markdown_html(text: str) -> str:
    """Render Markdown as HTML. Text that is too long or too deeply nested is rendered as plain text."""
    tokens = _parser().parse(text) if len(text) <= _LONGEST_MARKDOWN else []
    # The parser silently drops content beyond its nesting limit.
    if not tokens or any(token.level >= _MAX_NESTING - 2 for token in tokens):
        return plain_html(text)
    tokens = _with_nothing_dropped(tokens, text.split("\n"))
    for index, token in enumerate(tokens):
        if token.type in ("th_open", "td_open"):
            token.attrs["class"] = "wide" if len(tokens[index + 1].content) > _LONGEST_UNBROKEN_CELL else "narrow"
            for formula in (each for each in tokens[index + 1].children or [] if each.type == "formula"):
                # In a cell, each bar was typed with a backslash. That makes it a double bar in LaTeX.
                formula.content = formula.content.replace("|", "\\|")
        elif token.type.startswith("heading_"):
            # The page itself uses h1 to h3, so a message's headings are moved three levels down.
            token.tag = f"h{min(int(token.tag[1]) + 3, 6)}"
        _tell_links_their_address(token.children or [])
    # The parser has decoded entities such as `&#x202E;`, which may yield control characters. `safe` replaces those.
    return safe(_parser().renderer.render(tokens, _parser().options, {}))


def _with_nothing_dropped(tokens: list[Token], lines: list[str]) -> list[Token]:
    """Replace with their source the parts that Markdown would hide: link definitions, and tables with excess cells."""
    kept: list[Token] = []
    remaining = iter(tokens)
    for token in remaining:
        source = lines[token.map[0] : token.map[1]] if token.map and token.type in ("table_open", "definition") else []
        if token.type == "table_open" and max(map(_count_cells, source[1:])) > _count_cells(source[1]):
            next(each for each in remaining if each.type == "table_close")
        elif token.type != "definition":
            kept.append(token)
            continue
        kept.append(Token("fence", "", 0, content="\n".join(source)))
    return kept


def _count_cells(row: str) -> int:
    return len(escapedSplit(row.lstrip("> \t").rstrip().removeprefix("|").removesuffix("|")))


def _tell_links_their_address(tokens: list[Token]) -> None:
    """Copy each link's attributes to the token that closes it, which shows the address unless the text is that."""
    opened = []
    for index, token in enumerate(tokens):
        if token.type == "link_open":
            opened.append(index)
        elif token.type == "link_close":
            first = opened.pop()
            token.attrs = tokens[first].attrs
            token.content = "".join(each.content for each in tokens[first + 1 : index])


def _bare_address(state: StateInline, silent: bool) -> bool:
    """Read a web address in running text, in which underscores are no emphasis. The parser stops at its colon."""
    if silent or state.linkLevel or not state.src.startswith("://", state.pos):
        return False
    scheme = next((name for name in ("https", "http") if state.pending.endswith(name)), "")
    if not (scheme and (match := WEB_ADDRESS.match(state.src, state.pos - len(scheme), state.posMax))):
        return False
    state.pending = state.pending.removesuffix(scheme)
    state.push("link_open", "a", 1).attrs = {"href": match[0]}
    state.push("text", "", 0).content = match[0]
    state.push("link_close", "a", -1)
    state.pos = match.end()
    return True


def _path_separator(state: StateInline, silent: bool) -> bool:
    """Keep a backslash that separates the parts of a Windows path, although it could be an escape."""
    if state.src[state.pos] != "\\":
        return False
    separator = _SEPARATOR.match(state.src, state.pos, state.posMax)
    is_in_path = _PATH_SO_FAR.search(state.src, max(state.pos - _LONGEST_PATH, 0), state.pos)
    if not (separator or is_in_path):
        return False
    kept = separator[0] if separator else "\\"
    if not silent:
        state.pending += kept
    state.pos += len(kept)
    return True


def _emphasis(state: StateInline, silent: bool) -> bool:
    """Read the marks of emphasis. Chinese has no spaces, so there bold counts even right beside punctuation."""
    start, known = state.pos, len(state.delimiters)
    if not emphasis.tokenize(state, silent):
        return False
    before, after = state.src[start - 1 : start] or " ", state.src[state.pos : min(state.pos + 1, state.posMax)] or " "
    if state.src.startswith("**", start) and (_IS_CJK(before) or _IS_CJK(after)):
        for delimiter in state.delimiters[known:]:
            delimiter.open = delimiter.open or bool(_OPENS_A_PHRASE(after))
            delimiter.close = not before.isspace()
    return True


def _link_open(token: Token) -> str:
    address = str(token.attrs["href"])
    return f'<a class="web" href="{escape(address)}" rel="noreferrer">' if _CAN_BE_FOLLOWED(address) else "["


def _link_close(token: Token) -> str:
    """End a link, and show where it leads. A link to anything but the web stays as it was typed."""
    address = str(token.attrs["href"])
    shown = " ".join(filter(None, [address, str(token.attrs.get("title", ""))]))
    if not _CAN_BE_FOLLOWED(address):
        return f"]({escape(shown)})"
    is_plain_to_see = shown.removeprefix("mailto:") == token.content
    return "</a>" if is_plain_to_see else f'</a> <span class="address">({escape(shown)})</span>'


def _image(token: Token) -> str:
    """Render an image as a link, because loading it would tell its server who reads the page."""
    link = Token("link", "a", 0, attrs=token.attrs | {"href": token.attrs["src"]})
    return f"!{_link_open(link)}{escape(token.content)}{_link_close(link)}"


def _fence(token: Token) -> str:
    language = token.info.strip().partition(" ")[0]
    return formula_html(f"$${token.content}$$") if language == "math" else code_html(token.content, language)


_RENDERERS: dict[str, Callable[[Token], str]] = {
    "fence": _fence,
    "formula": lambda token: formula_html(token.content),
    "link_open": _link_open,
    "link_close": _link_close,
    "image": _image,
    "footnote_ref": lambda token: f"<sup>[{escape(token.meta['label'])}]</sup>",
    "footnote_reference_open": lambda token: f'<div class="footnote"><b>[{escape(token.meta["label"])}]</b>',
    "footnote_reference_close": lambda _: "</div>",
}


class _Parser(MarkdownIt):
    """This parser leaves each address as it was typed. The renderers decide which ones become links."""

    def validateLink(self, url: str) -> bool:
        return True

    def normalizeLink(self, url: str) -> str:
        return url

    def normalizeLinkText(self, link: str) -> str:
        return link


@functools.cache
def _parser() -> MarkdownIt:
    options = {"html": False, "breaks": True, "maxNesting": _MAX_NESTING, "inline_definitions": True}
    parser = _Parser("commonmark", options).enable(["table", "strikethrough"])
    parser.use(tasklists_plugin).use(footnote_plugin, inline=False, move_to_end=False)
    parser.block.ruler.before("table", "formula", block_formula, {"alt": ["paragraph", "blockquote", "list"]})
    for rule in (inline_formula, _path_separator, _bare_address):
        parser.inline.ruler.before("escape", rule.__name__, rule)
    parser.inline.ruler.at("emphasis", _emphasis)

    def render(_: object, tokens: Sequence[Token], index: int, *__: object) -> str:
        return _RENDERERS[tokens[index].type](tokens[index])

    for kind in _RENDERERS:
        parser.add_render_rule(kind, render)
    return parser
