"""Release 0.1 left another machine's permissions in imported turns, where a fork would inherit them."""

from contextlib import suppress

from session_sync.errors.exceptions import Fault
from session_sync.harness.format.history import Facts
from session_sync.harness.format.sources import NOTICE_SOURCE
from session_sync.harness.format.tail import Arrival, arrival_rows
from session_sync.harness.logs.writer import writing
from session_sync.machine.machine import Machine

_SIGNS = {b'"danger-full-access"', f'"{NOTICE_SOURCE}"'.encode()}


def lower_permissions(machine: Machine, session_id: str) -> bool:
    """Lower them in all past turns, and keep the session's present ones. Tell whether that is done."""
    with suppress(Fault, OSError):
        log = machine.logs.find(session_id)
        if not log or {sign for rows in log.rows(0, None) for sign in _SIGNS if sign in b"".join(rows)} != _SIGNS:
            return True
        with log.file.lock():
            tail = (log := machine.logs.read(log.file)).summary.tail
            if tail.open_turn or tail.facts.queued_turns or tail.facts.queued_steps:
                return False
            arrival = Arrival(log.cwd, machine.ceiling, before=tail.facts)
            lowering = arrival.lowering(log.summary.header)
            with writing(machine.logs, log.file, log.cwd, log) as writer:
                writer.begin(log.summary.header)
                writer.append(lowering.rows(log.rows(0, None)))
                writer.append([arrival_rows(lowering.summary(log.summary, Facts()), arrival)])
        return True
    return False
