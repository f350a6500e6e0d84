"""Turns an error in one session into that session's status, so that the other sessions still sync."""

from session_sync.engine.plan.model import SessionSkippedError, SessionStatus, status_for_bug
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import (
    CannotWriteHereError,
    DamagedLogError,
    MalformedError,
    UserError,
    from_os_error,
)
from session_sync.git.remote_errors import StaleBranchError
from session_sync.harness.logs.log import LogChangedError
from session_sync.model.sync_state import SyncState
from session_sync.repo.log_reader import UnknownVersionError
from session_sync.system.locks import LockHeldError


def status_for_error(error: Exception) -> SessionStatus:
    """Return the status that describes a session's error. Re-raise an error that concerns the whole run."""
    if isinstance(error, UserError | StaleBranchError):
        raise error
    if isinstance(error, SessionSkippedError):
        return error.status
    if isinstance(error, UnknownVersionError):
        return SessionStatus(SyncState.HELD, Code.UNKNOWN_VERSION, str(error))
    if isinstance(error, CannotWriteHereError):
        return SessionStatus(SyncState.HELD, error.code, str(error))
    if isinstance(error, LockHeldError):
        return SessionStatus(SyncState.BLOCKED)
    if isinstance(error, DamagedLogError):
        return SessionStatus(SyncState.DAMAGED, Code.LOG, f"its log cannot be read: {error}")
    if isinstance(error, MalformedError):
        # Any other malformed data is taken to be in the stored log, which `Code.ARTIFACT` stands for.
        return SessionStatus(SyncState.DAMAGED, Code.ARTIFACT, str(error))
    if isinstance(error, OSError):
        user_error = from_os_error(error)
        return SessionStatus(SyncState.HELD, user_error.code, user_error.message)
    if isinstance(error, LogChangedError):
        # The harness wrote to the log during this sync, so the next sync tries again.
        return SessionStatus(SyncState.WAITING, Code.IN_USE)
    return status_for_bug(error)
