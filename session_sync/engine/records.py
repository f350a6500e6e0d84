"""What the repository says about who has which turns of a session."""

from msgspec import Struct

from session_sync.engine.machine import Machine
from session_sync.git.tree import Tree
from session_sync.repo.documents import Record, read_records
from session_sync.repo.roster import read_roster


class Holders(Struct, frozen=True):
    hosts: list[str]
    behind: list[str]
    """Other machines that have not pulled since the last push."""


def session_records(machine: Machine, ids: list[str], *, fetch: bool = False) -> dict[str, list[Record]]:
    with machine.open_branch() as branch:
        tree = Tree(branch, branch.fetch() if fetch else branch.known_tip())
        roster = read_roster(tree)
        entries = filter(None, map(roster.selected, ids))
        return {entry.id: read_records(tree, roster.place(entry).records) for entry in entries}


def holders(machine: Machine, records: list[Record]) -> Holders:
    # A push raises the session's length; a pull is recorded with the count that it brought.
    lengths: dict[tuple[str, str], int] = {}
    longest = 0
    for record in records:
        longest = max(longest, record.events if record.direction == "push" else 0)
        if record.result == "ok":
            lengths[record.host, record.machine] = longest
        else:
            lengths.setdefault((record.host, record.machine), 0)
    behind = [host for (host, id), length in lengths.items() if length < longest and id != machine.id]
    return Holders(sorted(host for host, _ in lengths), sorted(behind))
