"""Finds running harnesses. Nothing in a home says that one runs, so processes are scanned."""

import functools
import mmap
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from session_sync.errors.exceptions import LocksNotVisibleError
from session_sync.harness.home.known_homes import app_homes
from session_sync.harness.home.profiles import WITHOUT_WEB_INTERFACE, starts_in
from session_sync.system.native import IS_WINDOWS, shell
from session_sync.system.processes import this_users_processes

if TYPE_CHECKING:
    import psutil

_LAUNCHER = re.compile(r"deepseek-harness|DeepSeek Harness|@deepseek-ai/dsh(-desktop-host)?/|(^|/)dsh(\.exe|\.cmd)?$")
_APP = re.compile(r"(?i)(^|/)dsh[ -]desktop( helper)?(\.exe|\.app/|$)|harness-node-entry")
_USER_HOME = "USERPROFILE" if IS_WINDOWS else "HOME"
_SCAN_SECONDS = 2
# A process that began longer than this before the last start counts as a host only if it listens on a port.
_LONGEST_BOOT_SECONDS = 30
# The time at which a process began is rounded, and so is the time of a file.
_CLOCK_SLACK_SECONDS = 2
_MARKS_OF_NODE = (b"ELECTRON_RUN_AS_NODE", b"libnode", b"NODE_OPTIONS")


def possible_web_host(home: Path) -> str:
    """Name a process that may be serving the web interface on this home, if there is one.

    It errs towards yes: that only delays an edit, while a wrong no could undo one of the host's.
    """
    import psutil

    starts = [start.time for start in starts_in(home) if start.has_web_interface]
    for process, arguments in _command_lines(None):
        if _names_another_profile(arguments):
            continue
        is_host = _is_named_like_a_harness(arguments)
        with suppress(psutil.Error, OSError):
            is_host = is_host and _named_process_may_use(process, arguments, home)
            is_host = is_host or _may_have_started_in(process, home, starts)
        if is_host and process.is_running():
            return f"process {process.pid} ({os.path.basename(arguments[0] if arguments else '')})"
    return ""


def _names_another_profile(arguments: list[str]) -> bool:
    words = [word for each in arguments for word in each.split("=", 1)]
    return any(option == "--profile" and value in WITHOUT_WEB_INTERFACE for option, value in pairwise(words))


def _named_process_may_use(process: "psutil.Process", arguments: list[str], home: Path) -> bool:
    homes = [_home_of(process)]
    if _mentions(_APP, arguments):
        homes += app_homes()
    return any(each.resolve() == home.resolve() for each in homes)


def _may_have_started_in(process: "psutil.Process", home: Path, starts: list[float]) -> bool:
    """Recognise a host under any name: it is Node or Electron, and it began before a start in this home."""
    leads = [start - process.create_time() for start in starts]
    lead = min((each for each in leads if each > -_CLOCK_SLACK_SECONDS), default=None)
    if lead is None:
        return False
    environment = process.environ()
    is_given_a_home = bool(environment.get("DSH_HOME", "").strip())
    if is_given_a_home and _home_of(process).resolve() != home.resolve():
        return False
    # Without the variable, an app may choose any of this user's folders after it has started.
    if not is_given_a_home and environment.get(_USER_HOME) not in (None, os.environ.get(_USER_HOME)):
        return False
    if lead > _LONGEST_BOOT_SECONDS and not any(each.status == "LISTEN" for each in process.net_connections("tcp")):
        return False
    return _runs_javascript(process.exe())


@functools.cache
def _runs_javascript(program: str) -> bool:
    with open(program, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return any(content.find(mark) >= 0 for mark in _MARKS_OF_NODE)


def require_visible_locks() -> None:
    if cause := _why_locks_do_not_show(_this_moment()):
        raise LocksNotVisibleError(cause)


def paths_used_by_harnesses(path: Path) -> list[Path]:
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
    for process in _harnesses(None):
        with suppress(psutil.Error, OSError):
            homes.append((home := _home_of(process), home.resolve()))
    return homes


@functools.lru_cache(1)
def _why_locks_do_not_show(_: int) -> str:
    if (others := shell.processes_whose_locks_we_cannot_see()) is None:
        return "this runs as a service or over SSH, where the harness's locks cannot be seen"
    return "a harness runs under another logon, where its locks cannot be seen" if others and _harnesses(others) else ""


def _harnesses(pids: list[int] | None) -> list["psutil.Process"]:
    return [process for process, arguments in _command_lines(pids) if _is_named_like_a_harness(arguments)]


def _command_lines(pids: list[int] | None) -> Iterator[tuple["psutil.Process", list[str]]]:
    import psutil

    for process in this_users_processes(pids):
        with suppress(psutil.Error, OSError):
            yield process, process.cmdline()


def _is_named_like_a_harness(arguments: list[str]) -> bool:
    return _mentions(_LAUNCHER, arguments) or _mentions(_APP, arguments)


def _mentions(name: re.Pattern[str], arguments: list[str]) -> bool:
    """Look at the program and at the script that it runs, which may follow some options."""
    return any(name.search(each.replace("\\", "/")) for each in arguments[:4])


def _home_of(process: "psutil.Process") -> Path:
    environment = process.environ()
    user_home = environment.get(_USER_HOME, "~")
    home = environment.get("DSH_HOME", "").strip() or "~/.dsh"
    return Path(process.cwd(), os.path.expanduser(user_home + home[1:] if home.startswith("~") else home))
