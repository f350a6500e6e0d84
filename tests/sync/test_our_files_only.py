"""Nothing that is not ours is changed or deleted, and a purge stays with the remote that it was asked of."""

import json
import os
import shutil
from unittest import mock

import pytest

from session_sync.system import clock
from tests.support.crashes import kill_this_process, killed_at
from tests.support.logs import Session
from tests.support.machines import snapshot
from tests.support.repository import Repository, git
from tests.support.shares import Shared


def aged(folder):
    for path in folder.rglob("*"):
        os.utime(path, (1, 1), follow_symlinks=False)


@pytest.mark.parametrize(
    "planted",
    [
        *("objects/zz", "objects/pack", "objects/info", "objects/info/commit-graphs", "logs", "refs/heads/share"),
        *("session-sync.lock", "session-sync.writing", "session-sync.dropped-" + "0" * 40, "packed-refs", "objects/??"),
    ],
)
def test_a_link_in_a_relay_is_not_followed(owner, relay, computer, planted):
    shared = Shared(owner, owner.chat("first"), relay)
    shared.admit(computer("ada"))
    documents = owner.root / "Documents"
    for name in ("thesis.txt", "HEAD", "commit-graph", "multi-pack-index", shared.id):
        (documents / name).parent.mkdir(exist_ok=True)
        (documents / name).write_text("mine")
    aged(documents)
    names = [f"objects/{number:02x}" for number in range(256)] if "?" in planted else [planted]
    for link in [relay.path / name for name in names if "?" not in planted or not (relay.path / name).exists()]:
        shutil.rmtree(link) if link.is_dir() else link.unlink(missing_ok=True)
        link.symlink_to(documents / "thesis.txt" if planted.startswith(("session", "packed")) else documents)
    before = snapshot(documents)
    shared.session.turn("second")
    shared.serve(code=None)
    shared.do("stop", code=None)
    assert snapshot(documents) == before and len(list(documents.iterdir())) == len(before)


def test_a_pipe_or_a_symbolic_ref_in_place_of_the_branch(synced, desktop, repository):
    ref = repository.path / "refs/heads/main"
    ref.rename(other := ref.with_name("other"))
    tip = other.read_bytes()
    ref.write_text("ref: refs/heads/other\n")
    synced.turn("third")
    assert "damaged branch" in desktop.sync(code=1) and other.read_bytes() == tip
    ref.unlink()
    os.mkfifo(ref)
    assert "never followed" in desktop.spawn("sync", code=1)


@pytest.mark.parametrize("packed", [False, True])
def test_a_cut_spares_all_else_in_the_repository(computer, repository, tmp_path, packed):
    with repository.checkout() as clone:
        (clone / "a.c").write_text("1")
    desktop = computer("desktop")
    desktop.run("init", repository, "--branch", "sessions")
    session, kept = desktop.share("to be purged"), desktop.share("kept")
    git(repository.path, "worktree", "add", "-q", "--detach", tree := tmp_path / "tree", "main")
    for name, command in (("reflog only", ["commit", "-qm", "x"]), ("staged only", ["status"])):
        (tree / "b.c").write_text(name)
        git(tree, "add", ".")
        git(tree, *command)
        git(tree, "reset", "-q", "--soft", "main")
    (tmp_path / "note").write_text("dangling, and somebody's")
    git(repository.path, "hash-object", "-w", tmp_path / "note")
    if packed:
        git(repository.path, "repack", "-q", "-a", "-d", "--keep-unreachable")
        git(repository.path, "pack-refs", "--all")
    aged(repository.path)
    desktop.run("remove", session.id, "--purge", "--yes")
    assert all(map(repository.holds, ["reflog only", "staged only", "dangling, and", kept.id]))
    assert not repository.holds("to be purged")
    repository.fsck()


def test_a_purge_also_frees_what_a_killed_push_left(synced, desktop, repository):
    synced.turn("half pushed")
    tip = repository.tip
    with mock.patch("session_sync.git.folder.branch.move_ref", kill_this_process):
        assert killed_at(None, desktop, "sync")
    assert repository.tip == tip and repository.holds("half pushed")
    desktop.run("remove", synced.id, "--purge", "--yes")
    assert not repository.holds("half pushed")


def test_strangers_files_in_the_branch_stay(synced, desktop, repository):
    repository.commit({"conflicts/notes/todo.txt": b"mine", "extras/sessions/README": b"mine", "README.md": b"mine"})
    desktop.run("remove", synced.id)
    assert list(repository.files().values()).count(b"mine") == 3


def test_a_purge_waits_for_its_own_remote(synced, desktop, computer, repository, tmp_path):
    other = Repository(tmp_path / "other.git")
    colleague = computer("colleague").join(other)
    colleague.share("theirs").turn("more")
    colleague.sync()
    desktop.run("remove", synced.id, "--purge", "--yes", "--no-sync")
    desktop.run("init", other)
    assert "still in the history" in desktop.sync("--quiet") and desktop.sync("--quiet").text == ""
    assert other.commits > 2 and str(repository) in desktop.run("status")
    desktop.run("init", repository)
    desktop.sync()
    assert not repository.holds("second") and not repository.holds("theirs") and "purge" not in desktop.run("status")


def test_a_purge_that_release_0_1_left_unfinished_keeps_its_remote(synced, desktop, repository):
    desktop.run("remove", synced.id)
    (desktop.own / "selection.json").write_text(
        json.dumps({"version": 1, "remote": f"{repository}#main", "purge": True})
    )
    assert "Would erase the repository's history" in desktop.sync("--dry-run") and repository.holds("second")
    desktop.sync()
    assert repository.commits == 1


@pytest.mark.parametrize("ending", ["allowed", "cancelled"])
def test_a_refused_purge_is_told_once_and_syncing_goes_on(online, repository, ending):
    git(repository.path, "config", "receive.denyNonFastForwards", "true")
    desktop = online("desktop")
    gone, kept = desktop.share("gone"), desktop.share("kept")
    assert "force pushes" in desktop.run("remove", gone.id, "--purge", "--yes", code=1)
    kept.turn("more")
    assert desktop.sync("--quiet").text == "" and repository.prompts(kept) == ["kept", "more"]
    assert "--cancel-purge" in desktop.run("status", "--check", code=3)
    if ending == "cancelled":
        desktop.run("cleanup", "--cancel-purge")
    git(repository.path, "config", "receive.denyNonFastForwards", "false")
    desktop.sync()
    assert (repository.commits == 1) == (ending == "allowed") and "purge" not in desktop.run("status", "--check")


def test_a_refused_cleanup_fails_no_run(computer, https, repository):
    git(repository.path, "config", "receive.denyNonFastForwards", "true")
    desktop = computer("desktop")
    desktop.environment |= https.environment()
    desktop.join(https.url(repository)).share("one").turn("two")
    for name, value in (("cleanup.keep_commits", 1), ("cleanup.enabled", "true")):
        desktop.run("config", "set", name, value)
    assert "force pushes" in desktop.sync("--quiet") and desktop.sync("--quiet").text == ""


@pytest.mark.parametrize("cwd", ["C:\\Users\\ada\\demo", "d:/web", "\\\\server\\share\\demo"])
def test_a_windows_home_is_never_written(synced, desktop, laptop, relay, cwd):
    shared = Shared(desktop, synced, relay, "--allow-fork")
    shared.admit(laptop)
    Session.create(laptop.home, cwd)
    synced.turn("third")
    desktop.sync()
    before = snapshot(laptop.home)
    commands = [["sync"], ["init"], ["resolve", synced.id], ["companion", "install"]]
    for command in [*commands, ["share", "import", shared.id, "--workspace", laptop.project]]:
        assert laptop.json(*command, code=1)["error"]["code"] == "windows-home"
    assert snapshot(laptop.home) == before


def test_an_empty_home_on_a_windows_drive(synced, computer, repository):
    wsl = computer("wsl").join(repository)
    drive = mock.Mock(mountpoint=str(wsl.root), fstype="9p", opts="rw,aname=drvfs;path=C:", device="drvfs")
    with (
        mock.patch("os.uname", return_value=mock.Mock(release="5.15.1-microsoft-standard-WSL2")),
        mock.patch("psutil.disk_partitions", return_value=[drive]),
    ):
        assert "Windows drive" in wsl.sync(code=1)
    assert not wsl.home.exists()


def test_a_purge_frees_what_a_backup_was_copied_over(synced, desktop, repository, tmp_path):
    refs = shutil.copytree(repository.path / "refs", tmp_path / "refs")
    for prompt in ("sensitive", "more"):
        synced.turn(prompt)
        desktop.sync()
    shutil.copytree(refs, repository.path / "refs", dirs_exist_ok=True)
    synced.turn("later")
    desktop.sync()
    desktop.run("remove", synced.id, "--purge", "--yes")
    assert not repository.holds("sensitive")
    repository.fsck()


def test_a_purge_that_release_0_1_recorded_comes_after_its_removal(synced, desktop, laptop, repository):
    laptop.session(synced).turn("third")
    laptop.sync()
    file = desktop.own / "selection.json"
    edits = {synced.id: {"action": "remove", "at": clock.now()}}
    file.write_text(json.dumps({"version": 1, "edits": edits, "purge": True}))
    with synced.locked():
        desktop.sync(code=None)
    desktop.sync()
    assert not repository.holds("second")
