"""Recognises the home of a harness that runs on Windows, as WSL shows it. Our lock is not that harness's lock."""

from contextlib import suppress

from session_sync.errors import Code, Malformed, Problem
from session_sync.harness.home.home import Home
from session_sync.harness.logs.log import open_log, read_header
from session_sync.system.wsl import WINDOWS_PATH, is_on_a_windows_drive


def refuse_windows_home(home: Home) -> None:
    if evidence := _evidence(home):
        raise Problem(
            Code.WINDOWS_HOME,
            f"{home.path} belongs to a harness on Windows: {evidence}. Writing to it from here would corrupt its logs.",
            "Set DSH_HOME to the home of a harness that runs on this system, then run: session-sync init",
        )


def _evidence(home: Home) -> str | None:
    if is_on_a_windows_drive(home.sessions_root):
        return "it lies on a Windows drive"
    # The sessions of one project folder share their working directory.
    for file in home.one_log_per_project():
        with suppress(Malformed, OSError), open_log(file) as source:
            if WINDOWS_PATH.match(cwd := read_header(source, file)[1]):
                return f"the session in {file.folder} works in {cwd}"
    return None
