"""This module reads and formats times, which the repository stores as ISO 8601 text in UTC.

These times are used to order two decisions only when neither was made in knowledge of the other.
"""

import re
import time
from datetime import UTC, datetime

_FAR_FUTURE_MS = 10**14
_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def now() -> str:
    return iso(time.time())


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def iso(seconds: float) -> str:
    """Format seconds since the epoch as the repository stores times, such as 2025-01-31T12:00:00.000Z."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def iso_to_ms(timestamp: str) -> int:
    """Convert an ISO time, which another machine may have written, to milliseconds since the epoch.

    A time that cannot be parsed gives 0, so it counts as older than all other times. A time in the far future is
    reduced to `_FAR_FUTURE_MS`.
    """
    try:
        return min(round(datetime.fromisoformat(timestamp).timestamp() * 1000), _FAR_FUTURE_MS)
    except (ValueError, OverflowError):
        return 0


def seconds_since(timestamp: str) -> float:
    return time.time() - datetime.fromisoformat(timestamp).timestamp()


def parse_duration_ms(span: str) -> int | None:
    """Convert a duration such as 30m, 24h or 7d to milliseconds, or return None if it is not valid."""
    match = re.fullmatch(r"([1-9]\d{0,4})\s*([smhdw])", span.strip().lower())
    return int(match[1]) * _SECONDS_PER_UNIT[match[2]] * 1000 if match else None
