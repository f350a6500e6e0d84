"""Brings logs, attachments and titles out of the repository into the harness home."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack

from msgspec import Struct, field
from msgspec.structs import replace

from session_sync import clock
from session_sync.engine.machine import Machine
from session_sync.engine.merge import listed_title, titles_in
from session_sync.engine.model import Pair, Receive, ReceiveFiles, Refused, Retitle, SessionPlan, World
from session_sync.engine.observe import check_belongs
from session_sync.engine.transfers import import_obstacle
from session_sync.files import write_file
from session_sync.harness.history import Attachment, Facts, Summary
from session_sync.harness.home import LogFile
from session_sync.harness.log import Log, LogChanged
from session_sync.harness.names import escape
from session_sync.harness.rows import Rows
from session_sync.harness.settings_rows import READ_ONLY, UNKNOWN
from session_sync.harness.tail import (
    Arrival,
    arrival_rows,
    has_notice,
    machine_switch,
    title_row,
    worth_saving,
)
from session_sync.harness.title_record import drop_title_record, write_title_record
from session_sync.harness.writer import writing
from session_sync.repo.artifact import Artifacts
from session_sync.repo.layout import Place


class Received(Struct):
    events: int = 0
    """New rows of history in the session's own log."""
    trailing: int | None = None
    displaced: list[str] = field(default_factory=list)


class Receiver:
    """Carries out the part of one session's plan that changes this machine."""

    def __init__(
        self,
        machine: Machine,
        artifacts: Artifacts,
        world: World,
        plan: SessionPlan,
        *,
        saves_displaced: bool = True,
    ) -> None:
        self._saves_displaced = saves_displaced
        self._machine = machine
        self._home = machine.home
        self._artifacts = artifacts
        self._world = world
        self._plan = plan
        self._place = Place(plan.id, plan.key)
        self._pairs = {pair.id: pair for pair in plan.sighting.logs}
        self.result = Received()

    def run(self) -> None:
        with ExitStack() as locks:
            self.take_locks(locks)
            self.write()

    def take_locks(self, locks: ExitStack, *, whole_session: bool = False) -> None:
        """All of them before anything is written, so that a busy subagent holds the whole session back."""
        written = {each.log: each.folder for each in self._plan.actions if isinstance(each, Receive)}
        if whole_session or any(isinstance(each, Retitle) for each in self._plan.actions):
            written[self._plan.id] = ""
        for log_id, folder in written.items():
            if self._pairs[log_id].here:
                locks.enter_context(self._file(log_id, folder).lock())

    def write(self) -> None:
        for action in self._plan.actions:
            if isinstance(action, Receive):
                self._receive(action)
            elif isinstance(action, ReceiveFiles):
                self.fetch_files(action.files)
            elif isinstance(action, Retitle):
                self._retitle(action.title)

    def fetch_files(self, attachments: Iterable[Attachment]) -> None:
        for attachment in attachments:
            if not self._home.attachments.has(attachment):
                data = self._artifacts.tree.read(f"{self._place.attachments}/{attachment.sha256}")
                if data is not None:
                    self._home.attachments.store(attachment, data)

    def _file(self, log_id: str, folder: str, log_format: int = 0) -> LogFile:
        existing = self._home.find(log_id)
        if existing:
            return replace(existing, format=log_format or existing.format)
        return self._home.place(log_id, folder, log_format)

    def as_observed(self, log_id: str) -> Log | None:
        """Under the lock: the harness may have written since we looked."""
        log = self._machine.logs.find(log_id)
        if bool(log) != bool(self._pairs[log_id].here):
            raise LogChanged
        if log and log.stamp != self._plan.sighting.watched.get(log.file.path):
            raise LogChanged
        return log

    def _receive(self, action: Receive) -> None:
        pair = self._pairs[action.log]
        slot = self._place.slot(pair.id)
        header = pair.there.header if pair.there else self._artifacts.header(slot).session
        self.check(Summary(header), pair)
        file = self._file(pair.id, action.folder, header.version)
        with ExitStack() as new_lock:
            if not pair.here:
                new_lock.enter_context(file.lock())
            log = self.as_observed(pair.id)
            cwd = log.cwd if log else action.folder
            old_tail = [row for rows in log.rows(log.summary.end.events, None) for row in rows] if log else []
            displaced = dict.fromkeys(worth_saving(old_tail) if self._saves_displaced else ())
            arrival, kept = self._arrival(pair, cwd), Facts()
            lowering = arrival.lowering(header)
            with writing(self._machine.logs, file, cwd, log) as writer:
                if log and log.file == file:
                    writer.keep(log, action.keep)
                    kept = log.summary.history.facts if action.keep == log.summary.end.events else UNKNOWN
                else:
                    writer.begin(header)
                if pair.unread:
                    incoming = self._artifacts.check_and_stream(slot)
                else:
                    incoming = self._artifacts.rows(self._artifacts.read(slot), action.keep, None)
                writer.append(lowering.rows(_crossing_off(incoming, displaced)))
                there = lowering.summary(self._artifacts.read(slot).summary, kept)
                writer.summary = None if kept is UNKNOWN else there
                self.check(there, pair)
                self.fetch_files(there.history.attachments(there.end))
                has_new_turns = there.end.events > action.keep
                if pair.parent is None:
                    notice = machine_switch(cwd) if has_new_turns or has_notice(old_tail) else None
                    arrival = replace(arrival, title=self._title(there), notice=notice)
                writer.append([arrival_rows(there, arrival)])
                self._save_displaced(pair.id, list(displaced))
                drop_title_record(self._home, pair.id)
            write_title_record(self._home, self._machine.logs.read(file))
        if pair.parent is None:
            self.result.events = there.end.events - action.keep
            self.result.trailing = there.tail.digest if there.tail.rows else 0

    def check(self, there: Summary, pair: Pair) -> None:
        check_belongs(there, pair)
        if obstacle := import_obstacle(there, pair.here, self._world):
            raise Refused(obstacle.state, obstacle.code, obstacle.detail)

    def _arrival(self, pair: Pair, cwd: str) -> Arrival:
        root = self._pairs[self._plan.id]
        session = root.here or root.there
        has_read_only_parent = pair.parent and session and session.tail.facts.sandbox == READ_ONLY
        ceiling = (lambda: READ_ONLY) if has_read_only_parent else self._machine.ceiling
        return Arrival(cwd, ceiling, before=pair.here.tail.facts if pair.here else Facts())

    def _title(self, there: Summary) -> str:
        if self._plan.title is None:
            return listed_title(self._world.roster.entries[self._plan.id], titles_in(there))
        return self._plan.title

    def _save_displaced(self, log_id: str, rows: Rows) -> None:
        if rows:
            path = self._machine.folders.displaced / escape(log_id) / f"{clock.now_ms()}.jsonl"
            write_file(path, b"".join(rows))
            self.result.displaced.append(os.fspath(path))

    def _retitle(self, title: str) -> None:
        log = self.as_observed(self._plan.id)
        assert log
        events = log.summary.end.events
        with writing(self._machine.logs, log.file, log.cwd, log) as writer:
            writer.keep(log, events)
            writer.append([*log.rows(events, None), [title_row(events + log.summary.tail.rows, title)]])
            writer.summary = log.summary
            drop_title_record(self._home, self._plan.id)
        write_title_record(self._home, self._machine.logs.read(log.file))


def _crossing_off(batches: Iterator[Rows], displaced: dict[bytes, None]) -> Iterator[Rows]:
    """A row of the old tail that comes back with the new turns was not displaced."""
    for rows in batches:
        for row in rows if displaced else ():
            displaced.pop(row, None)
        yield rows
