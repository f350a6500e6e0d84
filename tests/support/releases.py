"""Other releases of the harness, installed in `.tools/harness` when a test first needs them."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass

from session_sync.system.locks import locked
from tests.support.browser import unpacked_harness
from tests.support.machines import CHECKOUT
from tests.support.repository import tool
from tests.support.web import WebHost

FOLDER = CHECKOUT / ".tools" / "harness"
# Harness 0.1.0 allows later versions of these than it can start with.
_CORDIS_OF_0_1_0 = {
    "cordis": "4.0.1",
    "cordis-plugin-group": "1.0.1",
    "cordis-plugin-hmr": "1.0.16",
    "cordis-plugin-include": "1.0.6",
    "cordis-plugin-loader": "1.0.2",
    "cordis-plugin-timer": "1.1.3",
}
# The SDK of the first releases has no argument for the home, so all of them get it from the environment.
_ONE_TURN = """
import sys
from deepseek_harness import DeepSeekHarness
with DeepSeekHarness() as harness:
    result = harness.run(sys.argv[1])
assert result.finish_reason == "completed", result.finish_reason
"""


@dataclass(frozen=True)
class Release:
    name: str

    def __str__(self):
        return self.name

    @property
    def folder(self):
        """The installed release."""
        folder = FOLDER / self.name
        with locked(FOLDER / f"{self.name}.lock", wait=600):
            if not (folder / "installed").exists():
                folder.mkdir(exist_ok=True)
                self._install(folder)
                (folder / "installed").touch()
        return folder

    def turn(self, computer, model, prompt):
        """Starts a session with one turn, and fails unless the model's answer comes back."""
        environment = computer.environment | {
            "DSH_TELEMETRY_DISABLED": "1",
            "DEEPSEEK_BASE_URL": model.url,
            "DEEPSEEK_API_KEY": "fake",
            "PYTHONPATH": str(self.folder),
        }
        command = [*self._one_turn(), prompt]
        finished = subprocess.run(command, env=environment, cwd=computer.project, capture_output=True, timeout=120)
        assert finished.returncode == 0, finished.stderr.decode()[-2000:]
        assert any(prompt in request.text() for request in model.requests)


class PythonRelease(Release):
    """A release of the Python SDK, which holds the harness as one executable."""

    @property
    def command(self):
        """The executable cannot serve a whole web interface, so its packages are run by Node."""
        folder = self.folder
        with locked(FOLDER / f"{self.name}.lock", wait=600):
            if not (folder / "command.json").exists():
                command = unpacked_harness(folder / "unpacked", folder / "deepseek_harness_runtime")
                (folder / "command.json").write_text(json.dumps(command, default=str))
        return json.loads((folder / "command.json").read_text())

    def web_host(self, computer, model):
        """The SDK's packages lack one that the web interface uses for titles, so that is switched off."""
        patch = computer.root / "no-titles.yml"
        patch.write_text("[{id: session-title-llm, disabled: true}]")
        return WebHost(computer, model, [*self.command, "--patch", patch])

    def _install(self, folder):
        packages = [f"deepseek-harness-{part}=={self.name}" for part in ("sdk", "runtime-bin")]
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--upgrade"]
        subprocess.run([*pip, "--target", folder, *packages], check=True)

    def _one_turn(self):
        return [sys.executable, "-c", _ONE_TURN]


class NodeRelease(Release):
    """A release of the `dsh` command."""

    @property
    def command(self):
        return [tool("node"), "--expose-internals", self.folder / "node_modules/@deepseek-ai/dsh/lib/bin.js"]

    def web_host(self, computer, model):
        return WebHost(computer, model, self.command)

    def _install(self, folder):
        overrides = {f"@deepseek-ai/{name}": version for name, version in _CORDIS_OF_0_1_0.items()}
        # npm needs many minutes to work out the harness's peer dependencies, and pnpm a few seconds.
        (folder / "package.json").write_text(json.dumps({"pnpm": {"overrides": overrides}}))
        pnpm = [tool("npx"), "--yes", "pnpm@10", "add", "--silent", "--config.node-linker=hoisted"]
        environment = os.environ | {"PATH": os.path.dirname(tool("node")) + os.pathsep + os.environ["PATH"]}
        subprocess.run([*pnpm, f"@deepseek-ai/dsh@{self.name}"], cwd=folder, env=environment, check=True)

    def _one_turn(self):
        return [*self.command, "--profile", "headless"]


OLDEST = NodeRelease("0.1.0-rc.8")
FORMAT_3 = PythonRelease("0.1.5rc1")
CURRENT = PythonRelease("0.2.1rc2")
RELEASES = [
    NodeRelease("0.1.0-rc.6"),
    OLDEST,
    *map(PythonRelease, ["0.1.0rc6", "0.1.0rc7", "0.1.1rc1", "0.1.2a3", "0.1.2rc1"]),
    FORMAT_3,
    CURRENT,
]
