"""Finds running harnesses. Nothing in a home says that one runs, so processes are scanned."""

import functools
import os
import re
import time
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
_SCAN_SECONDS = 2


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
    if cause := _why_locks_do_not_show(_this_moment()):
        raise LocksUnseen(cause)


def as_harnesses_spell(path: Path) -> list[Path]:
    """On Windows a lock is named after its path, and a harness may reach the home by a link or another drive."""
    homes = _running_homes(_this_moment()) if IS_WINDOWS else []
    real = Path(path.parents[2].resolve(), *path.parts[-3:]) if homes else path
    return [home / real.relative_to(resolved) for home, resolved in homes if real.is_relative_to(resolved)]


def _this_moment() -> int:
    """A scan is too slow to repeat for each log, and a long run must not go by an old one."""
    return int(time.monotonic() / _SCAN_SECONDS)


@functools.lru_cache(1)
def _running_homes(_: int) -> list[tuple[Path, Path]]:
    import psutil

    homes = []
    for process, _arguments in _harnesses(None):
        with suppress(psutil.Error, OSError):
            homes.append((home := _home_of(process), home.resolve()))
    return homes


@functools.lru_cache(1)
def _why_locks_do_not_show(_: int) -> str:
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
