"""Finds running harnesses. Nothing in a home says that one runs, so processes are scanned."""

import functools
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from session_sync.errors import LocksUnseen
from session_sync.system.native import IS_WINDOWS, shell
from session_sync.system.processes import this_users_processes

if TYPE_CHECKING:
    import psutil

# The desktop app's host is the app itself, running a script of its own.
_LAUNCHER = re.compile(r"deepseek-harness|DeepSeek Harness|@deepseek-ai/dsh(-desktop-host)?/|(^|/)dsh(\.exe|\.cmd)?$")
_WITHOUT_REGISTRY = {"sdk", "headless", "acp", "share"}


def web_host_is_running(home: Path) -> bool:
    """Errs towards yes: that only delays an edit, while a wrong no could undo one of the host's."""
    import psutil

    for process, arguments in _harnesses(None):
        try:
            is_web = not _WITHOUT_REGISTRY & {each.removeprefix("--profile=") for each in arguments}
            if is_web and _home_of(process).resolve() == home.resolve():
                return True
        except psutil.NoSuchProcess:
            continue
        except (psutil.Error, OSError):
            return True
    return False


def check_that_locks_show() -> None:
    if cause := _why_locks_do_not_show():
        raise LocksUnseen(cause)


@functools.cache
def _why_locks_do_not_show() -> str:
    if (others := shell.processes_whose_locks_we_cannot_see()) is None:
        return "this runs as a service or over SSH, where the harness's locks cannot be seen"
    return (
        "a harness runs under another logon, where its locks cannot be seen"
        if others and any(_harnesses(others))
        else ""
    )


def _harnesses(pids: list[int] | None) -> Iterator[tuple["psutil.Process", list[str]]]:
    import psutil

    for process in this_users_processes(pids):
        with suppress(psutil.Error, OSError):
            arguments = process.cmdline()
            if any(_LAUNCHER.search(each.replace("\\", "/")) for each in arguments[:3]):
                yield process, arguments


def _home_of(process: "psutil.Process") -> Path:
    environment = process.environ()
    user_home = environment.get("USERPROFILE" if IS_WINDOWS else "HOME", "~")
    home = environment.get("DSH_HOME", "").strip() or "~/.dsh"
    return Path(process.cwd(), os.path.expanduser(user_home + home[1:] if home.startswith("~") else home))
