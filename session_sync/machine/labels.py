"""Shortens session ids to labels that are easy to type."""

import re
from collections import Counter
from collections.abc import Iterable

_SHORT_LENGTH = 8
_GENERATED_ID = re.compile(r"(?:session-)?([0-9a-f]{8})[0-9a-f-]{24,28}")


class Labels:
    """Gives each session a label: a short form of its id, which commands print and users can type."""

    def __init__(self, ids: Iterable[str]) -> None:
        """Count how many of `ids` begin with the same characters, so that `of` never gives an ambiguous label."""
        self._prefix_counts = Counter([session_id.removeprefix("session-")[:_SHORT_LENGTH] for session_id in set(ids)])

    def of(self, session_id: str) -> str:
        """Return the first eight digits of a UUID-style id if no other id starts with them, or else the whole id."""
        generated = _GENERATED_ID.fullmatch(session_id)
        return generated[1] if generated and self._prefix_counts[generated[1]] <= 1 else session_id
