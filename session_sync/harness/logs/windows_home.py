"""This module recognises a harness home on the other side of WSL, where our locks would not exclude the harness."""

import re
from contextlib import suppress

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import MalformedError, UserError
from session_sync.harness.home.home import Home
from session_sync.harness.logs.log import open_log, read_header
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import Text, tr
from session_sync.system.native import IS_WINDOWS, disk

_WINDOWS_PATH = re.compile(r"[A-Za-z]:[\\/]|\\\\")


def refuse_home_of_other_system(home: Home) -> None:
    """Raise a `UserError` if this process cannot safely write to the harness home.

    One case is a Windows home that is used from WSL (Linux inside Windows), or the reverse. Locks do not work across
    the two, so we could write a log while the harness writes it too. The other case is a Python from the Microsoft
    Store, whose writes Windows may redirect to a private folder.
    """
    if disk.is_hidden_from_others(home.path):
        raise UserError(
            Code.WINDOWS_HOME,
            tr(
                "This Python is from the Microsoft Store, so the harness would not see what it writes to {home}.",
                home=home.path,
            ),
            tr("Install session-sync with uv, or with a Python from python.org."),
        )
    if evidence := _evidence_of_other_system(home):
        message = tr(
            "{home} belongs to a harness on {system}: {evidence}. Writing to it from here would corrupt its logs.",
            home=home.path,
            system="Linux" if IS_WINDOWS else "Windows",
            evidence=evidence,
        )
        remedy = tr(
            "Set DSH_HOME to the home of a harness that runs on this system, then run: {command}",
            command=own_command("init"),
        )
        raise UserError(Code.WINDOWS_HOME, message, remedy)


def _evidence_of_other_system(home: Home) -> Text | None:
    """Return a phrase that says why the home seems to belong to another operating system, or None if it does not."""
    if disk.lies_on_another_system(home.sessions_root):
        return tr("it lies in WSL") if IS_WINDOWS else tr("it lies on a Windows drive")
    if IS_WINDOWS:  # The remaining check looks for Windows paths, which are normal here.
        return None
    # A session whose working directory is a Windows path was written by a harness on Windows. All sessions of a project
    # have the same working directory, so one log for each project is enough to check.
    for file in home.one_log_per_project():
        with suppress(MalformedError, OSError), open_log(file) as source:
            _, cwd, _ = read_header(source, file)
            if _WINDOWS_PATH.match(cwd):
                return tr("the session in {log_folder} works in {folder}", log_folder=file.folder, folder=cwd)
    return None
