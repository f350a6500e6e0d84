"""The demo, and the project as it is installed outside the checkout."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.harness import converse, resume
from tests.support.machines import CHECKOUT, PROGRAM, at_a_terminal
from tests.support.manual import shell_commands
from tests.support.repository import git
from tests.support.servers import wait_until

pytestmark = pytest.mark.slow

README_REMOTE = "git@git.example.com:me/sessions.git"


def test_the_demo_ends_with_both_lines_in_sync():
    shown = subprocess.run(
        [sys.executable, CHECKOUT / "contrib" / "demo.py"], capture_output=True, text=True, check=True
    )
    assert shown.stdout.count("up to date") == 2 and "(desktop) Fix the refund retry" in shown.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_and_runs_outside_the_checkout(tmp_path, desktop, source):
    copy, target = tmp_path / "copy", tmp_path / "installed"
    # Like a fresh clone, the copy has no compiled catalogue.
    not_committed = shutil.ignore_patterns("__pycache__", "zh", "templates.json", "page.json")
    for name in ("session_sync", "contrib"):
        shutil.copytree(CHECKOUT / name, copy / name, ignore=not_committed)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(CHECKOUT / name, copy)
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, copy], check=True)
        package = next(tmp_path.glob("*.whl"))
    else:
        for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "All of it"]):
            git(copy, *arguments)
        package = f"git+file://{copy}"
    subprocess.run([*pip, "install", "--no-deps", "--target", target, package], check=True)

    def files(folder):
        return {path.relative_to(folder) for path in folder.rglob("*.*") if "__pycache__" not in path.parts}

    assert files(target / "session_sync") == files(CHECKOUT / "session_sync")
    desktop.chat("installed")
    environment = desktop.environment | {"PYTHONPATH": os.fspath(target), "LANG": "zh_CN.UTF-8"}
    added = subprocess.run(
        [target / "bin" / "session-sync", "add", "--last"], env=environment, cwd="/", capture_output=True
    )
    assert "已发送" in added.stdout.decode()


def test_the_readmes_two_machines(computer, sshd, repository, model):
    """After the README's commands for SSH, the companion carries the turns of the real harness both ways."""
    commands = shell_commands(CHECKOUT / "README.md")
    [init] = [command.replace(README_REMOTE, sshd.url(repository)) for command in commands if README_REMOTE in command]
    add, scan, sync = (
        next(command for command in commands if command.split()[1] == name) for name in ("add", "workspace", "sync")
    )
    desktop, laptop = computer("desktop"), computer("laptop")
    for each, folder in ((desktop, "code"), (laptop, "src")):
        each.project = each.root / folder / "billing"
        each.project.mkdir(parents=True)
        each.environment |= sshd.environment() | {"PATH": f"{os.path.dirname(PROGRAM)}:{os.defpath}"}
        del each.environment["SESSION_SYNC_ENCRYPT"], each.environment["DSH_HOME"]
    session = converse(desktop, model, "Fix the refund retry")
    key = re.search(r"ssk1-[a-z2-7-]+", at_a_terminal(desktop, *init.split()[1:], typed=b"y\nn\n"))[0]
    subprocess.run(add, shell=True, env=desktop.environment, check=True)
    at_a_terminal(laptop, *init.split()[1:], typed=f"{key}\n".encode(), after="The repository's key:", then=b"y\nn\n")
    at_a_terminal(laptop, "-c", f"{scan} && {sync}", typed=b"y\n", program="/bin/sh")
    assert "Fix the refund retry" in resume(laptop, model, session, "Add a backoff").text()
    repository.key = key
    wait_until(lambda: repository.prompts(laptop.session(session))[-1] == "Add a backoff")
    assert "Add a backoff" in resume(desktop, model, session, "Thanks").text()
