"""Whether syncing works: the last success, and the run of failures since."""

from msgspec import Struct

from session_sync.codes import Code
from session_sync.local.folders import Folders
from session_sync.local.saved import SavedFile


class Failure(Struct, frozen=True):
    since: str
    runs: int
    code: Code
    message: str
    remedy: str


class Health(Struct):
    last_success: str | None = None
    failure: Failure | None = None
    is_offline: bool = False
    """For the companion, which lets no prompt wait meanwhile."""


def health_file(folders: Folders) -> SavedFile[Health]:
    remedy = "A sync replaces it."
    return SavedFile(folders.health_file, Health, Code.HEALTH_UNREADABLE, remedy, is_durable=False)
