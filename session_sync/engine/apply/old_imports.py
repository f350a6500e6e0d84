"""Release 0.1 left another machine's permissions in imported turns, where a fork would inherit them."""

from contextlib import suppress

from session_sync.errors.exceptions import RecoverableError
from session_sync.harness.format.history import SessionFacts
from session_sync.harness.format.sources import NOTICE_SOURCE
from session_sync.harness.format.tail import ImportSettings, arrival_rows
from session_sync.harness.logs.writer import writing
from session_sync.machine.machine import Machine

_SIGNS = {b'"danger-full-access"', f'"{NOTICE_SOURCE}"'.encode()}


def lower_permissions(machine: Machine, session_id: str) -> bool:
    """Lower them in all past turns, and keep the session's present ones. Tell whether that is done."""
    with suppress(RecoverableError, OSError):
        log = machine.logs.find(session_id)
        if not log or {sign for rows in log.rows(0, None) for sign in _SIGNS if sign in b"".join(rows)} != _SIGNS:
            return True
        with log.file.lock():
            tail = (log := machine.logs.read(log.file)).summary.tail
            if tail.open_turn or tail.facts.queued_turns or tail.facts.queued_steps:
                return False
            arrival = ImportSettings(log.cwd, machine.max_sandbox_mode, before=tail.facts)
            limiter = arrival.limiter(log.summary.header)
            with writing(machine.logs, log.file, log.cwd, log) as writer:
                writer.begin(log.summary.header)
                writer.append(limiter.rows(log.rows(0, None)))
                writer.append([arrival_rows(limiter.summary(log.summary, SessionFacts()), arrival)])
        return True
    return False
