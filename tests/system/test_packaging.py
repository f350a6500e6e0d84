"""The demo, and the project as it is installed outside the checkout."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.machines import CHECKOUT
from tests.support.repository import git


def test_the_demo_ends_with_both_lines_in_sync():
    shown = subprocess.run(
        [sys.executable, CHECKOUT / "contrib" / "demo.py"], capture_output=True, text=True, check=True
    )
    assert shown.stdout.count("up to date") == 2 and "(desktop) Fix the refund retry" in shown.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_and_runs_outside_the_checkout(tmp_path, desktop, source):
    copy, target = tmp_path / "copy", tmp_path / "installed"
    shutil.copytree(CHECKOUT / "session_sync", copy / "session_sync", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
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

    assert files(target / "session_sync") == files(copy / "session_sync")
    desktop.chat("installed")
    environment = desktop.environment | {"PYTHONPATH": os.fspath(target)}
    added = subprocess.run(
        [target / "bin" / "session-sync", "add", "--last"], env=environment, cwd="/", capture_output=True
    )
    assert b"Sent" in added.stdout
