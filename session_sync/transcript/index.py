"""Holds the search index of one log: its texts, compressed, and the turn that each belongs to."""

import unicodedata
from collections.abc import Iterable

from msgspec import Struct

from session_sync.i18n.messages import Text
from session_sync.system import zstd
from session_sync.transcript.calls import arguments_as_text
from session_sync.transcript.items import Item

MARKS = "*_`~\\"
"""The characters of Markdown that a reader of the rendered text does not see."""
_LEFT_OUT_OF_SKELETONS = f"{MARKS} \t\n".encode()
_LOWER_CASE = bytes(range(256)).lower()


class TextOrigin(Struct, frozen=True, array_like=True, gc=False):
    """An origin says in which turn, when and by whom an indexed text was written."""

    turn: int
    time: int
    speaker: Text
    """An item's label or kind. It is not worded yet, so the cached index serves every language."""


class IndexedTexts(Struct, frozen=True):
    """This struct is the search index of one log, which lets `search` find text without parsing the log again."""

    origins: list[TextOrigin] = []
    packed: bytes = b""
    """The texts as UTF-8, in the order of `origins`, compressed together. Each ends with a zero byte."""
    packed_folded: bytes = b""
    """The folded form of each text, packed in the same way. It is empty where `skeleton` can fold the text itself."""

    def plus(self, items: Iterable[Item]) -> "IndexedTexts":
        """Return an index that also holds the searchable texts of `items`."""
        origins, texts, folded_texts = list(self.origins), [], []
        for item in items:
            if text := _searchable_text(item):
                # The speaker is the item's `label`, such as a tool's name, or else its kind, such as "user".
                origins.append(TextOrigin(item.turn, item.time, item.label or item.kind))
                texts.append(unicodedata.normalize("NFC", text).encode() + b"\0")
                folded = b"" if text.isascii() else fold(text).encode() + b"\0"
                folded_texts.append(folded if folded and folded != texts[-1].lower() else b"\0")
        if not texts:
            return self
        return IndexedTexts(origins, _extended(self.packed, texts), _extended(self.packed_folded, folded_texts))


def fold(text: str) -> str:
    """Return the text without differences of case and width. Each character is folded by itself."""
    decomposed = unicodedata.normalize("NFKD", text).casefold()
    # Turkish has an i without a dot, and a capital I with one.
    return decomposed.replace("\u0131", "i").replace("i\u0307", "i")


def skeleton(text: bytes) -> bytes:
    """Return a text without ASCII's capitals, blanks and marks. This is quick, and rules most texts out."""
    return text.translate(_LOWER_CASE, _LEFT_OUT_OF_SKELETONS)


def unpack(packed: bytes) -> bytes:
    return zstd.decompress(packed) if packed else b""


def _extended(packed: bytes, texts: list[bytes]) -> bytes:
    return zstd.compress(b"".join([unpack(packed), *texts]))


def _searchable_text(item: Item) -> str:
    """Return the text of a prompt or an answer, or a tool's arguments and output. Other items give an empty string."""
    if item.kind == "tool":
        return f"{arguments_as_text(item)}\n{item.text}"
    return str(item.text) if item.kind in ("user", "assistant") else ""
