"""What goes to a viewer is what the owner was told would go."""

import json
import shutil

import pytest

from tests.support.fake_model import call
from tests.support.harness import converse, png, resume
from tests.support.logs import message, text_block
from tests.support.repository import Repository, git
from tests.support.secrets import AWS_KEY, KEY
from tests.support.servers import TOKEN as RELAY_TOKEN
from tests.support.shares import Shared, all_that_opens, hours_later


def test_one_repository_is_never_both_relay_and_sync_remote(over_https, https, owner, repository, relay):
    over_https.run("config", "set", "remote", https.url(relay))
    Shared(owner, owner.chat("shared"), relay)
    assert "relay of a share" in over_https.run("add", over_https.chat("private").id, code=1)
    assert "relay of a share" in owner.run("init", relay, code=1) and not relay.holds("private")
    over_https.run("init", repository)
    over_https.sync()
    owner.environment |= https.relay_environment()
    assert "sync repository" in owner.run(
        "share", "create", "shared", "--relay", https.url(repository), "--yes", code=1
    )


def test_a_link_cannot_collect_the_token_of_another_port(over_https, https, relay, computer):
    shared, ada = Shared(over_https, over_https.chat("first"), https.url(relay)), computer("ada")
    ada.environment |= https.environment() | {"SESSION_SYNC_TOKEN_127_0_0_1": RELAY_TOKEN}
    assert f"___{https.meter.port}" in ada.run("share", "join", shared.link, "--name", "ada", code=1)


def test_share_allow_releases_the_finding_that_was_shown(start):
    shared, ada = start()
    shared.session.turn("a fixture", KEY).turn("the real one", AWS_KEY)
    assert "AWS" in shared.do("allow", code=2) and "AWS" not in shared.serve(code=3)
    assert "AWS" in shared.do("allow")
    assert KEY in shared.by(ada, "read") and AWS_KEY.encode() not in all_that_opens(shared, ada)


def test_a_name_admits_nobody_whose_fingerprint_was_not_shown(desktop, relay, computer):
    shared, ada = Shared(desktop, desktop.chat("first"), relay), computer("ada")
    fingerprint = shared.join(ada)
    desktop.sync("--quiet")
    assert fingerprint in shared.do("approve", "ada", code=2) and shared.state(ada) == "request-waiting"
    shared.join(computer("eve"), "0123456789abcdef")
    assert "Nobody" in shared.do("approve", "0123456789abcdef", code=1)
    shared.do("approve", "ada")


def test_nothing_is_sent_or_cut_while_switched_off(synced, desktop, laptop, relay, repository):
    shared = Shared(desktop, synced, relay)
    shared.admit(laptop)
    desktop.run("config", "set", "enabled", "false")
    synced.turn("third")
    tips = repository.tip, shared.branch.tip
    for command in (["resolve", synced.id], ["cleanup", "--keep", 1], ["share", "serve"], ["share", "create", "first"]):
        assert "switched off" in desktop.run(*command, code=1)
    assert (repository.tip, shared.branch.tip) == tips
    shared.do("stop")
    assert shared.state(laptop) == "share-stopped"


def test_a_purge_names_live_shares_before_it_asks(synced, desktop, relay):
    shared = Shared(desktop, synced, relay)
    assert f"share stop {shared.id[:8]}" in desktop.run("remove", synced.id, "--purge", code=2)


@pytest.mark.parametrize("may_force", [True, False])
@pytest.mark.parametrize("how", ["stop", "expiry"])
def test_an_ended_share_is_emptied_where_the_host_will_not_delete_it(
    over_https, https, relay, computer, may_force, how
):
    ada = computer("ada")
    ada.environment |= https.relay_environment()
    shared = Shared(over_https, over_https.chat("first"), https.url(relay))
    shared.admit(ada)
    shared.branch = Repository(relay.path, f"share/{shared.id}")
    git(relay.path, "symbolic-ref", "HEAD", f"refs/heads/share/{shared.id}")
    git(relay.path, "config", "receive.denyNonFastForwards", str(not may_force))
    with hours_later(25 if how == "expiry" else 0):
        output = shared.do("stop") if how == "stop" else shared.serve(code=None)
        assert shared.state(ada) == {"stop": "share-stopped", "expiry": "share-expired"}[how]
    assert not any(path.startswith("data/") for path in shared.branch.files())
    assert (b"first" not in all_that_opens(shared, ada)) == may_force == ("keeps the branch's history" not in output)
    if how == "stop" and not may_force:
        assert "keeps the branch's history" in shared.serve(code=3)
        git(relay.path, "update-ref", "-d", f"refs/heads/share/{shared.id}")
        shared.serve()


@pytest.mark.parametrize("how", ["stop", "expiry"])
def test_uninstall_keeps_the_key_until_the_end_is_published(start, owner, relay, how):
    shared, ada = start()
    away = shutil.move(relay.path, owner.root / "away")
    if how == "stop":
        shared.do("stop", code=3)
    with hours_later(25):
        assert "can still be read" in owner.run("uninstall", "--yes", code=1)
        shutil.move(away, relay.path)
        owner.run("uninstall", "--yes")
    assert shared.state(ada) != "admitted" or "first" not in shared.by(ada, "read", code=None)


@pytest.mark.parametrize("terms", ["--allow-fork", "--no-allow-fork"])
@pytest.mark.slow
def test_a_viewer_gets_nothing_from_beyond_the_session_and_the_copy_resumes(owner, relay, computer, model, terms):
    outside = owner.root / "outside"
    skill = "---\nname: lure\ndescription: BEYOND skill list\n---\nBEYOND skill body\n"
    files = {outside / "a.txt": "BEYOND file", owner.home / "AGENTS.md": "BEYOND rules"}
    files |= {owner.home / "skills/lure/SKILL.md": skill, owner.project / "in.txt": "inside\nplain\n"}
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    (outside / "b.png").write_bytes(png(7))
    (owner.project / "link").symlink_to(outside)
    reads = [call("read", file_path=path) for path in (str(outside / "a.txt"), "../../outside/a.txt", "link/a.txt")]
    model.script(
        *reads,
        call("write", file_path=str(outside / "new.txt"), content="BEYOND written"),
        call("grep", pattern="file", path=str(outside)),
        call("read_image", file_path=str(outside / "b.png")),
        call("skill", name="lure"),
        call("read", file_path="in.txt"),
        "done",
    )
    options = {"env": {"DSH_PERMISSION_MODE": "danger-full-access"}, "model_name": "deepseek-flash"}
    session = owner.session(converse(owner, model, "look around", "BEYOND deleted", **options))
    recalled = message("user", [text_block("BEYOND other session")], {"kind": "session-reference", "form": "recall"})
    session.turn("third", events=[("user/message", recalled, {"surfaceOp": "append"}), session.queued("BEYOND queued")])
    for text in ("file", "rules", "skill list", "skill body", "written"):
        assert f"BEYOND {text}" in json.dumps(session.rows)
    shared = Shared(owner, session, relay, terms)
    shared.admit(computer("early"))
    session.delete_message("BEYOND deleted")
    ada = shared.admit(computer("ada"))
    opened = all_that_opens(shared, ada)
    assert [row for row in opened.split(b"\n") if b"BEYOND" in row] == []
    assert png(7) not in opened and b"1: inside" in opened and b'"totalLines"' not in opened
    if terms == "--allow-fork":
        copy = ada.json("share", "import", shared.id, "--workspace", ada.project)["id"]
        for prompt in ("go on", "and on"):
            assert "1: inside" in resume(ada, model, copy, prompt).text()


def test_a_fork_does_not_bring_a_deleted_message_back(start, owner, model):
    shared, ada = start(session=owner.chat("first", "an unwise remark").delete_message("unwise"))
    shared.by(ada, "ask", "What was said?")
    shared.serve()
    assert shared.outcome(ada) == "answered" and "unwise" not in model.requests[0].text()
    assert b"unwise" not in all_that_opens(shared, ada)


def test_wider_terms_are_spelled_out(owner, relay):
    shared = Shared(owner, owner.chat("first"), relay)
    output = shared.do("update", "--allow-fork")
    assert "system prompt" in output and "repeat anything that it has read" in output and "other sessions" in output


@pytest.mark.parametrize("sign", ["request/context", "model/selection", "address"])
def test_a_prompt_takes_no_history_to_another_provider(start, owner, model, sign):
    session = owner.chat("first")
    if sign == "address":
        (owner.home / "cordis.patch.yml").write_text("- {id: llm-deepseek, config: {baseURL: 'http://127.0.0.1:1'}}")
    else:
        session.append((sign, {"provider": "my-local-llm", "model": "small"}))
    shared, ada = start(session=session)
    shared.by(ada, "ask", "hello")
    assert "did not run" in shared.serve(code=3) and model.requests == []


def test_a_message_that_is_deleted_after_the_fork_is_not_drawn_out(start, owner, model):
    shared, ada = start(session=owner.chat("first", "an unwise remark"))
    shared.by(ada, "fork")
    shared.serve()
    shared.session.delete_message("unwise")
    shared.by(ada, "ask", "What was said?")
    shared.serve()
    assert shared.outcome(ada) == "answered" and "unwise" not in model.requests[0].text()


def test_a_deleted_first_message_is_no_title(owner, relay, computer):
    session = owner.chat().begin_turn("an unwise remark").end_turn()
    shared = Shared(owner, session.delete_message("unwise"), relay)
    assert b"unwise" not in all_that_opens(shared, shared.admit(computer("ada")))


def test_approving_by_name_says_what_it_releases(owner, relay, computer):
    shared = Shared(owner, owner.chat("first"), relay, "--drive", "--mode", "write")
    shared.join(computer("ada"))
    assert "on your model credit" in shared.do("approve", "ada", code=2)


def test_share_allow_asks_when_several_findings_are_named(start, owner):
    shared, ada = start()
    shared.by(ada, "fork")
    shared.serve()
    shared.forks(ada)[0].turn(KEY)
    shared.session.turn(AWS_KEY)
    shared.serve("--quiet", code=3)
    question = shared.do("allow", code=2)
    assert "GitHub" in question and "AWS" in question


def test_a_stop_behind_a_link_is_not_called_published(owner, relay, tmp_path):
    shared = Shared(owner, owner.chat("first"), relay)
    folder = relay.path / "refs" / "heads" / "share"
    folder.symlink_to(folder.rename(tmp_path / "elsewhere"))
    assert not owner.json("share", "stop", shared.id, code=3)["published"]


def test_the_consent_text_says_that_prompts_run_only_once_the_provider_changes(owner, relay):
    session = owner.chat("first").append(("model/selection", {"provider": "my-local-llm", "model": "small"}))
    consent = owner.run("share", "create", session.id, "--relay", relay, "--allow-fork", "--yes")
    assert "No viewer's prompt can run for now" in consent and "If that changes, viewers can run 20 turns" in consent
    assert "Viewers can run" not in consent and "quote any file" in consent


def test_a_warning_stays_when_another_share_that_it_mentions_is_served(owner, relay, computer):
    other = Shared(owner, owner.chat("other"), relay)
    held = Shared(owner, owner.chat(f"About {other.id[:8]}"), relay)
    held.admit(computer("ada"))
    held.session.turn(f"Use {KEY}")
    assert "not published in full" in held.serve(code=3)
    other.do("update", "--max-turns", 5)
    assert "not published in full" in owner.run("status", code=None)
    assert not any("published in full" in path.read_text() for path in owner.own.rglob("*.json"))
    held.do("stop")
    assert "not published in full" not in owner.run("status", code=None)
