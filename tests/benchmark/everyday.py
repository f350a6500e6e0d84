"""Suites for what is not a sync: reading, searching, the companion and shares."""

import os
import random
import statistics
import time
from collections import defaultdict

from tests.benchmark.data import fill, source_turn
from tests.benchmark.syncing import MB, TURNS, Pair, size_of
from tests.support.fake_model import FakeModel
from tests.support.harness import converse
from tests.support.machines import PROGRAM, Computer, read_until, running
from tests.support.repository import Repository
from tests.support.servers import HttpServer
from tests.support.shares import Shared
from tests.support.web import WebHost


def browse(watch, root):
    """Commands that only read, with 1,000 selected sessions of 200 KB."""
    pair = Pair(root, 1000, 200_000)
    pair.start_over()
    user, [long] = pair.desktop, fill(pair.desktop, 1, 10 * MB)
    user.sync()
    completing = Computer(root, "desktop")
    completing.environment |= {"_SESSION_SYNC_COMPLETE": "complete_bash", "COMP_WORDS": "x st", "COMP_CWORD": "1"}
    watch.reset()
    for _ in range(TURNS):
        for command in ("status", "list", "list part", "pending", "logs", "--help"):
            watch.time(command.replace("part", "TEXT"), user, *command.split())
        watch.time("completion", completing)
        watch.time("show, 10 MB", user, "show", long.id)
        watch.time("show --html, 10 MB", user, "show", long.id, "--html", root / "page.html")
    return {"time": watch.results()}


def search(watch, root):
    """1,000 sessions of 1 MB, beside `rg -z` on the same files. Nothing matches."""
    user, columns = Computer(root, "desktop"), {"seconds": {}, "against rg -z": {}}
    fill(user, 1000, MB)
    peer = ["sh", "-c", 'rg -z -i -l absentword "$0"; test $? = 1', user.home / "sessions"]
    for options in ([], ["--tools"]):
        for label in ("first", "repeated"):
            theirs = watch.seconds(peer, dict(os.environ))
            ours = watch.seconds([PROGRAM, "search", "absentword", *options], user.environment)
            columns["seconds"][name := " ".join([label, *options])] = f"{ours:.2f}"
            columns["against rg -z"][name] = f"{ours / theirs:.2f}"
    columns["seconds"]["cache against logs"] = ""
    columns["against rg -z"]["cache against logs"] = f"{size_of(user.own / 'cache') / size_of(user.home):.2f}"
    return columns


def handover(watch, root):
    """A real web host with the companion, over a folder, with 100 sessions of 1 MB."""
    pair = Pair(root, 100, MB)
    pair.start_over()
    user, waits = pair.desktop.register(), defaultdict(list)
    with FakeModel() as model:
        picked, other = (user.session(converse(user, model, "first")) for _ in range(2))
        user.run("add", picked.id)
        user.run("companion", "install")
        with WebHost(user, model) as host:
            for number in range(TURNS + 1):
                for name, session in (("other", other), ("typed", picked), ("picked", picked)):
                    tip = pair.repository.tip
                    host.with_companion()
                    if name == "typed":
                        host.page("typing", session.id)
                        time.sleep(3)
                    started = time.time()
                    host.prompt(session.id, f"turn {number}")
                    waits[name].append(time.time() - started)
                    time.sleep(1.5)
                ended = next(row["time"] for row in reversed(picked.rows) if row["type"] == "turn/end") / 1000
                assert pair.repository.tip != tip
                waits["push"].append((pair.repository.path / "refs/heads/main").stat().st_mtime - ended)
    middle = {name: statistics.median(values[1:]) for name, values in waits.items()}
    return {
        "time": {
            "from a turn's end to the repository": f"{middle['push']:.2f} s",
            "added to a prompt by a check that finds nothing": f"{middle['picked'] - middle['other']:.2f} s",
            "added to a prompt that took 3 s to type": f"{middle['typed'] - middle['other']:.2f} s",
        }
    }


def share(watch, root):
    """Three shares on one relay; one is of a 50 MB session."""
    root.mkdir()
    server, columns = HttpServer(root), {}
    for name in ("folder", "HTTPS"):
        owner, viewer, relay = (
            Computer(root / name, "owner"),
            Computer(root / name, "viewer"),
            Repository(root / f"{name}.git"),
        )
        for computer in (owner, viewer):
            computer.environment |= server.relay_environment()
        sessions, address = (
            [*fill(owner, 1, 50 * MB), *fill(owner, 2, MB)],
            server.url(relay) if name == "HTTPS" else relay,
        )
        shared, *_ = [Shared(owner, session, address, "--allow-fork", "--open") for session in sessions]
        shared.join(viewer)
        watch.reset()
        watch.time("first publish", owner, "share", "serve")
        watch.time("first fetch", viewer, "share", "read", shared.id, "--last", 1)
        for number in range(TURNS):
            source_turn(sessions[0], random.Random(number))
            watch.time("publish one turn", owner, "share", "serve")
            watch.time("fetch and show one turn", viewer, "share", "read", shared.id, "--last", 1)
        owner.run("init", root / name / "sessions.git", "--create")
        for _ in range(TURNS):
            for _ in range(2):
                owner.sync()
            server.meter.reset()
            watch.time("idle `sync`", owner, "sync")
        columns[name] = watch.results() | {"idle: connections": str(server.meter.connections)}
    server.close()
    return columns


def live(watch, root):
    """Both sides watch a folder relay, and have been idle long enough to back off. The model answers at once."""
    owner, viewer, waits = Computer(root, "owner"), Computer(root, "viewer"), defaultdict(list)
    with FakeModel() as model:
        owner.environment |= {"DEEPSEEK_BASE_URL": model.url, "DEEPSEEK_API_KEY": "fake"}
        session = owner.session(converse(owner, model, "first"))
        shared = Shared(owner, session, Repository(root / "relay.git"), "--allow-fork")
        shared.admit(viewer)
        with (
            running(owner, "share", "serve", "--watch"),
            running(viewer, "share", "read", shared.id, "--follow") as screen,
        ):
            for number in range(3):
                time.sleep(8 + number * 0.7)
                session.turn(f"news {number}")
                started = time.time()
                read_until(screen, f"news {number}")
                waits["from a turn's end to the viewer's screen"].append(time.time() - started)
                time.sleep(8)
                started = time.time()
                viewer.spawn("share", "ask", shared.id, "Why?", "--wait")
                waits["from `share ask` to its answer"].append(time.time() - started)
    return {"the longest of three": {label: f"{max(each):.1f} s" for label, each in waits.items()}}
