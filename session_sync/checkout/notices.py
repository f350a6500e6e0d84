"""Tells the model when the project's files have changed since it was told that the session had changed machines."""

from contextlib import suppress
from functools import partial

from session_sync.errors.exceptions import MalformedError
from session_sync.harness.format.tail import files_notice, notice_row
from session_sync.harness.home.registry import HostRequest
from session_sync.harness.logs.writer import append_to_tail
from session_sync.i18n.messages import Text
from session_sync.machine.machine import Machine
from session_sync.machine.sidebar import release_locks, update_sidebar
from session_sync.system.cache import fingerprint
from session_sync.system.locks import LockHeldError


def digest_of(lines: list[Text]) -> str:
    """Return a hash of what the model is told to differ, or "" if nothing differs."""
    return fingerprint(*map(str, lines))[:16] if lines else ""


def tell_model(machine: Machine, session_id: str, event: str, lines: list[Text]) -> bool:
    """Add a notice of `event`, and of what differs now, to the session's log. Return whether that was possible."""
    with suppress(LockHeldError, MalformedError):
        if not (file := machine.home.find(session_id)):
            return False
        if file.is_locked():
            release_locks(machine, [session_id])
        with file.lock():
            log = machine.logs.read(file)
            # The harness refuses a log that has a message in the middle of a turn, or before the system prompt.
            if log.summary.tail.open_turn or not log.summary.tail.facts.has_system_prompt:
                return False
            append_to_tail(machine.logs, log, partial(notice_row, notice=files_notice(event, list(map(str, lines)))))
        update_sidebar(machine, {}, [HostRequest("refresh", session_id)])
        return True
    return False
