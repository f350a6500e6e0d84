"""What a release stored opens, whole."""

import subprocess
import sys

import pytest

from tests.released.make import unpack
from tests.support.harness import png
from tests.support.logs import attachment_path
from tests.support.machines import CHECKOUT, Computer
from tests.support.repository import Repository, need


def test_what_0_1_0_synced(tmp_path):
    need("git")
    desktop, laptop, _ = unpack("0.1.0", tmp_path)
    desktop.sync()
    assert [each["id"] for each in laptop.json("sync", code=3)["unsettled"]] == ["parted"]
    laptop.run("resolve", "parted")
    newcomer = Computer(tmp_path, "newcomer").join(tmp_path / "sessions.git")
    newcomer.sync()
    assert sorted(each.prompts for each in newcomer.sessions()) == [
        ["errand"],
        ["first", "look", "Delegate: errand"],
        ["parted", "desktop's"],
        ["parted", "laptop's"],
        ["unsent"],
    ]
    assert attachment_path(newcomer.home, png()).exists() and laptop.archived == {"session-archived"}
    desktop.archive("session-archived", False)
    assert "session-archived" in desktop.sync() and "session-removed" not in desktop.states()


def test_what_0_1_0_shared(tmp_path, monkeypatch):
    need("git")
    # The fixture's owner last served on the day that it was made.
    monkeypatch.setattr("session_sync.share.viewer.visit._OFFLINE_AFTER_MS", float("inf"))
    owner, _, ada = unpack("0.1.0", tmp_path)
    shown = ada.run("share", "read", "first")
    assert "Delegate: errand" in shown and "Your fork" in shown
    owner.session("session-whole").turn("after the upgrade")
    owner.run("share", "serve")
    assert "after the upgrade" in ada.run("share", "read", "first")
    owner.run("share", "stop", "first")
    assert ada.json("share", "status", code=1)["shares"][0]["state"] == "share-stopped"


def test_what_0_1_0_synced_can_be_encrypted(tmp_path):
    need("git")
    desktop, *_ = unpack("0.1.0", tmp_path)
    before = Repository(tmp_path / "sessions.git").files()
    key = desktop.json("encrypt", "--yes")["key"]
    assert Repository(tmp_path / "sessions.git", key=key).files() == before


def test_0_1_0_refuses_an_encrypted_branch_and_leaves_it_alone(computer, repository, tmp_path):
    release = subprocess.run([need("git"), "-C", CHECKOUT, "archive", "6089730", "session_sync"], capture_output=True)
    if release.returncode:
        pytest.skip("this checkout has no history")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=release.stdout, check=True)
    old, new = computer("old"), computer("new").join(repository)

    def run_old(*arguments):
        command = [sys.executable, "-m", "session_sync", *map(str, arguments)]
        return subprocess.run(command, cwd=tmp_path, env=old.environment, capture_output=True, text=True)

    assert "0.1.0" in run_old("--version").stdout and not run_old("init", repository).returncode
    session = old.chat("one")
    assert not run_old("add", session.id).returncode
    new.run("encrypt", "--yes")
    session.turn("two")
    tip = repository.tip
    for command in (["sync"], ["init"], ["cleanup", "--keep", 1], ["remove", session.id, "--purge", "--yes"]):
        finished = run_old(*command)
        assert finished.returncode == 1 and "Upgrade session-sync" in finished.stderr and repository.tip == tip
