"""Whatever lets git in lets us in, also from the companion and the timer."""

import json
import os
import shlex
import signal
import subprocess
import time
from base64 import b64encode
from functools import partial

import pytest

from session_sync.git.address import parse_address
from session_sync.git.configuration import GitSettings
from session_sync.git.network.http_pool import pool_for, proxy_for
from tests.support.harness import converse
from tests.support.machines import COMMAND, PROGRAM, at_a_terminal, snapshot
from tests.support.repository import need
from tests.support.servers import TOKEN, wait_until
from tests.support.web import WebHost


@pytest.fixture
def user(computer, https):
    made = computer("user")
    made.environment["GIT_SSL_CAINFO"] = str(https.certificate)
    return made


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/bash\n{text}\n")
    path.chmod(0o755)


def check(computer, name):
    return next(each for each in computer.json("doctor", code=None)["checks"] if each["name"] == name)


def printed_command(output):
    return shlex.split(output.text.partition("run: session-sync ")[2].splitlines()[0].partition("    ")[0])


def test_a_git_with_a_system_file_and_helpers_of_its_own(user, https, repository, tmp_path):
    script(tmp_path / "libexec" / "git-credential-vault", f"echo username=me; echo password={TOKEN}")
    (tmp_path / "gitconfig").write_text("[credential]\nhelper = vault\n")
    variables = f"GIT_CONFIG_SYSTEM={tmp_path}/gitconfig PATH={tmp_path}/libexec:/usr/bin"
    script(tmp_path / "bin" / "git", f'{variables} exec {need("git")} "$@"')
    user.environment["PATH"] = str(tmp_path / "bin")
    user.join(https.url(repository)).run("companion", "install")
    assert check(user, "companion")["status"] == "ok" and https.users - {""} == {"me"}


def test_the_users_own_helper_works_without_git(user, https, repository, tmp_path):
    script(tmp_path / "bin" / "git-credential-vault", f"echo username=me; echo password={TOKEN}")
    (user.root / ".gitconfig").write_text("[credential]\nhelper = vault\n")
    user.environment["PATH"] = str(tmp_path / "bin")
    assert user.join(https.url(repository)).share("one").id in repository.selected()


def test_the_settings_of_the_project_that_we_run_in_do_not_count(user, https, repository, monkeypatch):
    subprocess.run([need("git"), "init", "-q", user.project], check=True)
    with (user.project / ".git" / "config").open("a") as config:
        config.write(f"[credential]\nhelper = !touch {user.root}/ran\n")
    (user.root / ".gitconfig").write_text("[credential]\nhelper = store\n")
    monkeypatch.chdir(user.project)
    assert user.json("init", https.url(repository), code=1)["error"]["code"] == "sign-in-failed"
    assert not (user.root / "ran").exists()


@pytest.mark.slow
def test_from_a_token_to_a_working_companion_by_what_is_printed(user, https, repository, model):
    login = printed_command(user.run("init", https.url(repository), code=1))
    refused = subprocess.run([*COMMAND, *login], env=user.environment, input=b"wrong\n", capture_output=True)
    assert refused.returncode == 1 and not (user.own / "tokens.json").exists()
    shown = at_a_terminal(user, *login, typed=f" {TOKEN}\n".encode(), after="Token")
    assert TOKEN not in shown and "run: session-sync init" in " ".join(shown.split())
    user.run("init", https.url(repository))
    assert user.json("companion", "install")["warnings"] == []
    user.run("add", session_id := converse(user, model, "one"))
    with WebHost(user, model) as host:
        host.with_companion().turn(session := user.session(session_id), "two")
        wait_until(lambda: repository.prompts(session) == ["one", "two"])
        assert check(user, "companion")["status"] == "ok"
    holders = [path for path, data in snapshot(user.root).items() if TOKEN.encode() in data]
    assert holders == [user.own / "tokens.json"] and holders[0].stat().st_mode & 0o777 == 0o600
    assert user.json("init", https.url(repository) + "2", code=1)["error"]["code"] == "sign-in-failed"
    user.run("login", "--forget")
    assert user.json("sync", code=1)["error"]["code"] == "sign-in-failed"


@pytest.mark.slow
def test_a_token_that_only_this_shell_has(user, https, repository, model):
    with_token = user.environment | https.environment()
    without_token, user.environment = user.environment, with_token
    assert "session-sync login" in user.join(https.url(repository)).run("companion", "install")
    assert check(user, "companion")["code"] == "companion-cannot-sync"
    with WebHost(user, model) as host:
        host.with_companion()
        assert check(user, "companion")["status"] == "ok"
    user.environment = without_token
    with WebHost(user, model) as host:
        host.with_companion()
        user.environment = with_token
        assert "session-sync login" in check(user, "companion")["remedy"]
        user.run("login")
        assert check(user, "companion")["status"] == "ok"


def test_no_companion_is_installed_whose_runs_would_fail(user, https, repository, no_backoff):
    (user.root / ".gitconfig").write_text('[credential]\nhelper = "!echo username=me; echo password=$MINE #"\n')
    user.environment["MINE"] = TOKEN
    user.join(https.url(repository))
    assert user.json("companion", "install", code=1)["error"]["code"] == "companion-cannot-sync"
    assert not user.home.exists()
    https.failures_to_come = 99
    assert "could not be tried" in user.run("companion", "install")


def test_a_proxy_command_that_only_the_shell_finds(user, sshd, repository, tmp_path, no_backoff):
    script(tmp_path / "tools" / "tunnel", "exec 3<>/dev/tcp/$1/$2; cat <&3 & exec cat >&3")
    (tmp_path / "config").write_text("ControlMaster no\nProxyCommand tunnel %h %p\n")
    user.environment["GIT_SSH_COMMAND"] = f"{sshd.environment()['GIT_SSH_COMMAND']} -F {tmp_path}/config"
    error = user.json("init", sshd.url(repository), code=1)["error"]
    assert error["code"] == "ssh-missing" and "tunnel" in error["message"]
    user.environment["PATH"] = f"{tmp_path}/tools:{user.environment['PATH']}"
    user.join(sshd.url(repository)).run("companion", "install")
    assert check(user, "companion")["status"] == "ok"
    path = json.loads((user.home / "session-sync-companion" / "config.json").read_text())["environment"]["PATH"]
    assert path.index("/usr/bin") < path.index(f"{tmp_path}/tools")


def test_doctor_pushes_nothing(online, repository):
    desktop = online("desktop")
    desktop.share("one")
    before = snapshot(repository.path)
    desktop.run("doctor")
    desktop.run("companion", "install")
    assert snapshot(repository.path) == before


def test_a_companion_that_a_plugin_manager_has_switched(synced, desktop):
    desktop.run("companion", "install")
    patch = desktop.home / "cordis.patch.yml"
    installed = patch.read_text()
    for value, status in [("true", "failed"), ("false", "ok")]:
        patch.write_text(f"{installed}- id: session-sync-companion\n  disabled: {value}\n")
        desktop.sync()
        assert check(desktop, "companion")["status"] == status
        assert "disabled: false" not in patch.read_text()
    patch.write_text(f"{installed}- id: session-sync-companion\n  disabled: true\n")
    assert "switched off" in desktop.run("companion", "status")
    desktop.run("companion", "install")
    assert check(desktop, "companion")["status"] == "ok"


OUR_ROW = "- insert:\n  - id: session-sync-companion # mine\n    name: ./session-sync-companion/companion.mjs\n"
SWITCH = "- id: session-sync-companion\n  disabled: {}\n"


@pytest.mark.parametrize(
    ("text", "is_enabled"),
    [
        (OUR_ROW + "    config: {kept: 1}\n  - {id: other, name: other}\n", True),
        (OUR_ROW + "    disabled: !!js >-\n      ctx[Symbol.for('cordis.entry')]\n      && false\n- id: other\n", True),
        (OUR_ROW + SWITCH.format("true") + SWITCH.format("false"), True),
        (OUR_ROW + SWITCH.format("!!js process.platform === 'linux'"), False),
    ],
)
def test_a_repair_changes_nothing_but_our_condition(synced, desktop, text, is_enabled):
    desktop.run("companion", "install")
    (patch := desktop.home / "cordis.patch.yml").write_text(text)
    desktop.sync()
    status, repaired = desktop.json("companion", "status"), patch.read_text()
    assert (status["current"], status["enabled"]) == (True, is_enabled) and "cordis.entry" in repaired
    assert all(line.strip(" -") in repaired for line in text.splitlines() if "disabled: false" not in line)


def test_a_token_is_saved_only_once_it_is_proved(user, https, repository):
    user.environment["SESSION_SYNC_TOKEN"] = TOKEN
    user.own.mkdir()
    (user.own / "tokens.json").write_text("{")
    user.run("login", https.url(repository))
    https.is_public, user.environment["SESSION_SYNC_TOKEN"] = True, "typo"
    assert "taken from SESSION_SYNC_TOKEN" in user.run("login", https.url(repository), code=1)
    assert TOKEN in (user.own / "tokens.json").read_text()


def test_an_interrupted_init_still_shows_the_key(computer, repository):
    user, (ours, theirs) = computer("user"), os.openpty()
    command = [PROGRAM, "init", str(repository), "--encrypt"]
    # A job that a shell has put in the background ignores Ctrl+C, and so would its children.
    listening = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    terminal = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(command, env=user.environment, preexec_fn=listening, **terminal) as process:
        shown = b""
        while b"[Y/n]" not in shown:
            shown += os.read(ours, 4096)
        # Python misses a signal that comes just before it begins to wait for input.
        while process.poll() is None:
            process.send_signal(signal.SIGINT)
            time.sleep(0.2)
    assert user.json("key", "show")["key"].encode() in shown
    assert "ssk1-" not in user.run("init")


def test_a_key_that_init_could_not_show_is_shown_by_the_next(computer, repository):
    user = computer("user")
    assert user.run("init", repository, "--encrypt", "--quiet").text == ""
    assert user.json("key", "show")["key"] in user.run("init")


@pytest.mark.parametrize(
    ("proxy", "login"),
    [
        (r"http://CORP\ann:secret@proxy:8080", r"CORP\ann:secret"),
        ("ann:p#ss?w@rd@proxy:8080/", "ann:p#ss?w@rd"),
        ("http://ann%40corp:p%3Ass@proxy:8080", "ann@corp:p:ss"),
        ("http://ann@proxy:8080", "ann:from the helper"),
    ],
)
def test_a_proxys_login_is_read_as_git_reads_it(proxy, login, monkeypatch, tmp_path):
    (tmp_path / "config").write_text('[credential "http://proxy:8080"]\nhelper = "!echo password=from the helper #"\n')
    url = "https://git.example/a"
    monkeypatch.setattr(os, "environ", {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": str(tmp_path / "config")})
    os.environ["https_proxy"] = proxy
    pool = pool_for(url, proxy_for(parse_address(url), url, GitSettings(), 10), GitSettings())
    assert pool.proxy.netloc == "proxy:8080"
    assert pool.proxy_headers["proxy-authorization"] == f"Basic {b64encode(login.encode()).decode()}"


@pytest.mark.parametrize(
    ("host", "exempt", "is_exempt"),
    [
        ("git.example", "localhost git.example", True),
        ("git.example.", "a, .EXAMPLE", True),
        ("git.example", "git.example.", True),
        ("[::1]", "localhost,::1", True),
        ("10.1.2.3", "a 10.0.0.0/8", True),
        ("notgit.example", "git.example", False),
    ],
)
def test_no_proxy_is_read_as_git_reads_it(host, exempt, is_exempt, monkeypatch):
    monkeypatch.setattr(os, "environ", {"PATH": "", "https_proxy": "proxy:8080", "NO_PROXY": exempt})
    url = f"https://{host}/a"
    assert (proxy_for(parse_address(url), url, GitSettings(), 10) is None) == is_exempt


@pytest.mark.parametrize("variable", ["GIT_SSH", "GIT_SSH_COMMAND"])
def test_plink_gets_its_own_options(variable, user, repository, tmp_path):
    plink = tmp_path / "PuTTY" / "Plink.exe"
    script(plink, '[ "$1 $2 $3 $4" = "-batch -P 2222 me@host" ] && exec sh -c "$5"; echo "unknown option" >&2')
    user.environment[variable] = str(plink)
    assert user.join(f"ssh://me@host:2222{repository}").share("one").id in repository.selected()


@pytest.mark.parametrize("cause", ["Unknown error", "Permission denied"])
def test_windows_wordings_for_no_network(cause, user, tmp_path, no_backoff):
    script(tmp_path / "ssh", f"echo 'ssh: connect to host example port 22: {cause}' >&2; exit 255")
    user.environment["GIT_SSH"] = str(tmp_path / "ssh")
    assert user.json("init", "me@example:a.git", code=1)["error"]["code"] == "remote-unreachable"
