"""Records whether syncing works: the last success, the failures since, and which problems the user was told of."""

from typing import Any

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Diagnostic
from session_sync.i18n.messages import Text, tr
from session_sync.local.folders import Folders
from session_sync.local.saved import SavedFile
from session_sync.system import clock

_TRANSIENT_GRACE_SECONDS = 24 * 3600


class Failure(Struct, frozen=True):
    """A series of failed runs: when it began, how many runs failed, and the latest error."""

    since: str
    runs: int
    code: Code
    message: Text
    remedy: Text


class ReportedProblem(Struct, frozen=True):
    """A problem that persists from run to run."""

    since: float
    """When the problem was first seen, in seconds since the epoch."""
    is_said: bool
    """Whether the user has been told of the problem."""


class Health(Struct, rename={"reported": "told", "pending_warnings": "untold"}):
    """The content of `health.json`."""

    last_success: str | None = None
    failure: Failure | None = None
    is_offline: bool = False
    """Whether the remote was last found unreachable. While that is so, the companion lets no prompt wait for a sync."""
    reported: dict[str, ReportedProblem] = {}
    """Maps the name of each lasting problem to when it began and whether the user was told."""
    pending_warnings: tuple[list[Any], list[Diagnostic]] | None = None
    """The events and the warnings of runs whose output nobody read. No later run would find them again."""


def health_file(folders: Folders) -> SavedFile[Health]:
    """Return the health file, for loading or saving. `remedy` is the advice shown if the file cannot be read.

    The file is not flushed to disk (`is_durable=False`), because losing it does no harm.
    """
    remedy = tr("The next sync replaces the file.")
    return SavedFile(folders.health_file, Health, Code.HEALTH_UNREADABLE, remedy, is_durable=False)


def update_reported(
    reported: dict[str, ReportedProblem], current_problems: dict[str, Code], *, is_complete: bool = True
) -> set[str]:
    """Update `reported` in place, and return the names of the problems that the user should be told of now.

    `reported` has the problems of earlier runs, with when each began and whether the user was told (`is_said`). The
    user is told of a problem once, and again only if it goes away and comes back. Purely informational warnings are
    never reported, and a problem that may go away by itself is reported only after a day.

    `current_problems` maps the name of each problem of this run to its code. Earlier problems that it lacks are dropped
    only if `is_complete`, because a run that failed has not checked them all.
    """
    before = dict(reported)
    now = clock.iso_to_ms(clock.now()) / 1000
    if is_complete:
        reported.clear()
    for name, code in current_problems.items():
        since = before[name].since if name in before else now
        is_due = not code.is_transient or now - since >= _TRANSIENT_GRACE_SECONDS
        reported[name] = ReportedProblem(since, is_said=is_due and not code.is_informational)
    # A problem whose entry is the same as before was already reported by an earlier run.
    return {name for name, problem in reported.items() if problem.is_said and before.get(name) != problem}
