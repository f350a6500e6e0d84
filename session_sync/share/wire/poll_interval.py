"""How often a watch asks a relay: soon after news, and less often while there is none."""

import time

from session_sync.git.address import parse_address

_SECONDS_FOR_A_FOLDER, _SECONDS_FOR_A_SERVER = (0.3, 2.0), (2.0, 30.0)
_GROWTH = 1.25


class PollInterval:
    def __init__(self) -> None:
        self._seconds = 0.0

    def pause(self, relays: list[str], *, had_news: bool, at_most: float = float("inf")) -> None:
        is_far = any(parse_address(relay).host for relay in relays)
        shortest, longest = _SECONDS_FOR_A_SERVER if is_far else _SECONDS_FOR_A_FOLDER
        self._seconds = shortest if had_news else min(max(self._seconds * _GROWTH, shortest), longest)
        time.sleep(max(min(self._seconds, at_most), 0))
