"""Hosts that are not called dsh, and homes that are not ~/.dsh."""

import os
import subprocess
import time

import pytest

from tests.support.machines import at_a_terminal
from tests.support.repository import tool
from tests.support.web import WebHost


@pytest.fixture
def newcomer(computer):
    user = computer("user")
    del user.environment["DSH_HOME"]
    return user, user.root / ".config" / "dsh-desktop" / "harness"


@pytest.mark.parametrize("chooses_its_home", [False, True])
@pytest.mark.slow
def test_a_host_under_any_name_keeps_its_workspace_list(
    synced, desktop, laptop, model, whole_harness, chooses_its_home
):
    (program := laptop.root / "Some App").symlink_to(whole_harness[0])
    script = laptop.root / "main.mjs"
    script.write_text(f"process.env.DSH_HOME = '{laptop.home}'\nawait (await import('{whole_harness[-1]}')).runCli?.()")
    command = [program, "--expose-internals", script]
    laptop.register().sync()
    desktop.register().archive(synced)
    desktop.sync()
    with WebHost(laptop, model, ["env", "-u", "DSH_HOME", *command] if chooses_its_home else command):
        before = laptop.registry_file.read_bytes()
        assert "(Some App) may be the harness" in laptop.sync()
        # Printing the configuration looks like a later start.
        os.utime(laptop.home / "profiles/web/cordis.yml", (time.time() + 3600,) * 2)
        laptop.sync()
        assert laptop.registry_file.read_bytes() == before
    laptop.sync()
    desktop.sync()
    assert laptop.archived == desktop.archived == {synced.id}


def test_a_known_app_is_recognised_before_its_harness_has_started(desktop, laptop):
    desktop.share("one")
    app = [
        "/Applications/DSH Desktop.app/Contents/MacOS/DSH Desktop",
        "-e",
        "console.log(); setTimeout(() => {}, 9e4)",
        "share",
    ]
    with subprocess.Popen(app, executable=tool("node"), env=laptop.environment, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        output = laptop.register().sync()
        process.kill()
    assert "Ungrouped" in output


def test_init_takes_the_only_home(newcomer, repository):
    user, app_home = newcomer
    app_home.mkdir(parents=True)
    assert user.json("init", repository)["connected"]["harness_home"] == str(app_home)


def test_init_asks_which_home(newcomer, repository):
    user, app_home = newcomer
    for home in (app_home, user.home):
        home.mkdir(parents=True)
    shown = at_a_terminal(user, "init", str(repository), typed="7\n２\nn\nn\n".encode())
    assert "~/.config/dsh-desktop/harness" in shown
    assert user.json("config", "get")["harness_home"] == str(app_home)


def test_init_names_the_home_that_it_could_not_ask_about(newcomer, repository):
    user, app_home = newcomer
    for home in (app_home, user.home):
        home.mkdir(parents=True)
    connected = user.json("init", repository)["connected"]
    assert connected["harness_home"] == str(user.home) and str(app_home) in connected["warnings"][0]["remedy"]
