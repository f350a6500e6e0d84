#!/usr/bin/env python3
"""Carries a session of the real harness between two scratch homes. A stand-in model answers, so it needs no account."""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from environment import CHECKOUT, prepare

INHERITED = ("TERM", "LANG", "TZ", "SYSTEMROOT", "USERNAME", "WINEUSERNAME")


class Computer:
    def __init__(self, root, name, project, model):
        self.name = name
        self.model = model
        self.home = root / name
        self.project = self.home / project
        self.project.mkdir(parents=True)

    def run(self, *arguments, expect=0):
        print(f"\n{self.name}$ {shlex.join(['session-sync', *arguments])}", flush=True)
        environment = {
            "HOME": str(self.home),
            "USERPROFILE": str(self.home),
            "SESSION_SYNC_HOME": str(self.home / "session-sync"),
        }
        environment |= {name: os.environ[name] for name in INHERITED if name in os.environ}
        command = [sys.executable, "-m", "session_sync", *arguments]
        finished = subprocess.run(command, env=environment, cwd=self.project, stdin=subprocess.DEVNULL)
        if finished.returncode != expect:
            raise SystemExit(f"The demo expected exit code {expect}, not {finished.returncode}.")

    def chat(self, prompt, answer, session_id=None):
        """Run one turn in the harness, in a new session unless one is named. Return the session's id."""
        from deepseek_harness import DeepSeekHarness

        print(f"\n{self.name}: (in the harness) {prompt}", flush=True)
        self.model.script(answer)
        with DeepSeekHarness(
            base_url=self.model.url,
            api_key="none",
            dsh_home=str(self.home / ".dsh"),
            cwd=str(self.project),
            env={"DSH_TELEMETRY_DISABLED": "1"},
            initialize_timeout_seconds=120,
            shutdown_timeout_seconds=20,
        ) as harness:
            session = harness.resume_session(session_id) if session_id else harness.start_session()
            result = session.run(prompt)
        if result.finish_reason != "completed":
            raise SystemExit(f"The demo's turn ended with: {result.finish_reason}")
        return session.id


def story(root, model):
    desktop = Computer(root, "desktop", "code/billing", model)
    laptop = Computer(root, "laptop", "src/billing", model)
    session = desktop.chat("Fix the refund retry", "It retried on every error; now only on timeouts.")
    desktop.run("init", str(root / "sessions.git"), "--create", "--host", "desktop")
    desktop.run("list")
    desktop.run("add", "refund")

    laptop.run("init", str(root / "sessions.git"), "--host", "laptop")
    laptop.run("workspace", "add", ".")
    laptop.run("sync")
    laptop.chat("Add a backoff", "Done: 1, 2 and 4 seconds.", session)
    laptop.run("sync")
    desktop.run("sync")

    desktop.chat("Run the tests again", "All pass.", session)
    laptop.chat("Write the changelog entry", "Written.", session)
    laptop.run("sync")
    desktop.run("sync", expect=3)
    desktop.run("resolve", "refund")
    laptop.run("sync")
    laptop.run("status")


def main():
    sys.path.append(str(CHECKOUT))
    from tests.support.fake_model import FakeModel

    with tempfile.TemporaryDirectory(prefix="demo-") as scratch, FakeModel() as model:
        story(Path(scratch).resolve(), model)


if __name__ == "__main__":
    # The harness is installed in .venv, so the story has to run there.
    python = prepare("share") / "python"
    sys.exit(subprocess.run([python, "-c", "import demo; demo.main()"], cwd=CHECKOUT / "contrib").returncode)
