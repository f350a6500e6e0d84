"""This module finds the session logs in a harness home, and decides where a new log belongs."""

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
from session_sync.i18n.messages import tr
from session_sync.system.files import file_stamp, names_in
from session_sync.system.locks import LockHeldError, harness_lock
from session_sync.system.native import disk

_LOG_NAME = re.compile(r"session(?:\.v(\d+))?\.jsonl(\.zstd)?")


class LogFile(Struct, frozen=True):
    """A `LogFile` names a log by its folder, its session format and its compression.

    The file need not exist.
    """

    folder: str
    format: int
    compressed: bool

    @property
    def path(self) -> str:
        version_suffix = f".v{self.format}" if self.format else ""
        return f"{self.folder}{os.sep}session{version_suffix}.jsonl{'.zstd' if self.compressed else ''}"

    @property
    def next_format_path(self) -> str:
        """Return the path of the file that appears when the harness converts this session to the next format."""
        return LogFile(self.folder, self.format + 1, self.compressed).path

    def lock(self) -> AbstractContextManager[None]:
        """Return a context manager that holds the harness's write lock on this session, or raises `LockHeldError`.

        Hold the lock briefly, because the harness fails to resume the session meanwhile.
        """
        # This raises an error if a harness could hold the lock without our seeing it, which can happen on Windows.
        require_visible_locks()
        path = Path(self.folder, "session.lock")
        # On Windows a lock is named after its path, so also lock each other path by which a harness reaches the file.
        return harness_lock(path, *paths_used_by_harnesses(path))

    def is_locked(self) -> bool:
        """Return whether the session's lock is held, by trying to take it for a moment."""
        try:
            with self.lock():
                return False
        except LockHeldError:
            return True


class Home:
    """A `Home` finds sessions in a harness home. It lists the logs' folders once, when they are first needed.

    The logs lie in `SESSIONS_ROOT/PROJECT/SESSION/`. A *project folder* holds the sessions of one working directory,
    and a log's folder is named after the session's id, with unsafe characters escaped as `~XXXX`.
    """

    def __init__(self, path: Path, sessions_root: Path | None = None) -> None:
        self.path = path
        # `stores` knows the folders of the logs, the workspace list and the attachments, which patch files can move.
        self.stores = Stores(path, sessions_root)
        self.listed_stamps: dict[str, str] = {}
        """Maps each project folder to its file stamp from just before its sessions were listed."""
        self.root_stamp = ""
        """The file stamp of the sessions root, from just before it was listed. It is empty until then."""
        self._errors_by_project: dict[str, OSError] = {}

    @property
    def sessions_root(self) -> Path:
        return self.stores.sessions

    @cached_property
    def attachments(self) -> Attachments:
        return Attachments(self.stores.attachments)

    @property
    def database_folder(self) -> Path:
        """Return the folder that the harness uses if it is set up to keep sessions in SQLite instead of log files."""
        return self.sessions_root / ".segments"

    def inputs(self) -> list[Path]:
        """Return the paths, other than logs, whose content decides what a sync does.

        They are the workspace list, the folder of the harness's optional SQLite storage, and the patch files. The idle
        cache watches their file stamps.
        """
        return [self.stores.registry, self.database_folder, *patch_files(self.path)]

    def ids(self) -> list[str]:
        """Return the id of every session that has a folder, whether or not the folder holds a log."""
        return [unescape(name) if "~" in name else name for name in self._projects_by_session_folder]

    def has(self, session_id: str) -> bool:
        """Return whether the session has a folder, whether or not the folder holds a log."""
        return escape(session_id) in self._projects_by_session_folder

    def folders_of(self, session_id: str) -> list[str]:
        """Return the log's folder in each project that has one. A healthy home has at most one."""
        name = escape(session_id)
        return [f"{project}{os.sep}{name}" for project in self._projects_by_session_folder.get(name, ())]

    def find(self, session_id: str) -> LogFile | None:
        """Return the session's log in its newest format, the only one that the harness uses, or None if it has no log.

        Raise `DamagedLogError` if two projects hold a log of the session.
        """
        logs = [log for log in map(newest_log, self.folders_of(session_id)) if log]
        if len(logs) > 1:
            raise DamagedLogError(
                tr("it is stored twice, in {first} and in {second}", first=logs[0].folder, second=logs[1].folder)
            )
        return logs[0] if logs else None

    def check_readable(self, paths: Iterable[str]) -> None:
        """Raise the `OSError` of a project folder that could not be listed, if any of `paths` lies in that folder.

        The sessions in such a folder seem to be missing. Without this error, the caller would take them for deleted.
        """
        for project, error in self._errors_by_project.items():
            if any(path.startswith(project + os.sep) for path in paths):
                raise error

    def logs(self) -> Iterator[tuple[str, LogFile]]:
        """Yield (session id, log file) for every session whose folder can be read and holds a log.

        A session normally lies in exactly one project folder. If it was copied into a second one, it is listed once.
        """
        for name, projects in list(self._projects_by_session_folder.items()):
            if log := _newest_log_if_readable(f"{projects[0]}{os.sep}{name}"):
                yield unescape(name), log

    def one_log_per_project(self) -> Iterator[LogFile]:
        """Yield one log from each project folder that has any."""
        covered_projects = set()
        for name, projects in list(self._projects_by_session_folder.items()):
            if projects[0] not in covered_projects and (log := _newest_log_if_readable(f"{projects[0]}{os.sep}{name}")):
                covered_projects.add(projects[0])
                yield log

    def newest_first(self) -> Iterator[LogFile]:
        """Return all logs, ordered by when a file last appeared in each log's folder, newest first.

        That order needs only each folder's modification time, and no listing of its files.
        """
        folders = [f"{projects[0]}{os.sep}{name}" for name, projects in list(self._projects_by_session_folder.items())]
        return filter(None, map(_newest_log_if_readable, sorted(folders, key=_modified_ns, reverse=True)))

    def reserve_log_file(self, session_id: str, cwd: str, log_format: int) -> LogFile:
        """Return the file in which a new log belongs, and add its folder to the list of sessions. Nothing is written.

        The harness derives a log's folder from `cwd` and the id, and a log in any other folder would break its whole
        session list. Raise `UnusableNameError` if the id cannot name a folder on this system.
        """
        project = os.path.join(self.sessions_root, project_key(cwd))
        name = escape(session_id)
        # Windows reserves some names, such as "NUL".
        if disk.is_reserved(name):
            raise UnusableNameError(tr('"{name}" cannot be the name of a folder on this system', name=session_id))
        if disk.IGNORES_CASE:
            existing_name = self._names_by_lower_case.setdefault(name.lower(), name)
            if existing_name != name:
                raise UnusableNameError(
                    tr(
                        'its id differs only in case from "{other_id}", and this system ignores case',
                        other_id=unescape(existing_name),
                    )
                )
            # Here, project folders that differ only in case are one folder. Use the spelling that is listed already, so
            # that the session does not seem to be in two projects.
            for existing_project in self._projects_by_session_folder.get(name, ()):
                if existing_project.lower() == project.lower():
                    project = existing_project
                    break
        projects = self._projects_by_session_folder.setdefault(name, [])
        if project not in projects:
            projects.append(project)
        return LogFile(f"{project}{os.sep}{name}", log_format, self._compresses)

    def list_again(self) -> None:
        """Forget which sessions there are, because other processes have added some."""
        for name in ("_projects_by_session_folder", "_names_by_lower_case"):
            vars(self).pop(name, None)

    def is_in_database(self, session_id: str) -> bool:
        """Return whether the harness has moved the session into its optional SQLite storage.

        The session's log file is then out of date. For each such session, the harness writes a file that is named after
        the hash of the session's id.
        """
        return f"{hashlib.sha256(session_id.encode()).hexdigest()}.json" in self._database_markers

    def highest_format(self) -> int | None:
        """Return the highest session format among the logs, or None if there is no log."""
        highest = None
        for _, log in self.logs():
            highest = max(highest or 0, log.format)
            if highest >= FORMATS[-1]:  # This is the newest format that we can read, so the search can stop.
                break
        return highest

    @cached_property
    def _compresses(self) -> bool:
        """Return whether a new log in this home must be compressed."""
        # The harness refuses a home that mixes compressed and uncompressed logs, so a new log must be like any existing
        # log. The harness's configuration decides only if there is no log yet.
        for _, log in self.logs():
            return log.compressed
        return self.stores.compresses

    @cached_property
    def _names_by_lower_case(self) -> dict[str, str]:
        """Map the lower-case name of each log's folder to its real name, to find ids that differ only in case."""
        return {name.lower(): name for name in list(self._projects_by_session_folder)}

    @cached_property
    def _database_markers(self) -> set[str]:
        """Return the file names in the SQLite folder, where the harness has a file for each session that it moved."""
        return set(names_in(self.database_folder))

    @cached_property
    def _projects_by_session_folder(self) -> dict[str, list[str]]:
        """Map the name of each log's folder (an escaped id) to the project folders that contain it.

        This also records the file stamps of the listed folders, and the error of each project that cannot be listed.
        """
        projects_by_name: dict[str, list[str]] = {}
        self.root_stamp = file_stamp(self.sessions_root)
        for key in names_in(self.sessions_root):
            # Hidden folders, such as the staging folder of a move, are not projects.
            if not key.startswith("."):
                project = os.path.join(self.sessions_root, key)
                self.listed_stamps[project] = file_stamp(project)
                try:
                    for name in names_in(project):
                        projects_by_name.setdefault(name, []).append(project)
                except OSError as error:
                    self._errors_by_project[project] = error
        return projects_by_name


def newest_log(folder: str) -> LogFile | None:
    """Return the log with the highest session format in `folder`, or None if the folder holds no log."""
    matches = filter(None, map(_LOG_NAME.fullmatch, names_in(folder)))
    logs = [LogFile(folder, int(match[1] or 0), bool(match[2])) for match in matches]
    return max(logs, key=lambda log: log.format, default=None)


def _newest_log_if_readable(folder: str) -> LogFile | None:
    """Return the log with the highest session format in `folder`, or None if there is none to read.

    Errors are ignored, so that one unreadable folder does not end a pass over all sessions.
    """
    with suppress(OSError):
        return newest_log(folder)
    return None


def _modified_ns(path: str) -> int:
    """Return the modification time of `path` in nanoseconds, or 0 if it cannot be read."""
    with suppress(OSError):
        return os.stat(disk.long_path(path)).st_mtime_ns
    return 0
