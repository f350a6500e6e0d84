"""Decides how often a watch polls a relay: soon after news, and less often while there is none."""

import time

from session_sync.git.address import parse_address

# Each pair is the shortest and the longest interval.
_SECONDS_FOR_A_FOLDER = (0.3, 2.0)
_SECONDS_FOR_A_SERVER = (2.0, 30.0)
_GROWTH = 1.25


class PollInterval:
    """The pause between two polls of a relay, which grows while nothing changes."""

    def __init__(self) -> None:
        self._seconds = 0.0

    def pause(self, relays: list[str], *, had_news: bool, at_most: float = float("inf")) -> None:
        """Sleep until the next poll, but no longer than `at_most` seconds.

        If the last poll found a change (`had_news`), the interval is reset to its shortest. Otherwise the interval
        grows. Relays in folders are polled more often than relays on git servers.
        """
        has_a_server = any(parse_address(relay).host for relay in relays)
        shortest, longest = _SECONDS_FOR_A_SERVER if has_a_server else _SECONDS_FOR_A_FOLDER
        self._seconds = shortest if had_news else min(max(self._seconds * _GROWTH, shortest), longest)
        time.sleep(max(min(self._seconds, at_most), 0))
