"""What a release stored opens, whole."""

from tests.released.make import unpack
from tests.support.earlier import EarlierRelease
from tests.support.harness import png
from tests.support.logs import attachment_path
from tests.support.machines import Computer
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
    monkeypatch.setattr("session_sync.share.viewer.connection._OFFLINE_AFTER_MS", float("inf"))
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
    after = Repository(tmp_path / "sessions.git", key=key).files()
    kept = [path for path in before if path.endswith((".jsonl", "records.json")) or "attachments" in path]
    assert len(kept) > 5 and all(after[path] == before[path] for path in kept)


def test_0_1_0_refuses_an_encrypted_branch_and_leaves_it_alone(computer, repository, tmp_path):
    release = EarlierRelease("0.1.0", tmp_path)
    old, new = computer("old"), computer("new")
    assert "0.1.0" in release.run(old, "--version")
    release.run(old, "init", repository)
    session = old.chat("one")
    release.run(old, "add", session.id)
    new.join(repository).run("encrypt", "--yes")
    session.turn("two")
    tip = repository.tip
    for command in (["sync"], ["init"], ["cleanup", "--keep", 1], ["remove", session.id, "--purge", "--yes"]):
        assert "Upgrade session-sync" in release.run(old, *command, code=1).err and repository.tip == tip
