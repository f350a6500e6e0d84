"""Kills, races and endurance."""

import itertools
import os
import subprocess
import sys

import pytest

from tests.support.crashes import killed_at
from tests.support.harness import ask, harness, png
from tests.support.logs import attachment_path
from tests.support.machines import Computer
from tests.support.repository import Repository
from tests.support.sealed import KEY
from tests.support.servers import HttpServer

STRIDE = int(os.environ.get("KILL_STRIDE", 9))
COMMANDS = {"push": ["sync"], "pull": ["sync"], "resolve": ["resolve", "first"]}


def prepare(root, scenario, server, key=None):
    """Two machines with a session, its subagent and an image. The laptop is about to act."""
    root.mkdir()
    repository = Repository(root / "sessions.git", key=key)
    desktop, laptop = Computer(root, "desktop"), Computer(root, "laptop")
    laptop.environment |= server.environment() if server else {}
    desktop.join(repository)
    laptop.join(server.url(repository) if server else repository, key).register()
    session = desktop.share("first")
    laptop.sync()
    worker = laptop.session(session) if scenario != "pull" else session
    worker.turn("look", blocks=[worker.attach(png())]).delegate("errand")
    if scenario == "resolve":
        session.turn("the other line")
    desktop.sync()
    if scenario == "resolve":
        laptop.sync(code=3)
    return repository, desktop, laptop, session


@pytest.mark.parametrize(
    ("transport", "key"),
    [("path", None), ("http", None), ("path", KEY), ("http", KEY)],
    ids=["path", "http", "encrypted path", "encrypted http"],
)
@pytest.mark.parametrize("scenario", COMMANDS)
@pytest.mark.slow
def test_a_kill_at_any_step_loses_nothing(tmp_path, model, scenario, transport, key):
    server = HttpServer(tmp_path, tls=False) if transport == "http" else None
    worked = ["first", "look", "Delegate: errand"]
    expected = [worked, *([["first", "the other line"]] if scenario == "resolve" else [])]
    survivors = []
    for step in itertools.count(((transport == "http") + 2 * bool(key)) % STRIDE, STRIDE):
        repository, desktop, laptop, session = prepare(tmp_path / str(step), scenario, server, key)
        if not killed_at(step, laptop, *COMMANDS[scenario]):
            break
        assert all(each.prompts in [*expected, ["first"], ["errand"]] for each in laptop.sessions())
        assert scenario == "pull" or worked in [each.prompts for each in laptop.sessions()]
        if laptop.sync(code=None).code == 3 and scenario == "resolve":
            laptop.run("resolve", session.id)
        desktop.sync()
        for each in (desktop, laptop):
            found = sorted((each.session(id) for id in each.states()), key=lambda session: session.prompts)
            assert [session.prompts for session in found] == expected, f"killed at step {step}"
            assert sum("origin" not in session.header for session in each.sessions()) == len(expected)
            assert each.session(found[0].last("subagent/catalog")["childId"]).prompts == ["errand"]
            assert set(each.states().values()) == {"synced"} and attachment_path(each.home, png()).exists()
        assert not any(path.startswith("conflicts/") for path in repository.files())
        repository.fsck()
        survivors.append(laptop)
    assert step > 20
    laptop = survivors[len(survivors) // 2]
    with harness(laptop, model) as dsh:
        for id in laptop.states():
            assert "first" in ask(dsh, model, id, "Still whole?").text()
    if server:
        server.close()


@pytest.mark.slow
def test_a_purge_that_is_killed_is_finished_by_the_next_sync(tmp_path):
    for step in itertools.count(0, STRIDE):
        repository, _, laptop, session = prepare(tmp_path / str(step), "push", None)
        laptop.run("remove", session.id, "--purge", "--yes", "--no-sync")
        if not killed_at(step, laptop, "sync"):
            break
        laptop.sync()
        assert not repository.holds("You are an agent"), f"killed at step {step}"
        repository.fsck()
    assert step > 20


@pytest.mark.parametrize("transport", ["path", "https"])
@pytest.mark.slow
def test_eight_racing_processes_lose_nothing(key, computer, repository, request, transport):
    racers = [computer(f"racer{number}") for number in range(8)]
    server = request.getfixturevalue("https") if transport == "https" else None
    for racer in racers:
        racer.environment |= server.environment() if server else {}
        racer.join(server.url(repository) if server else repository, key)
    sessions = [racer.chat() for racer in racers]
    for round in ("one", "two"):
        for session in sessions:
            session.turn(round)
        for process in [racer.start("add", session.id) for racer, session in zip(racers, sessions, strict=True)]:
            assert process.communicate()[1] == b"" and process.returncode == 0
    for racer in racers:
        racer.sync()
        assert [racer.session(session).prompts for session in sessions] == [["one", "two"]] * 8
    repository.fsck()


@pytest.mark.slow
def test_many_pushes_to_a_path_use_no_more_descriptors_or_reads(desktop, repository):
    """PUSHES=2000 makes this the full endurance run."""
    script = f"""
import resource, sys
from tests.support.machines import Computer
resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
desktop = Computer({str(desktop.root.parent)!r}, "desktop")
session = desktop.share("0")
opened = []
sys.addaudithook(lambda event, _: event in ("open", "os.listdir", "os.scandir") and opened.append(1))
costs = []
for number in range(1, {int(os.environ.get("PUSHES", 150))}):
    session.turn(str(number))
    opened.clear()
    desktop.sync()
    costs.append(len(opened))
# Now and then a run packs old versions, and from then on each opens that pack.
assert min(costs[-10:]) <= costs[5] * 1.1, costs
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert (
        len(repository.prompts(desktop.sessions()[0])) == repository.commits - 1 == int(os.environ.get("PUSHES", 150))
    )
    repository.fsck()
