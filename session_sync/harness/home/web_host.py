"""Tells whether a web host runs on a home. Nothing in the home says so, so processes are scanned."""

import os
import re
from contextlib import suppress
from pathlib import Path

from session_sync.system.processes import this_users_processes

_LAUNCHER = re.compile(r"deepseek-harness|DeepSeek Harness|@deepseek-ai/dsh/|(^|/)dsh$")
_WITHOUT_REGISTRY = {"sdk", "headless", "acp", "share"}


def web_host_is_running(home: Path) -> bool:
    """Errs towards yes: that only delays an edit, while a wrong no could undo one of the host's."""
    import psutil

    for process in this_users_processes():
        with suppress(psutil.Error):
            if _may_be_web_host(process.cmdline()):
                environment = process.environ()
                user_home = environment.get("HOME", "~")
                theirs = environment.get("DSH_HOME", "").strip() or "~/.dsh"
                theirs = user_home + theirs[1:] if theirs.startswith("~") else theirs
                if Path(process.cwd(), os.path.expanduser(theirs)).resolve() == home.resolve():
                    return True
    return False


def _may_be_web_host(arguments: list[str]) -> bool:
    if not any(map(_LAUNCHER.search, arguments[:3])):
        return False
    return not _WITHOUT_REGISTRY & {argument.removeprefix("--profile=") for argument in arguments}
