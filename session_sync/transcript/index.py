"""This module holds the search index of one log: its texts, compressed, and the turn that each belongs to."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate

import zstandard
from msgspec import Struct

from session_sync.i18n.messages import Text, in_language
from session_sync.security.credentials import credentials_in, without_credentials
from session_sync.transcript.calls import arguments_as_text
from session_sync.transcript.items import Item

_CHARACTERS_BEFORE = 30
_CHARACTERS_AFTER = 130


class TextOrigin(Struct, frozen=True, array_like=True, gc=False):
    """An origin says in which turn, when and by whom an indexed text was written."""

    turn: int
    time: int
    speaker: Text
    """An item's label or kind. It is not worded yet, so the cached index serves every language."""


class Hit(Struct, frozen=True):
    """A hit is one match of a search. `line` is an excerpt around the match, which is `line[start:end]`."""

    origin: TextOrigin
    line: str
    start: int
    end: int


class IndexedTexts(Struct, frozen=True):
    """This struct is the search index of one log, which lets `search` find text without parsing the log again.

    `packed` holds all searchable texts, compressed together, each followed by a zero byte. `origins` gives the turn,
    time and speaker of each text, in the same order.
    """

    origins: list[TextOrigin] = []
    packed: bytes = b""
    """The texts as UTF-8, compressed together. Each ends with a zero byte, which no item contains."""

    def plus(self, items: Iterable[Item]) -> "IndexedTexts":
        """Return an index that also holds the searchable texts of `items`."""
        origins = list(self.origins)
        new_texts = []
        for item in items:
            if text := _searchable_text(item):
                # The speaker is the item's `label`, such as a tool's name, or else its kind, such as "user".
                origins.append(TextOrigin(item.turn, item.time, item.label or item.kind))
                # Queries are normalised in the same way, so that accented letters match. A NUL byte ends each text.
                new_texts.append(unicodedata.normalize("NFC", text).encode() + b"\0")
        if not new_texts:
            return self
        all_texts = b"".join([self.unpacked(), *new_texts])
        return IndexedTexts(origins, zstandard.compress(all_texts, level=1))

    def unpacked(self) -> bytes:
        """Return all texts decompressed, each followed by a zero byte."""
        return zstandard.decompress(self.packed) if self.packed else b""


class Query:
    """A query finds a phrase in indexed texts, ignoring case and the amount of white space between its words."""

    def __init__(self, text: str, language: str) -> None:
        """Prepare to search for `text`. `language` is that of the markers which replace credentials in a hit."""
        self._language = language
        words = unicodedata.normalize("NFC", text).split()
        self._pattern = re.compile(r"\s+".join(map(re.escape, words)), re.IGNORECASE)
        # Running the pattern over every text is slow, so `hits_in` first searches the raw bytes for one part of the
        # query, the prefilter. That search must ignore case too, but bytes can be lower-cased only in ASCII. So the
        # prefilter is the query's longest run of characters that are ASCII or have no case, such as Chinese.
        phrase = " ".join(words)
        runs = "".join(char if char.isascii() or char.lower() == char.upper() else " " for char in phrase).split()
        self._prefilter = max((run.encode(errors="replace").lower() for run in runs), key=len, default=b"")

    def hits_in(self, texts: IndexedTexts) -> Iterator[Hit]:
        """Yield the first hit in each text that matches, with credentials left out of the excerpt.

        For speed, the bytes of all texts are first searched for `_prefilter`, a lower-case part of the query that every
        match must contain. Only the texts that contain it are decoded and matched against the whole query.
        """
        data = texts.unpacked()
        # If the prefilter has no letters with case, the data need not be lower-cased.
        haystack = data.lower() if self._prefilter.islower() else data
        offset = haystack.find(self._prefilter)
        if offset < 0 or not data:
            return
        # A NUL byte ends each text.
        encoded_texts = data.split(b"\0")
        text_ends = list(accumulate(len(encoded) + 1 for encoded in encoded_texts))
        while 0 <= offset < len(data):
            index = bisect_right(text_ends, offset)
            text = encoded_texts[index].decode()
            if self._pattern.search(text):
                yield self._make_hit(texts.origins[index], text)
            offset = haystack.find(self._prefilter, text_ends[index])

    def _make_hit(self, origin: TextOrigin, original: str) -> Hit:
        """Return a hit with a one-line excerpt around the first match in the text `original`.

        Credentials are replaced by markers. If the query matched only inside a credential, the first marker is
        highlighted instead. `origin` says in which turn, when and by whom the text was written.
        """
        text = without_credentials(original, self._language)
        match = self._pattern.search(text) or self._first_marker(text, original)
        start, end = match.span() if match else (0, 0)
        before = text[:start].rpartition("\n")[2].lstrip()
        if len(before) > _CHARACTERS_BEFORE:
            before = f"…{before[-_CHARACTERS_BEFORE:]}"
        after = text[end:].partition("\n")[0].rstrip()
        if len(after) > _CHARACTERS_AFTER:
            after = f"{after[:_CHARACTERS_AFTER]}…"
        line = re.sub(r"\s", " ", before + text[start:end] + after)
        return Hit(origin, line, start=len(before), end=len(before) + end - start)

    def _first_marker(self, text: str, original: str) -> re.Match[str] | None:
        """Find the first marker in `text` that stands for a credential of `original`."""
        markers = {in_language(credential.marker, self._language) for credential in credentials_in(original)}
        return re.search("|".join(map(re.escape, markers)), text)


def _searchable_text(item: Item) -> str:
    """Return the text of a prompt or an answer, or a tool's arguments and output. Other items give an empty string."""
    if item.kind == "tool":
        return f"{arguments_as_text(item)}\n{item.text}"
    return str(item.text) if item.kind in ("user", "assistant") else ""
