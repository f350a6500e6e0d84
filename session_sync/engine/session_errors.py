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
from session_sync.errors.os_reasons import os_reason
from session_sync.git.remote_errors import StaleBranchError
from session_sync.harness.logs.log import LogChangedError
from session_sync.i18n.messages import reason_of, tr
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
        return SessionStatus(SyncState.HELD, Code.UNKNOWN_VERSION, reason_of(error))
    if isinstance(error, CannotWriteHereError):
        return SessionStatus(SyncState.HELD, error.code, reason_of(error))
    if isinstance(error, LockHeldError):
        return SessionStatus(SyncState.BLOCKED)
    if isinstance(error, DamagedLogError):
        return SessionStatus(SyncState.DAMAGED, Code.LOG, tr("its log cannot be read: {cause}", cause=error))
    if isinstance(error, MalformedError):
        # Any other malformed data is taken to be in the stored log, which `Code.ARTIFACT` stands for.
        return SessionStatus(SyncState.DAMAGED, Code.ARTIFACT, reason_of(error))
    if isinstance(error, OSError):
        return _status_for_os_error(error)
    if isinstance(error, LogChangedError):
        # The harness wrote to the log during this sync, so the next sync tries again.
        return SessionStatus(SyncState.WAITING, Code.IN_USE)
    return status_for_bug(error)


def _status_for_os_error(error: OSError) -> SessionStatus:
    """Return the status that holds a session back after a failed file operation."""
    code, file = from_os_error(error).code, error.filename
    if code == Code.DISK_FULL:
        detail = tr("the disk is full ({file})", file=file) if file else tr("the disk is full")
    elif file:
        detail = tr("a file could not be used: {cause} ({file})", cause=os_reason(error), file=file)
    else:
        detail = tr("a file could not be used: {cause}", cause=os_reason(error))
    return SessionStatus(SyncState.HELD, code, detail)
