"""Times as the repository spells them. They label things; no sync decision rests on them."""

import time
from datetime import UTC, datetime


def now() -> str:
    return iso(time.time())


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def seconds_since(moment: str) -> float:
    return time.time() - datetime.fromisoformat(moment).timestamp()
