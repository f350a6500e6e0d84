"""Moves a session to another folder.

A log whose place disagrees with its header breaks the harness's whole list. So the session's folder steps out of
the store, has its log changed there, and steps in again. Whatever a kill leaves outside, `finish_moves` brings in.
"""

import os
import shutil
from contextlib import suppress
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from session_sync.harness.format.names import project_key
from session_sync.harness.format.tail import moved_rows
from session_sync.harness.home.home import Home, newest_log
from session_sync.harness.logs.log import Log, Logs, open_log, read_header
from session_sync.harness.logs.title_record import drop_title_record, write_title_record
from session_sync.harness.logs.writer import LogWriter
from session_sync.system.files import make_private_folder, names_in, replacing
from session_sync.system.native import disk

_MOVING = ".session-sync-moving"
_PREPARED = "session-sync-moved.tmp"


def move_log(logs: Logs, log: Log, cwd: str) -> None:
    """The caller holds its lock, which moves with the folder."""
    summary, home = log.summary, logs.home
    with replacing(Path(log.file.folder, _PREPARED), locked=True) as stream:
        writer = LogWriter(log.file, cwd, stream)
        writer.begin(summary.header)
        writer.append(chain(log.rows(0, None), [moved_rows(summary, cwd)]))
    drop_title_record(home, summary.header.id)
    make_private_folder(_outside(home))
    disk.replace(log.file.folder, _outside(home) / os.path.basename(log.file.folder))
    finish_moves(home)
    write_title_record(home, replace(log, cwd=cwd))


def finish_moves(home: Home) -> None:
    earlier_place = home.sessions_root.with_name(_MOVING)
    for folder in [place / name for place in (_outside(home), earlier_place) for name in names_in(place)]:
        if file := newest_log(str(folder)):
            name = folder.name
            with suppress(FileNotFoundError):
                disk.replace(folder / _PREPARED, file.path)
            with open_log(file) as source:
                project = home.sessions_root / project_key(read_header(source, file)[1])
            make_private_folder(project)
            with suppress(OSError):  # An import that was killed may have left a folder without a log.
                if not newest_log(str(project / name)):
                    shutil.rmtree(disk.long_path(project / name))
            disk.replace(folder, project / name)
            disk.flush_folder(project)
    with suppress(OSError):
        _outside(home).rmdir()
        _outside(home).parent.rmdir()


def _outside(home: Home) -> Path:
    """It is on the same disk as the logs, and one level deeper than the harness looks for them."""
    return home.sessions_root / _MOVING / "sessions"
