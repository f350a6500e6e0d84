"""Recognises the home of a harness that runs on Windows, as WSL shows it. Our lock is not that harness's lock."""

import os
import re
from contextlib import suppress
from pathlib import Path

from session_sync.errors import Malformed, Problem
from session_sync.harness.home import Home
from session_sync.harness.log import open_log, read_header

_WINDOWS_PATH = re.compile(r"[A-Za-z]:[\\/]|\\\\")


def refuse_windows_home(home: Home) -> None:
    if evidence := _evidence(home):
        raise Problem(
            "windows-home",
            f"{home.path} belongs to a harness on Windows: {evidence}. Writing to it from here would corrupt its logs.",
            "Set DSH_HOME to the home of a harness that runs on this system, then run: session-sync init",
        )


def _evidence(home: Home) -> str | None:
    if _is_on_a_windows_drive(home.sessions_root):
        return "it lies on a Windows drive"
    # The sessions of one project folder share their working directory.
    for file in home.one_log_per_project():
        with suppress(Malformed, OSError), open_log(file) as source:
            if _WINDOWS_PATH.match(cwd := read_header(source, file)[1]):
                return f"the session in {file.folder} works in {cwd}"
    return None


def _is_on_a_windows_drive(path: Path) -> bool:
    if "microsoft" not in os.uname().release.lower():
        return False
    import psutil

    mounts = [each for each in psutil.disk_partitions(all=True) if path.resolve().is_relative_to(each.mountpoint)]
    mount = max(mounts, key=lambda each: len(each.mountpoint))
    return "drvfs" in f"{mount.fstype} {mount.opts}" or bool(_WINDOWS_PATH.match(mount.device))
