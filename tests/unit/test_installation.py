"""The command that installs session-sync again fits the way in which it was installed."""

import json
import shlex
import sys
from importlib import metadata

import pytest

from session_sync.cli.output.wrapping import wrapped
from session_sync.system.installation import reinstall_command

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="no viewer's prompt runs on Windows")

GIT = {"url": "https://git.example.com/s.git", "vcs_info": {"vcs": "git", "requested_revision": "v1"}}
FROM_GIT = "session-sync[share] @ git+https://git.example.com/s.git@v1"
WHEEL = {"url": "file:///tmp/s.whl", "archive_info": {}}
CLONE = {"url": "file:///my%20code", "dir_info": {"editable": True}}
PIP = [sys.executable, "-m", "pip", "install"]


@pytest.mark.parametrize(
    ("marker", "installer", "source", "expected"),
    [
        ("pipx_metadata.json", "pip", GIT, ["pipx", "install", "--force", FROM_GIT]),
        ("uv-receipt.toml", "uv", GIT, ["uv", "tool", "install", "--force", FROM_GIT]),
        ("pyvenv.cfg", "uv", GIT, ["uv", "pip", "install", "--python", sys.executable, FROM_GIT]),
        ("pyvenv.cfg", "pip", WHEEL, [*PIP, "session-sync[share] @ file:///tmp/s.whl"]),
        ("pyvenv.cfg", "pip", CLONE, [*PIP, "--editable", "/my code[share]"]),
        ("pyvenv.cfg", "pip", None, [*PIP, "session-sync[share] @ git+URL"]),
    ],
)
def test_the_command_names_the_installer_and_the_source(tmp_path, monkeypatch, marker, installer, source, expected):
    (tmp_path / marker).touch()
    (tmp_path / "INSTALLER").write_text(f"{installer}\n")
    if source:
        (tmp_path / "direct_url.json").write_text(json.dumps(source))
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setattr(metadata, "distribution", lambda _: metadata.Distribution.at(tmp_path))
    command = reinstall_command("share").line
    assert shlex.split(command) == expected
    assert wrapped(f"Run: {command}", 20) == f"Run:\n{command}"
