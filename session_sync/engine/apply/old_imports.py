"""Repairs logs in which release 0.1 imported another machine's permissions, which a fork would inherit."""

from contextlib import suppress

from session_sync.errors.exceptions import RecoverableError
from session_sync.harness.format.history import SessionFacts
from session_sync.harness.format.sources import NOTICE_SOURCE
from session_sync.harness.format.tail import ImportSettings, rows_after_import
from session_sync.harness.logs.writer import writing
from session_sync.machine.machine import Machine

_MARKERS = {b'"danger-full-access"', f'"{NOTICE_SOURCE}"'.encode()}
"""A log needs the repair only if it has both of these: full access, and our notice of an import."""


def lower_permissions(machine: Machine, session_id: str) -> bool:
    """Repair a log that release 0.1 received with another machine's permissions, which a fork would inherit.

    The permissions in past turns are lowered to this machine's limit, and a new tail restores the session's current
    ones. Return True if that is done or not needed, and False if the session is busy or cannot be written now.
    """
    with suppress(RecoverableError, OSError):
        log = machine.logs.find(session_id)
        if not log:
            return True
        # Only a log that mentions both full access and an import by session-sync can need the repair.
        found_markers = {marker for rows in log.rows(0, None) for marker in _MARKERS if marker in b"".join(rows)}
        if found_markers != _MARKERS:
            return True
        with log.file.lock():
            log = machine.logs.read(log.file)
            tail = log.summary.tail
            # The session is busy if a turn is open, or if prompts are queued for a later turn or step.
            if tail.open_turn or tail.facts.queued_turns or tail.facts.queued_steps:
                return False
            # `before` has the current permissions, for the new tail. The limiter lowers those in the old rows.
            import_settings = ImportSettings(log.cwd, machine.max_sandbox_mode, before=tail.facts)
            limiter = import_settings.limiter(log.summary.header)
            with writing(machine.logs, log.file, log.cwd, log) as writer:
                writer.begin(log.summary.header)
                writer.append(limiter.rows(log.rows(0, None)))
                writer.append([rows_after_import(limiter.summary(log.summary, SessionFacts()), import_settings)])
        return True
    return False
