"""Runs the user's own git, where there is one, to ask it about its settings and logins."""

import os
import sys
from contextlib import suppress

from session_sync.system.processes import find_program, run_captured

_ASKING_SECONDS = 10
# An empty GIT_ASKPASS also keeps git from trying core.askPass and SSH_ASKPASS.
NO_QUESTIONS = {"GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "", "GCM_INTERACTIVE": "never"}


def find_git() -> str | None:
    git = find_program("git")
    # macOS has a stand-in there, which opens a dialog that offers to install the developer tools.
    if sys.platform == "darwin" and git == "/usr/bin/git":
        tools = run_captured(["/usr/bin/xcode-select", "--print-path"], _ASKING_SECONDS)
        return git if tools and tools.returncode == 0 else None
    return git


def ask_git(git: str, arguments: list[str], text: str = "", timeout: float = _ASKING_SECONDS) -> bytes | None:
    """Return what git prints, or None if it fails. It asks the user nothing, and reads no repository's settings."""
    with suppress(OSError):
        finished = run_captured([git, *arguments], timeout, text, GIT_DIR=os.devnull, **NO_QUESTIONS)
        if finished and finished.returncode == 0:
            return finished.stdout
    return None
