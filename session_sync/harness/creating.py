"""Makes a new session out of rows from elsewhere."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from session_sync.errors import Malformed
from session_sync.files import flush_to_disk
from session_sync.harness.history import Facts, Summary
from session_sync.harness.home import LogFile
from session_sync.harness.log import Log, Logs
from session_sync.harness.rows import Header, Rows
from session_sync.harness.scanner import Scanner
from session_sync.harness.tail import Arrival, arrival_rows
from session_sync.harness.title_record import write_title_record
from session_sync.harness.windows_home import refuse_windows_home
from session_sync.harness.writer import writing


def create_session(
    logs: Logs,
    header: Header,
    batches: Iterable[Rows],
    arrival: Arrival,
    before_it_appears: Callable[[Summary], None] = lambda _: None,
) -> Log:
    """The rows are checked and lowered on their way in, and followed by the tail that makes them safe here."""
    refuse_windows_home(logs.home)
    scanner, lowering = Scanner(Summary(header)), arrival.lowering(header)

    def checked() -> Iterator[Rows]:
        for rows in batches:
            scanner.feed(rows)
            yield rows

    file = logs.home.place(header.id, arrival.cwd, header.version)
    with file.lock(), writing(logs, file, arrival.cwd) as writer:
        writer.begin(header)
        writer.append(lowering.rows(checked()))
        summary = writer.summary = lowering.summary(scanner.summary(), Facts())
        if summary.tail.open_turn:
            raise Malformed("it ends in the middle of a turn")
        before_it_appears(summary)
        writer.append([arrival_rows(summary, arrival)])
    return _finished(logs, file)


def copy_session(logs: Logs, header: Header, cwd: str, batches: Iterable[Rows]) -> Log:
    """For rows of this machine's own, which stay as they are."""
    file = logs.home.place(header.id, cwd, header.version)
    with file.lock(), writing(logs, file, cwd) as writer:
        writer.begin(header)
        writer.append(batches)
    return _finished(logs, file)


def _finished(logs: Logs, file: LogFile) -> Log:
    # The rows may be about to lose their only other place.
    for made in (Path(file.folder), Path(file.folder).parent):
        flush_to_disk(made)
    log = logs.read(file)
    write_title_record(logs.home, log)
    return log
