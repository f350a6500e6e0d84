"""This module finds running harnesses. No file in a harness home says that one runs, so processes are scanned."""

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
from session_sync.i18n.messages import Text, tr
from session_sync.system.native import IS_WINDOWS, shell
from session_sync.system.processes import this_users_processes

if TYPE_CHECKING:
    import psutil

_LAUNCHER_NAME = re.compile(
    r"deepseek-harness|DeepSeek Harness|@deepseek-ai/dsh(-desktop-host)?/|(^|/)dsh(\.exe|\.cmd)?$"
)
_DESKTOP_APP_NAME = re.compile(r"(?i)(^|/)dsh[ -]desktop( helper)?(\.exe|\.app/|$)|harness-node-entry")
_USER_HOME_VARIABLE = "USERPROFILE" if IS_WINDOWS else "HOME"
_SCAN_SECONDS = 2
# A process that began longer than this before the last start counts as a web host only if it listens on a port.
_LONGEST_BOOT_SECONDS = 30
# The time at which a process began is rounded, and so is the time of a file.
_CLOCK_SLACK_SECONDS = 2
_NODE_SIGNATURES = (b"ELECTRON_RUN_AS_NODE", b"libnode", b"NODE_OPTIONS")


def possible_web_host(home: Path) -> Text:
    """Return the pid and name of a process that may be a web host for this home, or else an empty string.

    A running web host would overwrite our edits to the workspace list, so callers ask before they edit. A doubtful
    process counts as a web host, because a false alarm only delays the edit.
    """
    import psutil

    # A harness writes a file in the home when it starts, and `starts_in` reads the times of those files.
    start_times = [start.time for start in starts_in(home) if start.has_web_interface]
    # None stands for all of this user's processes.
    for process, arguments in _command_lines(None):
        if _names_non_web_profile(arguments):
            continue
        # If the process cannot be inspected, its name alone decides.
        is_web_host = _is_named_like_a_harness(arguments)
        with suppress(psutil.Error, OSError):
            if is_web_host:
                is_web_host = _named_process_may_use(process, arguments, home)
            # A web host may run under any name, so also look for a process that began before a recorded start.
            if not is_web_host:
                is_web_host = _may_have_started_in(process, home, start_times)
        # The process may have ended during these checks.
        if is_web_host and process.is_running():
            program = os.path.basename(arguments[0]) if arguments else ""
            return tr("process {pid} ({program})", pid=process.pid, program=program)
    return ""


def _names_non_web_profile(arguments: list[str]) -> bool:
    """Return whether a command line selects, with `--profile`, a profile that has no web interface."""
    words = [word for argument in arguments for word in argument.split("=", 1)]
    return any(option == "--profile" and value in WITHOUT_WEB_INTERFACE for option, value in pairwise(words))


def _named_process_may_use(process: "psutil.Process", arguments: list[str], home: Path) -> bool:
    """Return whether a process that is named like a harness may use `home`.

    The process may use the home that its environment variables name. A desktop app may also use its own private home.
    """
    homes = [_home_of(process)]
    if _command_matches(_DESKTOP_APP_NAME, arguments):
        homes += app_homes()
    return any(candidate.resolve() == home.resolve() for candidate in homes)


def _may_have_started_in(process: "psutil.Process", home: Path, start_times: list[float]) -> bool:
    """Return whether a process of any name may be the web host that started in `home` at one of `start_times`.

    `start_times` are the times at which a web host wrote its start-up file in the home. The process that did so must
    have begun before one of them, must have an environment that allows this home, and must be Node or Electron.
    """
    # `boot_seconds` is the time from the process's creation to the next recorded start. Both times are rounded, so a
    # slightly negative delay still counts.
    delays = [start_time - process.create_time() for start_time in start_times]
    boot_seconds = min((delay for delay in delays if delay > -_CLOCK_SLACK_SECONDS), default=None)
    if boot_seconds is None:
        return False
    environment = process.environ()
    if environment.get("DSH_HOME", "").strip():
        if _home_of(process).resolve() != home.resolve():
            return False
    # Without DSH_HOME, an app may have chosen any home after it started. The process is then ruled out only if it has
    # another user folder than we do.
    elif environment.get(_USER_HOME_VARIABLE) not in (None, os.environ.get(_USER_HOME_VARIABLE)):
        return False
    # A process that began long before the start is probably unrelated, unless it is a server.
    if boot_seconds > _LONGEST_BOOT_SECONDS and not _listens_on_a_port(process):
        return False
    return _runs_javascript(process.exe())


def _listens_on_a_port(process: "psutil.Process") -> bool:
    return any(connection.status == "LISTEN" for connection in process.net_connections("tcp"))


@functools.cache
def _runs_javascript(program: str) -> bool:
    """Return whether the executable file `program` contains a string that is typical of Node or Electron."""
    with open(program, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return any(content.find(signature) >= 0 for signature in _NODE_SIGNATURES)


def require_visible_locks() -> None:
    """Raise `LocksNotVisibleError` if a harness could hold a session lock that this process cannot see.

    That happens only on Windows, where a lock is visible only within one logon session.
    """
    # `_scan_period()` is a cache key that changes every few seconds, so that the scan of processes is not repeated.
    if cause := _why_locks_do_not_show(_scan_period()):
        raise LocksNotVisibleError(cause)


def paths_used_by_harnesses(path: Path) -> list[Path]:
    """Return the paths by which running harnesses reach the lock file `path`. The list is empty except on Windows.

    On Windows a lock is named after its path. A harness that reaches the home through a link or another drive letter
    therefore uses a lock of another name, and the caller must take that lock too.
    """
    if not IS_WINDOWS:
        return []
    homes = _running_homes(_scan_period())
    if not homes:
        return []
    # Resolve the links only in the folder of all sessions. The three parts below that folder (project, session and lock
    # file) stay as they are.
    real_path = Path(path.parents[2].resolve(), *path.parts[-3:])
    return [home / real_path.relative_to(real_home) for home, real_home in homes if real_path.is_relative_to(real_home)]


def _scan_period() -> int:
    """Return a number that changes every few seconds, as the key under which a scan of the processes is cached.

    A scan is too slow to repeat for each log, but a long run must not rely on an old scan.
    """
    return int(time.monotonic() / _SCAN_SECONDS)


@functools.lru_cache(1)
def _running_homes(_period: int) -> list[tuple[Path, Path]]:
    """Return the home of each running harness, as (the path that it uses, the resolved path).

    `_period` is a number that changes every few seconds, so that the cached result expires.
    """
    import psutil

    homes = []
    for process in _harness_processes(None):
        with suppress(psutil.Error, OSError):
            home = _home_of(process)
            homes.append((home, home.resolve()))
    return homes


@functools.lru_cache(1)
def _why_locks_do_not_show(_period: int) -> Text:
    """Return why this process cannot see the harness's locks, or an empty string if it can.

    On Windows, a lock is visible only within one logon session. `_period` is a number that changes every few seconds,
    so that the cached result expires.
    """
    other_logon_pids = shell.processes_whose_locks_we_cannot_see()
    if other_logon_pids is None:  # None means that no other process's locks are visible.
        return tr("this runs as a service or over SSH, where the harness's locks cannot be seen")
    if other_logon_pids and _harness_processes(other_logon_pids):
        return tr("a harness runs under another logon, where its locks cannot be seen")
    return ""


def _harness_processes(pids: list[int] | None) -> list["psutil.Process"]:
    """Return this user's processes that are named like a harness, among `pids` or, if that is None, among all."""
    return [process for process, arguments in _command_lines(pids) if _is_named_like_a_harness(arguments)]


def _command_lines(pids: list[int] | None) -> Iterator[tuple["psutil.Process", list[str]]]:
    """Yield (process, command line) for this user's processes, among `pids` or, if that is None, among all."""
    import psutil

    for process in this_users_processes(pids):
        with suppress(psutil.Error, OSError):
            yield process, process.cmdline()


def _is_named_like_a_harness(arguments: list[str]) -> bool:
    return _command_matches(_LAUNCHER_NAME, arguments) or _command_matches(_DESKTOP_APP_NAME, arguments)


def _command_matches(pattern: re.Pattern[str], arguments: list[str]) -> bool:
    """Return whether `pattern` matches the program or the script that it runs, which may follow some options."""
    return any(pattern.search(argument.replace("\\", "/")) for argument in arguments[:4])


def _home_of(process: "psutil.Process") -> Path:
    """Return the harness home that a process would use, judging by its environment and working directory."""
    environment = process.environ()
    user_home = environment.get(_USER_HOME_VARIABLE, "~")
    home = environment.get("DSH_HOME", "").strip() or "~/.dsh"
    if home.startswith("~"):
        home = user_home + home[1:]
    return Path(process.cwd(), os.path.expanduser(home))
