"""Reads the commands out of the manual, and types them at the terminal of a scratch computer."""

import os
import re
import select
import subprocess
import termios
from dataclasses import dataclass, field

from tests.support.machines import PROGRAM

KEY = re.compile(r"ssk1-[a-z2-7-]{40,}")
QUESTION = re.compile(r"(\[Y/n\]|\[y/N\]|^The repository's key|^仓库密钥|^Token)(: |：)$", re.MULTILINE)
_CONTROL_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_ERASE_LINE = re.compile(r"\r|\x1b\[2K")
_ERASED_PREVIOUS_LINE = re.compile(r"^.*\n[^\n]*?\x1b\[1A\x1b\[2K", re.MULTILINE)
_SCHEDULER_STAND_INS = {
    "systemctl": "exit 0",
    "loginctl": "exit 0",
    "crontab": "echo 'no crontab for this user' >&2; exit 1",
}


@dataclass
class Step:
    """One command in a `console` block, with the computer that runs it and the output that the page shows."""

    computer: str
    command: str
    output: list[str] = field(default_factory=list)


def code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def shell_commands(page):
    """Return the commands in the page's `sh` blocks, without their comments."""
    lines = "".join(code_blocks(page, "sh")).splitlines()
    commands = [re.sub(r"(^|\s+)#.*", "", line) for line in lines]
    return [command for command in commands if command]


def console_steps(page):
    steps = []
    for line in "".join(code_blocks(page, "console")).splitlines():
        if prompt := re.fullmatch(r"(\w+)\$ (.*)", line):
            steps.append(Step(*prompt.groups()))
        else:
            steps[-1].output.append(line)
    return steps


def as_a_new_user(computer, project):
    """Give the computer default settings, a project folder, and schedulers that install nothing for the real user."""
    stand_ins = computer.root / "bin"
    stand_ins.mkdir()
    for name, script in _SCHEDULER_STAND_INS.items():
        (stand_ins / name).write_text(f"#!/bin/sh\n{script}\n")
        (stand_ins / name).chmod(0o755)
    computer.project = computer.root / project
    computer.project.mkdir(parents=True, exist_ok=True)
    computer.environment["PATH"] = f"{stand_ins}:{os.path.dirname(PROGRAM)}:{os.defpath}"
    for name in ("SESSION_SYNC_ENCRYPT", "SESSION_SYNC_HOME", "DSH_HOME"):
        del computer.environment[name]
    return computer


def type_at_terminal(computer, command, answer):
    """Run a shell command at a terminal, and return its exit code and the text that stays on the screen.

    `answer` is called with each question that the command asks, and returns what the user types.
    """
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (50, 200))
    environment = {"TERM": "xterm", "LANG": "C.UTF-8", "NO_COLOR": "1"} | computer.environment
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with (
        subprocess.Popen(
            command, shell=True, env=environment, cwd=computer.project, start_new_session=True, **streams
        ) as process,
        open(ours, "r+b", 0) as terminal,
    ):
        os.close(theirs)
        shown = b""
        try:
            while select.select([terminal], [], [], 60)[0] and (data := terminal.read(4096)):
                shown += data
                last_line = _on_screen(shown).rpartition("\n")[2]
                if QUESTION.search(last_line):
                    terminal.write(f"{answer(last_line)}\n".encode())
        except OSError:  # Linux reports in this way that the command has closed the terminal.
            process.wait()
        assert process.poll() is not None or process.kill(), f"The command waits for input:\n{_on_screen(shown)}"
    return process.returncode, _on_screen(shown)


def _on_screen(output):
    """Return the output without colours, and without the progress lines that were overwritten."""
    text = _ERASED_PREVIOUS_LINE.sub("", output.decode(errors="replace"))
    lines = re.split(r"\r*\n", text)
    return "\n".join(_CONTROL_SEQUENCE.sub("", _ERASE_LINE.split(line)[-1]) for line in lines)
