"""What the repository says about who has which turns of a session."""

from session_sync.engine.machine import Machine
from session_sync.git.tree import Tree
from session_sync.repo.documents import Record, read_records
from session_sync.repo.roster import read_roster


def session_records(machine: Machine, session_id: str) -> list[Record]:
    """As of the last sync."""
    with machine.open_branch() as branch:
        tree = Tree(branch, branch.known_tip())
        roster = read_roster(tree)
        entry = roster.selected(session_id)
        return read_records(tree, roster.place(entry).records) if entry else []


def holders(machine: Machine, records: list[Record]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The hosts that have the session, and the other ones that have not pulled since the last push."""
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
    return tuple(sorted(host for host, _ in lengths)), tuple(sorted(behind))
