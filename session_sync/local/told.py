"""A quiet run says each standing problem once, and again only after it has gone away."""

from pathlib import Path

from msgspec import Struct

from session_sync import cache, clock
from session_sync.codes import Code

_PATIENCE_SECONDS = 24 * 3600


class _Told(Struct, frozen=True):
    since: float
    is_said: bool


def news_among(record: Path, standing: dict[str, Code], *, is_complete: bool = True) -> set[str]:
    """`standing` has a name and the code of each problem. A run that failed has not seen all that stood before."""
    before, now = cache.recall(record, dict[str, _Told]) or {}, clock.milliseconds(clock.now()) / 1000
    after = {} if is_complete else dict(before)
    for name, code in standing.items():
        since = before[name].since if name in before else now
        is_due = not code.is_mere_note and (not code.may_pass or now - since >= _PATIENCE_SECONDS)
        after[name] = _Told(since, is_due)
    if after != before:
        cache.remember(record, after)
    return {name for name, told in after.items() if told.is_said and before.get(name) != told}
