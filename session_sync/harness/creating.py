"""Makes a new session out of rows from elsewhere."""

from collections.abc import Callable, Iterable, Iterator

from session_sync.errors import Malformed
from session_sync.harness.history import Summary
from session_sync.harness.log import Log, Logs
from session_sync.harness.rows import Header, Rows
from session_sync.harness.scanner import Scanner
from session_sync.harness.tail import Arrival, arrival_rows
from session_sync.harness.title_record import write_title_record
from session_sync.harness.writer import writing


def create_session(
    logs: Logs,
    header: Header,
    batches: Iterable[Rows],
    arrival: Arrival,
    before_it_appears: Callable[[Summary], None] = lambda _: None,
) -> Log:
    """The rows are checked on their way in, and followed by the tail that makes them safe here."""
    scanner = Scanner(Summary(header))

    def checked() -> Iterator[Rows]:
        for rows in batches:
            scanner.feed(rows)
            yield rows

    file = logs.home.place(header.id, arrival.cwd, header.version)
    with file.lock(), writing(logs, file, arrival.cwd) as writer:
        writer.begin(header)
        writer.append(checked())
        summary = writer.summary = scanner.summary()
        if summary.tail.open_turn:
            raise Malformed("it ends in the middle of a turn")
        before_it_appears(summary)
        writer.append([arrival_rows(summary, arrival)])
    log = logs.read(file)
    write_title_record(logs.home.path, log)
    return log
