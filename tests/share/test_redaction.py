"""What is withheld, what is not, and what the owner and the viewer are told of it."""

import json
import re
import shutil

import pytest

from session_sync.harness.format.event_types import KNOWN_TYPES
from session_sync.harness.format.sources import SOURCES, source_kind
from session_sync.share.redaction.paths import Location
from tests.support.fake_model import Reply, call
from tests.support.harness import converse, harness, png, resume
from tests.support.logs import APPEND, attachment_path, message, text_block
from tests.support.secrets import KEY
from tests.support.servers import wait_until
from tests.support.shares import Shared, all_rows_of, all_that_opens, imported


def tool_events(name, arguments, text, turn=2, **more):
    step = {"turn": turn, "step": 1}
    result = message("tool", [text_block(text)], {"kind": "tool", "callId": name})
    return [
        ("tool/call", step | {"callId": name, "name": name, "arguments": json.dumps(arguments)}),
        ("tool/result", step | {"message": result, **more}, APPEND),
    ]


@pytest.mark.slow
def test_the_tables_classify_every_source_and_event_of_the_real_harness(whole_harness):
    packages = whole_harness[-1].parents[2]
    code = "".join(path.read_text("utf-8") for path in packages.glob("*/lib/*.js"))
    declared = re.search(r"interface MessageSourceMap \{(.*?)\\n\}", code)[1]
    sources = set(re.findall(r"\\n    '?([\w-]+)'?:", declared)) - {"user-rpc"}
    sources |= set(
        re.findall(r'"([\w-]+)"', re.search(r"(?s)RELEASED_SAME_NAME_PRODUCERS = new Set\((.*?)\)", code)[1])
    )
    renamed = re.findall(r'"(.+)": "(.+)"', re.search(r"(?s)RENAMED_PRODUCERS = Object.freeze\((.*?)\)", code)[1])
    events = set(re.findall(r"\\n    '([\w/-]+)':", re.search(r"interface SessionEventMap \{(.*?)\\n\}", code)[1]))
    assert len(sources) > 25 and sources - SOURCES.keys() == set()
    assert renamed and all(source_kind("plugin", old) == new and new in SOURCES for old, new in renamed)
    assert len(events) > 40 and events - KNOWN_TYPES == set()


def test_the_unknown_is_withheld_counted_and_noted(owner, relay, computer):
    unknown = [
        *tool_events("mcp__notes__get", {"name": "PRIVATE argument"}, "PRIVATE result"),
        ("user/message", message("user", [text_block("PRIVATE memory")], {"kind": "plugin:memory"}), APPEND),
        ("memory/recalled", {"text": "PRIVATE event"}, {"ignorable": True}),
        ("plan/mode", {"active": True, "plan": "PRIVATE field"}),
    ]
    session = owner.chat("first").turn("second", blocks=[{"type": "note", "text": "PRIVATE block"}], events=unknown)
    preview = owner.run("share", "create", session.id, "--relay", relay, "--expires", "never", code=2)
    assert "1 call of a tool that session-sync does not know (mcp__notes__get)" in preview and "3 items" in preview
    assert (
        "The link never expires" in preview and "Shell output and the model's own words are sent as they are" in preview
    )
    for terms in ("--allow-import", "--no-allow-import"):
        shared = Shared(owner, session, relay, terms)
        ada = shared.admit(computer(terms))
        assert b"PRIVATE" not in all_that_opens(shared, ada)
        assert shared.by(ada, "read", "--full").text.count("Not part of the share") == 4


def test_a_search_keeps_its_other_hits(owner, model, computer):
    (owner.project / "AGENTS.md").write_text("needle PRIVATE")
    (owner.project / "open.txt").write_text("needle in the open")
    model.script(call("grep", pattern="needle"), "done")
    session, ada = owner.session(converse(owner, model, "look")), computer("ada")
    preview = owner.run("share", "export", session.id, owner.root / "a.share", code=2)
    assert "1 file among the search hits" in preview and "1 message with instructions" in preview
    shown = ada.run("show", imported(owner, session, ada).id, "--full")
    assert "Line 1: needle in the open" in shown and "Further hits" in shown and b"PRIVATE" not in all_rows_of(ada)


def test_a_search_whose_hits_are_not_listed_is_withheld(owner, computer):
    session = owner.chat("first").turn("second", events=tool_events("grep", {"pattern": "x"}, "a\nLine 1: PRIVATE"))
    imported(owner, session, ada := computer("ada"))
    assert b"PRIVATE" not in all_rows_of(ada)


@pytest.mark.parametrize(
    ("workspace", "path", "is_shareable"),
    [
        *(("/work/app", path, True) for path in ("a.py", "/work/app/src/a.py", "../app/a", ".agents/worktrees/x/a.py")),
        *(("/work/app", path, False) for path in ("../b", "/work/app2/a", "~/a", "link/../a", "Agents.MD", None)),
        *(
            ("/work/app", path, False)
            for path in (".claude", "x/.dsh/a", ".agents/worktrees/x/AGENTS.md", "a/SKILL.md")
        ),
        *(("C:/Work", path, True) for path in ("src\\a.py", "c:\\work\\a.py")),
        *(("C:/Work", path, False) for path in ("D:a", "\\a", "\\\\server\\a", "AGENTS.md::$DATA", "AGENTS~1.MD")),
        ("", "a.py", False),
    ],
)
def test_which_paths_are_shareable(workspace, path, is_shareable):
    assert Location(workspace, workspace, "").is_shareable(path) == is_shareable


@pytest.mark.parametrize("is_in_a_turn", [False, True])
@pytest.mark.slow
def test_a_former_workspace_is_outside_from_the_move_on(desktop, model, computer, is_in_a_turn):
    (desktop.project / "earlier.txt").write_text("read while inside")
    (desktop.project / "later.txt").write_text("PRIVATE")
    (inner := desktop.project / "inner").mkdir()
    model.script(call("read", file_path="earlier.txt"), call("working_directory", cd="inner"), "done")
    session = desktop.session(converse(desktop, model, "look"))
    if is_in_a_turn:
        session.begin_turn("cut off")
    desktop.run("workspace", "move", "--session", session.id, inner)
    model.script(call("read", file_path="../later.txt"), "done")
    resume(desktop, model, session.id, "look again")
    imported(desktop, session, ada := computer("ada"))
    assert b"PRIVATE" in all_rows_of(desktop) and b"PRIVATE" not in all_rows_of(ada)
    assert b"read while inside" in all_rows_of(ada)


def test_a_subagent_that_starts_outside_is_judged_by_its_parents_workspace(owner, model, computer):
    (outside := owner.root / "outside").mkdir()
    (outside / "a.txt").write_text("PRIVATE")
    (owner.project / "a.txt").write_text("in the open")
    finished, ada = [], computer("ada")

    def as_a_subagent(request):
        if request.session_id == "parent":
            return None
        if "</content>" not in request.text():
            return call("read", file_path="a.txt")
        finished.append(request.session_id)
        return Reply("Read.")

    model.router, delegate = as_a_subagent, call("subagent", description="look", prompt="look")
    model.script(delegate, call("working_directory", cd=str(outside)), delegate, "done")
    with harness(owner, model) as dsh:
        dsh.start_session("parent").run("look")
        wait_until(lambda: len(set(finished)) == 2)
        wait_until(lambda: not any(each.is_in_a_turn for each in owner.sessions()))
    imported(owner, owner.session("parent"), ada)
    assert (
        b"PRIVATE" in all_rows_of(owner) and b"PRIVATE" not in all_rows_of(ada) and b"in the open" in all_rows_of(ada)
    )


def test_an_agents_report_is_shared_shown_and_found(owner, computer):
    report = message("user", [text_block("the bug is in retry.py")], {"kind": "agent-message", "form": "relay"})
    session, ada = owner.chat("first").turn("second", events=[("user/message", report, APPEND)]), computer("ada")
    copy = imported(owner, session, ada)
    assert "the bug is in" in ada.run("show", copy.id) and ada.json("search", "retry.py")["matches"]


def test_a_fork_takes_its_inherited_subagents_as_they_were(owner, computer):
    source, ada = owner.chat("first"), computer("ada")
    child = source.delegate("before the fork")
    fork = source.fork().turn("in the fork")
    later = fork.header["createdAt"] + 1000
    child.begin_turn("PRIVATE, for the source alone").end_turn()
    rows = [row | {"time": later} if row["seq"] == child.rows[-1]["seq"] else row for row in child.rows]
    child.path.write_bytes(
        child.frame(child.lines()[0] + b"\n") + child.frame("".join(f"{json.dumps(row)}\n" for row in rows).encode())
    )
    copy = imported(owner, fork, ada)
    assert len(ada.sessions()) == 2 and b"PRIVATE" not in all_rows_of(ada)
    assert ada.run("show", copy.id, "--full").text.count("before the fork") == 2


def test_a_secret_that_is_withheld_holds_nothing(owner, relay, computer):
    rules = message("user", [text_block(KEY)], {"kind": "agent-instructions"})
    shared = Shared(owner, owner.chat("first").turn("second", events=[("user/message", rules, APPEND)]), relay)
    ada = shared.admit(computer("ada"))
    assert "second" in shared.by(ada, "read") and KEY.encode() not in all_that_opens(shared, ada)
    assert "Nothing is being held" in shared.do("allow")


def test_a_missing_image_is_named_and_the_copy_still_runs(owner, model, computer):
    session, ada = owner.chat("first"), computer("ada")
    session.turn("look", blocks=[session.attach(png(3))])
    attachment_path(owner.home, png(3)).unlink()
    copy = imported(owner, session, ada)
    again = owner.run("share", "export", session.id, owner.root / "session.share", code=2)
    assert "1 attachment that this machine does not have" in again and "This replaces the share file" in again
    assert "was not part of the share" in resume(ada, model, copy.id, "go on", model_name="deepseek-flash").text()


@pytest.mark.parametrize("keep", [[], ["--keep", "mine"], ["--keep", "theirs"]])
def test_resolve_brings_no_deleted_message_back_and_switches_no_turns_unasked(desktop, laptop, relay, computer, keep):
    session = desktop.chat().begin_turn("REGRETTED").end_turn()
    desktop.run("add", session.id)
    laptop.sync()
    laptop.session(session).turn("on the laptop")
    laptop.sync()
    shared = Shared(desktop, session.delete_message("REGRETTED").turn("on the desktop"), relay)
    ada = shared.admit(computer("ada"))
    told = desktop.run("resolve", session.id, *keep, code=None)
    shutil.rmtree(desktop.own / "cache")
    shared.serve()
    assert f"Share {shared.id[:8]} now shows" in told
    assert ("on the laptop" in shared.by(ada, "read")) == ("theirs" in keep)
    for each in desktop.sessions():
        imported(desktop, each, ada)
    assert b"REGRETTED" not in all_that_opens(shared, ada) + all_rows_of(ada)


def test_a_share_is_held_when_other_turns_take_the_place_of_its_own(synced, desktop, laptop, relay, computer):
    laptop.session(synced).turn("on the laptop")
    laptop.sync()
    shared = Shared(desktop, synced.turn("on the desktop"), relay)
    ada = shared.admit(computer("ada"))
    shutil.rmtree(synced.path.parent)
    assert "no longer on this machine" in desktop.sync() and "on the laptop" in desktop.session(synced).prompts
    assert b"on the laptop" not in all_that_opens(shared, ada)


def test_links_are_still_followed_after_a_move(desktop, model, computer):
    (outside := desktop.root / "outside").mkdir()
    for path in (outside / "pay.txt", desktop.project / "rules.md"):
        path.write_text("needle PRIVATE")
    (desktop.project / "link").symlink_to(outside)
    (desktop.project / "AGENTS.md").symlink_to("rules.md")
    model.script(call("grep", pattern="needle", path="link"), call("grep", pattern="needle"), "done")
    session = desktop.session(converse(desktop, model, "look"))
    (new := desktop.root / "new").mkdir()
    desktop.run("workspace", "move", "--session", session.id, new)
    imported(desktop, session, ada := computer("ada"))
    assert all_rows_of(desktop).count(b"Line 1: needle PRIVATE") == 2 and b"PRIVATE" not in all_rows_of(ada)


def test_a_deleted_goal_is_not_repeated_by_later_rows(owner, model, computer):
    model.script(call("create_goal", objective="REGRETTED plan", max_goal_rounds=1), "ok")
    session, ada = owner.session(converse(owner, model, "make it a goal")), computer("ada")
    model.script(call("get_goal"), "ok")
    resume(owner, model, session.id, "how far are you?")
    resume(ada, model, imported(owner, session.delete_turn(1), ada).id, "go on")
    assert b"REGRETTED" not in all_rows_of(ada)


def test_the_report_of_a_deleted_subagent_stays_out(owner, computer):
    session, ada = owner.chat("first"), computer("ada")
    child = session.delegate("look")
    report = message("user", [text_block("REGRETTED")], {"kind": "subagent-settled", "senderSessionId": child.id})
    imported(owner, session.turn("third", events=[("user/message", report, APPEND)]).delete_turn(2), ada)
    assert len(ada.sessions()) == 1 and b"REGRETTED" not in all_rows_of(ada)


def test_a_deletion_outlasts_the_log_that_it_was_made_in(owner, relay, computer):
    shared = Shared(owner, owner.chat("first", "REGRETTED"), relay, "--allow-fork")
    ada = shared.admit(computer("ada"))
    shared.by(ada, "fork")
    shared.serve()
    shared.session.delete_message("REGRETTED")
    shared.serve()
    shutil.rmtree(shared.session.path.parent)
    shared.serve(code=3)
    shown = shared.by(ada, "read", "--fork", shared.forks(ada)[0].id)
    assert "first" in shown and "REGRETTED" not in shown


def test_a_deleted_turn_that_was_cut_off_stops_no_prompt(start, owner, model):
    model.script("one", call("read", file_path="notes.txt"), "ok")
    session = owner.session(converse(owner, model, "first", "second"))
    asked = [row["seq"] for row in session.rows if row["type"] == "assistant/message"][1]
    header, *rows = (line + b"\n" for line in session.lines())
    session.path.write_bytes(session.frame(header) + session.frame(b"".join(rows[: asked + 1])))
    resume(owner, model, session.id, "third")
    shared, ada = start(session=session.delete_turn(2))
    shared.by(ada, "ask", "what now?")
    shared.serve()
    assert "TOOL_NOT_STARTED" in json.dumps(session.rows) and shared.outcome(ada) == "answered"


def test_a_shortened_result_is_judged_by_its_original(owner, relay, model, computer):
    for path, word in ((owner.project / "a.txt", "OPEN"), (owner.root / "b.txt", "PRIVATE")):
        path.write_text(f"{word} {'x' * 60}\n" * 500)
    model.script(call("read", file_path="a.txt"), call("read", file_path=str(owner.root / "b.txt")), "ok")
    shared = Shared(owner, owner.session(converse(owner, model, "look")), relay, "--allow-import")
    ada = shared.admit(computer("ada"))
    patch = owner.root / "patch.json"
    patch.write_text(json.dumps([{"id": "compaction-basic", "config": {"thresholdRatio": 0.018, "retainTokens": 0}}]))
    resume(owner, model, shared.session.id, "more", patches=(str(patch),))
    shared.serve()
    copy = ada.json("share", "import", shared.id, "--workspace", ada.project)["id"]
    assert [row["type"] for row in shared.session.rows if "compaction" in row["type"]] == ["compaction/prune"] * 2
    assert "OPEN x" in resume(ada, model, copy, "go on").text() and b"PRIVATE" not in all_rows_of(ada)
