"""Matches a query against indexed texts, and cuts out the lines that show each match."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import takewhile

from msgspec import Struct

from session_sync.i18n.messages import in_language
from session_sync.security.credentials import credentials_in, without_credentials
from session_sync.text.patterns import CJK
from session_sync.text.printable import one_line
from session_sync.transcript.index import MARKS, IndexedTexts, TextOrigin, fold, skeleton, unpack

TITLE = "title"
"""This stands in for the speaker of a hit in a session's title."""
_CHARACTERS_BEFORE = 30
_CHARACTERS_AFTER = 130
_PHRASE_OR_WORD = re.compile(r'(?<!\S)["“「]([^"“”「」]*\S[^"“”「」]*)["”」](?!\S)|(\S+)')
_IS_CJK = re.compile(f"[{CJK}]").match
_MARK = f"[{re.escape(MARKS)}]"
_END_OF_A_LINK = r"(?:\]\([^)\s]*+\))"
_NEIGHBOURS = re.compile(r"(\S)(?=( ?)(\S))")


class Hit(Struct, frozen=True):
    """A hit is one match of a search. `line` is an excerpt around the match, which is `line[start:end]`."""

    origin: TextOrigin
    line: str
    start: int
    end: int
    is_exact: bool
    """Whether the text has the whole query as it was typed, apart from case and the amount of white space."""


class _Candidate(Struct, frozen=True):
    origin: TextOrigin
    text: bytes
    terms: frozenset[int]
    """The numbers of the query's terms that the text may have."""


class Query:
    """A query finds the turns that have all of its terms. A term is a word, or a phrase in quotes."""

    def __init__(self, text: str, language: str) -> None:
        """Prepare to search for `text`. `language` is that of the markers which replace credentials in a hit."""
        self._language = language
        text = unicodedata.normalize("NFC", text)
        found = [phrase or word for phrase, word in _PHRASE_OR_WORD.findall(text)]
        as_typed = dict.fromkeys([text, *found] if len(found) == 1 else [text])
        self._exact = re.compile(
            "|".join(r"\s+".join(map(re.escape, each.split())) for each in as_typed), re.IGNORECASE
        )
        terms = sorted({" ".join(fold(term).split()) for term in found}, key=lambda term: (-len(term), term))
        self._skeletons = [_skeleton_of(term) for term in terms]
        self._patterns = [_pattern_for(term) for term in terms]

    def hits_in(self, indexes: Iterable[IndexedTexts]) -> Iterator[Hit]:
        """Yield a hit for each text that has the query exactly, and one for each other turn that has all terms."""
        by_turn: dict[int, list[_Candidate]] = defaultdict(list)
        for candidate in self._candidates(indexes):
            by_turn[candidate.origin.turn].append(candidate)
        for candidates in by_turn.values():
            if len(frozenset().union(*(candidate.terms for candidate in candidates))) == len(self._patterns):
                yield from self._hits_in_turn(candidates)

    def hit_in_title(self, title: str, time: int) -> Hit | None:
        bare = skeleton(fold(title).encode(errors="replace"))
        if not all(term in bare for term in self._skeletons):
            return None
        text = unicodedata.normalize("NFC", one_line(title)).encode()
        candidate = _Candidate(TextOrigin(1, time, TITLE), text, frozenset(range(len(self._patterns))))
        return next(iter(self._hits_in_turn([candidate])), None)

    def _candidates(self, indexes: Iterable[IndexedTexts]) -> Iterator[_Candidate]:
        """Yield the texts whose skeleton has that of a term. A log that lacks one of the terms is not even split."""
        unpacked = [(index.origins, unpack(index.packed), skeleton(unpack(index.packed_folded))) for index in indexes]
        skeletons = [skeleton(texts) for _, texts, _ in unpacked]
        haystacks = [*skeletons, *(folded for _, _, folded in unpacked)]
        if not all(any(term in haystack for haystack in haystacks) for term in self._skeletons):
            return
        for (origins, texts, folded), bare in zip(unpacked, skeletons, strict=True):
            parts = (each.split(b"\0") for each in (texts, folded, bare))
            for origin, text, folded_text, bare_text in zip(origins, *parts, strict=False):
                haystack = folded_text or bare_text
                if terms := frozenset(number for number, term in enumerate(self._skeletons) if term in haystack):
                    yield _Candidate(origin, text, terms)

    def _hits_in_turn(self, candidates: list[_Candidate]) -> list[Hit]:
        complete = [each for each in candidates if len(each.terms) == len(self._patterns)]
        if exact := [each for each in complete if self._exact.search(each.text.decode())]:
            return [self._make_hit(each, is_exact=True) for each in exact]
        matched = []
        for candidate in candidates:
            folded = fold(candidate.text.decode())
            matched.append({number for number in candidate.terms if self._patterns[number].search(folded)})
        if len(set().union(*matched)) < len(self._patterns):
            return []
        # The terms are sorted by length, so this is the text with most of them, and with the most telling ones.
        best = min(range(len(candidates)), key=lambda number: (-len(matched[number]), sorted(matched[number])))
        return [self._make_hit(candidates[best], is_exact=False)]

    def _make_hit(self, candidate: _Candidate, *, is_exact: bool) -> Hit:
        """Return a hit with a one-line excerpt around the first match.

        Credentials are replaced by markers. If the query matched only inside one, the first marker is highlighted.
        """
        original = candidate.text.decode()
        text = without_credentials(original, self._language)
        start, end = self._span_in(text) or self._first_marker(text, original)
        before = text[:start].rpartition("\n")[2].lstrip()
        if len(before) > _CHARACTERS_BEFORE:
            before = f"…{before[-_CHARACTERS_BEFORE:]}"
        after = text[end:].partition("\n")[0].rstrip()
        if len(after) > _CHARACTERS_AFTER:
            after = f"{after[:_CHARACTERS_AFTER]}…"
        line = re.sub(r"\s", " ", before + text[start:end] + after)
        return Hit(candidate.origin, line, len(before), len(before) + end - start, is_exact)

    def _span_in(self, text: str) -> tuple[int, int] | None:
        """Return where the text has the whole query, or else its longest term."""
        if match := self._exact.search(text):
            return match.span()
        folded = fold(text)
        if not (match := next(filter(None, (pattern.search(folded) for pattern in self._patterns)), None)):
            return None

        def folded_length(length: int) -> int:
            return len(fold(text[:length]))

        lengths = range(len(text) + 1)
        start = bisect_right(lengths, match.start(), key=folded_length) - 1
        return start, bisect_left(lengths, match.end(), key=folded_length)

    def _first_marker(self, text: str, original: str) -> tuple[int, int]:
        """Find the first marker in `text` that stands for a credential of `original`."""
        markers = {in_language(credential.marker, self._language) for credential in credentials_in(original)}
        match = re.search("|".join(map(re.escape, markers)), text)
        return match.span() if match else (0, 0)


def _skeleton_of(term: str) -> bytes:
    """Return what any text with this folded term has in its skeleton: the longest word, up to its first accent."""
    word = max(term.split(), key=len, default="")
    # Folding sorts the accents on a letter, so a further accent in the text may come in between.
    letters = takewhile(lambda character: not unicodedata.combining(character), word)
    return skeleton("".join(letters).encode(errors="replace"))


def _pattern_for(term: str) -> re.Pattern[str]:
    """Return the pattern for a folded term. The text may have marks between its letters, and blanks beside Chinese."""
    pattern = re.escape(term[:1])
    for before, blank, after in _NEIGHBOURS.findall(term):
        # A mark in the term itself has to be in the text, so the gap before it cannot take marks.
        marks = "" if after in MARKS else re.escape(MARKS)
        if _IS_CJK(before) or _IS_CJK(after):
            pattern += rf"[{marks}\s]*+"
        elif blank:
            pattern += rf"{_MARK}*+{_END_OF_A_LINK}?\s[{marks}\s]*+" + ("" if after == "[" else rf"\[?[{marks}\s]*+")
        elif marks:
            pattern += f"{_MARK}*+"
        pattern += re.escape(after)
    return re.compile(pattern)
