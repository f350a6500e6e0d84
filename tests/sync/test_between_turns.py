"""What the user does after the last turn travels, and no pull undoes it."""

import shutil

import pytest

from tests.support.harness import converse, resume
from tests.support.logs import message, text_block
from tests.support.plugin import check_format
from tests.support.secrets import KEY

PLAN = ("plan/mode", {"active": True})


def choose(session, model):
    return session.append(("model/selection", {"provider": "deepseek-official", "model": model}))


def settle(repository, *computers):
    for each in computers * 2:
        assert each.sync("--quiet").text == ""
    tip = repository.tip
    for each in computers:
        shutil.rmtree(each.own / "cache")
        each.sync()
    assert repository.tip == tip


def test_choices_travel_and_both_machines_keep_theirs(synced, desktop, laptop, repository):
    choose(synced.view(), "older").append(PLAN)
    choose(laptop.session(synced), "newer")
    settle(repository, desktop, laptop)
    for each in (synced, laptop.session(synced)):
        assert each.last("model/selection")["model"] == "newer" and each.last("plan/mode") == PLAN[1]
    check_format(repository.files())


@pytest.mark.parametrize("was_sent", [True, False])
def test_a_choice_outlasts_a_turn_that_knew_nothing_of_it(synced, desktop, laptop, repository, was_sent):
    choose(synced, "chosen")
    if was_sent:
        desktop.sync()
    laptop.session(synced).turn("third")
    settle(repository, laptop, desktop)
    assert synced.prompts[-1] == "third" and laptop.session(synced).last("model/selection")["model"] == "chosen"


@pytest.mark.slow
def test_a_deleted_message_stays_deleted_for_the_real_harness(desktop, laptop, repository, model):
    session = desktop.session(converse(desktop, model, "first", "an unwise remark"))
    desktop.run("add", session.id)
    laptop.sync()
    resume(laptop, model, session.id, "third")
    session.delete_message("an unwise remark")
    settle(repository, laptop, desktop)
    for each in (desktop, laptop):
        request = resume(each, model, session.id, f"On the {each.name}").text()
        assert "third" in request and "unwise" not in request


def test_subagents_that_are_listed_after_the_last_turn_follow(desktop, laptop):
    parent = desktop.chat("first")
    child = desktop.chat("errand", id="child", parentSession=parent.id, origin="subagent", delegationDepth=1)
    desktop.run("add", parent.append(("subagent/catalog", {"childId": child.id, "mode": "one-shot"})).id)
    laptop.sync()
    assert laptop.session(child).prompts == ["errand"]


def test_a_secret_after_the_last_turn_stays_home(synced, desktop, repository):
    choose(synced, "harmless").append(("goal/change", {"objective": f"use {KEY}"})).append(PLAN)
    assert "GitHub token" in desktop.sync(code=3)
    assert repository.holds("harmless") and not repository.holds(KEY)
    desktop.run("allow", synced.id)
    assert repository.holds("plan/mode")


def test_bookkeeping_makes_way_without_a_word(synced, desktop, laptop):
    synced.append(("session-log-deepseek/delivery-accepted", {"sessionId": synced.id}), ("command/run", {"name": "x"}))
    laptop.session(synced).turn("third")
    laptop.sync()
    assert desktop.sync("--quiet").text == "" and synced.prompts[-1] == "third"


def test_a_title_that_waits_is_not_called_arrived(synced, desktop, laptop):
    synced.rename("Renamed")
    desktop.sync()
    with laptop.session(synced).locked():
        assert "once the harness has closed it" in laptop.sync()
        assert "up to date" not in laptop.run("status")


def test_a_goal_is_changed_again_only_where_it_has_not_moved_on(synced, desktop, laptop, repository):
    synced.append(("goal/change", {"operation": "edit"}))
    settle(repository, desktop, laptop)
    choose(synced, "chosen")
    laptop.session(synced).append(("goal/change", {"operation": "clear"}))
    settle(repository, desktop, laptop)
    assert synced.last("goal/change") == {"operation": "clear"}
    laptop.session(synced).append(("goal/change", {"operation": "pause"}))
    round = message("user", [text_block("Go on")], {"kind": "goal"})
    synced.turn("third", events=[("user/message", round, {"surfaceOp": "append"})])
    desktop.sync()
    assert "made way" in laptop.sync() and laptop.session(synced).last("goal/change") == {"operation": "clear"}


def test_a_deletion_comes_in_before_a_removal(synced, desktop, laptop):
    synced.delete_message("second")
    desktop.sync()
    laptop.run("remove", synced.id)
    assert any(isinstance(row.get("surfaceOp"), dict) for row in laptop.session(synced).rows)


def test_a_turn_that_is_running_at_a_removal_is_named(synced, desktop, laptop):
    synced.begin_turn("running")
    laptop.run("remove", synced.id)
    assert "only on this machine: 1 turn" in desktop.sync("--quiet")


def test_the_note_of_held_turns_goes_with_them(synced, desktop, laptop):
    synced.turn(KEY)
    desktop.sync(code=3)
    assert "newer turns on desktop" in laptop.sync()
    shutil.rmtree(synced.path.parent)
    desktop.sync()
    assert "Up to date" in desktop.sync() and "Up to date" in laptop.sync()


def test_a_summary_in_format_3_is_not_taken_for_a_deletion(desktop, laptop):
    laptop.chat("shows the harness's format", version=3)
    session = desktop.share("first", version=3)
    laptop.sync()
    laptop.session(session).turn("second")
    laptop.sync()
    seqs = [row["seq"] for row in session.rows if row["type"] in ("user/message", "assistant/message")]
    summary = message("user", [text_block("A summary")], {"kind": "plugin", "plugin": "compact"})
    replaces = {"surfaceOp": {"op": "replace", "startSeq": seqs[0], "endSeq": seqs[-1]}, "sourceEventSeqs": seqs}
    session.append(("user/message", summary, replaces))
    assert "made way" in desktop.sync()
    assert session.prompts == ["first", "second"] and b"A summary" not in b"".join(session.lines())
