"""A folder remote stays in proportion, and open to all who share it."""

import errno
import os
from unittest import mock

import pytest
from dulwich.pack import PackIndex

from tests.support.crashes import just_before_the_push, killed_at
from tests.support.logs import noise
from tests.support.repository import git
from tests.support.shares import Shared


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@pytest.fixture
def small_allowance(monkeypatch):
    monkeypatch.setattr("session_sync.git.folder.superseded._ALLOWANCE_BYTES", 100_000)


@pytest.mark.parametrize("packed_by_git", [False, True])
def test_every_version_is_kept_in_proportion_and_cleanup_never_grows_it(
    desktop, laptop, repository, small_allowance, packed_by_git
):
    session, purged = desktop.chat().turn("0", noise(200_000)), desktop.share("to be purged")
    desktop.run("add", session.id)
    for number in range(1, 40):
        session.turn(str(number), noise(2000, number))
        purged.turn("more")
        desktop.sync()
        assert size_of(repository.path / "objects") < 3 * size_of(desktop.home) + 100_000
    assert git(repository.path, "show", f"main~30:{repository.path_of(session)}").count('"turn/end"') == 10
    if packed_by_git:
        git(repository.path, "gc", "-q")
    for keep in (35, 5):
        before = size_of(repository.path / "objects")
        desktop.run("cleanup", "--keep", keep)
        assert size_of(repository.path / "objects") <= before and repository.commits == keep
        repository.fsck()
    desktop.run("remove", purged.id, "--purge", "--yes")
    laptop.sync()
    assert laptop.session(session).prompts == session.prompts and not repository.holds("to be purged")
    repository.fsck()


def test_a_large_push_is_one_pack_that_git_reads_and_a_purge_thins_out(desktop, laptop, repository):
    *others, large, purged = [desktop.chat(f"prompt {number}.") for number in range(60)]
    large.turn("long", noise(300_000))
    loose = set(repository.path.glob("objects/??/*"))
    desktop.run("add", "--all")
    assert len(set(repository.path.glob("objects/??/*")) - loose) == 1 and repository.holds("prompt 59.")
    repository.fsck()
    others[0].turn("more")
    desktop.run("remove", purged.id, "--purge", "--yes")
    laptop.sync()
    assert [laptop.session(each).prompts for each in [*others, large]] == [each.prompts for each in [*others, large]]
    assert not repository.holds("prompt 59.")
    repository.fsck()


@pytest.mark.parametrize("threshold", ["superseded._MOST_VERSIONS", "branch._FEWEST_FOR_A_PACK"])
@pytest.mark.slow
def test_a_kill_while_packing_loses_nothing_and_hides_nothing_from_a_purge(desktop, repository, monkeypatch, threshold):
    monkeypatch.setattr(f"session_sync.git.folder.{threshold}", 0)
    session = desktop.share("private")
    for step in range(10, 300, 3):
        session.turn(str(step))
        if not killed_at(step, desktop, "sync"):
            break
        session.turn("after the kill")
        desktop.sync()
        assert repository.prompts(session) == session.prompts
    repository.fsck()
    desktop.run("remove", session.id, "--purge", "--yes")
    assert (
        30 < step < 290 and not repository.holds("private") and len(os.listdir(repository.path / "objects/pack")) <= 2
    )


def test_all_that_we_write_is_as_open_as_its_folder(desktop, repository, monkeypatch):
    monkeypatch.setattr("session_sync.git.folder.superseded._MOST_VERSIONS", 8)
    for path in [repository.path, *repository.path.rglob("*")]:
        path.chmod(0o770)
    mask = os.umask(0o077)
    try:
        for prompt in "abc":
            desktop.share(prompt)
    finally:
        os.umask(mask)
    modes = {path.stat().st_mode & 0o777 for path in repository.path.rglob("*")}
    assert modes == {0o770, 0o660, 0o440}


def test_a_full_remote_disk_is_named(desktop, repository):
    with mock.patch(
        "session_sync.git.folder.staging.Staging.as_loose", side_effect=OSError(errno.ENOSPC, "No space left on device")
    ):
        assert f"full ({repository}" in desktop.run("add", desktop.chat("one").id, code=1)


def test_a_shares_branch_is_cut_and_an_idle_run_loads_nothing_of_sharing(desktop, relay, computer, monkeypatch):
    monkeypatch.setattr("session_sync.share.owner.publisher._TRUNCATE_EVERY", 3)
    shared, viewer = Shared(desktop, desktop.chat("first"), relay, "--open"), computer("viewer")
    shared.join(viewer)
    for number in range(8):
        shared.session.turn(f"turn {number}")
        desktop.sync()
        assert f"turn {number}" in shared.by(viewer, "read") and shared.branch.commits <= 4
    for _ in range(2):
        desktop.sync()
    desktop.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    assert "nacl" not in desktop.spawn("sync")
    shared.join(late := computer("late"))
    assert "nacl" in desktop.spawn("sync") and shared.state(late) == "admitted"


def test_a_cut_that_overtakes_a_push_is_a_lost_race(synced, desktop, laptop, repository):
    synced.turn("third")
    with just_before_the_push(lambda: laptop.run("cleanup", "--keep", 1)):
        desktop.sync()
    assert repository.prompts(synced)[-1] == "third"


def test_the_loser_of_a_race_packs_nothing_that_was_purged_meanwhile(synced, desktop, laptop, repository, monkeypatch):
    monkeypatch.setattr("session_sync.git.folder.superseded._MOST_VERSIONS", 0)
    purged = laptop.share("private")
    purged.turn("more")
    laptop.sync()
    synced.turn("third")
    with just_before_the_push(lambda: laptop.run("remove", purged.id, "--purge", "--yes")):
        desktop.sync()
    assert repository.prompts(synced)[-1] == "third" and not repository.holds("private")


def test_what_another_ref_keeps_is_named_and_erased_once_it_is_gone(desktop, repository):
    session = desktop.share("private")
    git(repository.path, "branch", "backup")
    assert "Another branch" in desktop.run("remove", session.id, "--purge", "--yes")
    git(repository.path, "branch", "-D", "backup")
    desktop.run("cleanup")
    assert not repository.holds("private")


def test_a_packed_object_is_looked_up_and_not_searched_for(desktop, laptop, repository, monkeypatch):
    session = desktop.share("first")
    git(repository.path, "gc", "-q")
    walks, walk = [], PackIndex.__iter__
    monkeypatch.setattr(PackIndex, "__iter__", lambda index: walks.append(index) or walk(index))
    laptop.sync()
    assert laptop.session(session).prompts == ["first"] and not walks
