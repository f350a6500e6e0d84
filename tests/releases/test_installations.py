"""A round trip on the oldest libraries that we allow, on the newest Python, and where wheels are scarce."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.harness import converse, resume
from tests.support.machines import CHECKOUT, Computer
from tests.support.repository import need, tool


def uv(*arguments):
    program = need("uv", str(Path(sys.executable).parent))
    subprocess.run([program, "--quiet", *map(str, arguments)], check=True)


@pytest.fixture(params=["lowest dependencies", "newest Python"])
def installed(request, tmp_path, monkeypatch):
    """Makes every computer run that installation."""
    is_lowest, folder = request.param == "lowest dependencies", tmp_path / "venv"
    uv("venv", "--python", sys.executable if is_lowest else tool("python3"), folder)
    uv("pip", "install", "--python", folder, "--resolution", "lowest-direct" if is_lowest else "highest", CHECKOUT)
    monkeypatch.setattr("tests.support.machines.COMMAND", [str(folder / "bin" / "session-sync")])
    monkeypatch.setattr(Computer, "run", Computer.spawn)


def test_a_round_trip(installed, computer, repository, https, relay, model, tmp_path):
    desktop, laptop = computer("desktop"), computer("laptop")
    for each in (desktop, laptop):
        each.environment |= https.environment() | {"SESSION_SYNC_ENCRYPT": "", "SESSION_SYNC_HARNESS_RELEASE": "0.2.1"}
    session = desktop.session(converse(desktop, model, "修复 **refunds**"))
    key = desktop.json("init", https.url(repository))["connected"]["key"]
    desktop.run("add", session.id)
    laptop.join(https.url(repository), key).run("login")
    laptop.run("companion", "install")
    laptop.sync()
    assert "refunds" in resume(laptop, model, session.id, "on the laptop").text()
    laptop.sync()
    desktop.sync()
    assert session.prompts[-1] == "on the laptop" and "laptop" in desktop.run("search", "laptop")
    for command in (["status"], ["doctor"], ["list"], ["logs"], ["cleanup"], ["--help"], ["share", "--help"]):
        laptop.run(*command)
    laptop.run("schedule", "install", "--with", "cron", "--dry-run")
    laptop.run("show", session.id, "--html", tmp_path / "page.html")
    shared = laptop.json("share", "export", session.id, tmp_path / "file", "--yes")
    assert "on the laptop" in desktop.run("share", "read", tmp_path / "file", "--key", shared["key"])
    laptop.run("share", "create", session.id, "--relay", relay, "--yes")


@pytest.mark.parametrize(
    "platform",
    ["aarch64-pc-windows-msvc", "x86_64-pc-windows-msvc", "aarch64-apple-darwin", "x86_64-unknown-linux-musl"],
)
def test_every_library_has_a_wheel(platform, tmp_path):
    wanted = ["--python-platform", platform, "--python-version", "3.13", "--only-binary", ":all:"]
    uv("pip", "compile", *wanted, "--output-file", tmp_path / "pins", CHECKOUT / "pyproject.toml")
    assert "dulwich==" in (tmp_path / "pins").read_text()
