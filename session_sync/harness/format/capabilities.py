"""Whether this machine's harness could load a log from elsewhere."""

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.harness.format.event_types import KNOWN_TYPES
from session_sync.harness.format.history import Summary
from session_sync.harness.format.rows import FORMATS

NAME_THE_RELEASE = (
    "Start one session in the harness, or name its release: session-sync config set harness_release RELEASE"
)


class Capabilities(Struct, frozen=True):
    """What the harness on this machine can read."""

    format: int | None
    """None if nothing tells us."""
    event_types: frozenset[str] = KNOWN_TYPES
    release: str = ""

    @property
    def is_too_old(self) -> bool:
        return self.format is not None and self.format < FORMATS[0]

    @property
    def described(self) -> str:
        return f"the harness here ({self.release})" if self.release else "the harness here"

    def obstacle(self, there: Summary, here: Summary | None = None) -> tuple[Code, str] | None:
        """Return why the harness could not load `there`, as a code and a detail, or None if it could.

        A format or an event that the local log `here` has already is no new obstacle.
        """
        version = there.header.version
        if self.format is None and not here:
            return Code.HARNESS_UNKNOWN, "nothing shows yet which session format the harness here can read"
        readable = max(self.format or 0, here.header.version if here else 0)
        if version not in FORMATS or version > readable:
            detail = f"it is in session format {version}, and {self.described} writes format {readable}"
            return Code.NEWER_FORMAT, detail
        if unknown := there.later_types - self.event_types - (here.later_types if here else set()):
            return Code.UNKNOWN_EVENT, ",".join(sorted(unknown))[:200]
        return None


def refuse_unknown_format(version: int) -> None:
    if version not in FORMATS:
        is_old = version < FORMATS[0]
        remedy = "Continue it once in a current harness, which converts it." if is_old else "Upgrade session-sync."
        raise UserError(Code.FORMAT, f"It is in session format {version}, which cannot be read here.", remedy)
