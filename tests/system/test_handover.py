"""Switching computers with no command typed: real harnesses, with the companion."""

import json
import os
import time

import pytest

from session_sync.system.locks import locked
from tests.support.harness import converse, harness, resume
from tests.support.machines import at_a_terminal
from tests.support.secrets import KEY
from tests.support.servers import wait_until
from tests.support.web import WebHost

pytestmark = pytest.mark.slow


@pytest.fixture
def session(desktop, laptop, model):
    made = desktop.register().session(converse(desktop, model, "first"))
    desktop.run("add", made.id)
    laptop.register().sync()
    for each in (desktop, laptop):
        each.run("companion", "install")
    return made


def runs(computer):
    return len(computer.json("logs", "--limit", 999)["runs"])


def configure(computer, **changes):
    file = computer.home / "session-sync-companion" / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_two_hosts_hand_a_session_back_and_forth(session, desktop, laptop, repository, model):
    """PAUSE=3 waits that many seconds after each turn, and not for the repository."""
    said = ["first"]
    with WebHost(desktop, model) as one, WebHost(laptop, model) as other:
        for number, host in enumerate([one.with_companion(), other.with_companion()] * 25):
            host.turn(session, text := f"turn {number}.")
            assert said[-1] in model.wait_for(text, session.id).text()
            said.append(text)
            pause = float(os.environ.get("PAUSE", 0))
            time.sleep(pause) if pause else wait_until(lambda: repository.prompts(session) == said)
    assert repository.prompts(session) == laptop.session(session).prompts == said
    assert not any(path.startswith("conflicts/") for path in repository.files())


def test_a_turn_is_sent_though_the_host_is_killed_and_another_run_is_at_work(
    session, desktop, laptop, repository, model
):
    with WebHost(laptop, model) as host:
        host.with_companion().turn(session, "second")
        wait_until(lambda: repository.prompts(session)[-1] == "second")
        with locked(laptop.own / "run.lock", wait=10):
            host.turn(session, "third")
            time.sleep(0.3)
            host.kill()
    wait_until(lambda: repository.prompts(session)[-1] == "third")
    assert "third" in resume(desktop, model, session.id, "fourth").text()
    wait_until(lambda: repository.prompts(session) == ["first", "second", "third", "fourth"])


def test_offline_nobody_waits_and_nothing_is_lost(session, desktop, laptop, repository, model, https):
    laptop.environment |= https.environment()
    laptop.run("init", https.url(repository))
    laptop.run("companion", "install")
    with WebHost(laptop, model) as host:
        https.failures_to_come = 999
        host.with_companion().turn(session, "on the train")
        wait_until(lambda: json.loads((laptop.own / "health.json").read_text())["is_offline"])
        https.stalls = True
        host.turn(session, "in a tunnel")
        assert host.page()["unchecked"] == [session.id] and repository.prompts(session) == ["first"]
        https.stalls, https.failures_to_come = False, 0
        wait_until(lambda: host.page("focus")["unchecked"] == [] and len(repository.prompts(session)) == 3)
    assert "in a tunnel" in resume(desktop, model, session.id, "at home").text()


def test_a_prompt_is_refused_once_while_newer_turns_cannot_come(session, desktop, laptop, model):
    session.turn(KEY)
    desktop.sync(code=3)
    assert "desktop holds newer turns back" in laptop.sync().text + laptop.run("status").text
    with WebHost(laptop, model) as host:
        with pytest.raises(AssertionError, match="session-sync/behind"):
            host.with_companion().prompt(session.id, "refused")
        host.turn(session, "meant")
    assert laptop.session(session).prompts == ["first", "meant"]


def test_other_sessions_start_no_process(session, laptop, model):
    other, before = converse(laptop, model, "private"), runs(laptop)
    with WebHost(laptop, model) as host:
        host.with_companion().turn(laptop.session(other), "more")
        host.page("typing", other)
        time.sleep(1)
    assert runs(laptop) == before


def test_renames_and_compaction_travel_between_running_hosts(session, desktop, laptop, repository, model):
    with WebHost(desktop, model) as one, WebHost(laptop, model) as other:
        other.with_companion().turn(session, "long " * 3000)
        wait_until(lambda: len(repository.prompts(session)) == 2)
        one.with_companion().call("session/rename", sessionId=session.id, title="Renamed")
        wait_until(lambda: b"Renamed" in repository.files()["sync.json"])
        other.sync_now()
        assert other.titles() == {session.id: "Renamed"}
        model.script("The summary")
        one.command(session.id, "/compact")
        wait_until(lambda: b"command/done" in repository.files()[repository.path_of(session)])
        other.turn(session, "after it")
        request = model.wait_for("after it", session.id).text()
        assert "The summary" in request and not (laptop.own / "displaced").exists()


def test_plan_mode_does_not_keep_newer_turns_out(session, desktop, laptop, model):
    with WebHost(laptop, model) as host:
        host.with_companion().command(session.id, "/plan")
        session.turn("second")
        desktop.sync(code=None)
        laptop.sync()
        assert laptop.session(session).prompts == ["first", "second"] and not (laptop.own / "displaced").exists()
        assert laptop.session(session).last("plan/mode")["active"]


def test_a_missing_program_or_seam_stops_nothing(session, laptop, model):
    module = laptop.home / "session-sync-companion" / "handover.mjs"
    module.write_text(module.read_text().replace("'dispatchRpc'", "'renamedInALaterRelease'"))
    configure(laptop, program=[str(laptop.root / "gone")])
    with WebHost(laptop, model) as host:
        host.with_companion().turn(session, "second")
        laptop.run("companion", "install")
        unsupported = "does not support these features of the companion: checking before a prompt"
        wait_until(lambda: unsupported in laptop.run("doctor", code=None))


def test_the_advice_for_a_session_that_a_script_holds(session, desktop, laptop, model):
    with harness(laptop, model) as dsh:
        dsh.resume_session(session.id)
        session.turn("second")
        desktop.sync()
        output = laptop.sync(code=3)
    assert "Close it there" in output and "dsh web" not in output


def test_an_older_companion_is_replaced_by_itself(synced, desktop):
    desktop.run("companion", "install")
    for path in (desktop.home / "session-sync-companion").iterdir():
        path.write_text("// of 0.1") if path.name == "companion.mjs" else path.unlink()
    synced.turn("third")
    desktop.sync()
    assert desktop.json("companion", "status")["current"]


def test_what_a_hook_found_is_still_said_once(synced, desktop, laptop):
    desktop.run("remove", synced.id)
    laptop.session(synced).turn("unsent")
    laptop.run("hook", "before")
    assert "no longer syncs" in laptop.sync("--quiet") and laptop.sync("--quiet").text == ""


def test_init_offers_the_companion_at_a_terminal(computer, repository):
    user = computer("user")
    assert "schedule install" in at_a_terminal(user, "init", str(repository), typed=b"\nn\n")
    assert user.json("companion", "status")["installed"] and not (user.own / "timer.json").exists()
