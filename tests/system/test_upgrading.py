"""Machines and repositories that an earlier release has set up, with that release's own code."""

import itertools
import shutil

import pytest

from tests.support.crashes import just_before_the_push, killed_at
from tests.support.earlier import EarlierRelease
from tests.support.logs import FULL_ACCESS
from tests.support.plugin import check_format
from tests.support.repository import Repository
from tests.support.sealed import KEY


class InUse:
    """Two machines, of which the laptop has been offline."""

    def __init__(self, release, key, computer, repository):
        self.desktop, self.laptop = desktop, laptop = computer("desktop").register(), computer("laptop").register()
        self.repository, self.computer, repository.key = repository, computer, key
        for each in (desktop, laptop):
            each.environment |= {"SESSION_SYNC_KEY": key} if key else {}
            release.run(each, "init", repository, "--host", each.name)
        names = ["continued", "renamed", "removed", "archived", "dropped", "revived"]
        self.chats = chats = {name: desktop.chat(name) for name in names} | {"own": desktop.chat("own", id="own id")}
        release.run(desktop, "add", *(each.id for each in chats.values()))
        release.run(laptop, "sync")
        chats["renamed"].rename("A new title")
        for name in ("archived", "revived"):
            desktop.archive(chats[name])
        release.run(desktop, "remove", chats["removed"].id)
        release.run(laptop, "sync")
        laptop.session(chats["continued"]).turn("offline").rename("Renamed offline")
        laptop.archive(chats["revived"], False)
        release.run(laptop, "remove", chats["dropped"].id, "--no-sync")
        release.run(laptop, "add", laptop.chat("added offline").id, "--no-sync")

    def check(self):
        for each in (self.desktop, self.laptop, self.desktop):
            each.sync()
        newcomer = self.computer("newcomer").join(self.repository)
        newcomer.sync()
        assert {each.title: each.prompts for each in newcomer.sessions()} == {
            "Renamed offline": ["continued", "offline"],
            "A new title": ["renamed"],
            **{name: [name] for name in ("revived", "own", "added offline")},
        }
        assert self.desktop.archived == self.laptop.archived == {self.chats["archived"].id}
        if not self.repository.key:
            check_format(self.repository.files())


@pytest.fixture(params=[("0.1.0", None), ("0.2.0", None), ("0.2.0", KEY)], ids=["0.1.0", "0.2.0", "encrypted"])
def earlier(request, computer, repository, tmp_path):
    release = EarlierRelease(request.param[0], tmp_path)
    return release, InUse(release, request.param[1], computer, repository)


@pytest.mark.slow
def test_two_machines_upgrade_at_once_and_the_earlier_release_stops(earlier, computer, repository):
    release, used = earlier
    straggler = computer("straggler")
    straggler.environment |= {"SESSION_SYNC_KEY": repository.key} if repository.key else {}
    release.run(straggler, "init", repository)
    with just_before_the_push(used.laptop.sync):
        used.desktop.sync()
    used.check()
    tip = repository.tip
    for command in (["sync"], ["init"], ["cleanup", "--keep", 1]):
        assert "Upgrade session-sync" in release.run(straggler, *command, code=1).err
        release.run(used.desktop, *command, code=1)
    assert repository.tip == tip


def test_a_backup_from_before_the_upgrade_is_the_same_repository(earlier, repository):
    _, used = earlier
    restore = repository.backup()
    for each in (used.desktop, used.laptop):
        each.sync()
    restore()
    used.laptop.sync()
    used.check()


def test_a_machine_that_has_never_seen_the_id_follows_a_move(earlier, tmp_path):
    _, used = earlier
    used.repository = new = Repository(tmp_path / "new.git", key=used.repository.key)
    used.desktop.run("init", new, "--move")
    used.laptop.run("init", new)
    used.check()


def test_the_first_run_takes_no_stranger_for_the_old_repository(earlier, computer, repository, tmp_path):
    _, used = earlier
    computer("colleague").join(other := Repository(tmp_path / "other.git", key=repository.key)).share("theirs")
    shutil.rmtree(repository.path)
    shutil.copytree(other.path, repository.path)
    assert used.desktop.json("sync", code=1)["error"]["code"] == "other-repository"


def test_a_plain_backup_of_what_0_2_0_encrypted_gets_nothing(computer, repository, tmp_path):
    release, user = EarlierRelease("0.2.0", tmp_path), computer("user")
    release.run(user, "init", repository)
    release.run(user, "add", user.chat("one").id)
    backup = shutil.copytree(repository.path, tmp_path / "backup.git")
    release.run(user, "encrypt", "--yes")
    assert user.json("init", backup, code=1)["error"]["code"] == "encryption-undone"


@pytest.mark.slow
def test_an_upgrade_that_is_killed_loses_nothing(earlier, tmp_path, tmp_path_factory):
    _, used = earlier
    saved = shutil.copytree(tmp_path, tmp_path_factory.mktemp("saved") / "all", symlinks=True)
    for step in itertools.count(0, 4):
        was_killed = killed_at(step, used.laptop, "sync")
        used.check()
        if not was_killed:
            break
        shutil.rmtree(tmp_path)
        shutil.copytree(saved, tmp_path, symlinks=True)
    assert step > 30


def test_0_2_0s_rules_and_unread_warnings_are_kept(computer, repository, tmp_path):
    release, user = EarlierRelease("0.2.0", tmp_path), computer("user")
    release.run(user, "init", repository)
    first, private = user.chat("first"), user.chat("private")
    release.run(user, "remove", private.id)
    release.run(user, "add", "--all", "--follow")
    restore = repository.backup()
    first.turn("second")
    release.run(user, "sync")
    restore()
    release.run(user, "hook", "after")
    later = user.chat("later")
    assert "Sent again" in user.sync("--quiet") and repository.selected() == {first.id, later.id}


def test_full_access_that_0_1_0_imported_is_lowered(computer, repository, tmp_path):
    release, desktop, laptop = EarlierRelease("0.1.0", tmp_path), computer("desktop"), computer("laptop").register()
    for each in (desktop, laptop):
        release.run(each, "init", repository)
    session = desktop.chat("one", permissions=FULL_ACCESS)
    release.run(desktop, "add", session.id)
    release.run(laptop, "sync")
    assert any(b"danger" in line for line in laptop.session(session).lines())
    for each in (desktop, laptop):
        each.sync()
    assert not any(b"danger" in line for line in laptop.session(session).lines())
    assert session.last("sandbox/mode")["mode"] == "danger-full-access" and laptop.states() == {session.id: "synced"}
