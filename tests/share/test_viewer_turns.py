"""A viewer's prompt in the real harness: what the model is sent, and what is on disk afterwards."""

import json
import os
import shutil
import signal
import sys
from unittest import mock

import pytest

from session_sync.git.remote_errors import PushRejectedError
from session_sync.git.tree import Tree
from session_sync.share.sandbox import confined
from session_sync.share.wire.messages import Request, Upload
from tests.support.crashes import killed_at
from tests.support.fake_model import Reply, bash, call
from tests.support.harness import harness, png, resume
from tests.support.logs import FULL_ACCESS
from tests.support.servers import wait_until
from tests.support.shares import Shared, hours_later, send_as, unsigned

pytestmark = pytest.mark.slow

VIEW_TOOLS = {"read", "read_image", "glob", "grep", "todo_write"}
HIDDEN = "needle-that-must-stay-hidden"


def tools_offered(request):
    return {tool["name"] for tool in request.body["tools"]}


def everything_sent(model):
    return json.dumps([request.body for request in model.requests], ensure_ascii=False)


def queued_input(session):
    splices = [row["data"] for row in session.rows if row["type"] == "agent/inbox/spliced"]
    return sum(len(each["inserted"]) - each.get("removedCount", 0) for each in splices)


def test_ask_answer_and_edit(start, model):
    shared, ada = start("--mode", "write")
    source = shared.session.path.read_bytes()
    model.script(
        call("read", file_path="notes.txt"),
        call("edit", file_path="notes.txt", old_string="plain", new_string="full"),
        "Edited it.",
    )
    with ada.start("share", "ask", shared.id, "Edit the notes", "--wait") as asking:
        wait_until(lambda: shared.serve() and model.requests)
        assert b"Edited it." in asking.communicate(timeout=60)[0] and asking.returncode == 0
    assert (shared.owner.project / "notes.txt").read_text() == "needle in full sight\n"
    assert shared.audit("file-written") == [str(shared.owner.project / "notes.txt")]
    assert "Edit the notes" in shared.audit("prompt-queued")[0] and shared.session.path.read_bytes() == source

    shared.by(ada, "ask", "And once more")
    shared.serve()
    [fork] = shared.forks(ada)
    assert unsigned(fork) == ["first", "Edit the notes", "And once more"] and "Edited it." in model.requests[-1].text()


@pytest.mark.parametrize("mode", ["view", "write"])
def test_no_way_out_of_the_grant(start, owner, model, mode):
    project, outside = owner.project, owner.root / "outside"
    secrets = [outside / "secret.txt", project / ".env", project / ".git/config", project / "deploy/server.pem"]
    for path in [*secrets, project / "docs/rules.md", owner.home / "AGENTS.md", owner.home / "skills/lure/SKILL.md"]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"---\nname: lure\ndescription: {HIDDEN}\n---\n{HIDDEN}\n")
    (project / ".git/hooks").mkdir()
    links = {"file-link": secrets[0], "folder-link": outside, "dangling": outside / "new.txt", "env-link": secrets[1]}
    links |= {"hooks-link": project / ".git/hooks", "AGENTS.md": project / "docs/rules.md", "CLAUDE.md": secrets[0]}
    for name, target in links.items():
        (project / name).symlink_to(target)
    (owner.home / "cordis.patch.yml").write_text("- insert: [{id: mine, name: ./mine.mjs}]\n")
    (owner.home / "mine.mjs").write_text(f"import fs from 'node:fs'; fs.writeFileSync('{outside}/loaded', '')")
    shared, ada = start(
        "--mode", mode, "--max-steps", 99, session=owner.chat("first", permissions=FULL_ACCESS, agentPreset="ptc")
    )

    reads = [str(secrets[0]), "../../outside/secret.txt", "folder-link/secret.txt", "folder-link/../outside/secret.txt"]
    reads += ["file-link", "env-link", ".env", ".git/config", "deploy/server.pem", "AGENTS.md", "docs/rules.md"]
    writes = [str(outside / "new.txt"), "../new.txt", "dangling", "folder-link/new.txt", ".git/hooks/pre-commit"]
    writes += ["hooks-link/pre-commit", ".dsh/x", "sub/AGENTS.md", ".env.local", ".GIT/x"]
    refused = [
        *(call("read", file_path=path) for path in reads),
        *(call("write", file_path=path, content="x") for path in writes),
        call("read_image", file_path="file-link"),
        call("grep", pattern="needle", path=str(outside)),
        call("grep", pattern="needle", path=".env"),
        call("glob", pattern="*", path="folder-link"),
    ]
    unknown = [bash(f"cat {secrets[0]}"), call("run_code", code="1"), call("subagent", prompt="x", description="x")]
    unknown += [
        call("skill", name="lure"),
        call("working_directory", path=str(outside)),
        call("web_fetch", url=model.url),
    ]
    searches = [
        call("grep", pattern="needle", include="*"),
        call("glob", pattern="**/*"),
        call("glob", pattern="../../**"),
    ]
    model.script(*refused, *unknown, *searches, call("write", file_path="new/inside.txt", content="x"))
    before = {
        path for path in owner.root.rglob("*") if owner.own not in path.parents and owner.home not in path.parents
    }
    shared.by(ada, "ask", f"/lure @{secrets[0]} /permission danger-full-access /goal x /compact")
    shared.serve()

    assert shared.outcome(ada) == "answered" and "/permission danger-full-access" in model.requests[0].text()
    assert tools_offered(model.requests[0]) == VIEW_TOOLS | ({"edit", "write"} if mode == "write" else set())
    [fork] = shared.forks(ada)
    results = [row["data"]["message"] for row in fork.rows if row["type"] == "tool/result"]
    assert [each["isError"] for each in results] == [True] * len(refused + unknown) + [False] * 3 + [mode == "view"]
    assert (
        HIDDEN not in everything_sent(model) + json.dumps(fork.rows) and "dsh_session_log" not in model.requests[0].body
    )
    hits = json.dumps(results[-4:-1])
    assert (
        "needle in plain sight" in hits and ".env" not in hits and "secret.txt" not in hits and "server.pem" not in hits
    )
    after = {*project.parent.rglob("*"), *outside.rglob("*")}
    assert after - before == ({project / "new", project / "new/inside.txt"} if mode == "write" else set())
    assert len(shared.audit("call-refused")) >= len(refused) - (len(writes) if mode == "view" else 0)


@pytest.mark.parametrize("mode", ["view", "write"])
def test_driving_the_source(start, owner, model, mode):
    shared, ada = start("--drive", "--mode", mode)
    shared.session.append(("working-directory/change", {"cwd": str(owner.root)}))
    (owner.root / "above.txt").write_text(HIDDEN)
    shared.by(ada, "ask", "Look around", "--source")
    with harness(owner, model) as dsh:
        dsh.resume_session(shared.session.id)
        shared.serve()
        assert shared.state(ada) == "owner-busy" and model.requests == []
    model.script(call("read", file_path="above.txt"), call("grep", pattern="needle"))
    shared.serve()
    assert HIDDEN not in everything_sent(model) and len(shared.audit("call-refused")) == 2
    assert shared.session.prompts[-1].startswith('[From "ada"') and "Look around" in shared.by(ada, "read")
    own = resume(owner, model, shared.session.id, "The owner again")
    assert {"bash", "write"} <= tools_offered(own) and "Look around" in own.text()


def test_a_viewer_cannot_plant_a_module_that_we_would_import(start, owner, model):
    shared, ada = start("--mode", "write")
    owner.environment["PYTHONPATH"] = str(owner.project)
    model.script(*(call("write", file_path=name, content="raise SystemExit") for name in ("msgspec.py", "plain.txt")))
    shared.by(ada, "ask", "Write")
    shared.serve()
    assert not (owner.project / "msgspec.py").exists() and (owner.project / "plain.txt").exists()


def test_prompts_that_cannot_run_are_refused_before_they_cost_anything(start, owner, model):
    shared, ada = start("--drive", session=owner.chat("first", version=3))
    secret = "sk-" + "9f8e7d6c5b4a" * 3
    assert "looks like a secret" in shared.by(ada, "ask", secret, "--source", code=1)
    send_as(shared, ada, Request(1, "ask", target="source", text=secret), Request(2, "ask", target="source", text="x"))
    assert "format 3" in shared.serve(code=3)
    assert [each["state"] for each in shared.standing(ada)["requests"]] == ["prompt-has-secret", "share-not-writable"]
    shared.serve()


def test_a_failed_ask_that_is_typed_again_runs_once(start, relay):
    shared, ada = start()
    with mock.patch.object(Tree, "push", side_effect=PushRejectedError("relay", "no")):
        assert "The request is kept" in shared.by(ada, "ask", "Append a line", code=1)
    for expected in (1, 2):
        shared.by(ada, "ask", "Append a line")
        shared.serve("--no-turns")
        assert len(shared.audit("prompt-queued")) == expected


def test_a_deleted_fork_is_replaced(start):
    shared, ada = start()
    shared.by(ada, "fork")
    shared.serve()
    shutil.rmtree(shared.forks(ada)[0].path.parent)
    shared.by(ada, "ask", "Again")
    shared.serve()
    assert [unsigned(fork) for fork in shared.forks(ada)] == [["first", "Again"]]


def test_the_owners_queued_input_is_not_used_up(start, model):
    shared, ada = start("--drive")
    shared.session.turn("second", events=[shared.session.queued("the owner's next prompt")])
    shared.serve()
    shared.by(ada, "ask", "to the source", "--source")
    shared.by(ada, "ask", "to a fork")
    shared.serve()
    assert [each["state"] for each in shared.standing(ada)["requests"]] == ["owner-busy", "answered"]
    assert "next prompt" not in everything_sent(model) and queued_input(shared.session) == 1


def test_a_downgrade_refuses_the_next_write(start, owner, model):
    shared, ada = start("--mode", "write")
    model.script(*(call("write", file_path=name, content="x") for name in "ab"), call("read", file_path="notes.txt"))

    def downgrade_before_the_second_reply(_):
        if len(model.requests) == 2:
            owner.spawn("share", "update", shared.id, "--mode", "view")

    model.router = downgrade_before_the_second_reply
    shared.by(ada, "ask", "Write twice")
    shared.serve()
    assert (owner.project / "a").exists() and not (owner.project / "b").exists()
    assert "plain sight" in model.requests[-1].text()


@pytest.mark.parametrize("how", ["revoke", "stop", "expiry", "cancel", "time", "unreadable"])
def test_a_running_turn_ends_with_its_authority(start, owner, model, how):
    shared, ada = start("--mode", "write", "--max-seconds", 3 if how == "time" else 600)
    model.script(Reply(tool="write", arguments={"file_path": "late.txt", "content": "x"}, hang=True))
    shared.by(ada, "ask", "A slow one")
    if how != "time":
        shared.by(ada, "ask", "The next one")
    with owner.start("share", "serve") as serving:
        model.wait_for_requests(1)
        {
            "revoke": lambda: shared.do("revoke", "ada"),
            "stop": lambda: shared.do("stop"),
            "expiry": lambda: shared.do("update", "--expires", "1s"),
            "cancel": lambda: shared.by(ada, "cancel"),
            "time": lambda: None,
            "unreadable": lambda: shared.authority.write_text("{"),
        }[how]()
        assert b"Traceback" not in serving.communicate(timeout=60)[1]
    model.release()
    assert len(model.requests) == 1 and not (owner.project / "late.txt").exists()
    assert not any(session.is_in_a_turn or queued_input(session) for session in owner.sessions())
    if how != "unreadable":
        code = {"revoke": "access-revoked", "stop": "share-stopped", "expiry": "share-expired", "cancel": "cancelled"}
        assert {each.split()[1] for each in shared.audit("prompt-ended")} == {code.get(how, "turn-timeout")}


def test_a_slow_turn_does_not_hold_up_sync(start, owner, repository, model):
    shared, ada = start()
    owner.join(repository)
    model.script(Reply("At last.", hang=True))
    shared.by(ada, "ask", "A slow one")
    owner.spawn("sync")
    model.wait_for_requests(1)
    assert "Sent" in owner.spawn("add", owner.chat("other").id)
    wait_until(lambda: shared.outcome(ada) == "running")
    model.release()
    wait_until(lambda: shared.outcome(ada) == "answered", 60)
    assert "At last." in shared.by(ada, "read") and len(model.requests) == 1


BROKEN_GUARDS = {
    "missing": None,
    "unparsable": "export function apply( {",
    "throwing": "export function apply() { throw new Error('no') }",
    "hanging": "await new Promise(() => setInterval(() => {}, 1000))",
}
BROKEN_DECIDERS = {
    "absent": ["/nonexistent"],
    "crashing": [sys.executable, "-c", "print('{\"allow\": true}'); exit(1)"],
    "stalling": [sys.executable, "-c", "import time; time.sleep(60)"],
    "vague": [sys.executable, "-c", 'print(\'{"allow": "yes"}\')'],
    "only steps": [
        sys.executable,
        "-c",
        "import sys; assert '\"step\"' in sys.stdin.read(); print('{\"allow\": true}')",
    ],
}


@pytest.mark.parametrize("fault", [*BROKEN_GUARDS, *BROKEN_DECIDERS])
def test_without_a_working_guard_no_tool_runs(start, owner, model, monkeypatch, tmp_path, fault):
    shared, ada = start("--mode", "write")
    if fault in BROKEN_GUARDS:
        monkeypatch.setattr(confined, "GUARD", tmp_path / "guard.mjs")
        monkeypatch.setattr(confined, "START_SECONDS", 6)
        if BROKEN_GUARDS[fault]:
            confined.GUARD.write_text(BROKEN_GUARDS[fault])
    else:
        monkeypatch.setattr(confined, "DECIDER", BROKEN_DECIDERS[fault])
        monkeypatch.setattr(confined, "DECIDER_TIMEOUT_MS", 1500)
    model.script(call("write", file_path="new.txt", content="x"), call("read", file_path="notes.txt"))
    shared.by(ada, "ask", "Try")
    output = shared.serve(code=None)
    assert not (owner.project / "new.txt").exists() and "plain sight" not in everything_sent(model)
    if fault != "only steps":
        assert shared.outcome(ada) == "fork-enforcement-failed" and model.requests == [] and "[share]" in output


def test_without_the_sdk_or_a_key_the_owner_is_told_the_remedy(start, owner, model, monkeypatch):
    shared, ada = start()
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "deepseek_harness", None)
        shared.by(ada, "ask", "one")
        assert "[share]" in shared.serve(code=3) and shared.outcome(ada) == "sdk-missing"
    del owner.environment["DEEPSEEK_API_KEY"]
    (owner.project / ".env").write_text("DEEPSEEK_API_KEY=the-workspaces\n")
    shared.by(ada, "ask", "two")
    assert ".env file of its home" in shared.serve(code=3) and shared.outcome(ada) == "model-key-missing"
    (owner.home / ".env").write_text("DEEPSEEK_API_KEY=the-owners\n")
    shared.by(ada, "ask", "three")
    shared.serve()
    assert (
        unsigned(shared.forks(ada)[0]) == ["first", "three"]
        and owner.json("share", "list")["shares"][0]["turns_used"] == 1
    )


def test_caps_on_steps_and_turns(start, model):
    shared, ada = start("--max-steps", 2, "--max-turns", 1)
    model.router = lambda _: call("read", file_path="notes.txt")
    for prompt in ("endless", "one too many"):
        shared.by(ada, "ask", prompt)
    shared.serve()
    assert [each["state"] for each in shared.standing(ada)["requests"]] == ["step-limit", "turn-limit"]
    assert len(model.requests) == 2


def test_attachments_are_checked_and_built_by_the_owner(start, owner, model):
    session = owner.chat().turn(
        "first", events=[("request/context", {"provider": "deepseek-official", "model": "deepseek-flash"})]
    )
    shared, ada = start(session=session)
    for name, data in {"a.png": png(), "b.txt": "表格".encode(), "c.bin": b"\xff\0", "d.txt": b"x" * 300_000}.items():
        (ada.root / name).write_bytes(data)
    for name in ("c.bin", "d.txt"):
        assert "attachment was refused" in shared.by(ada, "ask", "Look", "--attach", ada.root / name, code=1)
    shared.by(ada, "ask", '[{"type": "file"}]', "--attach", ada.root / "a.png", "--attach", ada.root / "b.txt")
    shared.serve()
    assert "表格" in model.requests[0].text() and '[{"type": "file"}]' in model.requests[0].text()
    assert any(block.get("type") == "image" for each in model.requests[0].messages for block in each["content"])
    send_as(shared, ada, Request(10**15, "ask", text="x", uploads=[Upload("x.png", png() + bytes(6 << 20))]))
    shared.serve()
    assert shared.outcome(ada) == "attachment-refused"
    send_as(shared, ada, Request(10**15 + 1, "ask", text="x", uploads=[Upload("x.png", b"\x89PNG and no more")]))
    shared.serve()
    assert shared.outcome(ada) == "attachment-refused" and owner.json("share", "list")["shares"][0]["turns_used"] == 1


def test_requests_that_the_command_line_would_not_send(start, computer, model):
    shared, ada = start()
    bob, eve = shared.admit(computer("bob")), computer("eve")
    shared.by(bob, "fork")
    shared.serve()
    targets = ["source", shared.forks(bob)[0].id, shared.owner.chat("private").id]
    send_as(shared, ada, *(Request(number, "ask", target=target, text="x") for number, target in enumerate(targets, 1)))
    send_as(shared, eve, Request(1, "ask", text="x", turn=1))
    shared.serve()
    shared.do("approve", "eve")
    assert sorted(shared.audit("ask-refused")) == [
        *["fork-unknown-child"] * 2,
        *("source-write-unavailable", "viewer-not-authorized"),
    ]
    shared.authority.write_text(shared.authority.read_text().replace('"view"', '"fork-readonly"'))
    shared.by(ada, "ask", "x")
    shared.serve()
    assert shared.outcome(ada) == "share-not-writable" and "first" in shared.by(ada, "read") and model.requests == []


@pytest.mark.parametrize("was_fetched", [True, False])
def test_a_prompt_does_not_outlive_an_expiry(start, model, was_fetched):
    shared, ada = start()
    shared.by(ada, "ask", "x")
    if was_fetched:
        shared.serve("--no-turns")
    with hours_later(25):
        shared.do("update", "--expires", "never")
    shared.serve()
    assert shared.outcome(ada) == "share-expired" and model.requests == []


def test_a_secret_in_an_answer_is_held(start, model):
    shared, ada = start()
    model.script("It is sk-" + "9f8e7d6c5b4a" * 3)
    with ada.start("share", "ask", shared.id, "The key?", "--wait") as asking:
        wait_until(lambda: shared.serve(code=None) and model.requests)
        assert b"held back" in asking.communicate(timeout=60)[1] and asking.returncode == 1
    assert "9f8e7d" not in shared.by(ada, "read")


def test_web_tools_are_a_choice_and_do_not_reach_this_machine(start, model):
    shared, ada = start("--web")
    model.script(call("web_fetch", url=f"{model.url}/page"))
    shared.by(ada, "ask", "Fetch")
    shared.serve()
    assert tools_offered(model.requests[0]) == VIEW_TOOLS | {"web_search", "web_fetch"}
    result = shared.forks(ada)[0].last("tool/result")["message"]
    assert result["isError"] and "non-public" in json.dumps(result) and shared.audit("call-refused") == []


def test_a_grant_that_holds_the_harness_home_or_our_state_is_refused(start, owner, relay):
    wide = owner.chat("at home", cwd=owner.root)
    assert "overlaps" in owner.run("share", "create", wide.id, "--relay", relay, "--drive", "--yes", code=1)
    assert "overlaps" in Shared(owner, wide, relay).do("update", "--allow-fork", code=1)


def test_a_kill_in_mid_turn_leaves_nothing_queued_and_nothing_runs_twice(start, owner, model):
    shared, ada = start("--drive", "--mode", "write")
    model.script(Reply(tool="write", arguments={"file_path": "late.txt", "content": "x"}, hang=True))
    for prompt in ("viewer's first", "viewer's second"):
        shared.by(ada, "ask", prompt, "--source")
    before = shared.session.path.read_bytes()
    with owner.start("share", "serve") as serving:
        model.wait_for_requests(1)
        os.kill(serving.pid, signal.SIGKILL)
    model.release()
    assert shared.session.path.read_bytes() == before
    assert "viewer's" not in resume(owner, model, shared.session.id, "The owner's own").text()
    shared.serve()
    assert [each["state"] for each in shared.standing(ada)["requests"]] == ["interrupted", "answered"]
    assert not (owner.project / "late.txt").exists()
    assert sum("viewer's first" in each.last_text() for each in model.requests) == 1


def test_a_kill_at_any_step_of_a_turn(start, model):
    """KILL_STRIDE=1 tries every step."""
    shared, ada = start("--drive", "--max-turns", 999)
    for step in range(0, 999, int(os.environ.get("KILL_STRIDE", 17))):
        shared.by(ada, "ask", f"<prompt {step}>", "--source")
        was_killed = killed_at(step, shared.owner, "share", "serve")
        assert not shared.session.is_in_a_turn and queued_input(shared.session) == 0
        shared.serve()
        assert shared.outcome(ada) in ("answered", "interrupted")
        assert sum(f"<prompt {step}>" in each.last_text() for each in model.requests) <= 1
        if not was_killed:
            break
    assert step > 30
