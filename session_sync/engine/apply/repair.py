"""Rebuilds a damaged log from its readable rows and the repository's, so that unsent turns survive."""

import os
import shutil
from contextlib import suppress
from itertools import chain, count, takewhile
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from session_sync.engine.plan.model import PlannerInput, SessionObservation
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import MalformedError, UserError
from session_sync.harness.format.history import Summary, Tail
from session_sync.harness.format.names import escape, project_key
from session_sync.harness.format.rows import Header, Rows, check_ranges, decode_events, expand_ranges
from session_sync.harness.format.scanner import Scanner
from session_sync.harness.format.settings_rows import are_same_event
from session_sync.harness.format.tail import ImportSettings, rows_after_import
from session_sync.harness.home.home import LogFile
from session_sync.harness.logs.log import open_log, read_header
from session_sync.harness.logs.title_record import drop_cached_title
from session_sync.harness.logs.writer import writing
from session_sync.i18n.messages import tr
from session_sync.machine.machine import Machine
from session_sync.repo.log_reader import StoredLog, StoredLogs
from session_sync.system import clock
from session_sync.system.files import replacing


class RepairResult(Struct, frozen=True):
    turns: int
    """The number of turns in the repaired log."""
    lost_turns: int
    """The number of turns that are now only in the damaged original, as far as its readable rows show."""
    original: str
    """The path of the backup of the damaged log."""


def repair_log(
    machine: Machine, stored_logs: StoredLogs, planner_input: PlannerInput, observation: SessionObservation
) -> RepairResult:
    """Rewrite the session's damaged log with all the whole turns that can be recovered, and keep a backup of it."""
    log_id = observation.damaged_log
    paths = planner_input.repo_index.stored_paths(observation.id)
    try:
        file = machine.home.find(log_id)
    except MalformedError as error:
        message = tr("The log cannot be repaired: {cause}.", cause=error)
        remedy = tr("Each copy may have turns of its own. Move one out of the harness home, and keep it.")
        raise UserError(Code.CANNOT_RESOLVE, message, remedy) from None
    assert file
    log_paths = paths.log_paths(log_id) if paths else None
    stored = stored_logs.read(log_paths) if log_paths and stored_logs.exists(log_paths) else None
    with file.lock():
        sync_base = planner_input.sync_base.get(observation.id)
        header, cwd = _recover_header(file, stored, known_folder=sync_base.folder if sync_base else "")
        rows, ended_turns = _readable_rows(file)
        import_settings = ImportSettings(cwd, machine.max_sandbox_mode)
        # Fill the gaps from the stored log, if an equal header shows that it is the same log in the same format. As in
        # any receive, the limiter lowers the permissions in the stored rows.
        if stored and stored.summary.header == header:
            batches = import_settings.limiter(header).rows(stored_logs.rows(stored, 0, stored.summary.end.events))
            stored_rows = dict(enumerate(chain.from_iterable(batches)))
            # The stored log can fill the gaps only if it agrees with every local row that is readable.
            if all(are_same_event(rows[seq], stored_rows[seq]) for seq in rows.keys() & stored_rows):
                rows = stored_rows | rows
        valid_rows, summary = _valid_history(header, rows)
        original = back_up_log(machine, log_id, file)
        with writing(machine.logs, file, cwd) as writer:
            writer.begin(header)
            writer.append([valid_rows, rows_after_import(summary, import_settings)])
            drop_cached_title(machine.home, log_id)
    # The second number counts the lost turns: those that ended in the damaged log and could not be recovered.
    return RepairResult(summary.end.turns, max(ended_turns - summary.end.turns, 0), str(original))


def back_up_log(machine: Machine, log_id: str, file: LogFile) -> Path:
    """Back up a log file that is about to be replaced, and return the path of the backup."""
    original = machine.folders.displaced / escape(log_id) / f"{clock.now_ms()}-{os.path.basename(file.path)}"
    with open(file.path, "rb") as source, replacing(original) as copy:
        shutil.copyfileobj(source, copy)
    return original


def _recover_header(file: LogFile, stored: StoredLog | None, known_folder: str) -> tuple[Header, str]:
    """Return the log's header and working folder, from its first line or else from the stored log.

    `known_folder` is the session's working folder at the last sync. The stored header is used only if it has the file's
    session format, and the file lies in the folder in which the harness keeps the logs of `known_folder` (`project_key`
    gives that folder's name). Otherwise raise UserError.
    """
    with suppress(MalformedError), open_log(file) as source:
        return read_header(source, file)[:2]
    if (
        stored
        and stored.summary.header.version == file.format
        and Path(file.folder).parent.name == project_key(known_folder)
    ):
        return stored.summary.header, known_folder
    message = tr("The first line of {file} is beyond repair.", file=file.path)
    remedy = tr("Restore it from a backup. If you move its folder away instead, keep it: it may have unsent turns.")
    raise UserError(Code.CANNOT_RESOLVE, message, remedy)


def _readable_rows(file: LogFile) -> tuple[dict[int, bytes], int]:
    """Return the log's readable rows by seq, and the number of turns that end in them.

    If two programs wrote to the log at once, two rows can have the same seq. The first of the two is used.
    """
    rows: dict[int, bytes] = {}
    ended_turns = 0
    with open_log(file) as source:
        for row in source.readable_rows():
            with suppress(MalformedError):
                [event] = decode_events([row])
                # A row can abbreviate a list of seqs as ranges. Such ranges are checked, and then written out in full.
                check_ranges(event)
                rows.setdefault(event.seq, expand_ranges([row])[0])
                ended_turns += event.type == "turn/end"
    return rows, ended_turns


def _valid_history(header: Header, rows: dict[int, bytes]) -> tuple[Rows, Summary]:
    """Return the rows through the last whole turn before any gap or invalid row, and their summary."""
    scanner = Scanner(Summary(header))
    with suppress(MalformedError):
        for seq in takewhile(rows.__contains__, count()):
            scanner.feed([rows[seq]])
    summary = scanner.summary()
    return [rows[seq] for seq in range(summary.end.events)], replace(summary, tail=Tail(summary.history.facts))
