"""Times as the repository spells them. They order only decisions that knew nothing of each other."""

import re
import time
from datetime import UTC, date, datetime

_FAR_FUTURE_MS = 10**14
_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def now() -> str:
    return iso(time.time())


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def milliseconds(moment: str) -> int:
    """Of a time that another machine wrote. One that cannot be read is older than all others."""
    try:
        return min(round(datetime.fromisoformat(moment).timestamp() * 1000), _FAR_FUTURE_MS)
    except (ValueError, OverflowError):
        return 0


def seconds_since(moment: str) -> float:
    return time.time() - datetime.fromisoformat(moment).timestamp()


def local_time(moment: str | int, *, relative: bool = True) -> str:
    """From an ISO time or epoch milliseconds, either of which may come from another machine."""
    try:
        when = (
            datetime.fromisoformat(moment).astimezone()
            if isinstance(moment, str)
            else datetime.fromtimestamp(moment / 1000)
        )
    except (ValueError, OverflowError, OSError):
        return str(moment)
    names = {0: "today", 1: "yesterday"} if relative else {}
    day = names.get((date.today() - when.date()).days, when.date().isoformat())
    return f"{day} {when:%H:%M}"


def milliseconds_in(span: str) -> int | None:
    """Of a length of time such as 30m, 24h or 7d."""
    match = re.fullmatch(r"([1-9]\d{0,4})\s*([smhdw])", span.strip().lower())
    return int(match[1]) * _SECONDS_PER_UNIT[match[2]] * 1000 if match else None
