"""The one rule that merges records."""

from functools import reduce

from hypothesis import given
from hypothesis import strategies as st

from session_sync.local.selection import Selection
from session_sync.model.records import Choice, Pin, Record, RecordState, Title

times, states = st.integers(0, 3), st.sampled_from(RecordState)
choices = st.builds(
    Choice, st.tuples(times, st.sampled_from(["", "a", "b"])), states, times, st.sampled_from(["", "k"])
)
records = st.builds(
    Record, choices, st.builds(Title, times, st.sampled_from("xy")), st.builds(Pin, times, st.booleans())
)


@given(st.lists(records, min_size=1, max_size=5), st.data())
def test_order_grouping_and_repetition_do_not_matter(versions, data):
    repeated = data.draw(st.permutations(versions + data.draw(st.lists(st.sampled_from(versions)))))
    split = data.draw(st.integers(1, len(repeated)))
    groups = [reduce(Record.merged, group) for group in (repeated[split:], repeated[:split]) if group]
    assert reduce(Record.merged, groups) == reduce(Record.merged, versions)


@given(records, states, times)
def test_a_decision_outranks_the_one_that_it_replaces_whatever_the_clock(old, state, now):
    new = old.with_decision(state, "", now)
    assert old.merged(new).state is state and new.is_ahead_of(old)


@given(records, records)
def test_a_record_is_unsent_only_while_it_is_newer(mine, listed):
    selection = Selection("remote", records={"id": mine})
    selection.merge_repository_records({"id": listed})
    merged = selection.records["id"]
    assert merged.choice.stamp == max(mine.choice.stamp, listed.choice.stamp)
    assert not selection.unsent or merged.is_ahead_of(listed)
    selection.merge_repository_records({"id": merged})
    assert (selection.records, selection.unsent) == ({"id": merged}, {})
