"""A run that fails leaves nothing behind, and keeps no later run from working."""

import shutil

import pytest

from tests.support.logs import noise
from tests.support.machines import running, snapshot
from tests.support.servers import wait_until


def size_of(computer):
    return sum(map(len, snapshot(computer.own).values()))


@pytest.fixture
def user(key, computer, https, repository):
    made = computer("user")
    made.environment |= https.environment()
    return made.join(https.url(repository), key)


def test_offline_runs_change_nothing_and_use_no_disk(user, https, repository, no_backoff):
    session = user.share("one").turn("two", noise(300_000))
    before = {path: data for path, data in snapshot(user.root).items() if path.parent.name != "journal"}
    https.failures_to_come = 10**6
    user.sync(code=1)
    changed = {path.name for path, data in snapshot(user.root).items() if before.get(path, data) != data}
    assert changed == {"health.json"}
    size = size_of(user)
    for _ in range(30):
        user.sync(code=1)
    assert size_of(user) - size < 30 and "failed 31 times" in user.run("logs")
    assert user.states() == {session.id: "ahead"}
    https.failures_to_come = 0
    user.sync()
    assert repository.prompts(session) == ["one", "two"]


def test_refused_pushes_use_no_disk(user, repository):
    user.share("one").turn("two", noise(300_000))
    repository.hook("exit 1")
    user.sync(code=1)
    size = size_of(user)
    for _ in range(3):
        user.sync(code=1)
    assert size_of(user) - size < 1000


def test_a_cache_from_a_backup_is_no_rollback(user, repository, tmp_path):
    session = user.share("one")
    shutil.copytree(user.own / "cache", tmp_path / "backup")
    session.turn("two")
    user.sync()
    shutil.rmtree(user.own / "cache")
    shutil.copytree(tmp_path / "backup", user.own / "cache")
    session.turn("three")
    assert user.json("status")["sessions"][0]["turns_there"] == 2
    assert user.json("sync")["warnings"] == [] and repository.prompts(session) == ["one", "two", "three"]


@pytest.mark.slow
def test_a_hanging_push_gives_way_to_the_next_run(online, repository, tmp_path):
    user = online("user")
    session = user.share("one").turn("two", noise(1_000_000))
    repository.hook(f"touch {tmp_path}/hangs; while [ -e {tmp_path}/hangs ]; do sleep 0.1; done; exit 1")
    with running(user, "sync") as first:
        wait_until((tmp_path / "hangs").exists)
        (repository.path / "hooks" / "pre-receive").unlink()
        session.turn("three")
        user.sync()
        (tmp_path / "hangs").unlink()
        assert first.wait() == 1
    assert repository.prompts(session) == ["one", "two", "three"]


@pytest.mark.slow
def test_only_a_sync_gives_way(online, repository, tmp_path):
    user = online("user")
    user.share("one")
    repository.hook(f"touch {tmp_path}/slow; sleep 7")
    with running(user, "encrypt", "--yes") as encrypting:
        wait_until((tmp_path / "slow").exists)
        user.sync(code=4)
        assert encrypting.wait() == 0 and b"ssk1-" in encrypting.stdout.read()


def test_a_time_limit_ends_the_wait_for_a_silent_server(user, https, monkeypatch):
    monkeypatch.setattr("session_sync.local.folders._RUN_SECONDS", 1)
    https.stalls = True
    assert user.json("sync", code=1)["error"]["code"] == "deadline"
