"""Whether syncing works: the last success, the run of failures since, and what the user has heard of them."""

from typing import Any

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Diagnostic
from session_sync.local.folders import Folders
from session_sync.local.saved import SavedFile
from session_sync.system import clock

_PATIENCE_SECONDS = 24 * 3600


class Failure(Struct, frozen=True):
    since: str
    runs: int
    code: Code
    message: str
    remedy: str


class ReportedProblem(Struct, frozen=True):
    since: float
    is_said: bool


class Health(Struct, rename={"reported": "told", "pending_warnings": "untold"}):
    last_success: str | None = None
    failure: Failure | None = None
    is_offline: bool = False
    """For the companion, which lets no prompt wait meanwhile."""
    reported: dict[str, ReportedProblem] = {}
    pending_warnings: tuple[list[Any], list[Diagnostic]] | None = None
    """The events and warnings of runs whose output nobody read, which no later run would find again."""


def health_file(folders: Folders) -> SavedFile[Health]:
    remedy = "A sync replaces it."
    return SavedFile(folders.health_file, Health, Code.HEALTH_UNREADABLE, remedy, is_durable=False)


def update_reported(
    reported: dict[str, ReportedProblem], standing: dict[str, Code], *, is_complete: bool = True
) -> set[str]:
    """Update `told`, so that a quiet run says each standing problem once, and again only after it has gone away.

    `standing` has a name and the code of each problem. A run that failed has not seen all that stood before.
    """
    before, now = dict(reported), clock.milliseconds(clock.now()) / 1000
    if is_complete:
        reported.clear()
    for name, code in standing.items():
        since = before[name].since if name in before else now
        reported[name] = ReportedProblem(
            since, not code.is_mere_note and (not code.may_pass or now - since >= _PATIENCE_SECONDS)
        )
    return {name for name, each in reported.items() if each.is_said and before.get(name) != each}
