"""Brings logs, attachments and titles out of the repository into the harness home."""

import time
from collections.abc import Iterable
from contextlib import ExitStack
from typing import assert_never

from msgspec import Struct, field
from msgspec.structs import replace

from session_sync.engine.apply.repair import keep_original
from session_sync.engine.observe.observer import check_belongs
from session_sync.engine.plan.actions import Receive, ReceiveFiles, Retitle
from session_sync.engine.plan.model import LogPair, PlannerInput, SessionPlan, SessionSkippedError
from session_sync.engine.plan.transfers import import_obstacle
from session_sync.engine.report import EventKind, SyncEvent
from session_sync.harness.format.history import Attachment, SessionFacts, Summary
from session_sync.harness.format.names import escape
from session_sync.harness.format.old_tail import OldTail
from session_sync.harness.format.rows import Rows
from session_sync.harness.format.settings_rows import READ_ONLY, UNKNOWN
from session_sync.harness.format.tail import ImportSettings, Notice, arrival_rows, machine_switch_notice, title_row
from session_sync.harness.home.home import LogFile
from session_sync.harness.home.registry import HostRequest
from session_sync.harness.logs.log import Log, LogChangedError
from session_sync.harness.logs.title_record import drop_title_record, write_title_record
from session_sync.harness.logs.writer import writing
from session_sync.machine.checkout_info import compare_machines
from session_sync.machine.machine import Machine
from session_sync.model.records import Title
from session_sync.model.sync_state import MachineDifferences
from session_sync.repo.snapshot import Snapshot
from session_sync.security.credentials import mask_secrets
from session_sync.system.files import write_file


class ReceiveResult(Struct):
    rows: int = 0
    """New rows of history in the session's own log."""
    trailing: int | None = None
    folder: str = ""
    arrived: MachineDifferences | None = None
    events: list[SyncEvent] = field(default_factory=list)
    requests: list[HostRequest] = field(default_factory=list)
    """What the web interface has to be told."""


class Receiver:
    """Carries out the part of one session's plan that changes this machine."""

    def __init__(
        self,
        machine: Machine,
        snapshot: Snapshot,
        planner_input: PlannerInput,
        plan: SessionPlan,
        *,
        saves_displaced: bool = True,
    ) -> None:
        self._saves_displaced = saves_displaced
        self._machine = machine
        self._home = machine.home
        self._snapshot = snapshot
        self._stored_logs = snapshot.logs
        self._planner_input = planner_input
        self._plan = plan
        self._place = snapshot.repo_index.place(plan.id, plan.key)
        self._pairs = {pair.id: pair for pair in plan.observation.logs}
        self._imported: dict[str, Summary] = {}
        self.result = ReceiveResult(events=[plan.notice] if plan.notice else [])

    def run(self, *, dry_run: bool) -> None:
        with ExitStack() as locks:
            if not dry_run:
                self.take_locks(locks)
            self.write(dry_run=dry_run)

    def take_locks(self, locks: ExitStack, *, whole_session: bool = False) -> None:
        """All of them before anything is written, so that a busy subagent holds the whole session back."""
        written = {each.log: each.folder for each in self._plan.inbound if isinstance(each, Receive)}
        if whole_session or any(isinstance(each, Retitle) for each in self._plan.inbound):
            written[self._plan.id] = ""
        for log_id, folder in written.items():
            if self._pairs[log_id].here:
                locks.enter_context(self._file(log_id, folder).lock())

    def write(self, *, dry_run: bool = False) -> None:
        plan, result = self._plan, self.result
        for action in plan.inbound:
            match action:
                case Receive(log, folder):
                    there = self._pairs[log].there
                    self._imported[log] = there if dry_run and there else self._receive(action)
                    result.folder = folder
                    result.requests += [HostRequest("refresh", log)] if log == plan.id else []
                case ReceiveFiles(files):
                    self.fetch_files(() if dry_run else files)
                case Retitle(title):
                    if not dry_run:
                        self._retitle(title)
                    result.events.append(SyncEvent(EventKind.RENAMED, plan.id, mask_secrets(title.text)))
                    result.requests.append(HostRequest("refresh", plan.id))
                case _:
                    assert_never(action)
        self._report_arrival()

    def _report_arrival(self) -> None:
        if not self._imported:
            return
        root = self._pairs[self._plan.id]
        there = self._imported.get(root.id, root.there)
        total = there.end.turns if there else 0
        turns = total - (root.here.end.turns if root.here else 0)
        # A new tail alone is not worth a word.
        if there and (turns or not root.here or self._imported.keys() != {root.id}):
            title = mask_secrets(max(self._plan.title, there.title).text)
            host, path = self._snapshot.last_pusher(self._place), "" if root.here else self.result.folder
            event = SyncEvent(EventKind.RECEIVED, root.id, title, turns=turns, total=total, host=host, path=path)
            differences = tuple(self.result.arrived.differences) if self.result.arrived else ()
            self.result.events.insert(0, replace(event, differences=differences))

    def fetch_files(self, attachments: Iterable[Attachment]) -> None:
        for attachment in attachments:
            if not self._home.attachments.has(attachment):
                data = self._snapshot.attachment(self._place, attachment)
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
        if (log.file_stamp if log else "") != self._pairs[log_id].stamp:
            raise LogChangedError
        return log

    def _receive(self, action: Receive) -> Summary:
        pair = self._pairs[action.log]
        slot = self._place.slot(pair.id)
        header = pair.there.header if pair.there else self._stored_logs.header(slot).session
        self.check(Summary(header), pair)
        file = self._file(pair.id, action.folder, header.version)
        with ExitStack() as new_lock:
            if not pair.here:
                new_lock.enter_context(file.lock())
            log = self.as_observed(pair.id)
            cwd = log.cwd if log else action.folder
            has_tail = log and self._saves_displaced
            tail = [row for rows in log.rows(log.summary.end.events, None) for row in rows] if log and has_tail else []
            old_tail = OldTail(tail, action.keep)
            arrival, kept = self._arrival(pair, cwd), SessionFacts()
            limiter = arrival.limiter(header)
            with writing(self._machine.logs, file, cwd, log) as writer:
                if log and log.file == file:
                    writer.keep(log, action.keep)
                    kept = log.summary.history.facts if action.keep == log.summary.end.events else UNKNOWN
                else:
                    writer.begin(header)
                if pair.unread:
                    incoming = self._stored_logs.check_and_stream(slot)
                else:
                    incoming = self._stored_logs.rows(self._stored_logs.read(slot), action.keep, None)
                writer.append(limiter.rows(old_tail.pass_through(incoming)))
                there = limiter.summary(self._stored_logs.read(slot).summary, kept)
                writer.summary = None if kept is UNKNOWN else there
                self.check(there, pair)
                self.fetch_files(there.history.attachments(there.end))
                has_new_turns = there.end.events > action.keep
                if pair.parent is None:
                    names_another_folder = old_tail.has_notice or there.tail.references.folders
                    notice = self._notice(there, cwd) if has_new_turns or names_another_folder else None
                    arrival = replace(arrival, title=max(self._plan.title, there.title), notice=notice)
                new_tail = arrival_rows(there, arrival)
                writer.append([new_tail, old_tail.repeated(there.end.events + there.tail.rows + len(new_tail))])
                if pair.is_rewritten and log:
                    keep_original(self._machine, pair.id, log.file)
                self._save_displaced(pair.id, old_tail.displaced())
                drop_title_record(self._home, pair.id)
            write_title_record(self._home, self._machine.logs.read(file))
        if pair.parent is None:
            self.result.rows = there.end.events - action.keep
            self.result.trailing = there.tail.digest if there.tail.rows else 0
        return there

    def check(self, there: Summary, pair: LogPair) -> None:
        check_belongs(there, pair)
        if obstacle := import_obstacle(there, pair.here, self._planner_input):
            raise SessionSkippedError(obstacle.state, obstacle.code, obstacle.detail)

    def _arrival(self, pair: LogPair, cwd: str) -> ImportSettings:
        root = self._pairs[self._plan.id]
        session = root.here or root.there
        has_read_only_parent = pair.parent and session and session.tail.facts.sandbox == READ_ONLY
        max_sandbox_mode = (lambda: READ_ONLY) if has_read_only_parent else self._machine.max_sandbox_mode
        return ImportSettings(cwd, max_sandbox_mode, before=pair.here.tail.facts if pair.here else SessionFacts())

    def _notice(self, there: Summary, cwd: str) -> Notice:
        host, seen = self._snapshot.last_pusher(self._place), self._snapshot.checkout_info(self._place)
        # A machine that notes nothing may have sent turns since.
        known = seen if seen and seen.host == host else None
        arrived = self.result.arrived = compare_machines(there, cwd, host, known)
        return machine_switch_notice(cwd, host, arrived.differences, knows_files=bool(known))

    def _save_displaced(self, log_id: str, rows: Rows) -> None:
        if rows:
            path = self._machine.folders.displaced / escape(log_id) / f"{time.time_ns()}.jsonl"
            write_file(path, b"".join(rows))
            title = self._plan.sync_base.title if self._plan.sync_base else ""
            self.result.events.append(SyncEvent(EventKind.DISPLACED, self._plan.id, title, path=str(path)))

    def _retitle(self, title: Title) -> None:
        log = self.as_observed(self._plan.id)
        assert log
        events = log.summary.end.events
        with writing(self._machine.logs, log.file, log.cwd, log) as writer:
            writer.keep(log, events)
            writer.append([*log.rows(events, None), [title_row(events + log.summary.tail.rows, title)]])
            writer.summary = log.summary
            drop_title_record(self._home, self._plan.id)
        write_title_record(self._home, self._machine.logs.read(log.file))
