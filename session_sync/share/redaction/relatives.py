"""Finds the sessions that have some rows in common with a log. A message deleted in any of them is withheld."""

from collections.abc import Iterator
from itertools import takewhile

from session_sync.harness.logs.log import Log
from session_sync.machine.header_cache import HeaderCache
from session_sync.machine.machine import Machine


class Relatives:
    """Finds the sessions that have rows in common with a log, so that a message deleted in any of them is withheld.

    These are the sessions that the log was forked from, and the conflict sides of the log and of those sessions.
    """

    def __init__(self, machine: Machine, log: Log) -> None:
        """Find the log's relatives on this machine, and collect their deletions among the rows that the log shares."""
        self.ancestors: list[str] = []
        """The ids of the sessions that the log was forked from, nearest first."""
        self.logs: list[Log] = []
        """The log itself, and those of its relatives that are on this machine."""
        self.deleted: set[int] = set()
        """The seqs of the log's rows that were deleted in any of those logs."""
        for side in conflict_sides(machine, log):
            self.logs.append(side)
            self.deleted.update(_deleted_before(side, _rows_in_common(log, side)))
        # Walk up the chain of forks. Only the log's first `inherited_rows` rows come from the current ancestor, so only
        # that ancestor's deletions among those rows apply. Stopping at a repeated id prevents an endless loop.
        fork = log
        inherited_rows = log.summary.history.facts.inherited
        while inherited_rows and (parent_id := fork.summary.header.parent_session) and parent_id not in self.ancestors:
            self.ancestors.append(parent_id)
            if not (parent_log := machine.logs.find(parent_id)):
                break
            for side in conflict_sides(machine, parent_log):
                self.logs.append(side)
                self.deleted.update(_deleted_before(side, inherited_rows))
            fork = parent_log
            inherited_rows = min(inherited_rows, parent_log.summary.history.facts.inherited)

    @property
    def lacks_an_ancestor(self) -> bool:
        """Whether a session that the log was forked from is missing from this machine."""
        return not {log.summary.header.id for log in self.logs}.issuperset(self.ancestors)


def conflict_sides(machine: Machine, log: Log) -> list[Log]:
    """List the log, and then the other sides of its resolved conflicts.

    `resolve` gives such a side a new session id but the same creation time, so the sides are found by that time.
    """
    header_cache = HeaderCache(machine)
    created_at = log.summary.header.created_at
    side_ids = set()
    for session_id in machine.home.ids():
        header = header_cache.get(session_id)
        if header and header.created_at == created_at:
            side_ids.add(session_id)
    header_cache.save()
    others = filter(None, map(machine.logs.find, sorted(side_ids - {log.summary.header.id})))
    # A subagent can have the same creation time by chance, but is never a side of a conflict.
    return [log, *(other for other in others if not other.summary.header.is_subagent)]


def _deleted_before(log: Log, stop: int) -> Iterator[int]:
    """Yield the seqs of the log's deleted rows that come before seq `stop`."""
    return (seq for seq in log.summary.deleted_rows() if seq < stop)


def _rows_in_common(one: Log, other: Log) -> int:
    """Count the rows before two sides of a conflict parted.

    Turn boundaries are compared by position and time, because the rows' bytes hold the session's id and may differ.
    """
    # A turn boundary's `events` is the number of rows before it.
    pairs = zip(one.summary.history.boundaries, other.summary.history.boundaries, strict=False)
    same = takewhile(lambda pair: (pair[0].events, pair[0].time) == (pair[1].events, pair[1].time), pairs)
    return max((boundary.events for boundary, _ in same), default=0)
