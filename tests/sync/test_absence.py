"""What is merely missing, in the repository or on this machine, has not been decided."""

import json
import os
import shutil
from unittest import mock

import pytest

from session_sync.system import clock
from tests.support.logs import Session, attachment_path
from tests.support.machines import snapshot
from tests.support.repository import Repository
from tests.support.shares import Shared


@pytest.mark.parametrize("how", ["remove", "archive", "purge"])
@pytest.mark.parametrize("first", ["desktop", "laptop"])
def test_a_removal_holds_when_the_remote_goes_back(synced, desktop, laptop, repository, how, first):
    desktop.register().sync()
    restore = repository.backup()
    if how == "archive":
        desktop.archive(synced)
        desktop.sync()
    else:
        desktop.run("remove", synced.id, *(["--purge", "--yes"] if how == "purge" else []))
    laptop.register().sync()
    machine = {"desktop": desktop, "laptop": laptop}[first]
    machine.session(synced).turn("private from now on")
    restore()
    assert "Taken out again" in machine.sync("--quiet") and machine.sync("--quiet").text == ""
    for each in (desktop, laptop):
        each.sync()
        assert each.archived == ({synced.id} if how == "archive" else set())
    assert repository.selected() == set() and repository.holds("private from now on") == (how == "archive")
    assert repository.holds("second") == (how != "purge")


@pytest.mark.parametrize("id", [None, "chosen id"])
def test_a_pick_returns_when_the_remote_goes_back(synced, desktop, laptop, repository, id):
    restore = repository.backup()
    later = desktop.share("picked later", id=id)
    laptop.sync()
    restore()
    assert "Sent again" in laptop.sync("--quiet") and laptop.sync("--quiet").text == ""
    assert desktop.sync("--quiet").text == "" and repository.selected() == {synced.id, later.id}


def test_turns_and_a_title_return_when_the_remote_goes_back(synced, desktop, repository):
    restore = repository.backup()
    synced.rename("Newer").turn("third")
    desktop.sync()
    restore()
    assert "has been rolled back" in desktop.sync("--quiet")
    assert synced.title == json.loads(repository.files()["sync.json"])["entries"][0]["title"] == "Newer"


def test_the_later_decision_holds_whatever_the_clocks_say(synced, desktop, laptop, repository):
    desktop.run("remove", synced.id)
    restore = repository.backup()
    laptop.sync()
    with mock.patch.object(clock, "now", lambda: "2001-01-01T00:00:00.000Z"):
        laptop.run("add", synced.id)
    desktop.sync()
    assert repository.selected() == {synced.id}
    restore()
    for each in (desktop, laptop):
        each.sync()
        assert repository.selected() == {synced.id}


@pytest.mark.parametrize("first", ["desktop", "laptop"])
def test_moving_keeps_a_removal_that_one_machine_missed(synced, desktop, laptop, tmp_path, first):
    kept = desktop.share("kept")
    desktop.run("remove", synced.id)
    new = Repository(tmp_path / "new.git")
    one, other = [desktop, laptop][:: 1 if first == "desktop" else -1]
    one.run("init", new, "--refill")
    other.run("init", new)
    other.sync()
    laptop.sync()
    assert new.selected() == set(laptop.states()) == {kept.id}


def test_moving_to_an_old_copy(synced, desktop, repository, tmp_path):
    copy = Repository(shutil.copytree(repository.path, tmp_path / "copy.git"))
    later = desktop.share("picked later")
    desktop.run("remove", synced.id)
    desktop.run("config", "set", "remote", copy)
    desktop.sync()
    assert copy.selected() == {later.id}


def test_picks_do_not_follow_to_an_unrelated_repository(synced, desktop, computer, repository, tmp_path):
    team = Repository(tmp_path / "team.git")
    theirs = computer("colleague").join(team).share("theirs")
    assert "stays with that one: 1 session" in desktop.run("init", team)
    desktop.sync()
    assert team.selected() == {theirs.id} and not team.holds(synced.id)
    desktop.run("init", repository)
    desktop.sync()
    assert repository.selected() == {synced.id} and not repository.holds(theirs.id)


def test_the_plugins_removal_is_a_decision_and_holds(synced, desktop, repository):
    restore = repository.backup()
    with repository.checkout() as clone:
        (clone / repository.path_of(synced)).unlink()
        (clone / "sync.json").write_text(json.dumps(json.loads((clone / "sync.json").read_text()) | {"entries": []}))
    for _ in range(2):
        synced.turn("private")
        desktop.sync()
        assert repository.selected() == set() and not repository.holds("private")
        restore()


@pytest.mark.parametrize("how", ["other", "unmounted", "mount point", "fresh", "patch"])
def test_another_home_changes_nothing(synced, desktop, repository, how):
    waiting = desktop.chat("not sent yet")
    desktop.run("add", waiting.id, "--no-sync")
    usual, away, elsewhere = dict(desktop.environment), desktop.root / "away", desktop.root / "elsewhere"
    if how == "other":
        desktop.environment["DSH_HOME"] = str(elsewhere)
    elif how == "patch":
        (desktop.home / "cordis.patch.yml").write_text(
            f"- {{id: session-persistence-jsonl, config: {{root: {elsewhere}}}}}"
        )
    else:
        desktop.home.rename(away)
        if how != "unmounted":
            (desktop.home / "sessions").mkdir(parents=True)
        if how == "fresh":
            desktop.chat("in a new home")
    tip, before = repository.tip, snapshot(desktop.home)
    assert str(elsewhere if how in ("other", "patch") else desktop.home) in desktop.sync(code=1)
    assert (repository.tip, snapshot(desktop.home)) == (tip, before) and not elsewhere.exists()
    assert desktop.run("doctor", code=1)

    desktop.environment = usual
    (desktop.home / "cordis.patch.yml").unlink(missing_ok=True)
    if away.exists():
        shutil.rmtree(desktop.home, ignore_errors=True)
        away.rename(desktop.home)
    desktop.sync()
    assert repository.selected() == {synced.id, waiting.id}


def test_init_accepts_a_new_home(synced, desktop):
    shutil.rmtree(desktop.home)
    assert "session-sync init" in desktop.sync(code=1)
    desktop.run("init")
    desktop.sync()
    assert desktop.session(synced).prompts == ["first", "second"]


def test_a_runner_may_get_a_fresh_home_for_each_job(synced, computer, repository):
    runner = computer("runner")
    runner.environment["SESSION_SYNC_REMOTE"] = str(repository)
    runner.run("workspace", "add", runner.project)
    for job in "12":
        runner.environment["DSH_HOME"] = str(runner.root / job)
        runner.sync("--require", synced.id)
        assert Session.find(runner.root / job, synced.id).prompts == ["first", "second"]
        shutil.rmtree(runner.root / job)


def test_an_add_outlasts_its_sessions_absence(synced, desktop, repository):
    session = desktop.chat("for a while in the bin")
    desktop.run("add", session.id, "--no-sync")
    session.path.parent.rename(desktop.root / "bin")
    assert "not in the harness's home" in desktop.sync()
    (desktop.root / "bin").rename(session.path.parent)
    desktop.sync()
    assert session.id in repository.selected()


def test_a_share_is_not_emptied_by_a_run_on_another_home(owner, relay, computer):
    shared = Shared(owner, owner.chat("first"), relay)
    ada = shared.admit(computer("ada"))
    shared.session.turn("second")
    owner.environment["DSH_HOME"] = str(owner.root / "elsewhere")
    assert "DSH_HOME" in shared.serve(code=1) and "first" in shared.by(ada, "read")


def test_path_settings_are_checked(synced, desktop):
    sessions = desktop.home / "sessions"
    for name, value in (("harness_home", "/no/such"), ("harness_home", sessions), ("sessions_root", desktop.home)):
        assert desktop.json("config", "set", name, value, code=2)["error"]["code"] == "bad-setting"
    desktop.run("config", "set", "sessions_root", desktop.project)
    assert desktop.json("sync", code=1)["error"]["code"] == "home-missing" and not any(desktop.project.iterdir())


@pytest.mark.parametrize("root", ["/elsewhere", "!!js process.env.LOGS", "!!js dshHomePath('batch')"])
def test_one_profiles_store_is_not_the_homes(synced, desktop, repository, root):
    (profile := desktop.home / "profiles/batch").mkdir(parents=True)
    (profile / "cordis.patch.yml").write_text(f"- id: session-persistence-jsonl\n  config:\n    root: {root}\n")
    synced.turn("third")
    desktop.sync()
    assert repository.prompts(synced)[-1] == "third"


def test_the_web_profile_moves_all_three_stores(desktop, computer, repository):
    session = desktop.chat()
    desktop.run("add", session.turn("look", blocks=[session.attach(b"data", "a.txt")]).id)
    laptop = computer("laptop").register()
    moved = laptop.root / "moved"
    moved.mkdir()
    (laptop.home / "storages").rename(moved / "storages")
    rows = {
        "session-persistence-jsonl": {"root": f"{moved}/sessions"},
        "storage-json": {"root": f"{moved}/storages"},
        "attachment-local": {"dshHome": str(moved)},
    }
    (profile := laptop.home / "profiles/web").mkdir(parents=True)
    (profile / "cordis.patch.yml").write_text(json.dumps([{"id": id, "config": each} for id, each in rows.items()]))
    laptop.run("init", repository)
    laptop.sync()
    assert Session.find(moved, session.id) and attachment_path(moved, b"data", "a.txt").exists()
    assert session.id in (moved / "storages/workspace.json").read_text() and os.listdir(laptop.home) == ["profiles"]


@pytest.mark.parametrize("how", ["fresh", "fresh, after a run without one", "backup"])
def test_another_workspace_list_unarchives_nothing(synced, desktop, repository, how):
    desktop.register().sync()
    shutil.copy2(desktop.registry_file, desktop.root / "backup")
    desktop.archive(synced)
    desktop.sync()
    desktop.registry_file.unlink()
    if how == "backup":
        shutil.copy2(desktop.root / "backup", desktop.registry_file)
    elif how == "fresh":
        desktop.register("other", desktop.root / "other")
    else:
        assert "is missing" in desktop.sync("--quiet")
        desktop.register()
    assert "marks are put back" in desktop.sync("--quiet") and desktop.sync("--quiet").text == ""
    assert repository.selected() == set() and desktop.archived == {synced.id}
    desktop.archive(synced, False)
    desktop.sync()
    assert repository.selected() == {synced.id}


@pytest.mark.parametrize("with_a_turn", [True, False])
def test_a_restored_log_renames_nothing(synced, desktop, repository, with_a_turn):
    backup = synced.path.read_bytes()
    synced.rename("Newer")
    if with_a_turn:
        synced.turn("third")
    desktop.sync()
    synced.path.write_bytes(backup)
    desktop.sync()
    assert synced.title == json.loads(repository.files()["sync.json"])["entries"][0]["title"] == "Newer"


@pytest.mark.parametrize("how", ["restored", "copied"])
def test_a_purge_is_made_again_where_the_history_is_back(synced, desktop, repository, tmp_path, how):
    desktop.run("remove", synced.id)
    restore, copy = repository.backup(), Repository(shutil.copytree(repository.path, tmp_path / "copy.git"))
    desktop.run("remove", synced.id, "--purge", "--yes")
    restore() if how == "restored" else desktop.run("init", copy)
    desktop.sync()
    assert not (repository if how == "restored" else copy).holds("second")


def test_an_add_that_was_never_sent_does_not_follow_to_an_unrelated_repository(desktop, computer, tmp_path):
    team = Repository(tmp_path / "team.git")
    computer("colleague").join(team).share("theirs")
    desktop.run("add", desktop.chat("private").id, "--no-sync")
    desktop.run("config", "set", "remote", team)
    assert "stays with that one" in desktop.run("add", desktop.chat("for the team").id).err
    assert team.holds("for the team") and not team.holds("private")


def test_a_removal_in_an_unrelated_repository_stays_there(synced, desktop, computer, repository, tmp_path):
    team = Repository(tmp_path / "team.git")
    colleague = computer("colleague").join(team)
    colleague.share("theirs")
    desktop.run("init", team)
    desktop.sync()
    desktop.run("add", synced.id)
    colleague.sync()
    colleague.run("remove", synced.id)
    desktop.sync()
    desktop.run("init", repository)
    desktop.sync()
    assert repository.selected() == {synced.id}


def test_status_names_a_home_that_is_gone(synced, desktop):
    desktop.home.rename(desktop.root / "unmounted")
    assert "is missing" in desktop.run("status", "--check", code=3)
