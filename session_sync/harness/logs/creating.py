"""This module creates a new session in the harness home out of existing rows."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from session_sync.errors.exceptions import MalformedError
from session_sync.harness.format.history import SessionFacts, Summary
from session_sync.harness.format.rows import Header, Rows
from session_sync.harness.format.scanner import Scanner
from session_sync.harness.format.tail import ImportSettings, rows_after_import
from session_sync.harness.logs.log import Log, Logs
from session_sync.harness.logs.title_record import write_cached_title
from session_sync.harness.logs.windows_home import refuse_home_of_other_system
from session_sync.harness.logs.writer import LogWriter, writing
from session_sync.i18n.messages import tr
from session_sync.system.native import disk


def create_session(logs: Logs, header: Header, batches: Iterable[Rows], settings: ImportSettings) -> Log:
    """Create a session out of rows from another machine or person, and return its log.

    The rows are checked and their permissions are limited as they are written. They are followed by the rows that make
    the session safe to resume here.

    `settings` has the working directory, the title and the permission limit that the session gets on this machine.
    """
    scanner = Scanner(Summary(header))
    limiter = settings.limiter(header)

    def checked_batches() -> Iterator[Rows]:
        """Yield the batches unchanged, after the scanner has checked and summarised each."""
        for rows in batches:
            scanner.feed(rows)
            yield rows

    def fill(writer: LogWriter) -> None:
        """Write the rows with their permissions limited, and then the rows that make them safe to resume."""
        writer.append(limiter.rows(checked_batches()))
        # The session is new, so no local rows come first, and the state before the rows is empty.
        summary = writer.summary = limiter.summary(scanner.summary(), SessionFacts())
        if summary.tail.open_turn:
            raise MalformedError(tr("it ends in the middle of a turn"))
        writer.append([rows_after_import(summary, settings)])

    return write_new_session(logs, header, settings.cwd, fill)


def write_new_session(logs: Logs, header: Header, cwd: str, fill: Callable[[LogWriter], None]) -> Log:
    """Write a new log with this header and the rows that `fill` appends, flush it to disk, and return it.

    Permissions are not limited, so call this directly only with this machine's own rows. For rows from another machine
    or person, use `create_session`.
    """
    # This refuses a Windows home that is used from WSL, or the reverse, because locks do not work across the two.
    refuse_home_of_other_system(logs.home)
    file = logs.home.reserve_log_file(header.id, cwd, header.version)
    with file.lock(), writing(logs, file, cwd) as writer:
        writer.begin(header)
        fill(writer)
    # The caller may be about to remove the only other copy of these rows. The new folders are therefore flushed too, so
    # that a power cut cannot lose the log.
    for folder in (Path(file.folder), Path(file.folder).parent):
        disk.flush_folder(folder)
    log = logs.read(file)
    # The harness's sidebar takes the title from a cache file, and not from the log.
    write_cached_title(logs.home, log)
    return log
