"""Brings logs, attachments and titles out of the repository into the harness home."""

import time
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from typing import assert_never

from msgspec import Struct, field
from msgspec.structs import replace

from session_sync.checkout.comparing import Comparer
from session_sync.checkout.wording import arrival_lines
from session_sync.engine.apply.arrivals import describe_arrival
from session_sync.engine.apply.repair import back_up_log
from session_sync.engine.observe.observer import check_belongs
from session_sync.engine.plan.actions import Receive, ReceiveFiles, Retitle
from session_sync.engine.plan.model import LogPair, PlannerInput, SessionPlan, SessionSkippedError
from session_sync.engine.plan.transfers import import_obstacle
from session_sync.engine.report import EventKind, SyncEvent
from session_sync.harness.format.history import Attachment, SessionFacts, Summary
from session_sync.harness.format.names import escape
from session_sync.harness.format.old_tail import OldTail
from session_sync.harness.format.rows import Header, Rows
from session_sync.harness.format.settings_rows import READ_ONLY, UNKNOWN_SETTINGS
from session_sync.harness.format.tail import ImportSettings, Notice, rows_after_import, title_row
from session_sync.harness.home.home import LogFile
from session_sync.harness.home.registry import HostRequest
from session_sync.harness.logs.log import Log, LogChangedError
from session_sync.harness.logs.title_record import drop_cached_title, write_cached_title
from session_sync.harness.logs.writer import append_to_tail, writing
from session_sync.machine.machine import Machine
from session_sync.model.records import Title
from session_sync.model.sync_state import MachineDifferences
from session_sync.repo.snapshot import Snapshot
from session_sync.security.credentials import mask_secrets
from session_sync.system.files import write_file


class ReceiveResult(Struct):
    """This is what a receiver has changed on this machine for one session."""

    rows: int = 0
    """The number of new rows of history in the session's own log."""
    trailing: int | None = None
    """The digest of the imported tail, 0 if there was none, or None if the session's own log was not imported."""
    folder: str = ""
    arrived: MachineDifferences | None = None
    """How this machine differs from the one that sent the turns."""
    events: list[SyncEvent] = field(default_factory=list)
    requests: list[HostRequest] = field(default_factory=list)
    """The requests to send to the web host, so that it shows the changes."""


class Receiver:
    """A receiver carries out the part of one session's plan that changes this machine."""

    def __init__(
        self,
        machine: Machine,
        snapshot: Snapshot,
        planner_input: PlannerInput,
        plan: SessionPlan,
        *,
        saves_displaced: bool = True,
        comparer: Comparer | None = None,
    ) -> None:
        """Prepare to receive one session. What was changed is collected in `result`.

        Rows of the local tail are normally written again after the received turns, or saved in `displaced/`. Pass
        `saves_displaced=False` to drop them, if the caller has copied them elsewhere.
        """
        self._saves_displaced = saves_displaced
        self._comparer = comparer or Comparer(machine, {})
        self._machine = machine
        self._home = machine.home
        self._snapshot = snapshot
        self._stored_logs = snapshot.logs
        self._planner_input = planner_input
        self._plan = plan
        self._paths = snapshot.repo_index.paths_for(plan.id, plan.key)
        self._pairs = {pair.id: pair for pair in plan.observation.logs}
        self._imported: dict[str, Summary] = {}
        # If the session was split, or another machine removed or archived it, the plan has an event for that.
        self.result = ReceiveResult(events=[event for event in (plan.split_event, plan.departure_event) if event])

    def run(self, *, dry_run: bool) -> None:
        """Lock the logs that will be written, and carry out the plan's inbound actions."""
        with ExitStack() as locks:
            if not dry_run:
                self.take_locks(locks)
            self.write(dry_run=dry_run)

    def take_locks(self, locks: ExitStack, *, whole_session: bool = False) -> None:
        """Lock each local log that the plan writes, and with `whole_session` the session's own log in any case.

        All locks are taken before anything is written, so that a busy subagent holds the whole session back.
        """
        folders_by_id = {action.log: action.folder for action in self._plan.inbound if isinstance(action, Receive)}
        if whole_session or any(isinstance(action, Retitle) for action in self._plan.inbound):
            # The folder matters only for a log that does not exist yet, and only existing logs are locked here.
            folders_by_id[self._plan.id] = ""
        for log_id, folder in folders_by_id.items():
            if self._pairs[log_id].here:
                locks.enter_context(self._log_file(log_id, folder).lock())

    def write(self, *, dry_run: bool = False) -> None:
        """Carry out the inbound actions, and describe them in `result`. The caller holds the locks."""
        plan, result = self._plan, self.result
        for action in plan.inbound:
            match action:
                case Receive(log, folder):
                    there = self._pairs[log].there
                    # A dry run writes nothing, and reports the stored log (`there`) as if it were received.
                    self._imported[log] = there if dry_run and there else self._receive(action)
                    result.folder = folder
                    # The web host has to reload the session to show the new turns.
                    if log == plan.id:
                        result.requests.append(HostRequest("refresh", log))
                case ReceiveFiles(files):
                    if not dry_run:
                        self.fetch_files(files)
                case Retitle(title):
                    if not dry_run:
                        self._retitle(title)
                    result.events.append(SyncEvent(EventKind.RENAMED, plan.id, mask_secrets(title.text)))
                    result.requests.append(HostRequest("refresh", plan.id))
                case _:
                    assert_never(action)
        self._add_received_event()

    def _add_received_event(self) -> None:
        """Put a "received" event at the front of the result, if turns, a new session or subagents were imported.

        `_imported` maps the id of each received log to its summary. The event has the number of new turns, the sender's
        host name and, for a session that is new here, its folder.
        """
        if not self._imported:
            return
        root = self._pairs[self._plan.id]
        there = self._imported.get(root.id, root.there)
        total = there.end.turns if there else 0
        turns = total - (root.here.end.turns if root.here else 0)
        has_received_subagents = self._imported.keys() != {root.id}
        # If only the tail of an existing session was received, there is nothing to report.
        if there and (turns or not root.here or has_received_subagents):
            title = mask_secrets(max(self._plan.title, there.title).text)
            host = self._snapshot.last_pusher(self._paths)
            path = "" if root.here else self.result.folder
            event = SyncEvent(EventKind.RECEIVED, root.id, title, turns=turns, total=total, host=host, path=path)
            # These are the ways in which this machine differs from the sender, such as another git branch.
            differences = tuple(arrival_lines(self.result.arrived))
            self.result.events.insert(0, replace(event, differences=differences))

    def fetch_files(self, attachments: Iterable[Attachment]) -> None:
        """Copy into the harness home those of the attachments that it lacks and the repository has."""
        for attachment in attachments:
            if not self._home.attachments.has(attachment):
                data = self._snapshot.attachment(self._paths, attachment)
                if data is not None:
                    self._home.attachments.store(attachment, data)

    def _log_file(self, log_id: str, folder: str, log_format: int = 0) -> LogFile:
        """Return the log's existing file, or else the file that a new log would get in the workspace `folder`.

        If `log_format` is not 0, return the file for that session format, since each format has its own file name.
        """
        existing = self._home.find(log_id)
        if existing:
            return replace(existing, format=log_format or existing.format)
        return self._home.reserve_log_file(log_id, folder, log_format)

    def log_if_unchanged(self, log_id: str) -> Log | None:
        """Return the local log, or None if there is none. Raise LogChangedError if it changed since it was observed.

        Call this under the log's lock, since the harness may have written in the meantime.
        """
        log = self._machine.logs.find(log_id)
        stamp = log.file_stamp if log else ""
        if stamp != self._pairs[log_id].stamp:
            raise LogChangedError
        return log

    def _receive(self, action: Receive) -> Summary:
        """Import one stored log into the harness home, and return the summary of the rows that it brought."""
        pair = self._pairs[action.log]
        header = pair.there.header if pair.there else self._stored_logs.header(self._paths.log_paths(pair.id)).session
        # Check the header first, so that no file is created for a log that cannot be received.
        self.check(Summary(header), pair)
        file = self._log_file(pair.id, action.folder, header.version)
        with ExitStack() as new_lock:
            if not pair.here:  # `take_locks` has locked only the logs that exist.
                new_lock.enter_context(file.lock())
            there = self._write_log(action, header, file)
            # The harness keeps a cached copy of each session's title, which has to match the new log.
            write_cached_title(self._home, self._machine.logs.read(file))
        if pair.parent is None:
            # `action.keep` rows were here already. The digest of the tail lets later syncs see that this tail was
            # received.
            self.result.rows = there.end.events - action.keep
            self.result.trailing = there.tail.digest if there.tail.rows else 0
        return there

    def _write_log(self, action: Receive, header: Header, file: LogFile) -> Summary:
        """Write the locked `file` anew: the local rows that are kept, then the stored rows, then a new tail.

        Return the summary of the stored log, with its permissions lowered to this machine's limit.
        """
        pair = self._pairs[action.log]
        log_paths = self._paths.log_paths(pair.id)
        log = self.log_if_unchanged(pair.id)
        cwd = log.cwd if log else action.folder
        # `old_tail` sorts the rows of the local tail into those to repeat after the new turns and those to displace.
        # `limiter` lowers the permissions in the received rows.
        old_tail = OldTail(self._tail_to_preserve(log, pair), action.keep)
        settings = self._import_settings(pair, cwd)
        limiter = settings.limiter(header)
        with writing(self._machine.logs, file, cwd, log) as writer:
            # `file` differs from the local log's file if the stored log is in a newer session format.
            if log and log.file == file:
                writer.keep(log, action.keep)
                # The facts are the session's settings after the kept rows. They are known only if the whole history is
                # kept.
                kept_facts = log.summary.history.facts if action.keep == log.summary.end.events else UNKNOWN_SETTINGS
            else:
                writer.begin(header)
                kept_facts = SessionFacts()
            if pair.is_stored_but_unread:
                incoming = self._stored_logs.check_and_stream(log_paths)
            else:
                incoming = self._stored_logs.rows(self._stored_logs.read(log_paths), action.keep, None)
            writer.append(limiter.rows(old_tail.pass_through(incoming)))
            there = limiter.summary(self._stored_logs.read(log_paths).summary, kept_facts)
            # If the writer is given the summary, the new log need not be read back.
            writer.summary = None if kept_facts is UNKNOWN_SETTINGS else there
            self.check(there, pair)
            self.fetch_files(there.history.attachments(there.end))
            if pair.parent is None:
                # A notice is a message that tells the model that the session has changed machines. It is needed after
                # new turns, and also if the old tail had a notice or the received tail names another machine's folder.
                has_new_turns = there.end.events > action.keep
                names_another_folder = old_tail.has_notice or there.tail.references.folders
                notice = self._switch_notice(there, cwd) if has_new_turns or names_another_folder else None
                settings = replace(settings, title=max(self._plan.title, there.title), notice=notice)
            new_tail = rows_after_import(there, settings)
            next_seq = there.end.events + there.tail.rows + len(new_tail)
            writer.append([new_tail, old_tail.rows_to_repeat(next_seq)])
            # The stored rows replace differing local rows here, so keep a backup of the local log.
            if pair.is_rewritten and log:
                back_up_log(self._machine, pair.id, log.file)
            self._save_displaced(pair.id, old_tail.displaced_rows())
            # The harness's cached title describes the old log.
            drop_cached_title(self._home, pair.id)
        return there

    def _tail_to_preserve(self, log: Log | None, pair: LogPair) -> Rows:
        """Return the rows of the local log's tail, so that they survive when new turns are received.

        They are later written again after the new turns, or displaced. The list is empty if there is no local log, if
        the new turns contain the tail, or if the caller saves the tail itself (`_saves_displaced` is false).
        """
        if pair.is_open_turn_stored or not (log and self._saves_displaced):
            return []
        return [row for rows in log.rows(log.summary.end.events, None) for row in rows]

    def check(self, there: Summary, pair: LogPair) -> None:
        """Raise an error unless the stored log is the one that `pair` names, and this machine's harness can load it."""
        check_belongs(there, pair)
        if obstacle := import_obstacle(there, pair.here, self._planner_input):
            raise SessionSkippedError(obstacle.state, obstacle.code, obstacle.detail)

    def _import_settings(self, pair: LogPair, cwd: str) -> ImportSettings:
        """Return the working folder, the permission limit and the previous local settings for receiving this log.

        The limit is this machine's. A subagent of a read-only session is limited to read-only, so that it gets no more
        permissions than its session.
        """
        root = self._pairs[self._plan.id]
        session = root.here or root.there
        has_read_only_parent = pair.parent and session and session.tail.facts.sandbox == READ_ONLY
        max_sandbox_mode = (lambda: READ_ONLY) if has_read_only_parent else self._machine.max_sandbox_mode
        return ImportSettings(cwd, max_sandbox_mode, before=pair.here.tail.facts if pair.here else SessionFacts())

    def _switch_notice(self, there: Summary, cwd: str) -> Notice:
        """Return the message that tells the model that the session has moved to this machine, and what differs here.

        The differences, such as another git branch in the project's checkout, are also put into `result` for the
        report.
        """
        self.result.arrived, notice = describe_arrival(self._snapshot, self._comparer, self._paths, there, cwd)
        return notice

    def _save_displaced(self, log_id: str, rows: Rows) -> None:
        """Save the local tail rows that the import could not keep to a file, and add an event that names the file."""
        if rows:
            path = self._machine.folders.displaced / escape(log_id) / f"{time.time_ns()}.jsonl"
            write_file(path, b"".join(rows))
            title = self._plan.sync_base.title if self._plan.sync_base else ""
            self.result.events.append(SyncEvent(EventKind.DISPLACED, self._plan.id, title, path=str(path)))

    def _retitle(self, title: Title) -> None:
        """Append a row with the new title to the session's local log."""
        log = self.log_if_unchanged(self._plan.id)
        assert log
        append_to_tail(self._machine.logs, log, partial(title_row, title=title))
