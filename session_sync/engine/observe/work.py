"""Finds out whether a session is at work on this machine, and whether its last turn here was cut off."""

from contextlib import suppress
from functools import cached_property

from session_sync.engine.plan.model import LogPair, SessionObservation
from session_sync.errors.exceptions import LocksNotVisibleError
from session_sync.harness.companion.hosts import is_installed_in, running_jobs
from session_sync.harness.logs.open_turn import is_interruption, work_in
from session_sync.machine.machine import Machine
from session_sync.model.work import Waiting, Work
from session_sync.system import clock

# The companion starts a sync when a turn has run for three seconds. This is a little less, to allow for rounding.
_SHORT_TURN_MS = 2900


class WorkObserver:
    """A work observer reads what the harness is doing from the logs, their locks and the companion's list of jobs."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    def observe(self, observation: SessionObservation) -> None:
        """Fill in `work`, `is_work_young` and `was_interrupted`. The observation's logs have been read."""
        root = observation.logs[0]
        if not (root.here and root.there):
            return
        turn = self._running_turn(root)
        observation.work = turn or self._background_work(observation)
        if turn and not turn.waiting and self._has_companion:
            observation.is_work_young = 0 <= clock.now_ms() - turn.since < _SHORT_TURN_MS
        observation.was_interrupted = not observation.work and self._has_only_an_interrupted_turn(root)

    @cached_property
    def _has_companion(self) -> bool:
        return is_installed_in(self._machine.home.path)

    @cached_property
    def _jobs(self) -> dict[str, int]:
        return running_jobs(self._machine.home.path) if self._has_companion else {}

    def _background_work(self, observation: SessionObservation) -> Work | None:
        """Return the work of a subagent or a job that goes on while the session itself has no turn."""
        for pair in observation.logs[1:]:
            if turn := self._running_turn(pair):
                return Work(turn.since, Waiting.SUBAGENT)
        job_since = self._jobs.get(observation.id)
        return Work(job_since, Waiting.JOB) if job_since and self._is_locked(observation.id) else None

    def _running_turn(self, pair: LogPair) -> Work | None:
        """Describe the local log's open turn, unless no harness has the log open, so that the turn cannot go on."""
        if not (pair.here and pair.here.tail.open_turn and self._is_locked(pair.id)):
            return None
        log = self._machine.logs.find(pair.id)
        return work_in(log.rows(pair.here.end.events, None)) if log else None

    def _is_locked(self, log_id: str) -> bool:
        """Tell whether a harness has the log open. If its locks cannot be seen, nothing is known of its work."""
        with suppress(LocksNotVisibleError):
            file = self._machine.home.find(log_id)
            return bool(file and file.is_locked())
        return False

    def _has_only_an_interrupted_turn(self, root: LogPair) -> bool:
        """Tell whether all that the local log has beyond the stored one is one turn in which the harness was killed.

        Such a turn is still open, or the harness has closed it on resuming the session. No turn is running.
        """
        assert root.here
        if not root.has_own_turns or root.is_rewritten:
            return False
        closed_turns = root.here.end.turns - root.shared_turns
        if root.here.tail.open_turn or closed_turns != 1:
            return closed_turns == 0
        log = self._machine.logs.find(root.id)
        last_seq = root.here.end.events - 1
        return bool(log and is_interruption(next(log.rows(last_seq, last_seq + 1))[0]))
