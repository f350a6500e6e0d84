"""The real Windows harness."""

import pytest

from session_sync.system.locks import harness_lock
from tests.support.harness import NOTICE, ask, converse, harness, resume
from tests.support.servers import wait_until
from tests.support.web import WebHost


def test_a_round_trip_that_meets_the_harnesss_lock(computer, repository, model):
    desktop, laptop = (computer(name).join(repository) for name in ("Ä İ Σ ß 张三", "laptop"))
    session = desktop.session(converse(desktop, model, "first"))
    desktop.run("add", session.id)
    laptop.sync()
    assert NOTICE in resume(laptop, model, session.id, "second").text()
    laptop.sync()
    with harness(desktop, model) as dsh:
        dsh.resume_session(session.id)
        before = session.path.read_bytes()
        assert "has it open" in desktop.sync(code=3) and session.path.read_bytes() == before
    desktop.sync()
    with harness(desktop, model) as dsh:
        with (
            harness_lock(session.path.with_name("session.lock")),
            pytest.raises(Exception, match="already owned"),
        ):
            dsh.resume_session(session.id)
        assert "second" in ask(dsh, model, session.id, "third").text()


def test_the_companion_hands_a_session_over(key, desktop, laptop, repository, model):
    session = desktop.register().session(converse(desktop, model, "first"))
    desktop.run("add", session.id)
    laptop.register().sync()
    laptop.run("companion", "install")
    with WebHost(laptop, model) as host:
        host.with_companion().turn(session, "second")
        wait_until(lambda: repository.prompts(session)[-1] == "second", 60)
        desktop.sync()
        session.turn("third")
        desktop.sync()
        # Wine can take longer to start a check than a prompt waits for one.
        host.sync_now()
        host.turn(session, "fourth")
        assert "third" in model.wait_for("fourth", session.id).text()
        wait_until(lambda: repository.prompts(session) == ["first", "second", "third", "fourth"], 60)
        assert "Loaded by the running" in laptop.run("doctor", code=None)


def test_a_running_host_is_found_and_its_workspace_list_left_alone(desktop, laptop, model):
    session = desktop.share("first")
    with WebHost(laptop.register(), model):
        assert "host-running" in [each["code"] for each in laptop.json("sync")["warnings"]]
    laptop.sync()
    assert session.id in str(laptop.registry)
