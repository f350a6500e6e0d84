"""Each kind of command that a message prints is pasted into a real shell, and does what the message promised."""

import json
import os
import re
import shlex
import subprocess

import pytest

from tests.support.logs import line
from tests.support.machines import PROGRAM, Computer, Output
from tests.support.repository import Repository
from tests.support.secrets import KEY
from tests.support.shares import Shared

AWKWARD = """it's "my" $HOME 项目"""


@pytest.fixture(params=["en_US.UTF-8", "zh_CN.UTF-8"])
def computer(request, tmp_path):
    """Makes computers that have this locale, and a project folder whose name needs quoting."""

    def make(name):
        made = Computer(tmp_path, name)
        made.project = made.project.rename(made.project.with_name(AWKWARD))
        made.environment["LANG"] = request.param
        return made

    return make


def printed(output, words):
    """Return the first printed command that has these words. A command runs to the end of its line."""
    commands = re.findall(r"(?m)(?:: +|： *|^ +)(session-sync .*)$", output.text)
    matching = [command for command in commands if words in command]
    assert matching, output.text
    return matching[0]


def paste(computer, output, words, *, code=0, cwd=None, **placeholders):
    """Run a printed command in a shell. Only its upper-case placeholders are filled in, and questions get a yes."""
    command = printed(output, words)
    for name, value in placeholders.items():
        assert name.replace("_", "-") in command
        command = command.replace(name.replace("_", "-"), shlex.quote(str(value)))
    environment = computer.environment | {"PATH": os.path.dirname(PROGRAM) + os.pathsep + os.environ["PATH"]}
    ours, theirs = os.openpty()
    with open(ours, "wb", 0) as keyboard, open(theirs, "rb") as terminal:
        keyboard.write(b"y\n")
        finished = subprocess.run(
            ["/bin/sh", "-c", command],
            env=environment,
            cwd=cwd or computer.root,
            stdin=terminal,
            capture_output=True,
            encoding="utf-8",
            timeout=60,
        )
    result = Output(finished.returncode, finished.stdout, finished.stderr)
    assert result.code == code, f"{command}\n{result.text}"
    return result


@pytest.fixture
def dashed(desktop, laptop):
    """The desktop's copy of a session that both machines have, and whose id looks like an option."""
    session = desktop.share("first", id="-night")
    laptop.sync()
    desktop.sync()
    return session


def test_first_steps(computer, repository):
    user = computer("user")
    session = user.chat("a needle", id="-night")
    set_up = paste(user, user.sync(code=1), "init", REMOTE=repository)
    assert "needle" in paste(user, set_up, "list")
    paste(user, user.run("status", "needle", code=1), "add")
    assert repository.selected() == {session.id}
    assert "a needle" in paste(user, user.run("search", "needle"), "show")
    assert "--limit" in paste(user, user.run("list", "--limt", code=2), "--help")


def test_a_conflict(dashed, desktop, laptop):
    for each in (desktop, laptop):
        each.session(dashed).turn(each.name)
        shown = each.sync(code=None)
    paste(laptop, shown, "resolve")
    assert sorted(each.prompts[-1] for each in laptop.sessions()) == ["desktop", "laptop"]
    laptop.sync()


def test_a_held_secret_is_looked_at_and_allowed(dashed, desktop, laptop, repository):
    dashed.turn(KEY)
    desktop.sync(code=3)
    explained = paste(desktop, laptop.sync(code=None), "status", code=3)
    paste(desktop, explained, "allow")
    assert repository.prompts(dashed) == ["first", KEY]


def test_a_held_session_is_removed(dashed, desktop, repository):
    dashed.turn(KEY)
    paste(desktop, desktop.sync(code=3), "remove")
    assert repository.selected() == set() and not repository.holds(KEY)


def test_a_pending_workspace(computer, desktop, repository):
    session, new = desktop.share("one"), computer("new")
    new.run("init", repository)
    (folder := new.root / "another name").mkdir()
    paste(new, new.sync(), "workspace add", cwd=folder)
    assert new.session(session).header["cwd"] == str(folder)


def test_a_scan_for_workspaces(computer, desktop, repository):
    session, new = desktop.share("one"), computer("new")
    (new.root / "old" / AWKWARD).mkdir(parents=True)
    found = paste(new, new.run("init", repository), "workspace scan", FOLDER=new.root)
    paste(new, found, "workspace add")
    new.sync()
    assert new.session(session).prompts == ["one"]


def test_a_missing_folder(dashed, laptop):
    renamed = laptop.project.rename(laptop.root / f"{AWKWARD} 2")
    paste(laptop, laptop.sync(), "workspace move", NEW_FOLDER=renamed)
    assert laptop.session(dashed).header["cwd"] == str(renamed)


def test_a_rewritten_log(dashed, desktop, laptop):
    header, *rows = dashed.lines()
    edited = b"".join(line(json.loads(row.replace(b"You are an agent.", b"Edited."))) for row in rows)
    dashed.path.unlink()
    dashed.path.write_bytes(dashed.frame(header + b"\n") + dashed.frame(edited))
    paste(desktop, desktop.sync(code=3), "--keep mine")
    paste(laptop, laptop.sync(code=3), "--keep theirs")
    assert b"Edited." in b"".join(laptop.session(dashed).lines())


def test_a_damaged_log(dashed, laptop):
    path = laptop.session(dashed).path
    data = path.read_bytes()
    path.write_bytes(data[:150] + bytes(30) + data[180:])
    paste(laptop, laptop.sync(code=3), "resolve")
    assert laptop.session(dashed).prompts == ["first"]


def test_an_open_session(dashed, desktop, laptop):
    dashed.turn("second")
    desktop.sync()
    with laptop.session(dashed).locked():
        blocked = laptop.sync(code=3)
    paste(laptop, blocked, "session-sync sync")
    assert laptop.session(dashed).prompts == ["first", "second"]


def test_an_unknown_event(dashed, desktop, laptop):
    dashed.turn("second", events=[("team/mode", {}), ("team/size", {})])
    desktop.sync()
    paste(laptop, laptop.sync(code=3), "extra_event_types")
    laptop.sync()
    assert laptop.session(dashed).prompts == ["first", "second"]


def test_a_refused_push(computer, repository, sshd):
    user = computer("user")
    user.environment |= sshd.environment()
    session = user.join(sshd.url(repository)).share("first", id="-night").turn("refused")
    repository.hook("while read old new ref; do git diff --name-only $old $new | grep -q night && exit 1; done; exit 0")
    held = user.sync(code=3)
    repository.hook("exit 0")
    paste(user, held, "--only")
    assert repository.prompts(session) == ["first", "refused"]


def test_switched_off(desktop, repository):
    session = desktop.share("one").turn("two")
    desktop.run("config", "set", "enabled", "false")
    paste(desktop, desktop.sync(), "enabled")
    desktop.sync()
    assert repository.prompts(session) == ["one", "two"]


@pytest.mark.parametrize("everywhere", [False, True])
def test_a_follow_rule(desktop, repository, everywhere):
    first = desktop.chat("one")
    followed = desktop.run("add", *(["--all"] if everywhere else ["--workspace", desktop.project]), "--follow")
    paste(desktop, followed, "unfollow")
    desktop.chat("two")
    desktop.sync()
    assert repository.selected() == {first.id}


def test_a_subagents_parent(desktop, repository):
    parent = desktop.chat("one", id="-night")
    paste(desktop, desktop.run("add", parent.delegate("errand").id, code=1), "add")
    assert repository.selected() == {parent.id}


def test_encrypting(desktop, repository):
    desktop.share("a needle")
    encrypted = paste(desktop, desktop.run("key", "show", code=1), "encrypt")
    assert not repository.holds("a needle")
    assert desktop.json("key", "show")["key"] in paste(desktop, encrypted, "key show")


def test_a_share_from_the_link_to_its_end(computer, owner, relay, repository):
    ada, session = computer("ada"), owner.join(repository).share("a needle", id="-night")
    created = owner.run("share", "create", "--relay", relay, "--yes", "--", session.id)
    asked = paste(ada, created, "share join", THEIR_NAME="Ada O'Neil")
    paste(owner, owner.run("share", "serve", code=None), "share approve")
    assert "a needle" in paste(ada, asked, "share read")
    session.turn(f"Use {KEY}")
    held = owner.run("share", "serve", code=3)
    paste(owner, held, "share allow")
    assert "Use " in paste(ada, asked, "share read")
    paste(owner, owner.run("uninstall", "--yes", code=1), "share stop")
    assert owner.json("status", code=None)["sharing"]["shares"] == []


def test_a_join_request_that_a_sync_reports(computer, desktop, relay):
    shared, ada = Shared(desktop, desktop.share("one"), relay), computer("ada")
    shared.join(ada)
    paste(desktop, desktop.sync(code=None), "share approve")
    assert shared.state(ada) == "admitted"


def test_a_relay_that_is_gone(owner, tmp_path):
    relay = Repository(tmp_path / "my relay.git")
    shared = Shared(owner, owner.chat("one"), relay)
    relay.path.rename(tmp_path / "gone")
    paste(owner, shared.do("stop", code=None), "share forget")
    assert not shared.authority.exists()


def test_a_share_file(computer, owner):
    ada, file = computer("ada"), owner.root / f"{AWKWARD}.share"
    exported = owner.run("share", "export", owner.chat("a needle").id, file, "--yes")
    file.rename(ada.root / file.name)
    assert "a needle" in paste(ada, exported, "share read")
