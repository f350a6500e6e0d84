"""A session leaves the repository only once this machine has all that was there."""

import itertools
import shutil
from unittest import mock

import pytest

from tests.support.logs import attachment_path


@pytest.fixture
def take_out(desktop):
    return lambda session, code=0: desktop.run("remove", session.id, code=code)


def everything_asked(computer):
    return {prompt for session in computer.sessions() for prompt in session.prompts}


def test_turns_subagents_and_attachments_arrive_first(synced, desktop, laptop, repository, take_out):
    there = laptop.session(synced)
    there.turn("look", blocks=[there.attach(b"figures", "a.txt")]).delegate("errand")
    laptop.sync()
    take_out(synced)
    assert {"look", "errand"} <= everything_asked(desktop) and repository.selected() == set()
    assert attachment_path(desktop.home, b"figures", "a.txt").exists()


def test_it_waits_for_the_harness_and_sends_nothing_meanwhile(synced, desktop, laptop, repository, take_out):
    laptop.session(synced).turn("on the laptop")
    laptop.sync()
    with synced.locked():
        assert "harness has it open" in take_out(synced, code=3)
        assert "to be " in desktop.run("status", code=3) and desktop.sync("--quiet", code=3).text == ""
    assert repository.selected() == {synced.id}
    desktop.sync()
    assert synced.prompts[-1] == "on the laptop" and repository.selected() == set() and desktop.states() == {}


def test_it_waits_for_a_conflict_and_resolving_uploads_nothing(synced, desktop, laptop, repository, take_out):
    laptop.session(synced).turn("on the laptop")
    laptop.sync()
    synced.turn("private")
    assert "session-sync resolve" in take_out(synced, code=3)
    desktop.run("resolve", synced.id)
    assert {"private", "on the laptop"} <= everything_asked(desktop)
    assert repository.selected() == set() and not repository.holds("private")


def test_it_waits_for_the_conflict_copy_of_a_lost_machine(synced, desktop, laptop, repository, take_out):
    synced.turn("on the desktop")
    desktop.sync()
    laptop.session(synced).turn("only in the copy")
    laptop.sync(code=3)
    assert "conflict copy from laptop" in take_out(synced, code=3)
    desktop.run("resolve", synced.id)
    assert "only in the copy" in everything_asked(desktop) and repository.selected() == set()


def test_a_session_that_never_arrived_waits_and_adding_takes_that_back(desktop, laptop, repository):
    session = laptop.share("elsewhere", cwd=laptop.root)
    desktop.sync()
    output = desktop.run("remove", session.id, code=3)
    assert "workspace add" in output and "will not be sent" not in output
    desktop.run("add", session.id)
    desktop.run("workspace", "add", desktop.root, "--name", "laptop")
    desktop.sync()
    assert repository.selected() == {session.id} and desktop.states() == {session.id: "synced"}


def test_a_purge_does_not_wait_and_says_what_it_erases(synced, desktop, laptop, computer, repository):
    runner = computer("runner").join(repository)
    runner.sync()
    laptop.session(synced).turn("third").turn("fourth")
    laptop.sync()
    runner.session(synced).turn("a second line")
    runner.sync(code=3)
    assert "2 turns and the conflict copy from runner" in desktop.spawn("remove", synced.id, "--purge", code=2)
    with synced.locked():
        assert "2 turns" in desktop.run("remove", synced.id, "--purge", "--yes")
    assert not repository.holds("fourth") and synced.prompts == ["first", "second"]


def test_lines_that_end_at_the_same_times_are_told_apart(synced, desktop, laptop, computer, repository):
    twin = computer("twin").join(repository)
    twin.sync()
    rows = synced.rows
    for each in (desktop, laptop, twin):
        session = each.session(synced)
        # Without the notice, which would set the lines apart.
        lines = [each + b"\n" for each in session.lines()[: len(rows) + 1]]
        session.path.write_bytes(session.frame(lines[0]) + session.frame(b"".join(lines[1:])))
        with mock.patch("tests.support.logs._clock", itertools.repeat(5)):
            session.append(("turn/start", {"turn": 3})).end_turn(f"answer of {each.name}")
        each.sync(code=None)
    for each in (laptop, twin):
        each.sync(code=3)
    laptop.run("resolve", synced.id)
    twin.sync()
    assert list(twin.states().values()) == ["synced"] * 3
    kept = b"".join(line for session in twin.sessions() for line in session.lines())
    assert all(f"answer of {each.name}".encode() in kept for each in (desktop, laptop, twin))


def test_a_converted_log_that_says_something_else_replaces_nothing(desktop, repository):
    session = desktop.share("as it was", version=3)
    rows = b"\n".join([*session.lines(), b""]).replace(b'"version":3', b'"version":4').replace(b"as it was", b"other")
    header, _, rest = rows.partition(b"\n")
    session.path.with_name("session.v4.jsonl.zstd").write_bytes(session.frame(header + b"\n") + session.frame(rest))
    desktop.sync(code=3)
    assert repository.prompts(session) == ["as it was"]


def test_an_edited_attachment_holds_no_turn(synced, desktop, repository):
    synced.turn("see the file", blocks=[synced.attach(b"as attached", "notes.txt")])
    attachment_path(desktop.home, b"as attached", "notes.txt").write_text("as edited")
    assert "lacks 1 attachment" in desktop.sync()
    assert repository.prompts(synced)[-1] == "see the file" and not repository.holds("as edited")


@pytest.mark.parametrize("where", ["header", "sent turn", "end"])
def test_the_remedy_for_a_damaged_log_keeps_its_unsent_turns(synced, desktop, laptop, repository, where):
    sent = len(synced.path.read_bytes())
    data = bytearray(synced.turn("unsent").path.read_bytes())
    at = {"header": 20, "sent turn": sent - 30, "end": len(data)}[where]
    data[at : at + 12] = b"not zstd...."
    synced.path.write_bytes(data)
    shutil.rmtree(desktop.own / "cache")
    assert f"session-sync resolve {synced.id[8:16]}" in desktop.sync(code=3)
    salvaged = desktop.json("resolve", synced.id)["salvaged"]
    assert synced.prompts == repository.prompts(synced) == ["first", "second", "unsent"]
    with open(salvaged["original"], "rb") as original:
        assert original.read() == data and salvaged["lost_turns"] == 0


def test_a_damaged_artifact_is_not_replaced_by_a_machine_that_is_behind(synced, desktop, laptop, repository):
    laptop.session(synced).turn("only from the laptop")
    laptop.sync()
    repository.rewrite(repository.path_of(synced), lambda data: data + b"junk\n")
    desktop.run("remove", synced.id, code=3)
    assert b"only from the laptop" in repository.files()[repository.path_of(synced)]
    laptop.run("remove", synced.id)
    laptop.run("add", synced.id)
    assert repository.prompts(synced)[-1] == "only from the laptop"
