"""Finds the sessions that have some of a log's rows too. A message that was deleted in one of them stays out."""

from collections.abc import Iterator
from itertools import takewhile

from session_sync.harness.logs.log import Log
from session_sync.machine.header_cache import HeaderCache
from session_sync.machine.machine import Machine


class Relatives:
    def __init__(self, machine: Machine, log: Log) -> None:
        self.ancestors: list[str] = []
        """The ids of the sessions that it was forked from, nearest first."""
        self.logs: list[Log] = []
        """Those of its relatives that are on this machine."""
        self.deleted: set[int] = set()
        """The log's rows that were deleted in any of them."""
        for side in conflict_sides(machine, log):
            self.logs.append(side)
            self.deleted.update(_deleted_before(side, _rows_in_common(log, side)))
        fork, inherited = log, log.summary.history.facts.inherited
        while inherited and (parent := fork.summary.header.parent_session) and parent not in self.ancestors:
            self.ancestors.append(parent)
            if not (found := machine.logs.find(parent)):
                break
            for side in conflict_sides(machine, found):
                self.logs.append(side)
                self.deleted.update(_deleted_before(side, inherited))
            fork, inherited = found, min(inherited, found.summary.history.facts.inherited)

    @property
    def lacks_an_ancestor(self) -> bool:
        return not {each.summary.header.id for each in self.logs}.issuperset(self.ancestors)


def conflict_sides(machine: Machine, log: Log) -> list[Log]:
    """List the session, and each one that `resolve` has split off from it. They keep its creation time."""
    headers_cache, created_at = HeaderCache(machine), log.summary.header.created_at
    ids = [each for each in machine.home.ids() if (birth := headers_cache.of(each)) and birth.created_at == created_at]
    headers_cache.save()
    others = filter(None, map(machine.logs.find, sorted(set(ids) - {log.summary.header.id})))
    return [log, *(each for each in others if not each.summary.header.is_subagent)]


def _deleted_before(log: Log, stop: int) -> Iterator[int]:
    return (seq for seq in log.summary.deleted_rows() if seq < stop)


def _rows_in_common(one: Log, other: Log) -> int:
    """Count the rows before the two sides parted. Their bytes may differ, because they hold the session's id."""
    pairs = zip(one.summary.history.boundaries, other.summary.history.boundaries, strict=False)
    same = takewhile(lambda pair: (pair[0].events, pair[0].time) == (pair[1].events, pair[1].time), pairs)
    return max((boundary.events for boundary, _ in same), default=0)
