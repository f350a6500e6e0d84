"""Titles and marks, and the order of picks and removals."""

import pytest
from msgspec.structs import replace

from session_sync.engine.plan.decisions import Ending, Ledger, Pick, moment_after
from session_sync.engine.plan.merge import Merged, listed_title, merge
from session_sync.repo.documents import Entry, Removal
from session_sync.repo.roster import Roster

ENTRY = Entry("session-1", "key", "demo", "listed", "2026-01-01T00:00:00.000Z", "desktop")


@pytest.mark.parametrize(
    ("here", "there", "seen", "incoming", "expected"),
    [
        ("same", "same", "old", None, Merged("same", "same", None)),
        ("mine", "old", "old", None, Merged("mine", "old", None)),
        ("old", "theirs", "old", None, Merged("theirs", "old", "theirs")),
        ("mine", "theirs", "old", None, Merged("mine", "old", None)),
        ("mine", "theirs", None, None, Merged("theirs", "mine", "theirs")),
        ("applied", "newer", "old", "applied", Merged("newer", "applied", "newer")),
    ],
)
def test_three_ways(here, there, seen, incoming, expected):
    assert merge(here, there, seen, incoming) == expected


def test_the_later_of_the_entrys_title_and_the_logs_holds():
    assert listed_title(ENTRY, [(1, "listed"), (9, "renamed")]) == "renamed"
    assert listed_title(replace(ENTRY, title_seq=10), [(9, "renamed")]) == "listed"
    assert listed_title(replace(ENTRY, title_seq=10), [(10, "renamed")]) == "renamed"


def test_a_removal_outranks_its_pick_and_a_new_pick_the_removal_whatever_the_clock():
    ledger, listed = Ledger(), Roster({ENTRY.id: ENTRY}, exists=True)
    ledger.learn(Roster(removed={ENTRY.id: Removal(ENTRY.id, ENTRY.added_at)}, exists=True))
    ledger.learn(listed)
    assert isinstance(ledger.lacking_in(listed)[ENTRY.id], Ending)
    listed.enter(replace(ENTRY, added_at=moment_after(ledger.get(ENTRY.id), "2001-01-01T00:00:00.000Z")))
    ledger.learn(listed)
    assert ledger.lacking_in(listed) == {} and isinstance(ledger.get(ENTRY.id), Pick)
