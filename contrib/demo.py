#!/usr/bin/env python3
"""Carries a session between two scratch homes with the real command. Needs no harness and no server."""

import json
import os
import re
import shlex
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

from environment import prepare

SESSION = f"session-{uuid.uuid4()}"
INHERITED = ("TERM", "LANG", "TZ", "SYSTEMROOT", "USERNAME", "WINEUSERNAME")
PROGRAM = []


class Computer:
    def __init__(self, root, name, project):
        self.name = name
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
        finished = subprocess.run([*PROGRAM, *arguments], env=environment, cwd=self.project)
        if finished.returncode != expect:
            raise SystemExit(f"The demo expected exit code {expect}, not {finished.returncode}.")

    def start_session(self):
        """Both homes hold plain logs, as a harness does with `compression: none`."""
        key = re.sub(r"[/\\:]+", "-", str(self.project)).strip("-")
        log = self.home / ".dsh" / "sessions" / f"--{key}--" / SESSION / "session.v4.jsonl"
        log.parent.mkdir(parents=True)
        header = {"type": "session", "version": 4, "id": SESSION, "createdAt": now(), "cwd": str(self.project)}
        log.write_text(json.dumps(header | {"isSeeded": False, "delegationDepth": 0}) + "\n", newline="")

    def switch_compression_off(self):
        (self.home / ".dsh").mkdir()
        patch = "- id: session-persistence-jsonl\n  config: {compression: none}\n"
        (self.home / ".dsh" / "cordis.patch.yml").write_text(patch)

    def chat(self, prompt, answer):
        print(f"\n{self.name}: (in the harness) {prompt}")
        log = next(self.home.glob(f".dsh/sessions/*/{SESSION}/session.v4.jsonl"))
        rows = log.read_text("utf-8").splitlines()[1:]
        turn = {"turn": sum('"turn/end"' in row for row in rows) + 1}
        events = [
            ("turn/start", turn),
            ("user/message", message("user", "user", prompt)),
            *([] if rows else [("session/title", {"title": prompt})]),
            ("assistant/message", turn | {"message": message("assistant", "model", answer)}),
            ("turn/end", turn | {"reason": {"kind": "completed"}}),
        ]
        with log.open("a", newline="") as file:
            for seq, (kind, data) in enumerate(events, len(rows)):
                surface = {"surfaceOp": "append"} if kind.endswith("/message") else {}
                print(json.dumps({"type": kind, "seq": seq, "time": now(), "data": data, **surface}), file=file)


def now():
    return time.time_ns() // 1_000_000


def message(role, source, text):
    return {
        "id": str(uuid.uuid4()),
        "role": role,
        "source": {"kind": source},
        "content": [{"type": "text", "text": text}],
    }


def story(root):
    desktop, laptop = Computer(root, "desktop", "code/billing"), Computer(root, "laptop", "src/billing")
    laptop.switch_compression_off()
    desktop.start_session()
    desktop.chat("Fix the refund retry", "It retried on every error; now only on timeouts.")
    desktop.run("init", str(root / "sessions.git"), "--create", "--host", "desktop")
    desktop.run("list")
    desktop.run("add", "refund")

    laptop.run("init", str(root / "sessions.git"), "--host", "laptop")
    laptop.run("workspace", "add", ".")
    laptop.run("sync")
    laptop.chat("Add a backoff", "Done: 1, 2 and 4 seconds.")
    laptop.run("sync")
    desktop.run("sync")

    desktop.chat("Run the tests again", "All pass.")
    laptop.chat("Write the changelog entry", "Written.")
    laptop.run("sync")
    desktop.run("sync", expect=3)
    desktop.run("resolve", "refund")
    laptop.run("sync")
    laptop.run("status")


def main(program):
    PROGRAM[:] = program
    with tempfile.TemporaryDirectory(prefix="demo-") as scratch:
        story(Path(scratch).resolve())


if __name__ == "__main__":
    main([prepare() / "session-sync"])
