"""Earlier releases of session-sync, taken from this repository's history."""

import subprocess
import sys

import pytest

from tests.support.machines import CHECKOUT, Output
from tests.support.repository import need

COMMITS = {"0.1.0": "6089730", "0.2.0": "24ed856", "before the catalogue": "a7860ed"}


class EarlierRelease:
    def __init__(self, version, parent):
        self.folder = parent / f"release-{version}"
        self.folder.mkdir()
        archive = [need("git"), "-C", CHECKOUT, "archive", COMMITS[version], "session_sync"]
        if (source := subprocess.run(archive, capture_output=True)).returncode:
            pytest.skip("this checkout has no history")
        subprocess.run(["tar", "-x", "-C", self.folder], input=source.stdout, check=True)

    def run(self, computer, *arguments, code=0):
        command = [sys.executable, "-m", "session_sync", *map(str, arguments)]
        finished = subprocess.run(
            command, cwd=self.folder, env=computer.environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        output = Output(finished.returncode, finished.stdout, finished.stderr)
        assert code in (None, output.code) and "Traceback" not in output.err, output.text
        return output
