"""Finding text in sessions."""

import pytest

from tests.support.logs import Session
from tests.support.machines import at_a_terminal


def found(computer, *arguments):
    return [(each["id"], each["turn"]) for each in computer.json("search", *arguments)["matches"]]


def tool_events(arguments, output):
    result = {"id": "r", "role": "tool", "source": {"kind": "tool", "callId": "1"}}
    result["content"] = [{"type": "text", "text": output}]
    return [
        ("tool/call", {"callId": "1", "name": "bash", "arguments": arguments}),
        ("tool/result", {"message": result}, {"surfaceOp": "append"}),
    ]


@pytest.mark.parametrize("text", ["退", "退款", "efUND ret", "ПРИВЕТ", "écoLE", "e\u0301cole", 'a.*"b\\', "two lines"])
def test_any_piece_in_any_case(desktop, text):
    desktop.chat("first")
    session = desktop.chat("first").turn("second", 'Refund retry 退款失败 привет École a.*"b\\ two\nlines')
    assert found(desktop, text) == found(desktop, text) == [(session.id, 2)]


def test_tools_only_when_asked(desktop):
    session = desktop.chat("first").turn("go", events=tool_events('{"command":"grep \\u9000 x"}', "the output"))
    assert found(desktop, "output") == found(desktop, "You are an agent", "--tools") == []
    assert found(desktop, "output", "--tools") == found(desktop, "grep 退", "--tools") == [(session.id, 2)]


def test_the_cache_follows_new_turns_deletions_and_removals(desktop):
    session = desktop.chat("first").turn("a needle")
    assert found(desktop, "needle") == [(session.id, 2)]
    session.turn("third", "another needle")
    assert found(desktop, "needle") == [(session.id, 2), (session.id, 3)]
    session.delete_message("a needle")
    assert found(desktop, "needle") == [(session.id, 3)]
    session.path.unlink()
    assert found(desktop, "needle") == [] and not list((desktop.own / "cache/search").iterdir())


def test_what_waits_in_the_repository_is_found_once(key, synced, desktop, laptop, computer, repository):
    synced.turn("a needle")
    desktop.sync()
    with laptop.session(synced).locked():
        laptop.sync(code=3)
    assert found(laptop, "needle") == [(synced.id, 3)] and found(laptop, "first") == [(synced.id, 1)]
    assert "--remote" in laptop.run("search", "needle")
    laptop.run("uninstall", "--yes")
    assert not (laptop.own / "cache/search").exists()


def test_a_session_that_waits_for_its_workspace_is_found_and_counted(key, desktop, computer, repository):
    session, new = desktop.share("first", "a needle", cwd=desktop.root / "billing"), computer("new").join(repository)
    new.sync()
    assert [(each["state"], each["turns_there"]) for each in new.json("status")["sessions"]] == [("pending", 2)]
    assert found(new, "needle") == found(new, "needle", "--workspace", "billing") == [(session.id, 2)]


def test_workspace_and_since(desktop):
    here = desktop.chat("first").turn("needle")
    other = Session.create(desktop.home, desktop.root / "other").turn("needle")
    assert found(desktop, "needle", "--workspace", "demo") == [(here.id, 2)]
    assert found(desktop, "needle", "--since", "2d") == found(desktop, "needle", "--since", "2020-01-31")
    assert (other.id, 1) in found(desktop, "needle", "--since", "2d")
    assert found(desktop, "needle", "--since", "1s") == []
    assert "2026-12-31" in desktop.run("search", "needle", "--since", "soon", code=2)


def test_the_line_is_marked_and_holds_no_secret_or_escape(desktop):
    token = "ghp_" + "aB3dE5fG7hJ9kL2mN4pQ6rS8tU0vW1xY3zA5"
    desktop.chat("first").turn("go", f"first line\nuse the needle \x1b]0;x\x07 {token}\nlast line")
    shown = at_a_terminal(desktop, "search", "NEEDLE")
    assert "\x1b[1;31mneedle" in shown and not any(each in shown for each in (token[:12], "\x07", "last line"))


def test_an_unreadable_session_is_named_and_stops_nothing(desktop):
    sound, broken = desktop.chat("first").turn("needle"), desktop.chat("first")
    broken.path.write_bytes(b"junk" * 50)
    old = Session.create(desktop.home, desktop.project, version=0)
    answer = desktop.json("search", "needle")
    assert [each["id"] for each in answer["matches"]] == [sound.id] and set(answer["unread"]) == {broken.id, old.id}
    assert "format 0" in desktop.run("show", old.id, code=1)


def test_the_other_side_of_a_conflict_is_found(synced, desktop, laptop):
    synced.turn("a needle")
    laptop.session(synced).turn("something else")
    desktop.sync()
    laptop.sync(code=3)
    assert found(laptop, "needle") == [(synced.id, 3)]


def test_a_call_that_was_running_is_found_once_by_any_argument(desktop):
    call, result = tool_events('{"command":"ls","description":"List zebras"}', "zebra.txt")
    session = desktop.chat().begin_turn("go").append(call)
    assert found(desktop, "zebra", "--tools") == [(session.id, 1)]
    session.append(result).end_turn()
    assert found(desktop, "zebra", "--tools") == [(session.id, 1)]
