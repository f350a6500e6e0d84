"""A large run is spread over processes. It gives the same result as a small one, and any of them can be killed."""

import os
import signal

import psutil
import pytest

from session_sync.engine.apply.receive import Receiver
from session_sync.engine.apply.send import Sender
from session_sync.system import workers
from tests.support.machines import running
from tests.support.secrets import KEY as SECRET
from tests.support.servers import wait_until

pytestmark = pytest.mark.skipif(not workers.can_use_workers(), reason="Workers need Linux and two cores.")
COUNT = workers.MANY + 4


@pytest.fixture
def forks(monkeypatch):
    """Has one entry for each process that a command forks."""
    started, fork = [], os.fork
    monkeypatch.setattr(os, "fork", lambda: started.append(1) or fork())
    return started


def fill(computer, count=COUNT):
    sessions = [computer.chat(f"needle {number}") for number in range(count)]
    computer.run("add", "--all", "--follow", "--no-sync")
    return sessions


def prompts_on(computer):
    return {session.id: session.prompts for session in computer.sessions()}


@pytest.mark.parametrize("over_https", [False, True])
def test_many_sessions_go_there_and_back(key, desktop, laptop, repository, https, forks, monkeypatch, over_https):
    monkeypatch.setattr("session_sync.repo.repository.VERY_MANY", workers.MANY)
    for each in (desktop, laptop) if over_https else ():
        each.environment |= https.environment()
        each.join(https.url(repository), key)
    sessions = fill(desktop)
    sessions[0].delegate("look"), sessions[1].turn("see", blocks=[sessions[1].attach(b"picture")])
    for each in (desktop, laptop):
        forks.clear()
        assert len(each.json("sync")["events"]) == COUNT and forks
    for session in sessions:
        laptop.session(session).turn("back")
    laptop.sync(), desktop.sync()
    assert prompts_on(desktop) == prompts_on(laptop) and all(each.prompts[-1] == "back" for each in sessions)
    assert desktop.run("logs", sessions[-1].id).out.count("pull") == 2
    tip = repository.tip
    assert "Up to date" in desktop.sync() and "Up to date" in laptop.sync() and repository.tip == tip


def test_a_small_run_starts_no_worker(desktop, laptop, forks):
    sessions = fill(desktop)
    desktop.sync(), laptop.sync(), desktop.run("search", "needle")
    forks.clear()
    sessions[0].turn("one more")
    desktop.sync(), laptop.sync(), desktop.run("search", "needle"), desktop.run("status")
    assert not forks


def test_one_sessions_problem_stays_its_own(desktop, laptop, repository):
    held, damaged, *_ = fill(desktop)
    held.turn(SECRET), damaged.path.write_bytes(b"junk" * 50)
    desktop.sync(code=3), laptop.sync(code=None)
    states = desktop.states()
    assert (states.pop(held.id), states.pop(damaged.id), set(states.values())) == ("held", "damaged", {"synced"})
    found = desktop.json("search", "needle")
    assert len(found["matches"]) == COUNT - 1 and list(found["unread"]) == [damaged.id] and not repository.holds(SECRET)


def test_a_large_push_that_loses_a_race_is_made_again(key, desktop, laptop, monkeypatch):
    sessions = fill(desktop)
    desktop.sync(), laptop.sync()
    for session in sessions:
        session.turn("again")
    other, run = laptop.chat("meanwhile"), Sender.run

    def send_and_be_overtaken(sender, before):
        run(sender, before)
        if sender.draft.id == sessions[0].id and other.id not in laptop.spawn("status", "--json", code=None).out:
            laptop.spawn("add", other.id)

    with monkeypatch.context() as patch:
        patch.setattr(Sender, "run", send_and_be_overtaken)
        desktop.sync()
    laptop.sync()
    assert prompts_on(desktop) == prompts_on(laptop) and desktop.session(other)


def test_a_killed_worker_is_reported_and_the_next_run_finishes(desktop, laptop, monkeypatch):
    victim, write = fill(desktop)[COUNT // 2], Receiver._write_log
    desktop.sync()

    def write_or_die(receiver, action, *others):
        if action.log == victim.id:
            os.kill(os.getpid(), signal.SIGKILL)
        return write(receiver, action, *others)

    with monkeypatch.context() as patch:
        patch.setattr(Receiver, "_write_log", write_or_die)
        assert laptop.json("sync", code=1)["error"]["code"] == "worker-killed"
    laptop.sync()
    assert prompts_on(laptop) == prompts_on(desktop)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_no_worker_outlives_its_run(desktop, laptop, how):
    fill(desktop, 300)
    desktop.sync()
    with running(laptop, "sync") as process:
        while not (any(laptop.home.glob("sessions/*/*")) and (children := psutil.Process(process.pid).children())):
            assert process.poll() is None
        process.send_signal(how)
        assert b"Traceback" not in process.communicate(timeout=30)[1]
    wait_until(lambda: not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in children))
    laptop.sync()
    assert prompts_on(laptop) == prompts_on(desktop)
