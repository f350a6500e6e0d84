"""Work under way is announced, can be taken over, and a conflict is settled once. The harness is simulated here."""

import json
from datetime import datetime
from unittest import mock

import pytest

from tests.support.crashes import just_before_the_push, kill_this_process, killed_at
from tests.support.machines import snapshot
from tests.support.shares import Shared, hours_later


@pytest.fixture
def session(key, synced, desktop, laptop):
    for each in (desktop, laptop):
        each.register()
    return synced


def entry(computer, session):
    return next(each for each in computer.json("status", code=None)["sessions"] if each["id"] == session.id)


def running(computer, session):
    computer.sync()
    return entry(computer, session)["running"]


def go_on(computer, session):
    """What the companion does when a refused prompt is sent again."""
    computer.run("hook", "go-on", session.id, json.dumps(running(computer, session)["takeover"]))


def conversations(computer):
    """The prompts of each session that follow the two which all of them share, by the session's title."""
    return {each.title: each.all_prompts[2:] for each in computer.sessions()}


def settle(repository, *computers):
    said = {each.name: "" for each in computers}
    for each in computers * 2:
        said[each.name] += each.sync().text
    assert all(set(each.states().values()) == {"synced"} for each in computers)
    assert not any(path.startswith("conflicts/") for path in repository.files())
    assert not any(record.get("running") for record in repository.table("machines").values())
    return said


def test_an_open_turn_is_announced_with_what_it_waits_for(session, desktop, laptop, repository):
    with session.locked():
        session.begin_turn("deploy")
        desktop.sync()
        announced = running(laptop, session)
        began = next(row["time"] for row in reversed(session.rows) if row["type"] == "turn/start")
        assert (announced["host"], announced["waiting"]) == ("desktop", None)
        assert round(datetime.fromisoformat(announced["since"]).timestamp() * 1000) == began
        tip = repository.tip
        desktop.sync()
        assert repository.tip == tip

        session.append(("approval/asked", {"id": "a", "toolName": "bash"}))
        desktop.sync()
        assert running(laptop, session)["waiting"] == "approval"
        status = laptop.run("status").text
        assert "desktop has been waiting for your approval since" in status and "last heard from" in status
        assert "up to date" not in (status + laptop.sync().text).lower()

        call = {"turn": 3, "step": 1, "callId": "c", "name": "ask_user_question", "arguments": "{}"}
        session.append(("approval/decided", {"id": "a", "outcome": "allowed-once"}), ("tool/call", call))
        desktop.sync()
        assert running(laptop, session)["waiting"] == "answer"

        before = repository.commits
        session.end_turn()
        desktop.sync()
        assert repository.commits == before + 1
    assert running(laptop, session) is None and laptop.session(session).prompts[-1] == "deploy"


def test_a_subagent_at_work_is_announced(session, desktop, laptop):
    child = session.delegate("look")
    with session.locked(), child.locked():
        child.begin_turn("look further")
        desktop.sync()
        assert running(laptop, session)["waiting"] == "subagent"


def test_the_next_run_after_a_crash_clears_it_and_the_cut_off_turn_gives_way(session, desktop, laptop, repository):
    with session.locked():
        session.begin_turn("cut off")
        desktop.sync()
        desktop.sync()
    desktop.sync()
    assert running(laptop, session) is None
    laptop.session(session).turn("went on")
    laptop.sync()
    assert "was cut off on desktop" in settle(repository, desktop, laptop)["laptop"]
    assert conversations(desktop) == {"first": ["went on"], "(desktop) first": ["cut off"]}


def test_a_cut_off_turn_that_was_closed_on_opening_does_not_overtake_a_running_one(
    session, desktop, laptop, repository
):
    session.begin_turn("cut off")
    with laptop.session(session).locked() as there:
        there.begin_turn("went on")
        laptop.sync()
        session.append(
            ("step/end", {"turn": 3, "step": 1}), ("turn/end", {"turn": 3, "reason": {"kind": "interrupted"}})
        )
        desktop.sync()
        there.end_turn()
    settle(repository, laptop, desktop)
    assert conversations(laptop) == conversations(desktop) == {"first": ["went on"], "(desktop) first": ["cut off"]}


@pytest.mark.parametrize("first_to_end", ["laptop", "desktop"])
def test_the_machine_that_takes_over_keeps_the_session(session, desktop, laptop, repository, first_to_end):
    sides = {"desktop": (desktop, session), "laptop": (laptop, laptop.session(session))}
    locks = {name: log.locked() for name, (_, log) in sides.items()}
    locks["desktop"].__enter__().begin_turn("slow")
    desktop.sync()
    go_on(laptop, session)
    locks["laptop"].__enter__().begin_turn("impatient")
    assert running(laptop, session) is None
    assert "You have continued" in desktop.sync() and entry(desktop, session)["taken_over_by"] == "laptop"
    said = {}
    for name in sorted(sides, key=lambda name: name != first_to_end):
        computer, log = sides[name]
        log.end_turn()
        locks[name].__exit__(None, None, None)
        said[name] = computer.sync().text
    later = settle(repository, desktop, laptop)
    for each in (desktop, laptop):
        assert conversations(each) == {"first": ["impatient"], "(desktop) first": ["slow"]}
        assert each.session(session).prompts[-1] == "impatient"
        assert (said[each.name] + later[each.name]).count("desktop's side is now the separate session") == 1

    # The takeover is over, so the desktop's next turn belongs to the session again.
    with session.locked():
        desktop.session(session).begin_turn("back again")
        desktop.sync()
        desktop.session(session).end_turn()
    settle(repository, desktop, laptop)
    assert laptop.session(session).prompts[2:] == ["impatient", "back again"]


def test_a_takeover_that_comes_too_late_is_still_no_conflict(session, desktop, laptop, repository):
    with session.locked():
        session.begin_turn("slow")
        desktop.sync()
        go_on(laptop, session)
        session.end_turn()
        desktop.sync()
    laptop.session(session).turn("impatient")
    said = settle(repository, laptop, desktop)
    assert conversations(laptop) == conversations(desktop) == {"first": ["impatient"], "(desktop) first": ["slow"]}
    assert all("The conversation goes on in" in text for text in said.values())


def test_overtaken_turns_stay_out_of_the_session_while_the_log_cannot_be_rewritten(
    session, desktop, laptop, repository
):
    with session.locked():
        session.begin_turn("slow")
        desktop.sync()
        go_on(laptop, session)
        lock = laptop.session(session).locked()
        there = lock.__enter__().begin_turn("impatient")
        laptop.sync()
        session.end_turn()
        for _ in range(2):
            desktop.sync()
        assert repository.prompts(session) == ["first", "second"] and entry(desktop, session)["code"] == "split-waiting"
        assert "Only on this machine: 1 turn" in desktop.run("status")
    desktop.sync()
    there.end_turn()
    lock.__exit__(None, None, None)
    settle(repository, laptop, desktop)
    assert conversations(laptop) == {"first": ["impatient"], "(desktop) first": ["slow"]}


def test_a_purge_takes_the_announcement_along(session, desktop, laptop, repository):
    with session.locked():
        session.begin_turn("slow")
        desktop.sync()
        laptop.run("remove", session.id, "--purge", "--yes")
    assert session.id not in json.dumps(repository.table("machines"))


@pytest.fixture
def parted(session, desktop, laptop):
    """The laptop's turn is stored, and the desktop's three are in a conflict copy."""
    for prompt in ("continue", "more", "the last word"):
        session.turn(prompt)
    laptop.session(session).turn("continue here")
    laptop.sync()
    desktop.sync(code=3)
    laptop.sync()
    return session


def test_both_machines_show_the_conflict_and_can_read_the_other_side(parted, desktop, laptop):
    for each, other in ((desktop, "continue here"), (laptop, "the last word")):
        sides = {side["host"]: (side["turns"], side["last_prompt"]) for side in entry(each, parted)["sides"]}
        assert sides == {"desktop": (3, "the last word"), "laptop": (1, "continue here")}
        [line] = [line for line in each.run("status", code=None).out.splitlines() if line.startswith("Read ")]
        assert other in each.run(*line.partition("session-sync ")[2].split())


@pytest.mark.parametrize(("keep", "winner"), [(None, None), ("mine", "laptop"), ("theirs", "desktop")])
def test_resolving_where_the_stored_side_is_ends_it_everywhere(parted, desktop, laptop, repository, keep, winner):
    laptop.run("resolve", parted.id, *(["--keep", keep] if keep else []))
    assert "was resolved on another machine" in settle(repository, desktop, laptop)["desktop"]
    ours, theirs = ["continue here"], ["continue", "more", "the last word"]
    expected = (
        {"first": theirs, "(laptop) first": ours} if winner == "desktop" else {"first": ours, "(desktop) first": theirs}
    )
    for each in (desktop, laptop):
        assert conversations(each) == expected
        assert {each.session(id).title for id in each.archived} == (expected.keys() - {"first"} if keep else set())


@pytest.mark.parametrize("keep", [[], ["--keep", "mine"]])
def test_turns_that_the_conflict_copy_lacked_join_their_side(parted, desktop, laptop, repository, keep):
    laptop.run("resolve", parted.id, *keep)
    parted.turn("one more")
    settle(repository, desktop, laptop)
    assert desktop.archived == laptop.archived == set()
    for each in (desktop, laptop):
        moved = ["continue", "more", "the last word", "one more"]
        assert (
            conversations(each) == {"first": ["continue here"], "(desktop) first": moved} and len(each.sessions()) == 2
        )


def test_a_backup_from_the_middle_of_a_turn_is_no_conflict(session, desktop, repository):
    backup = session.begin_turn("third").path.read_bytes()
    session.end_turn().turn("fourth")
    desktop.sync()
    session.path.write_bytes(backup)
    assert "Received" in desktop.sync()
    assert conversations(desktop) == {"first": ["third", "fourth"]} and not snapshot(desktop.own / "displaced")


def overtake(session, slow, impatient):
    """Leaves the slow machine with a finished turn that it has not synced yet."""
    with slow.session(session).locked() as log:
        log.begin_turn("slow")
        slow.sync()
        go_on(impatient, session)
        impatient.session(session).turn("impatient")
        impatient.sync()
        log.end_turn()


def test_an_unsent_split_does_not_bring_a_purged_conversation_back(session, desktop, laptop, repository):
    overtake(session, desktop, laptop)
    desktop.run("hook", "before")
    laptop.run("remove", session.id, "--purge", "--yes")
    assert "split off a removed session were not sent" in desktop.sync()
    assert not repository.holds("second") and conversations(desktop)["(desktop) first"] == ["slow"]


@pytest.mark.parametrize("is_purged", [False, True])
def test_a_settled_side_is_not_uploaded_again_while_it_is_locked(parted, desktop, laptop, repository, is_purged):
    new = laptop.json("resolve", parted.id)["kept"][1]["id"]
    if is_purged:
        laptop.run("remove", new, "--purge", "--yes")
    with parted.locked():
        assert "become separate sessions" in desktop.sync()
    settle(repository, desktop, laptop)
    assert (new in laptop.states()) != is_purged
    assert conversations(desktop)["(desktop) first"][-1] == "the last word"


@pytest.mark.parametrize("is_a_race", [False, True])
def test_of_two_opposite_choices_the_first_stands(parted, desktop, laptop, repository, is_a_race):
    choice = ("resolve", parted.id, "--keep", "mine")
    if is_a_race:
        with just_before_the_push(lambda: laptop.spawn(*choice)):
            said = desktop.run(*choice)
    else:
        laptop.run(*choice)
        said = desktop.run(*choice)
    assert "its choice stands" in said
    settle(repository, desktop, laptop)
    assert desktop.archived == laptop.archived and len(desktop.archived) == 1 and parted.id not in desktop.archived


@pytest.mark.parametrize(("keep", "labelled"), [([], "desktop"), (["--keep", "mine"], "laptop")])
def test_one_sync_finishes_a_split_that_was_killed(parted, desktop, laptop, repository, keep, labelled):
    with mock.patch("session_sync.engine.apply.receive.Receiver.write", kill_this_process):
        assert killed_at(None, desktop, "resolve", parted.id, *keep)
    desktop.sync()
    assert set(desktop.states().values()) == {"synced"}
    settle(repository, desktop, laptop)
    sides = {"desktop": ["continue", "more", "the last word"], "laptop": ["continue here"]}
    expected = {f"({host}) first" if host == labelled else "first": prompts for host, prompts in sides.items()}
    assert conversations(desktop) == conversations(laptop) == expected


def test_no_side_can_be_preferred_among_three(session, desktop, laptop, computer, repository, key):
    tablet = computer("tablet")
    tablet.join(repository, key).sync()
    for each, code in ((laptop, 0), (desktop, 3), (tablet, 3)):
        each.session(session).turn(f"from {each.name}")
        each.sync(code=code)
    laptop.sync()
    advice = laptop.run("status", code=None)
    assert "session-sync resolve" in advice and "--keep" not in advice
    assert "more than two sides" in laptop.run("resolve", session.id, "--keep", "mine", code=1)
    laptop.run("resolve", session.id)
    settle(repository, desktop, laptop, tablet)
    expected = {"first": ["from laptop"], "(desktop) first": ["from desktop"], "(tablet) first": ["from tablet"]}
    assert conversations(desktop) == conversations(laptop) == conversations(tablet) == expected


def test_a_side_is_not_archived_while_it_is_at_work(parted, laptop):
    with laptop.session(parted).locked() as log:
        log.begin_turn("running")
        assert "still running" in laptop.run("resolve", parted.id, "--keep", "theirs", code=1)
    assert len(laptop.sessions()) == 1


@pytest.mark.parametrize("first", [0, 1])
def test_if_both_take_over_only_one_gives_way(session, desktop, laptop, repository, first):
    with session.locked(), laptop.session(session).locked() as there:
        session.begin_turn("desktop"), there.begin_turn("laptop")
        for each in (desktop, laptop, desktop):
            each.sync()
        takeovers = {each: json.dumps(entry(each, session)["running"]["takeover"]) for each in (desktop, laptop)}
        for each, takeover in takeovers.items():
            each.run("hook", "go-on", session.id, takeover)
        for each in (desktop, laptop, desktop):
            each.sync()
        session.end_turn(), there.end_turn()
    settle(repository, *[desktop, laptop, desktop][first : first + 2])
    assert sorted(conversations(laptop).values()) == [["desktop"], ["laptop"]] and laptop.session(session).prompts[2:]


def test_a_session_can_be_taken_back_at_once(session, desktop, laptop, repository):
    with laptop.session(session).locked() as there:
        with session.locked():
            session.begin_turn("slow")
            desktop.sync()
            go_on(laptop, session)
            there.begin_turn("impatient")
            laptop.sync()
            session.end_turn()
        desktop.run("hook", "before")
        desktop.run("hook", "go-on", session.id, json.dumps(entry(desktop, session)["running"]["takeover"]))
        with desktop.session(session).locked() as here:
            here.begin_turn("back")
            for each in (desktop, laptop, desktop):
                each.sync()
            assert [entry(each, session)["taken_over_by"] for each in (desktop, laptop)] == ["", "desktop"]
            here.end_turn()
        there.end_turn()
    settle(repository, desktop, laptop)
    assert laptop.session(session).prompts[2:] == ["back"]


def test_a_takeover_that_no_turn_follows_has_no_effect(session, desktop, laptop, repository):
    with session.locked():
        session.begin_turn("slow")
        desktop.sync()
        go_on(laptop, session)
        assert running(laptop, session)["host"] == "desktop"
        session.end_turn()
    settle(repository, desktop, laptop)
    assert conversations(laptop) == {"first": ["slow"]}


def test_a_later_split_is_reported_whatever_the_clocks_say(session, desktop, laptop, repository):
    overtake(session, desktop, laptop)
    with hours_later(2):
        desktop.sync()
    settle(repository, laptop, desktop)
    overtake(session, laptop, desktop)
    assert "laptop's side is now the separate session" in laptop.sync()


def test_a_dry_run_and_a_sync_of_one_session_see_the_split(session, desktop, laptop, repository):
    overtake(session, desktop, laptop)
    said = desktop.sync("--dry-run")
    assert "become separate sessions" in said and "resolve" not in said and len(desktop.sessions()) == 1
    assert "Sent" in desktop.sync("--only", "firs") and "3 turns from desktop" in laptop.sync()


@pytest.mark.parametrize("is_late", [False, True])
def test_a_share_follows_the_side_that_goes_on(session, desktop, laptop, relay, computer, is_late):
    owner = laptop if is_late else desktop
    shared = Shared(owner, session, relay)
    ada = shared.admit(computer("ada"))
    if is_late:
        with session.locked():
            session.begin_turn("slow")
            desktop.sync()
            go_on(laptop, session)
            session.end_turn()
        desktop.sync()
        laptop.session(session).turn("impatient")
    else:
        overtake(session, desktop, laptop)
    owner.sync()
    next(each for each in owner.sessions() if each.title == "first").turn("goes on")
    owner.sync()
    read = shared.by(ada, "read")
    assert "impatient" in read and "goes on" in read and "slow" not in read
