"""What goes wrong with one session harms only that session."""

from session_sync.engine.plan.model import Refused, Verdict, verdict_on_bug
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import DamagedLog, Malformed, NotOnThisSystem, Problem, from_os_error
from session_sync.git.remote_errors import Stale
from session_sync.harness.logs.log import LogChanged
from session_sync.model.sync_state import Standing
from session_sync.repo.log_reader import UnknownVersion
from session_sync.system.locks import LockHeld


def verdict_for(fault: Exception) -> Verdict:
    """Raises again what concerns the whole run."""
    if isinstance(fault, Problem | Stale):
        raise fault
    if isinstance(fault, Refused):
        return fault.verdict
    if isinstance(fault, UnknownVersion):
        return Verdict(Standing.HELD, Code.UNKNOWN_VERSION, str(fault))
    if isinstance(fault, NotOnThisSystem):
        return Verdict(Standing.HELD, fault.code, str(fault))
    if isinstance(fault, LockHeld):
        return Verdict(Standing.BLOCKED)
    if isinstance(fault, DamagedLog):
        return Verdict(Standing.DAMAGED, Code.LOG, f"its log cannot be read: {fault}")
    if isinstance(fault, Malformed):
        return Verdict(Standing.DAMAGED, Code.ARTIFACT, str(fault))
    if isinstance(fault, OSError):
        problem = from_os_error(fault)
        return Verdict(Standing.HELD, problem.code, problem.message)
    return Verdict(Standing.WAITING, Code.IN_USE) if isinstance(fault, LogChanged) else verdict_on_bug(fault)
