"""Whether this machine's harness could load a log from elsewhere."""

from msgspec import Struct

from session_sync.codes import Code
from session_sync.errors import Problem
from session_sync.harness.format.history import Summary
from session_sync.harness.format.rows import FORMATS


class Abilities(Struct, frozen=True):
    format: int
    extra_event_types: frozenset[str]

    def obstacle(self, there: Summary, here: Summary | None = None) -> tuple[Code, str] | None:
        """A code and its detail. What the log `here` has already, the harness evidently knows."""
        version = there.header.version
        if version not in FORMATS or version > max(self.format, here.header.version if here else 0):
            detail = f"it is in session format {version}, and the harness here writes format {self.format}"
            return Code.NEWER_FORMAT, detail
        if unknown := there.unknown_types - self.extra_event_types - (here.unknown_types if here else set()):
            return Code.UNKNOWN_EVENT, ",".join(sorted(unknown))[:200]
        return None


def refuse_unknown_format(version: int) -> None:
    if version not in FORMATS:
        is_old = version < FORMATS[0]
        remedy = "Continue it once in a current harness, which converts it." if is_old else "Upgrade session-sync."
        raise Problem(Code.FORMAT, f"It is in session format {version}, which cannot be read here.", remedy)
