"""Short forms of session ids."""

import re
from collections import Counter
from collections.abc import Iterable

_SHORT_LENGTH = 8
_GENERATED_ID = re.compile(r"(?:session-)?([0-9a-f]{8})[0-9a-f-]{24,28}")


class Labels:
    """The shortest form in which each id can be typed: eight digits, where that is enough."""

    def __init__(self, ids: Iterable[str]) -> None:
        self._uses = Counter([each.removeprefix("session-")[:_SHORT_LENGTH] for each in set(ids)])

    def of(self, session_id: str) -> str:
        generated = _GENERATED_ID.fullmatch(session_id)
        return generated[1] if generated and self._uses[generated[1]] <= 1 else session_id
