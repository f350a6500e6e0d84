"""If git works for this user, we work; and each failure names its cause."""

import socket
import subprocess
import threading
import time
from base64 import b64encode

import pytest

from session_sync.git.address import parse_address
from session_sync.git.branch import RemoteOptions
from session_sync.git.configuration import GitSettings
from session_sync.git.network.http_login import login_for
from tests.support.logs import noise
from tests.support.machines import snapshot
from tests.support.repository import git, need
from tests.support.servers import TOKEN, HttpServer, SshServer, free_port, listens, wait_until


@pytest.fixture
def user(computer):
    return computer("user")


@pytest.fixture
def own_sshd(tmp_path):
    server = SshServer(tmp_path / "sshd")
    yield server
    server.close()


def error_of(computer, *arguments):
    return computer.json(*arguments, code=1)["error"]


@pytest.mark.parametrize("way", ["store", "shell helper", "netrc", "insteadOf", "header"])
def test_gits_own_login_and_certificates(user, https, repository, way):
    origin, url = https.url(""), https.url(repository)
    basic = b64encode(f"me:{TOKEN}".encode()).decode()
    with_login = origin.replace("://", f"://me:{TOKEN}@")
    config, file, content = {
        "store": ("[credential]\nhelper = store", ".git-credentials", with_login),
        "shell helper": (
            f'[credential]\nhelper = "!echo password=no #"\n'
            f'[credential "{origin}"]\nhelper =\nhelper = "!cat ~/said #"',
            "said",
            f"username=me\npassword={TOKEN}",
        ),
        "netrc": ("", ".netrc", f"machine 127.0.0.1 login me password {TOKEN}"),
        "insteadOf": (f'[url "{with_login}/"]\ninsteadOf = work:', "unused", ""),
        "header": (
            f"[http]\nextraHeader = Authorization: Basic {basic}",
            "unused",
            "",
        ),
    }[way]
    (user.root / ".gitconfig").write_text(f'[http "{origin}"]\nsslCAInfo = {https.certificate}\n{config}\n')
    (user.root / file).write_text(f"{content}\n")
    session = user.join(f"work:{str(repository)[1:]}" if way == "insteadOf" else url).share("one")
    assert repository.selected() == {session.id} and https.users - {""} == {"me"}
    assert not any(TOKEN.encode() in data for data in snapshot(user.own).values())


def test_gits_ssh_command(user, sshd, repository):
    (user.root / ".gitconfig").write_text(f"[core]\nsshCommand = {sshd.environment()['GIT_SSH_COMMAND']}\n")
    assert user.join(sshd.url(repository)).share("one").id in repository.selected()


@pytest.mark.parametrize(
    ("url", "token", "name"),
    [
        ("https://github.com/a/b", "t", "x-access-token"),
        ("https://gitlab.com/a/b", "t", "oauth2"),
        ("https://gitee.com/account/b", "t", "account"),
        ("https://member@gitee.com/team/b", "t", "member"),
        ("https://bitbucket.org/a/b", "ATCTT", "x-token-auth"),
        ("https://bitbucket.org/a/b", "ATATT", "x-bitbucket-api-token-auth"),
    ],
)
def test_each_forges_user_name(url, token, name):
    assert login_for(parse_address(url), url, RemoteOptions(token=lambda: token), GitSettings()).user == name


def test_a_socks_proxy_with_a_login(user, https, repository, no_backoff):
    port = free_port()
    user.environment |= https.environment() | {"ALL_PROXY": f"socks5h://me:wrong@127.0.0.1:{port}"}
    assert "through the proxy" in error_of(user, "init", https.url(repository))["message"]
    with subprocess.Popen([need("microsocks"), "-i", "127.0.0.1", "-p", str(port), "-u", "me", "-P", "p@ss"]) as proxy:
        try:
            wait_until(lambda: listens(port))
            assert error_of(user, "init", https.url(repository))["code"] == "proxy-refused"
            (user.root / ".gitconfig").write_text(f"[http]\nproxy = socks5://me:p%40ss@127.0.0.1:{port}\n")
            assert user.join(https.url(repository)).share("one").id in repository.selected()
        finally:
            proxy.kill()


@pytest.mark.parametrize(("scheme", "status"), [("https", 407), ("http", 403)])
def test_a_proxy_that_refuses(user, https, repository, scheme, status):
    with socket.create_server(("127.0.0.1", 0)) as proxy:

        def refuse():
            with proxy.accept()[0] as client:
                client.recv(4096)
                client.sendall(b"HTTP/1.1 %d No\r\nContent-Length: 0\r\n\r\n" % status)

        threading.Thread(target=refuse, daemon=True).start()
        user.environment |= https.environment() | {f"{scheme}_proxy": f"127.0.0.1:{proxy.getsockname()[1]}"}
        assert error_of(user, "init", https.url(repository).replace("https", scheme, 1))["code"] == "proxy-refused"


def test_what_cannot_pass_by_itself_is_not_called_offline(user, https, repository, tmp_path):
    plain, url = HttpServer(tmp_path, tls=False), https.url(repository)
    user.environment |= https.environment()
    assert "does not speak HTTPS" in error_of(user, "init", plain.url(repository).replace("http:", "https:"))["message"]
    https.answer = 301, {"Location": plain.url(f"{repository}/info/refs?service=git-upload-pack")}
    assert plain.url(repository) in error_of(user, "init", url)["message"] and plain.users == {""}
    plain.close()
    https.answer = 403, {}
    assert "NAME@" in error_of(user, "init", url)["remedy"]
    https.answer = 429, {"Retry-After": "120"}
    assert "wait 2 minutes" in error_of(user, "init", url)["message"]
    https.answer = None
    assert error_of(user, "init", url)["code"] == "rate-limited"
    user.environment["GIT_SSL_CAINFO"] = str(tmp_path / "absent.pem")
    assert "absent.pem" in error_of(user, "init", url + "/")["message"]


@pytest.mark.parametrize("typed", ["git.example.com/me/a.git", "git@example.com：me/a.git", "“https://example.com/a”"])
def test_a_mistyped_address_makes_no_folder(user, typed, monkeypatch):
    monkeypatch.chdir(user.project)
    assert user.json("init", typed, "--create", code=2)["error"]["code"] == "bad-remote"
    assert not any(user.project.iterdir())


def test_the_remedies_for_host_keys_work(user, sshd, repository, tmp_path):
    known, port = tmp_path / "known", sshd.meter.port
    known.write_text(f"[127.0.0.1]:{port} {(sshd.folder / 'stranger.pub').read_text()}")
    config = f"Host *\nIdentityFile {sshd.folder}/user\nUserKnownHostsFile {known}\n"
    (tmp_path / "config").write_text(f"Host far\nHostName 127.0.0.1\nPort {port}\nProxyJump localhost:{port}\n{config}")
    user.environment["GIT_SSH_COMMAND"] = f"ssh -F {tmp_path}/config"
    assert f"host key of localhost:{port}" in error_of(user, "init", f"far:{repository}")["message"]
    subprocess.run(error_of(user, "init", sshd.url(repository))["remedy"].partition("run: ")[2], shell=True, check=True)
    user.run("init", sshd.url(repository))


def test_one_login_serves_many_runs_and_is_replaced_after_a_suspend(user, own_sshd, repository):
    user.environment |= own_sshd.environment()
    session = user.join(own_sshd.url(repository)).share("one")
    user.sync()
    own_sshd.meter.reset()
    session.turn("two")
    user.sync()
    assert own_sshd.meter.connections == 0 or time.time() % 3600 < 30  # Each hour has its own login.
    own_sshd.meter.suspend()
    session.turn("three")
    user.run("config", "set", "timeout", 10)
    user.sync()
    assert repository.prompts(session)[-1] == "three"


def test_the_users_no_to_connection_sharing_holds(user, own_sshd, repository, tmp_path):
    (tmp_path / "config").write_text("Host *\n  ControlMaster no\n")
    user.environment["GIT_SSH_COMMAND"] = f"{own_sshd.environment()['GIT_SSH_COMMAND']} -F {tmp_path}/config"
    user.join(own_sshd.url(repository)).sync()
    own_sshd.meter.reset()
    user.sync()
    assert own_sshd.meter.connections == 1


def test_a_slow_upload_is_no_stall(user, own_sshd, repository):
    user.environment |= own_sshd.environment()
    user.join(own_sshd.url(repository)).run("config", "set", "timeout", 2)
    own_sshd.meter.bytes_per_second = 100_000
    session = user.chat().turn("one", noise(600_000))
    user.run("add", session.id)
    assert repository.selected() == {session.id}


def test_a_refused_session_is_held_alone_and_not_sent_again(online, server, repository):
    git(repository.path, "config", "receive.maxInputSize", "100000")
    desktop, laptop = online("desktop"), online("laptop")
    large, *small = (desktop.chat().turn("one", noise(size, size)) for size in (4_000_000, 70_000, 70_001, 70_002))
    assert "maximum allowed size" in desktop.run("add", "--all", code=3)
    assert repository.selected() == {each.id for each in small} and desktop.states()[large.id] == "held"
    large.turn("two")
    small[0].turn("two")
    server.meter.reset()
    desktop.sync(code=3)
    assert server.meter.bytes["up"] < 50_000 and repository.prompts(small[0])[-1] == "two"
    git(repository.path, "config", "receive.maxInputSize", "0")
    desktop.sync("--only", large.id)
    laptop.sync()
    assert laptop.session(large).prompts == ["one", "two"]
    repository.fsck()


def test_pulling_goes_on_where_every_push_is_refused(online, repository):
    desktop, laptop = online("desktop"), online("laptop")
    mine, theirs = laptop.share("mine"), desktop.share("theirs")
    laptop.sync()
    theirs.turn("news")
    desktop.sync()
    repository.hook("echo closed; exit 1")
    assert "Received" in laptop.sync()
    repository.hook("")
    theirs.turn("more news")
    desktop.sync()
    repository.hook("echo closed; exit 1")
    mine.turn("stuck")
    assert "closed" in laptop.sync(code=1) and laptop.session(theirs).prompts[-1] == "more news"
    assert laptop.states()[mine.id] == "ahead" and "cannot push" in laptop.run("init")


def test_a_server_that_fails_on_one_upload_takes_the_others(user, https, repository, no_backoff):
    user.environment |= https.environment()
    https.fails_above_bytes = 200_000
    small, _ = user.join(https.url(repository)).chat("small"), user.chat().turn("large", noise(600_000))
    assert "502" in user.run("add", "--all", code=3) and repository.selected() == {small.id}


def test_no_configured_header_follows_a_redirect(desktop, user, https, repository, tmp_path):
    desktop.share("one")
    other = HttpServer(tmp_path, tls=False)
    other.is_public, https.answer = (
        True,
        (302, {"Location": other.url(f"{repository}/info/refs?service=git-upload-pack")}),
    )
    (user.root / ".gitconfig").write_text(f"[http]\nextraHeader = Authorization: Basic {b64encode(b'me:x').decode()}\n")
    user.environment |= {"GIT_SSL_CAINFO": str(https.certificate), "SESSION_SYNC_REMOTE": https.url(repository)}
    assert "waiting" in user.sync("--pull-only") and https.users == {"me"} and other.users == {""}
    other.close()


def test_a_chinese_netrc_and_a_range_that_needs_no_proxy(user, https, repository):
    (user.root / ".netrc").write_bytes(
        "# 注释\n".encode("gbk") + f"machine 127.0.0.1 login 张三 password {TOKEN}\n".encode()
    )
    user.environment |= {
        "GIT_SSL_CAINFO": str(https.certificate),
        "https_proxy": f"127.0.0.1:{free_port()}",
        "no_proxy": "127.0.0.0/8",
    }
    user.join(https.url(repository))
    assert https.users - {""} == {"张三"}
    https.answer = 503, {"Retry-After": "600"}
    assert "10 minutes" in user.sync(code=1)


@pytest.mark.parametrize("token", ["zq7Xw-plain-secret-Kv93", "zq7Xw pass phrase Kv93"])
def test_a_token_at_the_place_where_a_long_answer_is_cut_is_not_shown(user, https, repository, token):
    user.environment |= https.environment(token)
    for shown_characters in (5, len(token) - 1, len(token)):
        answer = "Refused.".ljust(1000 - shown_characters) + token + " is not valid."
        https.answer = 400, {"Content-Type": "text/plain"}, answer.encode()
        output = user.run("init", https.url(repository), code=1)
        assert "Refused" in output and token[:5] not in output
