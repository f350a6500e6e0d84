"""A harness home: where its session logs are, and where a new one belongs."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from session_sync.errors.exceptions import DamagedLogError, UnusableNameError
from session_sync.harness.format.names import escape, project_key, unescape
from session_sync.harness.format.rows import FORMATS
from session_sync.harness.home.attachments import Attachments
from session_sync.harness.home.patches import patch_files
from session_sync.harness.home.stores import Stores
from session_sync.harness.home.web_host import paths_used_by_harnesses, require_visible_locks
from session_sync.system.files import file_stamp, names_in
from session_sync.system.locks import LockHeldError, locked_as_the_harness_does
from session_sync.system.native import disk

_LOG_NAME = re.compile(r"session(?:\.v(\d+))?\.jsonl(\.zstd)?")


class LogFile(Struct, frozen=True):
    folder: str
    format: int
    compressed: bool

    @property
    def path(self) -> str:
        generation = f".v{self.format}" if self.format else ""
        return f"{self.folder}{os.sep}session{generation}.jsonl{'.zstd' if self.compressed else ''}"

    @property
    def successor(self) -> str:
        """The file that appears when the harness migrates this session."""
        return LogFile(self.folder, self.format + 1, self.compressed).path

    def lock(self) -> AbstractContextManager[None]:
        """Take the harness's write lease, or raise `LockHeldError`. Hold it briefly: it fails resumes."""
        require_visible_locks()
        path = Path(self.folder, "session.lock")
        return locked_as_the_harness_does(path, *paths_used_by_harnesses(path))

    def is_locked(self) -> bool:
        try:
            with self.lock():
                return False
        except LockHeldError:
            return True


class Home:
    def __init__(self, path: Path, sessions_root: Path | None = None) -> None:
        self.path = path
        self.stores = Stores(path, sessions_root)
        self.listed_stamps: dict[str, str] = {}
        """Each project folder's stamp from when its sessions were listed, which happens once."""
        self.root_stamp = ""
        self._unreadable: dict[str, OSError] = {}

    @property
    def sessions_root(self) -> Path:
        return self.stores.sessions

    @cached_property
    def attachments(self) -> Attachments:
        return Attachments(self.stores.attachments)

    @property
    def database_folder(self) -> Path:
        return self.sessions_root / ".segments"

    def inputs(self) -> list[Path]:
        """The files, other than logs, that decide what a sync does."""
        return [self.stores.registry, self.database_folder, *patch_files(self.path)]

    def ids(self) -> list[str]:
        return [unescape(name) if "~" in name else name for name in self._projects_by_name]

    def has(self, session_id: str) -> bool:
        return escape(session_id) in self._projects_by_name

    def folders_of(self, session_id: str) -> list[str]:
        name = escape(session_id)
        return [f"{project}{os.sep}{name}" for project in self._projects_by_name.get(name, ())]

    def find(self, session_id: str) -> LogFile | None:
        """The session's newest generation, which is the only one that the harness uses."""
        logs = [log for log in map(newest_log, self.folders_of(session_id)) if log]
        if len(logs) > 1:
            raise DamagedLogError(f"it is stored twice, in {logs[0].folder} and in {logs[1].folder}")
        return logs[0] if logs else None

    def check_readable(self, paths: Iterable[str]) -> None:
        """A session in a folder that cannot be listed must not pass for deleted."""
        for project, error in self._unreadable.items():
            if any(path.startswith(project + os.sep) for path in paths):
                raise error

    def logs(self) -> Iterator[tuple[str, LogFile]]:
        for name, projects in list(self._projects_by_name.items()):
            if log := _if_readable(f"{projects[0]}{os.sep}{name}"):
                yield unescape(name), log

    def one_log_per_project(self) -> Iterator[LogFile]:
        seen = set()
        for name, projects in list(self._projects_by_name.items()):
            if projects[0] not in seen and (log := _if_readable(f"{projects[0]}{os.sep}{name}")):
                seen.add(projects[0])
                yield log

    def newest_first(self) -> Iterator[LogFile]:
        """By when a file last appeared in each session's folder, which takes no look into it."""
        folders = [f"{projects[0]}{os.sep}{name}" for name, projects in list(self._projects_by_name.items())]
        return filter(None, map(_if_readable, sorted(folders, key=_modified, reverse=True)))

    def place(self, session_id: str, cwd: str, log_format: int) -> LogFile:
        """Where a new log goes. One that lies elsewhere breaks the harness's whole session list."""
        project, name = os.path.join(self.sessions_root, project_key(cwd)), escape(session_id)
        if disk.is_reserved(name):
            raise UnusableNameError(f'"{session_id}" cannot be the name of a folder on this system')
        if disk.IGNORES_CASE:
            if (twin := self._names_in_any_case.setdefault(name.lower(), name)) != name:
                raise UnusableNameError(
                    f'its id differs only in case from "{unescape(twin)}", and this system ignores case'
                )
            # Folders that differ only in case are one, under its first spelling.
            project = next(
                (each for each in self._projects_by_name.get(name, ()) if each.lower() == project.lower()), project
            )
        projects = self._projects_by_name.setdefault(name, [])
        if project not in projects:
            projects.append(project)
        return LogFile(f"{project}{os.sep}{name}", log_format, self._compresses)

    def is_in_database(self, session_id: str) -> bool:
        """Whether the SQLite backend took the session over, leaving its log file out of date."""
        return f"{hashlib.sha256(session_id.encode()).hexdigest()}.json" in self._database_markers

    def highest_format(self) -> int | None:
        """Return the highest session format among the logs, or None if there is no log."""
        highest = None
        for _, log in self.logs():
            highest = max(highest or 0, log.format)
            if highest >= FORMATS[-1]:
                break
        return highest

    @cached_property
    def _compresses(self) -> bool:
        # The harness refuses a root that mixes the two kinds, so any log speaks for all.
        for _, log in self.logs():
            return log.compressed
        return self.stores.compresses

    @cached_property
    def _names_in_any_case(self) -> dict[str, str]:
        return {name.lower(): name for name in list(self._projects_by_name)}

    @cached_property
    def _database_markers(self) -> set[str]:
        return set(names_in(self.database_folder))

    @cached_property
    def _projects_by_name(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        self.root_stamp = file_stamp(self.sessions_root)
        for key in names_in(self.sessions_root):
            if not key.startswith("."):
                project = os.path.join(self.sessions_root, key)
                self.listed_stamps[project] = file_stamp(project)
                try:
                    for name in names_in(project):
                        found.setdefault(name, []).append(project)
                except OSError as error:
                    self._unreadable[project] = error
        return found


def newest_log(folder: str) -> LogFile | None:
    matches = filter(None, map(_LOG_NAME.fullmatch, names_in(folder)))
    logs = [LogFile(folder, int(match[1] or 0), bool(match[2])) for match in matches]
    return max(logs, key=lambda log: log.format, default=None)


def _if_readable(folder: str) -> LogFile | None:
    """For a look over all sessions, which one of them must not end."""
    with suppress(OSError):
        return newest_log(folder)
    return None


def _modified(path: str) -> int:
    with suppress(OSError):
        return os.stat(disk.long_path(path)).st_mtime_ns
    return 0
