"""Real SSH and HTTPS servers: what crosses the wire, and what each failure says."""

import shutil
import threading

import pytest

from tests.support.logs import noise
from tests.support.machines import at_a_terminal, snapshot
from tests.support.repository import git
from tests.support.servers import READ_TOKEN, TOKEN, free_port


@pytest.fixture
def over_https(computer, repository, https):
    user = computer("user")
    user.environment |= https.environment()
    return user.join(https.url(repository))


@pytest.fixture
def over_ssh(computer, repository, sshd):
    user = computer("user")
    user.environment |= sshd.environment()
    return user.join(sshd.url(repository))


def test_a_turn_crosses_as_a_thin_delta_and_idling_takes_one_connection(online, server, repository):
    desktop, laptop = online("desktop"), online("laptop")
    session = desktop.chat().turn("big", noise(1_000_000))
    desktop.run("add", session.id)
    laptop.sync()
    desktop.sync()
    session.turn("small")
    for computer, connections in ((desktop, 1), (laptop, 2), (laptop, 1)):
        server.meter.reset()
        computer.sync()
        assert server.meter.connections <= connections and max(server.meter.bytes.values()) < 15_000
    assert laptop.session(session).prompts == ["big", "small"]
    repository.fsck()


def test_a_peer_does_not_download_everything_again_after_a_cleanup(online, server, repository):
    desktop, laptop = online("desktop"), online("laptop")
    desktop.run("add", desktop.chat().turn("big", noise(1_000_000)).id)
    small = desktop.share("one")
    laptop.sync()
    for prompt in ("two", "three"):
        small.turn(prompt)
        desktop.sync()
    desktop.run("cleanup", "--keep", 2)
    git(repository.path, "gc", "-q", "--prune=now")
    assert repository.commits == 2
    server.meter.reset()
    laptop.sync()
    assert laptop.session(small).prompts[-1] == "three" and server.meter.bytes["down"] < 50_000
    repository.fsck()


def test_cleanup_works_where_the_server_filters(online, repository):
    git(repository.path, "config", "uploadpack.allowFilter", "true")
    desktop = online("desktop")
    for number in range(4):
        desktop.share(str(number))
    assert "Nothing to cut" in desktop.run("cleanup")
    desktop.run("cleanup", "--keep", 3)
    assert repository.commits == 3 and len(repository.selected()) == 4


@pytest.mark.parametrize("harm", ["delete", "garble"])
def test_a_harmed_cache_heals(online, harm):
    desktop, laptop = online("desktop"), online("laptop")
    session = desktop.share("one")
    laptop.sync()
    for path in (laptop.own / "cache").glob("git/*/objects/*"):
        path.unlink() if harm == "delete" else path.write_bytes(path.read_bytes()[:9])
    laptop.session(session).turn("two")
    laptop.sync()
    shutil.rmtree(desktop.own / "cache")
    desktop.sync()
    assert session.prompts == ["one", "two"]


def test_a_rejected_push_quotes_the_hook_and_is_made_good_later(online, repository):
    desktop = online("desktop")
    session = desktop.share("one")
    repository.hook("echo closed for the holidays; exit 1")
    session.turn("two")
    assert "closed for the holidays" in desktop.sync(code=1)
    assert desktop.states() == {session.id: "ahead"}
    repository.hook("")
    desktop.sync()
    assert repository.prompts(session) == ["one", "two"]


def test_a_missing_or_sha256_repository(computer, server, tmp_path):
    user = computer("user")
    user.environment |= server.environment()
    assert user.json("init", server.url(tmp_path / "absent.git"), code=1)["error"]["code"] == "remote-missing"
    git(tmp_path, "init", "-q", "--bare", "--object-format=sha256", "modern.git")
    assert "SHA-256" in user.run("init", server.url(tmp_path / "modern.git"), code=1)


@pytest.mark.parametrize("scheme", ["ssh", "https"])
def test_a_server_that_is_down(computer, sshd, scheme, no_backoff):
    user = computer("user")
    user.environment |= sshd.environment()
    error = user.json("init", f"{scheme}://127.0.0.1:{free_port()}/a.git", code=1)["error"]
    assert error["code"] == "remote-unreachable" and "Connection refused" in error["message"]


def test_a_refused_key_asks_for_no_password(over_ssh, sshd):
    over_ssh.environment |= sshd.environment("stranger")
    output = over_ssh.spawn("sync", code=1)
    assert "Permission denied" in output and "ssh-add" in output


def test_a_changed_host_key(over_ssh, sshd, tmp_path):
    known = tmp_path / "known_hosts"
    known.write_text(f"[127.0.0.1]:{sshd.meter.port} {(sshd.folder / 'stranger.pub').read_text()}")
    over_ssh.environment["GIT_SSH_COMMAND"] = f"ssh -F /dev/null -oUserKnownHostsFile={known}"
    assert over_ssh.json("sync", code=1)["error"]["code"] == "host-key-changed"


def test_a_stalled_ssh_server(over_ssh, repository):
    over_ssh.run("config", "set", "timeout", 2)
    repository.hook("sleep 8; exit 1")
    assert "stopped answering" in over_ssh.run("add", over_ssh.chat("one").id, code=1)


def test_a_stalled_https_server(over_https, https):
    over_https.run("config", "set", "timeout", 0.5)
    https.stalls = True
    assert over_https.json("sync", code=1)["error"]["code"] == "remote-stalled"


def test_a_long_transfer_shows_a_progress_bar_at_a_terminal(over_https, desktop, https):
    desktop.share("one")
    https.stalls = True
    threading.Timer(2, setattr, (https, "stalls", False)).start()
    shown = at_a_terminal(over_https, "sync")
    assert "Syncing sessions" in shown and "━" in shown and "Received" in shown


def test_a_passing_fault_gets_three_tries(over_https, https, no_backoff):
    https.failures_to_come = 2
    over_https.sync()
    https.failures_to_come = 3
    assert "503" in over_https.sync(code=1)


def test_the_token_is_in_no_message_and_no_file(over_https, tmp_path):
    over_https.share("one")
    over_https.environment["SESSION_SYNC_TOKEN"] = "wrong-" + TOKEN
    output = over_https.sync(code=1)
    assert "token was refused" in output and TOKEN not in output
    del over_https.environment["SESSION_SYNC_TOKEN"]
    assert "SESSION_SYNC_TOKEN" in over_https.sync(code=1)
    (tmp_path / "token").write_text(f"{TOKEN}\n")
    over_https.run("config", "set", "token_command", f"cat {tmp_path}/token")
    over_https.sync()
    assert not any(TOKEN.encode() in data for data in snapshot(over_https.root).values())
    (tmp_path / "token").unlink()
    assert "token command failed" in over_https.sync(code=1)


def test_a_read_only_token_pulls_and_cannot_push(desktop, over_https):
    session = desktop.share("one")
    over_https.environment["SESSION_SYNC_TOKEN"] = READ_TOKEN
    assert "cannot push" in over_https.run("init")
    over_https.sync("--pull-only", "--require", session.id)
    over_https.session(session).turn("two")
    assert "403" in over_https.sync("--require", session.id, code=1)


def test_an_untrusted_certificate(over_https):
    del over_https.environment["GIT_SSL_CAINFO"]
    assert over_https.json("sync", code=1)["error"]["code"] == "certificate-untrusted"


def test_a_path_remote_that_git_has_packed(synced, desktop, laptop, repository):
    gone = desktop.share("packed away")
    git(repository.path, "tag", "-a", "-m", "kept", "early", "main~1")
    git(repository.path, "gc", "-q")
    synced.turn("third")
    desktop.run("remove", gone.id, "--purge", "--yes")
    laptop.sync()
    assert laptop.session(synced).prompts[-1] == "third" and not repository.holds("packed away")
    repository.fsck()
