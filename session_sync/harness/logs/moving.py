"""This module moves a session to another project folder.

A log whose location disagrees with its header breaks the harness's whole session list. So the log's folder is moved
to a staging folder, has its log replaced there, and is then moved to its new location. `finish_moves` completes any
move that a killed process left in the staging folder.
"""

import os
import shutil
from contextlib import suppress
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from session_sync.harness.format.names import project_key
from session_sync.harness.format.tail import moved_rows
from session_sync.harness.home.home import Home, LogFile, newest_log
from session_sync.harness.logs.log import Log, Logs, open_log, read_header
from session_sync.harness.logs.title_record import drop_cached_title, write_cached_title
from session_sync.harness.logs.writer import LogWriter
from session_sync.system.files import make_private_folder, names_in, replacing
from session_sync.system.native import disk

_STAGING_NAME = ".session-sync-moving"
_NEW_LOG_NAME = "session-sync-moved.tmp"


def move_log(logs: Logs, log: Log, cwd: str) -> None:
    """Move a session to the project whose working directory is `cwd`, rewriting its header.

    A log whose folder disagrees with its header breaks the harness's whole session list, and both cannot change at
    once. So the new log is written under a temporary name, and the log's folder goes to a staging folder that the
    harness does not see. `finish_moves` then swaps the logs and moves the folder to the new project.

    The caller must hold the session's lock, which moves with the log's folder.
    """
    summary = log.summary
    home = logs.home
    # `locked=True` says that the session's lock keeps other writers away from this file.
    with replacing(Path(log.file.folder, _NEW_LOG_NAME), locked=True) as stream:
        writer = LogWriter(log.file, cwd, stream)
        writer.begin(summary.header)
        # Copy all rows, and then add the rows that tell the model of the new folder.
        writer.append(chain(log.rows(0, None), [moved_rows(summary, cwd)]))
    drop_cached_title(home, summary.header.id)
    make_private_folder(_staging_folder(home))
    disk.replace(log.file.folder, _staging_folder(home) / os.path.basename(log.file.folder))
    finish_moves(home)
    write_cached_title(home, replace(log, cwd=cwd))


def finish_moves(home: Home) -> None:
    """Move every session in the staging folder to its new project, then remove the staging folder if it is empty.

    A session waits in the staging folder, unseen by the harness, while `move_log` moves it. This function is the second
    half of that move, and so also completes a move whose process was killed.
    """
    # Earlier releases had their staging folder beside the folder of all sessions, and may have left a session there.
    legacy_staging_folder = home.sessions_root.with_name(_STAGING_NAME)
    staging_folders = (_staging_folder(home), legacy_staging_folder)
    session_folders = [staging / name for staging in staging_folders for name in names_in(staging)]
    for folder in session_folders:
        if file := newest_log(str(folder)):
            _finish_move(home, folder, file)
    # The staging folder has two levels. `rmdir` fails harmlessly on a folder that is missing or still in use.
    with suppress(OSError):
        _staging_folder(home).rmdir()
        _staging_folder(home).parent.rmdir()


def _finish_move(home: Home, folder: Path, file: LogFile) -> None:
    """Complete the move of one session, whose `folder` is waiting in the staging folder.

    The log with the new header replaces the old log `file`, unless an interrupted run has done that already. The folder
    then moves to the project that the new header names.
    """
    with suppress(FileNotFoundError):
        disk.replace(folder / _NEW_LOG_NAME, file.path)
    with open_log(file) as source:
        _, cwd, _ = read_header(source, file)
        project = home.sessions_root / project_key(cwd)
    make_private_folder(project)
    destination = project / folder.name
    # An import that was killed may have left a folder without a log at the destination, which would block the rename.
    with suppress(OSError):
        if not newest_log(str(destination)):
            shutil.rmtree(disk.long_path(destination))
    disk.replace(folder, destination)
    disk.flush_folder(project)


def _staging_folder(home: Home) -> Path:
    """Return the folder that holds sessions while they move.

    The folder is on the same disk as the logs, so that a move is one rename. Sessions in it lie one level deeper than
    the harness looks, so the harness does not see them.
    """
    return home.sessions_root / _STAGING_NAME / "sessions"
