"""How failures get seen, and the commands around a timer and a CI job."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path
from unittest import mock

import pytest
from ruamel.yaml import YAML

from session_sync.system import clock
from tests.support.harness import converse
from tests.support.machines import CHECKOUT, PROGRAM, at_a_terminal, snapshot
from tests.support.pseudo_locale import checked_for_english
from tests.support.servers import free_port

DAY = 86_400


def days_ago(days):
    return mock.patch.object(clock, "now", lambda: clock.iso(time.time() - days * DAY))


def test_a_standing_problem_is_reported_once_and_again_if_it_returns(synced, desktop, repository, tmp_path):
    desktop.run("config", "set", "on_problem", f'printf "%s\\n" "$SESSION_SYNC_MESSAGE" >> {tmp_path}/heard')
    away = repository.path.with_name("away")
    for _ in range(2):
        repository.path.rename(away)
        assert "no git repository" in desktop.sync("--quiet", code=1).err
        assert desktop.sync("--quiet", code=1).text == ""
        assert "no git repository" in desktop.sync(code=1)
        away.rename(repository.path)
        assert desktop.sync("--quiet").text == ""
    assert checked_for_english((tmp_path / "heard").read_text()).count("no git repository") == 2


def test_a_title_stays_text_in_the_problem_command(desktop, tmp_path):
    desktop.run("config", "set", "on_problem", f'echo "$SESSION_SYNC_MESSAGE" > {tmp_path}/heard')
    session = desktop.chat("$(echo ran) `echo ran`").turn("key", "sk-" + "9f8e7d6c5b4a" * 3)
    desktop.run("add", session.id, "--no-sync")
    desktop.sync("--quiet", code=3)
    assert "$(echo ran) `echo ran`" in (tmp_path / "heard").read_text()


def test_being_offline_is_quiet_until_it_lasts(synced, desktop, no_backoff):
    desktop.run("config", "set", "remote", f"https://127.0.0.1:{free_port()}/sessions.git")
    assert desktop.sync("--quiet", code=1).text == ""
    desktop.run("status", "--check")
    (desktop.own / "health.json").unlink()
    desktop.run("add", synced.id, "--no-sync")
    with days_ago(3), mock.patch.object(clock, "seconds_since", lambda _: 0):
        desktop.sync("--quiet", code=1)
    synced.turn("third")
    assert "Could not reach" in desktop.sync("--quiet", code=1)
    output = desktop.run("status", "--check", code=1)
    assert "NOT SYNCED FOR 3 DAYS" in output and "Failing since" in output and "1 turn in 1 session" in output
    assert "nothing has been synced for 3 days" in at_a_terminal(desktop, "list")


def test_a_timer_that_never_fires_is_noticed(synced, desktop):
    with days_ago(2):
        desktop.sync()
        timer = {"scheduler": "cron", "minutes": 5, "program": PROGRAM, "installed_at": clock.now()}
    (desktop.own / "timer.json").write_text(json.dumps(timer))
    assert "The timer is not running" in desktop.run("status", "--check", code=1)
    desktop.sync()
    assert "the timer runs every 5 minutes" in desktop.run("status", "--check")


def test_doctor_gives_each_failure_its_remedy(synced, desktop, computer, repository):
    def statuses(code):
        return {check["name"]: check["status"] for check in desktop.json("doctor", code=code)["checks"]}

    assert "session-sync init" in computer("new").run("doctor", code=1)
    assert {name for name, status in statuses(0).items() if status != "ok"} == {"timer", "companion"}
    profile = desktop.home / "profiles" / "web-sync"
    profile.mkdir(parents=True)
    (profile / "package.json").write_text('{"dsh": {"profile": {"bundles": ["@linbin-mk/dsh-session-sync"]}}}')
    assert statuses(0)["old plugin"] == "ok"
    (profile / "cordis.patch.yml").write_text("- id: session-sync\n  config: {enabled: true}\n")
    desktop.run("companion", "install")
    (desktop.home / "session-sync-companion" / "companion.mjs").unlink()
    desktop.register().registry_file.write_text("{")
    repository.path.rename(repository.path.with_name("away"))
    failed = [check for check in desktop.json("doctor", code=1)["checks"] if check["status"] == "failed"]
    assert [check["name"] for check in failed] == ["harness", "remote read", "companion", "old plugin"]
    assert all(check["remedy"] for check in failed) and "--profile web-sync remove" in failed[-1]["remedy"]


@pytest.mark.slow
def test_the_sample_workflow(desktop, computer, repository, https, model):
    session, ci = desktop.session(converse(desktop, model, "Nightly triage")), computer("ci")
    desktop.run("add", session.id, desktop.chat("A private title").id)
    shutil.copytree(CHECKOUT / "contrib", ci.project / "ci")
    job = YAML().load(CHECKOUT / "contrib" / "workflow.yml")["jobs"]["continue"]
    given = {
        "SESSION_SYNC_REMOTE": https.url(repository),
        "DEEPSEEK_API_KEY": "fake",
        "PROMPT": "in CI",
        "WORKSPACE": "demo",
    }
    assert given.keys() < job["env"].keys()
    runner = {
        "RUNNER_TEMP": str(ci.root),
        "PATH": f"{Path(PROGRAM).parent}:{os.defpath}",
        "DEEPSEEK_BASE_URL": model.url,
    }
    environment = ci.environment | https.environment() | given | runner | {"DSH_TELEMETRY_DISABLED": "1"}

    def run(name):
        options = {"env": environment | {"SESSION": name}, "cwd": ci.project, "capture_output": True, "text": True}
        finished = subprocess.run(job["steps"][-1]["run"], shell=True, **options)
        assert "private" not in finished.stdout + finished.stderr
        return finished.returncode

    assert run("absent") == 1 and run("triage") == 0 and len(list(ci.root.glob("dsh/sessions/*/*"))) == 1
    assert "from ci" in desktop.sync() and session.prompts == ["Nightly triage", "in CI"]
    repository.hook("exit 1")
    assert run("triage") == 1


def test_uninstall_leaves_sessions_and_the_repository(computer):
    user = computer("user")
    user.run("init")
    session = user.share("first").turn("unsent")
    kept = snapshot(user.home) | snapshot(user.own / "sessions.git")
    user.run("companion", "install")
    assert "not sent 1 turn" in user.spawn("uninstall", code=2)
    user.run("uninstall", "--yes")
    assert snapshot(user.root) == kept | {user.home / "cordis.patch.yml": b"[]\n"}
    assert session.prompts == ["first", "unsent"]
