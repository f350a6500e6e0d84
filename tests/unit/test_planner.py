"""The planner, on plain values. Both sides are variations of one history."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from session_sync.engine.plan.actions import NoteOrigin, Publish, Receive, Send
from session_sync.engine.plan.model import LogPair, PlannerInput, SessionObservation
from session_sync.engine.plan.planner import make_plan
from session_sync.harness.format.capabilities import Capabilities
from session_sync.harness.format.history import Finding, History, Summary, TurnBoundary
from session_sync.harness.format.rows import Header
from session_sync.local.selection import Selection
from session_sync.machine.workspaces import Workspaces
from session_sync.model.records import Choice, Record, RecordState
from session_sync.repo.index import RepositoryIndex
from session_sync.security.credentials import Credential

ID = "session-1"
HEADER = Header(version=4, id=ID, created_at=1)
LISTED = {ID: Record(Choice((5, "desktop"), RecordState.SELECTED, 1, "key"))}
lines = st.text("ab", min_size=1, max_size=4)


def log_of(turns):
    """Each letter is a turn of ten rows."""
    boundaries = [TurnBoundary(10 * count, count, 0, hash(turns[:count])) for count in range(1, len(turns) + 1)]
    return Summary(HEADER, History(boundaries)) if turns else None


def plan_for(here, there, *, edit=None, findings=(), folders=("/demo",), **seen):
    pair = LogPair(ID, None, log_of(here), there=log_of(there), findings=list(findings))
    pair.shared = 10 * sum(there.startswith(here[: count + 1]) for count in range(len(here)))
    observation = SessionObservation(ID, [pair], folder="/demo" if here else "", copy_name="me", **seen)
    selection = Selection("remote", records=dict(LISTED if there else {}))
    if edit:
        selection.decide(ID, {"add": RecordState.SELECTED, "remove": RecordState.REMOVED}[edit], "laptop", 9, 1)
    planner_input = PlannerInput(
        repo_index=RepositoryIndex(
            records=LISTED if there else {}, names={"key": "demo"} if there else {}, exists=True
        ),
        observations=[observation],
        sync_base={},
        links={},
        selection=selection,
        workspaces=Workspaces({"demo": list(folders)}, {}, {}),
        capabilities=Capabilities(4),
        host="laptop",
    )
    [plan] = make_plan(planner_input).sessions
    return plan


def kinds(plan):
    return [type(action) for action in [*plan.inbound, *plan.outbound]]


@pytest.mark.parametrize(
    ("here", "there", "options", "state", "actions"),
    [
        ("aa", "aa", {}, "synced", []),
        ("aab", "aa", {}, "ahead", [Send]),
        ("a", "aa", {}, "behind", [Receive]),
        ("a", "aa", {"locked": True}, "blocked", []),
        ("ab", "aa", {}, "conflict", [Send]),
        ("", "aa", {}, "behind", [Receive]),
        ("", "aa", {"folders": ["/one", "/other"]}, "pending", []),
        ("a", "", {"edit": "add"}, "ahead", [Send, NoteOrigin, Publish]),
    ],
)
def test_named_cases(here, there, options, state, actions):
    plan = plan_for(here, there, **options)
    assert (plan.sync_base.state, kinds(plan)) == (state, actions)


def test_what_was_not_picked_is_of_no_concern():
    plan = plan_for("aa", "")
    assert plan.sync_base is None and kinds(plan) == []


def test_a_secret_stops_a_log_before_its_turn():
    plan = plan_for("aaaa", "a", findings=[Finding(25, Credential("a token", "ghp_", "f"))])
    assert plan.sync_base.code == "secret" and (plan.outbound[0].stop.turns, plan.outbound[1].note.turns) == (2, 2)


@given(lines, lines, st.booleans())
def test_no_plan_writes_over_a_turn(here, there, locked):
    plan = plan_for(here, there, locked=locked)
    assert (Receive in kinds(plan)) == (there != here and there.startswith(here) and not locked)
    assert any(not send.copy for send in plan.outbound) == (there != here and here.startswith(there))
    assert any(send.copy for send in plan.outbound) == (not here.startswith(there) and not there.startswith(here))


@given(lines, lines, st.booleans())
def test_a_session_leaves_only_once_all_its_turns_are_here(here, there, locked):
    plan = plan_for(here, there, edit="remove", locked=locked)
    will_have = there if Receive in kinds(plan) else here
    assert (Publish in kinds(plan)) == will_have.startswith(there) and Send not in kinds(plan)
