"""Makes a new session out of rows from elsewhere."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from session_sync.errors.exceptions import MalformedError
from session_sync.harness.format.history import SessionFacts, Summary
from session_sync.harness.format.rows import Header, Rows
from session_sync.harness.format.scanner import Scanner
from session_sync.harness.format.tail import ImportSettings, arrival_rows
from session_sync.harness.logs.log import Log, Logs
from session_sync.harness.logs.title_record import write_title_record
from session_sync.harness.logs.windows_home import refuse_windows_home
from session_sync.harness.logs.writer import LogWriter, writing
from session_sync.system.native import disk


def create_session(logs: Logs, header: Header, batches: Iterable[Rows], arrival: ImportSettings) -> Log:
    """The rows are checked and lowered on their way in, and followed by the tail that makes them safe here."""
    scanner, limiter = Scanner(Summary(header)), arrival.limiter(header)

    def checked() -> Iterator[Rows]:
        for rows in batches:
            scanner.feed(rows)
            yield rows

    def fill(writer: LogWriter) -> None:
        writer.append(limiter.rows(checked()))
        summary = writer.summary = limiter.summary(scanner.summary(), SessionFacts())
        if summary.tail.open_turn:
            raise MalformedError("it ends in the middle of a turn")
        writer.append([arrival_rows(summary, arrival)])

    return write_new_session(logs, header, arrival.cwd, fill)


def write_new_session(logs: Logs, header: Header, cwd: str, fill: Callable[[LogWriter], None]) -> Log:
    """By itself, only for rows of this machine's own."""
    refuse_windows_home(logs.home)
    file = logs.home.place(header.id, cwd, header.version)
    with file.lock(), writing(logs, file, cwd) as writer:
        writer.begin(header)
        fill(writer)
    # The rows may be about to lose their only other place.
    for made in (Path(file.folder), Path(file.folder).parent):
        disk.flush_folder(made)
    log = logs.read(file)
    write_title_record(logs.home, log)
    return log
