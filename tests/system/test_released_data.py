"""What a release stored opens, whole."""

from tests.released.make import unpack
from tests.support.harness import png
from tests.support.logs import attachment_path
from tests.support.machines import Computer
from tests.support.repository import need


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


def test_what_0_1_0_shared(tmp_path):
    need("git")
    owner, _, ada = unpack("0.1.0", tmp_path)
    shown = ada.run("share", "read", "first")
    assert "Delegate: errand" in shown and "Your fork" in shown
    owner.session("session-whole").turn("after the upgrade")
    owner.run("share", "serve")
    assert "after the upgrade" in ada.run("share", "read", "first")
    owner.run("share", "stop", "first")
    assert ada.json("share", "status", code=1)["shares"][0]["state"] == "share-stopped"
