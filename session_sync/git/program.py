"""This module runs the user's own git, if it is installed, to ask it about its settings and logins."""

import os
import sys
from contextlib import suppress

from session_sync.system.processes import find_program, run_captured

_TIMEOUT_SECONDS = 10
# An empty GIT_ASKPASS also keeps git from trying core.askPass and SSH_ASKPASS.
NO_PROMPT_VARIABLES = {"GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "", "GCM_INTERACTIVE": "never"}


def find_git() -> str | None:
    """Return the path of a working git program, or None if none is installed."""
    git = find_program("git")
    # On macOS this path exists even without git, and running it then opens a dialog that offers to install the
    # developer tools. So we use the path only if `xcode-select` says that those tools are installed.
    if sys.platform == "darwin" and git == "/usr/bin/git":
        tools = run_captured(["/usr/bin/xcode-select", "--print-path"], _TIMEOUT_SECONDS)
        return git if tools and tools.returncode == 0 else None
    return git


def ask_git(git: str, arguments: list[str], input_text: str = "", timeout: float = _TIMEOUT_SECONDS) -> bytes | None:
    """Run git and return what it prints, or None if it fails.

    Git is kept from prompting the user and from reading any repository's settings.
    """
    with suppress(OSError):
        finished = run_captured([git, *arguments], timeout, input_text, GIT_DIR=os.devnull, **NO_PROMPT_VARIABLES)
        if finished and finished.returncode == 0:
            return finished.stdout
    return None
