"""Timers, with a real cron daemon and systemd's own checker."""

import os
import plistlib
import subprocess
from pathlib import Path

import pytest

from session_sync.local.launch import Launch
from session_sync.schedule.job import Job
from session_sync.schedule.manage import SCHEDULERS
from tests.support.machines import CHECKOUT, Computer
from tests.support.repository import need
from tests.support.servers import wait_until

OTHER_LINES = b'# caf\xe9, and  odd   spacing\nMAILTO=""\n\n0 3 1 1 *   true # session-sync-not-ours\n'


@pytest.fixture
def awkward(tmp_path):
    return Computer(tmp_path / "100% my $stuff's 文件", "user")


def crontab(cron, content=None):
    command = [*cron, "crontab", "-" if content else "-l"]
    return subprocess.run(command, input=content, capture_output=True).stdout


@pytest.mark.slow
def test_cron_runs_the_installed_line_and_a_session_arrives(cron, awkward, desktop, repository, sshd):
    awkward.environment |= sshd.environment()
    awkward.launcher = cron
    awkward.join(sshd.url(repository))
    session = desktop.share("by the timer")
    crontab(cron, OTHER_LINES)
    awkward.spawn("schedule", "install", "--every", "2h")
    assert "every minute" in awkward.spawn("schedule", "install", "--every", "1m")
    assert crontab(cron).startswith(OTHER_LINES) and crontab(cron).count(b"--quiet") == 2
    wait_until(lambda: awkward.json("status")["last_success"], 130)
    assert awkward.session(session).prompts == ["by the timer"]
    assert "cron syncs every minute" in awkward.spawn("schedule", "status")
    awkward.spawn("uninstall", "--yes")
    assert crontab(cron) == OTHER_LINES


def test_no_timer_is_installed_whose_runs_would_fail(cron, awkward, repository, https, tmp_path):
    awkward.environment |= https.environment()
    awkward.launcher = cron
    awkward.join(https.url(repository))
    assert "session-sync login" in awkward.spawn("schedule", "install", code=1)
    assert crontab(cron) == b""
    (tmp_path / "token").write_text(awkward.environment["SESSION_SYNC_TOKEN"])
    awkward.run("config", "set", "token_command", f"cat {tmp_path}/token")
    awkward.spawn("schedule", "install")
    assert b"s3cr3t" not in crontab(cron)
    crontab(cron, b"# emptied\n")
    assert "deleted" in awkward.spawn("schedule", "status", code=1)


def test_the_job_gets_the_ssh_agent_that_it_needs(cron, awkward, repository, sshd, tmp_path):
    socket = tmp_path / "agent"
    with subprocess.Popen([need("ssh-agent"), "-D", "-a", socket], stdout=subprocess.DEVNULL) as agent:
        try:
            wait_until(socket.exists)
            awkward.environment |= sshd.environment("stranger") | {"SSH_AUTH_SOCK": str(socket)}
            subprocess.run(["ssh-add", "-q", sshd.folder / "user"], env=awkward.environment, check=True)
            awkward.launcher = cron
            awkward.join(sshd.url(repository)).spawn("schedule", "install")
        finally:
            agent.terminate()
    # Where the paths are too long for a crontab line, the variables are in a file.
    in_a_file = (awkward.own / "task-variables.json").read_bytes() if b"--variables" in crontab(cron) else b""
    assert f"SSH_AUTH_SOCK={socket}".encode() in crontab(cron) + in_a_file.replace(b'": "', b"=")


@pytest.mark.parametrize("every", ["1m", "20m", "1h", "6h", "24h"])
def test_systemd_accepts_the_units(awkward, repository, tmp_path, every):
    files = awkward.join(repository).json("schedule", "install", "--with", "systemd", "--every", every, "--dry-run")
    units = [tmp_path / Path(path).name for path in files["files"]]
    for unit, (path, text) in zip(units, files["files"].items(), strict=True):
        assert not os.path.exists(path)
        unit.write_text(text)
    verified = subprocess.run([need("systemd-analyze"), "verify", *units], capture_output=True, text=True)
    assert (verified.returncode, verified.stderr) == (0, "")
    assert "100%% my $stuff's" in units[0].read_text()


def test_the_launchd_file_parses(awkward, repository):
    [text] = awkward.join(repository).json("schedule", "install", "--with", "launchd", "--dry-run")["files"].values()
    agent = plistlib.loads(text.encode())
    assert agent["ProgramArguments"][1:] == ["sync", "--quiet"] and os.path.isabs(agent["ProgramArguments"][0])
    assert agent["EnvironmentVariables"]["SESSION_SYNC_HOME"] == str(awkward.own)
    assert len(agent["StartCalendarInterval"]) == 12 and agent["RunAtLoad"]


@pytest.mark.parametrize("every", ["30s", "0m", "7m", "90m", "soon"])
def test_an_interval_that_cannot_be_kept_is_refused(desktop, every):
    assert "5m" in desktop.run("schedule", "install", "--every", every, "--dry-run", code=2)


@pytest.mark.parametrize("name", ["systemd", "cron"])
def test_the_samples_are_what_install_writes(name):
    job = Job("session-sync", ["/home/me/.local/bin/session-sync"], {"PATH": "/usr/local/bin:/usr/bin:/bin"}, 5)
    for path, text in SCHEDULERS[name](job.name).files(job).items():
        assert (CHECKOUT / "contrib" / Path(path).name).read_text() == text


def test_doctor_tries_what_the_timer_runs(cron, awkward, repository, https):
    awkward.environment |= https.environment()
    awkward.launcher = cron
    awkward.join(https.url(repository)).run("login")
    awkward.spawn("schedule", "install")
    awkward.spawn("doctor")
    crontab(cron, crontab(cron).replace(b"certificate.pem", b"gone.pem"))
    assert "gone.pem" in awkward.spawn("doctor", code=1)


def test_cron_takes_a_path_of_any_length(cron, awkward, repository):
    folders = [awkward.root / f"tool {number}" for number in range(30)]
    for folder in folders:
        folder.mkdir()
    awkward.environment["PATH"] += ":" + ":".join(map(str, folders))
    awkward.launcher = cron
    awkward.join(repository).spawn("schedule", "install")
    assert b"--variables" in crontab(cron) and "tool 29" in (awkward.own / "task-variables.json").read_text()
    awkward.spawn("doctor")


@pytest.mark.parametrize("name", ["systemd", "launchd"])
def test_an_installed_job_is_read_back(name, awkward, monkeypatch):
    monkeypatch.setattr(os, "environ", awkward.environment)
    job = Job("session-sync", [str(awkward.root / "session-sync")], {"A": 'it\'s "100%" \\ $x', "B": "b=c"}, 5)
    scheduler = SCHEDULERS[name](job.name)
    for path, text in scheduler.files(job).items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text)
    assert scheduler.installed_launch() == Launch(job.program, job.environment)


def test_launchd_is_given_time_and_protected_folders_are_named(desktop, tmp_path, monkeypatch):
    """The stand-in goes on listing a job for a while after `bootout`, and refuses a new one meanwhile."""
    (launchctl := tmp_path / "launchctl").write_text(
        f"#!/bin/sh\ncd {tmp_path}\ncase $1 in\n"
        "bootout) (sleep 0.7; rm -f loaded) >/dev/null 2>&1 & ;;\n"
        "bootstrap) [ ! -e loaded ] && sleep 0.8 && touch loaded ;;\n"
        "print) [ -e loaded ] ;;\nesac\n"
    )
    launchctl.chmod(0o755)
    (tmp_path / "loaded").touch()
    desktop.environment["PATH"] += f":{tmp_path}"
    monkeypatch.setattr(SCHEDULERS["launchd"], "is_available", staticmethod(lambda: True))
    (project := desktop.root / "Documents" / "thesis").mkdir(parents=True)
    desktop.run("workspace", "add", project)
    output = desktop.run("schedule", "install", "--with", "launchd")
    assert (tmp_path / "loaded").exists() and "~/Documents" in output and "Full Disk Access" in output
