"""A share's end, its revocations and its folder outlast caches, outages, copies of the machine and moves."""

import functools
import json
import os
import shutil
from contextlib import nullcontext
from unittest import mock

import pytest

from session_sync.share.wire.messages import ShareHeader
from tests.support.crashes import just_before_the_push
from tests.support.fake_model import call
from tests.support.machines import read_until, running
from tests.support.secrets import KEY
from tests.support.servers import wait_until
from tests.support.shares import Shared, all_that_opens
from tests.support.web import WebHost


def copy_of(owner, computer):
    copy = computer("copy")
    for old, new in ((owner.own, copy.own), (owner.home, copy.home)):
        shutil.copytree(old, new, dirs_exist_ok=True)
    return copy


@pytest.mark.parametrize("decision", [["stop"], ["revoke", "ada"]])
@pytest.mark.parametrize("is_switched_off", [False, True])
def test_the_exit_code_is_3_until_the_relay_knows(desktop, relay, computer, decision, is_switched_off):
    shared = Shared(desktop, desktop.chat("first"), relay)
    ada = shared.admit(computer("ada"))
    away = shutil.move(relay.path, desktop.root / "away")
    for _ in range(2):
        assert "has not been updated yet" in shared.do(*decision, code=3)
    shutil.rmtree(desktop.own / "cache")
    assert "has not been updated yet" in desktop.sync() and "has not been updated yet" in desktop.run(
        "status", "--check", code=3
    )
    shutil.move(away, relay.path)
    desktop.run("config", "set", "enabled", not (is_switched_off and decision == ["stop"]))
    desktop.sync()
    assert shared.state(ada) != "admitted" and "has not been updated yet" not in desktop.run("status")


def test_the_companion_tries_again(desktop, relay, computer, model):
    shared = Shared(desktop, desktop.chat("first"), relay)
    ada = shared.admit(computer("ada"))
    desktop.run("companion", "install")
    away = shutil.move(relay.path, desktop.root / "away")
    shared.do("stop", code=3)
    with WebHost(desktop, model):
        shutil.move(away, relay.path)
        wait_until(lambda: shared.standing(ada)["state"] == "share-stopped")


def test_an_ended_share_needs_neither_its_cache_nor_its_relay(owner, relay):
    shared = Shared(owner, owner.chat("first"), relay)
    shared.do("stop")
    for folder in (relay.path, owner.own / "cache"):
        shutil.rmtree(folder)
    shared.serve()


def test_a_share_whose_relay_is_gone_can_be_forgotten(owner, relay):
    shared = Shared(owner, owner.chat("first"), relay)
    shutil.rmtree(relay.path)
    assert f"share forget {shared.id[:8]}" in shared.do("stop", code=3)
    assert "The relay is not updated" in shared.do("forget", code=2)
    shared.do("forget", "--yes")
    assert owner.json("share", "list")["shares"] == [] and shared.serve() and owner.run("uninstall", "--yes")


def test_a_stop_on_a_copy_of_the_machine_holds(owner, relay, computer):
    shared = Shared(owner, owner.chat("first"), relay)
    ada = shared.admit(computer("ada"))
    copy_of(owner, computer).run("share", "stop", shared.id)
    assert "was stopped elsewhere" in shared.serve(code=3) and shared.serve()
    assert shared.state(ada) == "share-stopped" == owner.json("share", "list")["shares"][0]["state"]


@pytest.mark.parametrize("when", ["before", "meanwhile", "after an upgrade"])
def test_a_revocation_on_a_copy_of_the_machine_holds(owner, relay, computer, when):
    share_header = (
        (lambda serial, expiry, **_: ShareHeader(serial, expiry)) if when == "after an upgrade" else ShareHeader
    )
    with mock.patch("session_sync.share.owner.publisher.ShareHeader", share_header):
        shared = Shared(owner, owner.chat("first"), relay)
        ada = shared.admit(computer("ada"))
    if when == "after an upgrade":
        shared.authority.write_text(
            json.dumps({name: each for name, each in shared.grants.items() if name != "serial"})
        )
    copy = copy_of(owner, computer)
    shared.session.turn("afterwards")
    revoke = functools.partial(copy.spawn, "share", "revoke", shared.id, "ada")
    with just_before_the_push(revoke) if when == "meanwhile" else nullcontext(revoke()):
        assert "A copy of this machine" in shared.serve(code=1)
    assert shared.state(ada) == "access-revoked" and b"afterwards" not in all_that_opens(shared, ada)


def test_a_share_goes_on_when_its_session_comes_back(owner, relay, computer):
    owner.chat("another")
    shared = Shared(owner, owner.chat("first"), relay)
    ada = shared.admit(computer("ada"))
    away = shutil.move(shared.session.path.parent, owner.root / "away")
    shared.serve(code=3)
    tip = shared.branch.tip
    shared.serve(code=3)
    assert shared.branch.tip == tip
    shutil.move(away, shared.session.path.parent)
    shared.serve()
    assert "first" in shared.by(ada, "read")


def test_prompts_follow_a_moved_session(start, owner, repository, model):
    owner.join(repository)
    (owner.project / "old.txt").write_text("in the old folder")
    (new := owner.root / "new").mkdir()
    (new / "new.txt").write_text("in the new folder")
    shared, ada = start()
    shared.by(ada, "fork")
    shared.serve()
    assert shared.id[:8] in owner.run("workspace", "move", "--session", shared.session.id, new)
    model.script(call("read", file_path=str(owner.project / "old.txt")), call("read", file_path="new.txt"), "done")
    shared.by(ada, "ask", "read both")
    shared.serve()
    assert "in the new folder" in shared.by(ada, "read", "--full") and "in the old" not in model.requests[-1].text()


def test_undo_follows_a_renamed_folder_and_says_only_what_it_did(start, owner, repository, model):
    owner.join(repository)
    shared, ada = start("--mode", "write")
    model.script(*(call("write", file_path=name, content="x") for name in ("new/planted.py", "gone.py")), "done")
    shared.by(ada, "ask", "add them")
    shared.serve()
    shared.do("stop")
    (owner.project / "gone.py").unlink()
    new = owner.project.rename(owner.root / "renamed")
    assert "Deleted" not in shared.do("undo", code=3)
    owner.run("workspace", "move", owner.project, new)
    undone = shared.do("undo")
    assert "planted.py" in undone and "gone.py" not in undone and not (new / "new").exists()


def test_cleanup_spares_what_undo_can_put_back(start, owner, repository, model):
    owner.join(repository)
    (owner.project / "a.txt").write_text("mine")
    shared, ada = start("--mode", "write")
    model.script(call("read", file_path="a.txt"), call("write", file_path="a.txt", content="theirs"), "done")
    shared.by(ada, "ask", "change it")
    shared.serve()
    for path in owner.own.glob("displaced/*/*"):
        os.utime(path, (1, 1))
    owner.run("cleanup", "--yes")
    shared.do("undo")
    assert (owner.project / "a.txt").read_text() == "mine"


def test_a_follower_is_told_that_turns_are_held(owner, relay, computer):
    shared = Shared(owner, owner.chat("first"), relay)
    with running(shared.admit(computer("ada")), "share", "read", shared.id, "--follow") as viewer:
        read_until(viewer, "Done.")
        shared.session.turn(KEY)
        shared.serve(code=3)
        assert KEY not in read_until(viewer, "held back")


def test_a_viewers_status_points_to_their_shares(owner, relay, computer):
    shown = Shared(owner, owner.chat("first"), relay).admit(computer("ada")).run("status")
    assert "share status" in shown and "init" not in shown


def test_an_import_lands_in_its_workspace_or_says_why_not(owner, computer, model):
    ada, file = computer("ada"), owner.root / "a.share"
    key = owner.json("share", "export", owner.chat("first").id, file, "--yes")["key"]
    importing = "share", "import", file, "--key", key, "--workspace", ada.project
    with WebHost(ada, model):
        assert "under Ungrouped" in ada.run(*importing)
    copy = ada.json(*importing)["id"]
    assert [each["path"] for each in ada.registry["tables"]["workspaces"].values() if copy in each["sessionIds"]] == [
        str(ada.project)
    ]
