"""What goes wrong with one session harms only that session."""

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


def status_for_error(fault: Exception) -> SessionStatus:
    """Raises again what concerns the whole run."""
    if isinstance(fault, UserError | StaleBranchError):
        raise fault
    if isinstance(fault, SessionSkippedError):
        return fault.status
    if isinstance(fault, UnknownVersionError):
        return SessionStatus(SyncState.HELD, Code.UNKNOWN_VERSION, str(fault))
    if isinstance(fault, CannotWriteHereError):
        return SessionStatus(SyncState.HELD, fault.code, str(fault))
    if isinstance(fault, LockHeldError):
        return SessionStatus(SyncState.BLOCKED)
    if isinstance(fault, DamagedLogError):
        return SessionStatus(SyncState.DAMAGED, Code.LOG, f"its log cannot be read: {fault}")
    if isinstance(fault, MalformedError):
        return SessionStatus(SyncState.DAMAGED, Code.ARTIFACT, str(fault))
    if isinstance(fault, OSError):
        problem = from_os_error(fault)
        return SessionStatus(SyncState.HELD, problem.code, problem.message)
    return (
        SessionStatus(SyncState.WAITING, Code.IN_USE) if isinstance(fault, LogChangedError) else status_for_bug(fault)
    )
