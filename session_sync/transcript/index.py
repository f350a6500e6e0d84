"""What a search keeps of one log: its texts, compressed, and the turn that each belongs to."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate

import zstandard
from msgspec import Struct

from session_sync.security.credentials import without_credentials
from session_sync.transcript.calls import arguments_as_text
from session_sync.transcript.items import Item

_BEFORE, _AFTER = 30, 130
_LEFT_OUT = re.compile(r"\[left out[^]]*]")


class TextOrigin(Struct, frozen=True, array_like=True, gc=False):
    turn: int
    time: int
    speaker: str


class Hit(Struct, frozen=True):
    origin: TextOrigin
    line: str
    start: int
    end: int


class IndexedTexts(Struct, frozen=True):
    origins: list[TextOrigin] = []
    packed: bytes = b""
    """Each text ends with a zero, which no item holds."""

    def plus(self, items: Iterable[Item]) -> "IndexedTexts":
        origins, texts = list(self.origins), []
        for item in items:
            if text := _text_of(item):
                origins.append(TextOrigin(item.turn, item.time, item.label or item.kind))
                texts.append(unicodedata.normalize("NFC", text).encode() + b"\0")
        return IndexedTexts(origins, zstandard.compress(b"".join([self.unpacked(), *texts]), 1)) if texts else self

    def unpacked(self) -> bytes:
        return zstandard.decompress(self.packed) if self.packed else b""


class Query:
    def __init__(self, text: str) -> None:
        words = unicodedata.normalize("NFC", text).split()
        self._pattern = re.compile(r"\s+".join(map(re.escape, words)), re.IGNORECASE)
        # Bytes are searched many times faster than text, but know the case of ASCII alone.
        runs = "".join(c if c.isascii() or c.lower() == c.upper() else " " for c in " ".join(words)).split()
        self._clue = max((run.encode(errors="replace").lower() for run in runs), key=len, default=b"")

    def hits_in(self, texts: IndexedTexts) -> Iterator[Hit]:
        """The first in each text."""
        data = texts.unpacked()
        lowered = data.lower() if self._clue.islower() else data
        if (at := lowered.find(self._clue)) < 0 or not data:
            return
        pieces = data.split(b"\0")
        ends = list(accumulate(len(piece) + 1 for piece in pieces))
        while 0 <= at < len(data):
            number = bisect_right(ends, at)
            if self._pattern.search(text := pieces[number].decode()):
                yield self._hit(texts.origins[number], without_credentials(text))
            at = lowered.find(self._clue, ends[number])

    def _hit(self, origin: TextOrigin, text: str) -> Hit:
        found = self._pattern.search(text) or _LEFT_OUT.search(text)
        start, end = found.span() if found else (0, 0)
        before, after = text[:start].rpartition("\n")[2].lstrip(), text[end:].partition("\n")[0].rstrip()
        before = f"…{before[-_BEFORE:]}" if len(before) > _BEFORE else before
        after = f"{after[:_AFTER]}…" if len(after) > _AFTER else after
        line = re.sub(r"\s", " ", before + text[start:end] + after)
        return Hit(origin, line, len(before), len(before) + end - start)


def _text_of(item: Item) -> str:
    if item.kind == "tool":
        return f"{arguments_as_text(item)}\n{item.text}"
    return item.text if item.kind in ("user", "assistant") else ""
