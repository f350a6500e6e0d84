"""Spaces Chinese sentences correctly, whatever fills their fields.

A Chinese template has a space next to a field, because most facts are Latin words or numbers. The space is wrong if the
field turns out to begin or end with a Chinese word or a quotation mark of another template.
"""

from msgspec import Struct

_PUNCTUATION = frozenset("。，、：；？！（）“”")


class Piece(Struct, frozen=True):
    """A Piece is a stretch of a worded text, which comes either from a template or from a fact."""

    words: str
    is_from_template: bool


def without_needless_spaces(pieces: list[Piece]) -> str:
    """Join the pieces, without the templates' spaces that touch Chinese punctuation or part two Chinese characters.

    Titles, paths and commands stay as they are, and count as Latin words, so that a space still shows where they end.
    """
    words = "".join(piece.words for piece in pieces)
    masked = "".join(piece.words if piece.is_from_template else "x" * len(piece.words) for piece in pieces)
    neighbours = zip(f"x{masked}", masked, f"{masked[1:]}x", words, strict=False)
    return "".join(char for before, own, after, char in neighbours if own != " " or _needs_space(before, after))


def _needs_space(before: str, after: str) -> bool:
    if before.isspace() or after.isspace():
        return True  # This space is part of an indent or of a gap between columns.
    return not (before in _PUNCTUATION or after in _PUNCTUATION or (_is_chinese(before) and _is_chinese(after)))


def _is_chinese(char: str) -> bool:
    return "\u3400" <= char <= "\u9fff"
