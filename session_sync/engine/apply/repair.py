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
from session_sync.harness.format.settings_rows import are_alike
from session_sync.harness.format.tail import ImportSettings, arrival_rows
from session_sync.harness.home.home import LogFile
from session_sync.harness.logs.log import open_log, read_header
from session_sync.harness.logs.title_record import drop_title_record
from session_sync.harness.logs.writer import writing
from session_sync.machine.machine import Machine
from session_sync.repo.log_reader import StoredLog, StoredLogs
from session_sync.system import clock
from session_sync.system.files import replacing


class RepairResult(Struct, frozen=True):
    turns: int
    lost_turns: int
    """Turns that are now only in the original, as far as it shows."""
    original: str


def repair_log(
    machine: Machine, stored_logs: StoredLogs, planner_input: PlannerInput, observation: SessionObservation
) -> RepairResult:
    log_id, place = observation.damaged_log, planner_input.repo_index.place_of(observation.id)
    try:
        file = machine.home.find(log_id)
    except MalformedError as fault:
        remedy = "Each may have turns of its own. Move one out of the home, and keep it."
        raise UserError(Code.CANNOT_RESOLVE, f"The log cannot be repaired: {fault}.", remedy) from None
    assert file
    slot = place.slot(log_id) if place else None
    stored = stored_logs.read(slot) if slot and stored_logs.exists(slot) else None
    with file.lock():
        header, cwd = _header(
            file,
            stored,
            planner_input.sync_base[observation.id].folder if observation.id in planner_input.sync_base else "",
        )
        ours, ended = _readable_rows(file)
        rows, arrival = ours, ImportSettings(cwd, machine.max_sandbox_mode)
        if stored and stored.summary.header == header:
            limiter = arrival.limiter(header)
            theirs = dict(
                enumerate(chain.from_iterable(limiter.rows(stored_logs.rows(stored, 0, stored.summary.end.events))))
            )
            # Only a log of the same line can have its gaps filled from there.
            rows = theirs | ours if all(are_alike(ours[seq], theirs[seq]) for seq in ours.keys() & theirs) else ours
        sound, summary = _sound_beginning(header, rows)
        original = keep_original(machine, log_id, file)
        with writing(machine.logs, file, cwd) as writer:
            writer.begin(header)
            writer.append([sound, arrival_rows(summary, arrival)])
            drop_title_record(machine.home, log_id)
    return RepairResult(summary.end.turns, max(ended - summary.end.turns, 0), str(original))


def keep_original(machine: Machine, log_id: str, file: LogFile) -> Path:
    original = machine.folders.displaced / escape(log_id) / f"{clock.now_ms()}-{os.path.basename(file.path)}"
    with open(file.path, "rb") as source, replacing(original) as copy:
        shutil.copyfileobj(source, copy)
    return original


def _header(file: LogFile, stored: StoredLog | None, known_folder: str) -> tuple[Header, str]:
    with suppress(MalformedError), open_log(file) as source:
        return read_header(source, file)[:2]
    if (
        stored
        and stored.summary.header.version == file.format
        and Path(file.folder).parent.name == project_key(known_folder)
    ):
        return stored.summary.header, known_folder
    remedy = "Restore it from a backup. If you move its folder away instead, keep it: it may have unsent turns."
    raise UserError(Code.CANNOT_RESOLVE, f"The first line of {file.path} is beyond repair.", remedy)


def _readable_rows(file: LogFile) -> tuple[dict[int, bytes], int]:
    """By seq, and how many turns end in them. Two writers at once leave two rows for a seq; the first one counts."""
    rows: dict[int, bytes] = {}
    ended = 0
    with open_log(file) as source:
        for row in source.readable_rows():
            with suppress(MalformedError):
                [event] = decode_events([row])
                check_ranges(event)
                rows.setdefault(event.seq, expand_ranges([row])[0])
                ended += event.type == "turn/end"
    return rows, ended


def _sound_beginning(header: Header, rows: dict[int, bytes]) -> tuple[Rows, Summary]:
    """Through the last turn that is whole."""
    scanner = Scanner(Summary(header))
    with suppress(MalformedError):
        for seq in takewhile(rows.__contains__, count()):
            scanner.feed([rows[seq]])
    summary = scanner.summary()
    return [rows[seq] for seq in range(summary.end.events)], replace(summary, tail=Tail(summary.history.facts))
