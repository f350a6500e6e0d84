"""Finding text in sessions."""

import shutil
import unicodedata

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from session_sync.transcript.index import IndexedTexts
from session_sync.transcript.items import Item
from session_sync.transcript.query import Query
from tests.support.logs import Session
from tests.support.machines import at_a_terminal


def found(computer, *arguments):
    return [(each["id"], each["turn"]) for each in computer.json("search", *arguments)["matches"]]


def cache_files_with(computer, words):
    return [path for path in (computer.own / "cache").rglob("*") if path.is_file() and words in path.read_bytes()]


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


ANSWER = (
    "先清空 Redis 缓存，再检查内存是否泄漏。Set the `retry_limit` to **three** now. Straße ＡＢＣ [the docs](x) here"
)


@pytest.mark.parametrize(
    ("text", "marked"),
    [
        ("Redis缓存", "Redis 缓存"),
        ("泄漏 内存", "内存"),
        ("缓存,再检查", "缓存，再检查"),
        ("three needle retry_limit", "retry_limit"),
        ('"the retry_limit to three now"', "the `retry_limit` to **three** now"),
        ("“redis 缓存” STRASSE", "Redis 缓存"),
        ('"abc the docs here"', "ＡＢＣ [the docs](x) here"),
        ("strasse", "Straße"),
        ("abc", "ＡＢＣ"),
        ("**", "**"),
    ],
)
def test_words_in_any_order_and_text_as_the_page_showed_it(desktop, text, marked):
    desktop.chat("first").turn("a needle", ANSWER)
    [hit] = desktop.json("search", text)["matches"]
    assert (hit["turn"], hit["line"][hit["start"] : hit["end"]]) == (2, marked)


@pytest.mark.parametrize("text", ['"three retry_limit"', "needle first", "retry limit_", "setthe", "now zebra"])
def test_a_phrase_is_kept_together_and_words_must_be_in_one_turn(desktop, text):
    desktop.chat("first").turn("a needle", ANSWER)
    assert found(desktop, text) == []


def test_exact_matches_come_first(desktop):
    exact = desktop.chat("first").turn("red green")
    loose = desktop.chat("first").turn("green, and red")
    assert found(desktop, "red", "green") == [(exact.id, 2), (loose.id, 2)]
    assert found(desktop, "red green", "--limit", "1") == [(exact.id, 2)]


def test_a_title_and_a_subagents_report_are_found(desktop):
    call, result = tool_events('{"prompt":"look"}', "It is an okapi.")
    call[1]["name"] = "subagent"
    session = desktop.chat("first").turn("go", events=[call, result]).rename("Quarterly zebra")
    assert "title: Quarterly zebra" in desktop.run("search", "zebra quarterly")
    assert found(desktop, "okapi") == found(desktop, "okapi", "--tools") == [(session.id, 2)]


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.text('aAßiİıＡé 内存*_`\\"“\nΣς\u0301ｶﾞ', min_size=1, max_size=12), st.data())
def test_any_piece_of_a_text_is_found_as_it_is(text, data):
    text = unicodedata.normalize("NFC", text)
    start = data.draw(st.integers(0, len(text) - 1))
    piece = text[start : data.draw(st.integers(start + 1, len(text)))].strip()
    assume(piece)
    [hit] = Query(piece, "en").hits_in([IndexedTexts().plus([Item("user", text)])])
    assert hit.is_exact


@pytest.mark.parametrize("command", [["sync"], ["status"], ["hook", "before"]])
def test_a_deleted_session_leaves_the_cache_with_the_next_run(desktop, command):
    desktop.chat("kept")
    deleted = desktop.chat("a needle")
    found(desktop, "needle", "--tools"), desktop.run("list"), desktop.run("show", deleted.id)
    desktop.sync(), desktop.sync()
    assert len(cache_files_with(desktop, b"needle")) >= 2
    shutil.rmtree(deleted.path.parent)
    desktop.spawn(*command)
    assert len(list((desktop.own / "cache/search").iterdir())) == 2 and not cache_files_with(desktop, b"needle")


def test_a_purged_session_that_never_arrived_leaves_the_cache(desktop, computer, repository):
    session, new = desktop.share("a needle", cwd=desktop.root / "billing"), computer("new").join(repository)
    new.sync()
    assert found(new, "needle")
    desktop.run("remove", session.id, "--purge", "--yes")
    new.sync()
    assert not list((new.own / "cache/search").glob("*")) and not cache_files_with(new, b"needle")
