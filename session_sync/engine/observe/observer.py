"""Observes the harness home and the repository, reading only the sessions that may have changed."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import count

from session_sync.engine.observe.compare import detect_rewrite, is_open_turn_stored, shared_rows
from session_sync.engine.observe.conflicts import describe_conflict_copy, describe_local_conflict
from session_sync.engine.observe.work import WorkObserver
from session_sync.engine.plan.model import LogPair, PlannerInput, SessionObservation, SessionSkippedError
from session_sync.engine.session_errors import status_for_error
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import MalformedError
from session_sync.harness.format.capabilities import Capabilities
from session_sync.harness.format.family import walk_family
from session_sync.harness.format.history import Summary
from session_sync.harness.format.messages import conversation_hashes
from session_sync.harness.format.names import is_usable_id
from session_sync.harness.format.rows import FORMATS
from session_sync.harness.logs.findings import findings_in
from session_sync.harness.logs.log import Log
from session_sync.i18n.messages import tr
from session_sync.local.selection import Selection
from session_sync.local.state import State
from session_sync.machine.machine import Machine
from session_sync.machine.workspaces import index_workspaces, local_workspaces
from session_sync.model.records import MachineWork, RecordState
from session_sync.model.sync_state import SyncState, is_detail_outdated
from session_sync.repo.layout import SessionPaths, is_key
from session_sync.repo.log_reader import StoredLog
from session_sync.repo.snapshot import Snapshot
from session_sync.system.cache import fingerprint
from session_sync.system.files import file_stamp, real_path
from session_sync.system.threads import in_parallel
from session_sync.system.workers import MANY, VERY_MANY, in_workers

_PROGRESS_LABEL = tr("Reading sessions")


class Observer:
    """An observer reads sessions on this machine and in one snapshot of the repository, for the planner."""

    def __init__(
        self,
        machine: Machine,
        snapshot: Snapshot,
        state: State,
        selection: Selection,
        *,
        reads_all: bool = False,
    ) -> None:
        """Prepare to observe. `reads_all` makes the observer read even the stored logs of sessions that are new here.

        By default such a log is left unread, because receiving it reads and checks it anyway.
        """
        self._machine = machine
        self._home = machine.home
        self._snapshot = snapshot
        self._stored_logs = snapshot.logs
        self._repo_index = snapshot.repo_index
        self._state = state
        self._selection = selection
        self._reads_all = reads_all
        self._work_observer = WorkObserver(machine)
        self._real_path = cache(real_path)
        # This short hash changes when the harness's sessions folder or its database folder does. It is part of each
        # session's version, so that such a change makes every session be read again.
        self._home_fingerprint = fingerprint(str(self._home.sessions_root), file_stamp(self._home.database_folder))[:6]

    def planner_input(self, only: set[str] | None = None, *, is_placing: bool = False) -> PlannerInput:
        """Observe the sessions in `only` (if None, all that may have changed), and return the planner's input.

        Finding a folder for a session needs the origins (the projects' git remotes) of all local workspaces. They are
        read if an observed session has no folder here, or if the caller asks for them with `is_placing`.
        """
        settings = self._machine.settings
        session_ids = sorted(self._possibly_changed_ids() if only is None else only)
        # The capabilities say which logs this machine's harness can load. They are not needed if no session is
        # observed.
        capabilities = self._machine.capabilities() if session_ids else Capabilities(None)
        observations = []
        for observation in self._observe_all(session_ids):
            observations.append(observation)
            self._machine.progress(_PROGRESS_LABEL, len(observations), len(session_ids))
        workspaces = local_workspaces(settings, self._machine.registry(), self._state.links)
        folders_to_inspect = [observation.folder for observation in observations]
        if is_placing or not all(folders_to_inspect):
            folders_to_inspect += [workspace.path for workspace in workspaces]
        return PlannerInput(
            repo_index=self._repo_index,
            observations=observations,
            sync_base=self._state.sessions,
            links=self._state.links,
            selection=self._selection,
            workspaces=index_workspaces(workspaces, settings, folders_to_inspect, self._repo_index),
            capabilities=capabilities,
            host=settings.host,
            machine_id=self._machine.id,
            is_encrypted=bool(self._snapshot.seal),
        )

    def _observe_all(self, session_ids: list[str]) -> Iterator[SessionObservation]:
        """Observe the sessions in order. Many new ones get worker processes, because each may have to be read whole."""
        new_ids = [session_id for session_id in session_ids if session_id not in self._state.sessions]
        # This lists the home, which has to happen before the workers start, so that they all share one listing.
        if sum(map(self._home.has, new_ids)) >= MANY or sum(map(self._home.has, session_ids)) >= VERY_MANY:
            return in_workers(self.observe, session_ids, [self._machine.warnings])
        # For sessions that are known, or have no log here, threads would only get in each other's way.
        return map(self.observe, session_ids) if len(session_ids) >= MANY else in_parallel(self.observe, session_ids)

    def _possibly_changed_ids(self) -> set[str]:
        """Return the ids of the sessions that are new, may have changed, or have a decision of the user's waiting."""
        repo_index, tracked = self._repo_index, self._state.sessions.keys()
        untracked = set(filter(repo_index.stored_paths, repo_index.records.keys() - tracked))
        changed = {session_id for session_id in tracked | untracked if not self._is_unchanged(session_id)}
        # Work that a machine announces is in the machine's record, so no session's version changes with it.
        for record in repo_index.machines.values():
            changed.update(filter(repo_index.stored_paths, MachineWork.of(record).session_ids))
        # `unsent` has the records that are still to be sent, and `answers` has the decisions of `allow` and `resolve`.
        return changed | self._selection.unsent.keys() | self._selection.answers.keys()

    def observe(self, session_id: str) -> SessionObservation:
        """Read one session and its subagents on both sides. An error in the session is returned as its `failure`.

        The observation's `version` is a hash of the session's record and files in the repository, by which a later sync
        can skip an unchanged session. It is empty if the repository has no record of the session.
        """
        observation = SessionObservation(session_id)
        paths = self._repo_index.stored_paths(session_id)
        record = self._selection.record_of(session_id)
        # An archived session is synced only on machines that have its log, so there is nothing to read here.
        if record.state is RecordState.ARCHIVED and not self._home.has(session_id):
            return SessionObservation(session_id, version=self._version(session_id))
        try:
            # The id and the workspace key become parts of file paths, so they must be safe names.
            if not is_usable_id(session_id) or (paths and not is_key(paths.key)):
                raise MalformedError(tr("its id or its workspace key is not allowed"))
            observation.version = self._version(session_id)
            if paths:
                # `paths` is set if the repository stores the session. These are the host names of the machines that
                # have made conflict copies of it.
                observation.copies = tuple(self._snapshot.copies(paths).values())
            self._read_family(observation, paths)
            if paths:
                self._read_metadata(observation, paths)
            self._work_observer.observe(observation)
            self._check_attachments_and_secrets(observation)
        except Exception as error:
            # A session with a damaged stored log may still be removed, if this machine has every turn that was sent.
            observation.has_every_sent_turn_here = bool(
                paths and observation.logs and self._has_every_sent_turn(observation.logs[0], paths)
            )
            observation.logs = []
            observation.failure = status_for_error(error)
        return observation

    def _has_every_sent_turn(self, root: LogPair, paths: SessionPaths) -> bool:
        """Return whether the session's local log (`root`) has every turn that any machine has sent.

        This is needed when the stored log is unreadable, so the repository's list of transfers is used instead. The
        answer is yes if every push in that list ends within the rows that this machine had synced.
        """
        sync_base = self._state.sessions.get(root.id)
        if not (root.here and sync_base):
            return False
        # `turns_there` is the number of stored turns at the last sync. The local log lacks some of those if it is
        # shorter, or if it is one side of a conflict.
        if root.here.end.turns < sync_base.turns_there or sync_base.state == SyncState.CONFLICT:
            return False
        synced_rows = root.here.history.rows_through_turn(sync_base.turns_there)
        transfers = self._snapshot.transfers(paths)
        return all(transfer.events <= synced_rows for transfer in transfers if transfer.direction == "push")

    def _is_unchanged(self, session_id: str) -> bool:
        """Return whether the session was in sync at the last run, and has not changed on either side since.

        `sync_base.version` is a hash of the session's record and files in the repository, as of the last sync. It is
        saved only for a session that was in sync, so an empty version means that the session has to be read again.
        """
        sync_base = self._state.sessions.get(session_id)
        if not (sync_base and sync_base.version) or sync_base.version != self._version(session_id):
            return False
        if sync_base.detail and is_detail_outdated(sync_base.code, sync_base.detail):
            return False
        # `touched` has the paths of all changed files, if the idle check has found them already. Otherwise it is None,
        # and the session's own files (`watched`) are checked now.
        touched = self._machine.touched
        return sync_base.is_untouched() if touched is None else touched.isdisjoint(sync_base.watched)

    def _version(self, session_id: str) -> str:
        """Return a string by which a later run can tell that the session's stored files need not be read again.

        The string changes with the session's files and record in the repository, and with the place where the harness
        stores its logs. It is empty if the repository has no record of the session.
        """
        # `_home_fingerprint` is a hash that stands for the place where the harness stores its logs.
        remote_version = self._snapshot.session_fingerprint(session_id)
        return remote_version + self._home_fingerprint if remote_version else ""

    def _read_family(self, observation: SessionObservation, paths: SessionPaths | None) -> None:
        """Add the logs of the session and all its subagents to the observation, and note whether any is locked."""

        def read(log_id: str, parent: str | None) -> list[Summary | None]:
            """Read one log on both sides, and return its summaries, in which `walk_family` finds the next subagents."""
            pair = LogPair(log_id, parent)
            observation.logs.append(pair)
            log = self._read_local_log(pair, observation)
            if paths:
                self._read_stored_log(pair, paths, log)
            return [pair.here, pair.there]

        walk_family(observation.id, read)
        # Testing a lock takes the lock for an instant, which could keep the harness from opening the session. So locks
        # are tested only if this sync may have to write a log.
        ids_to_write = {pair.id for pair in observation.logs if _has_incoming_rows(pair)}
        if ids_to_write or self._may_be_retitled(observation):
            files = filter(None, map(self._home.find, {observation.id, *ids_to_write}))
            observation.locked = any(file.is_locked() for file in files)

    def _may_be_retitled(self, observation: SessionObservation) -> bool:
        """Return whether a sync may have to write a title into the local log, because the record's title is newer."""
        title, here = self._selection.record_of(observation.id).title, observation.logs[0].here
        return bool(here and title > here.title and title.text != here.title.text)

    def _read_local_log(self, pair: LogPair, observation: SessionObservation) -> Log | None:
        """Read the pair's local log into `pair.here`, and note its file stamps in `observation.watched`.

        Return the log, or None if this machine lacks it. Raise SessionSkippedError if it cannot be synced.
        """
        try:
            file = self._home.find(pair.id)
            if not file:
                # The log may only seem to be missing because its folder cannot be listed. That raises an error here.
                if sync_base := self._state.sessions.get(observation.id):
                    self._home.check_readable(sync_base.watched)
                # A missing subagent's log would appear in the harness's folder for this workspace's logs, so watch
                # that.
                if pair.parent and (session_file := self._home.find(observation.id)):
                    project_folder = os.path.dirname(session_file.folder)
                    # `listed_stamps` has the file stamp of each such folder from when its sessions were listed.
                    observation.watched[project_folder] = self._home.listed_stamps.get(project_folder, "")
                return None
            # The empty stamp stands for a file that does not exist. That file appears if the harness converts the log.
            observation.watched |= {file.path: file_stamp(file.path), file.next_format_path: ""}
            if self._home.is_in_database(pair.id):
                detail = tr("the harness keeps it in its SQLite store")
                raise SessionSkippedError(SyncState.HELD, Code.IN_DATABASE, detail)
            if file.format not in FORMATS:
                code = Code.OLD_FORMAT if file.format < FORMATS[0] else Code.UNKNOWN_VERSION
                detail = tr("it is in session format {version}", version=file.format)
                raise SessionSkippedError(SyncState.HELD, code, detail)
            log = self._machine.logs.read(file)
        except MalformedError as error:
            observation.damaged_log = pair.id
            raise _damaged_log_error(pair, error) from None
        if not _belongs(log.summary, pair):
            raise _id_clash_error(pair)
        observation.watched[file.path] = pair.stamp = log.file_stamp
        if pair.parent is None:
            # The session's own log says which workspace it belongs to.
            observation.folder = self._real_path(log.cwd) if log.cwd else ""
        pair.here = log.summary
        return log

    def _read_stored_log(self, pair: LogPair, paths: SessionPaths, log: Log | None) -> None:
        """Read the pair's stored log, if there is one, into `pair.there`, and compare it with the local `log`.

        A session that is new here is left unread to save time, because receiving it will read and check it anyway. It
        is read now if its rows are needed to find its subagents, if the caller wants every log (`_reads_all`), or if
        its summary is known already (`was_read`).
        """
        log_paths = paths.log_paths(pair.id)
        if not self._stored_logs.exists(log_paths):
            return
        has_no_subagents = pair.parent is None and not self._snapshot.has_subagents(paths)
        if not (log or self._reads_all) and has_no_subagents and not self._stored_logs.was_read(log_paths):
            pair.is_stored_but_unread = True
            return
        stored = self._stored_logs.read(log_paths)
        there = pair.there = stored.summary
        check_belongs(there, pair)
        if log:
            self._compare_logs(pair, log, stored)

    def _compare_logs(self, pair: LogPair, log: Log, stored: StoredLog) -> None:
        """Note in `pair` how many rows the logs share, and whether one was rewritten or converted from the other."""
        here, there = log.summary, stored.summary
        # Two logs with the same id but different creation times are different sessions.
        if here.header.created_at != there.header.created_at:
            raise _id_clash_error(pair)
        # A header's `version` is the session format. Within one format, the logs can be compared row by row.
        if here.header.version == there.header.version:
            if here.header != there.header:
                raise MalformedError(tr("its header differs from the one on this machine"))
            read_there = partial(self._stored_logs.rows, stored)
            pair.shared = shared_rows(here.history, there.history, log.rows, read_there)
            # Both logs go on after the shared rows, so this is either a conflict or a rewritten log.
            if pair.shared < min(here.end.events, there.end.events):
                detect_rewrite(pair, log.rows, read_there)
            pair.is_open_turn_stored = is_open_turn_stored(pair, log.rows, read_there)
            return
        # The logs are in different session formats, so only their conversations can be compared, not their rows.
        ours = conversation_hashes(log.rows(0, here.end.events))
        theirs = conversation_hashes(self._stored_logs.rows(stored, 0, None))
        older, newer = (ours, theirs) if here.header.version < there.header.version else (theirs, ours)
        # Converting may add rows, such as the end of a turn that was left open, so the older log's hashes need only
        # be a subsequence of the newer one's. Each `in` consumes the iterator up to its match.
        remaining = iter(newer)
        pair.is_converted = all(row_hash in remaining for row_hash in older)

    def _read_metadata(self, observation: SessionObservation, paths: SessionPaths) -> None:
        """Add to the observation what the repository stores next to the session's logs.

        That is the findings that the user allowed, the attachments, any note that a machine holds turns back, the
        notes of splits, and the conflict copies.
        """
        if not observation.logs[0].here:
            observation.sender = self._snapshot.checkout_info(paths)
        observation.allowed = self._snapshot.allowed(paths)
        observation.files_there = self._snapshot.attachments(paths)
        observation.held_turns_note = self._snapshot.withheld(paths)
        observation.is_note_by_this_machine = bool(
            observation.held_turns_note and observation.held_turns_note.machine == self._machine.id
        )
        observation.splits = self._snapshot.splits(paths)
        # A lone copy is a conflict copy that is the only place where some turns exist. `lone_copies` maps the version
        # (the git ids of the files) of each such copy to the host name that it came from.
        for name, host in self._snapshot.copies(paths).items():
            if self._has_turns_of_its_own(paths.of_copy(name), observation):
                observation.lone_copies[self._snapshot.version_of(paths.of_copy(name))] = host
                describe_conflict_copy(self._snapshot, observation, paths, name, host)
        if any(pair.has_diverged for pair in observation.logs):
            self._find_own_copy(observation, paths)
            describe_local_conflict(self._machine, self._snapshot, observation, paths)

    def _has_turns_of_its_own(self, copy: SessionPaths, observation: SessionObservation) -> bool:
        """Return whether a conflict copy has turns that both the local and the stored logs lack.

        An unreadable copy counts as having such turns, so that it is not deleted by mistake.
        """
        with suppress(MalformedError):
            for pair in observation.logs:
                log_paths = copy.log_paths(pair.id)
                if self._stored_logs.exists(log_paths):
                    copied_log = self._stored_logs.read(log_paths).summary
                    if not (_continues(pair.here, copied_log) or _continues(pair.there, copied_log)):
                        return True
            return False
        return True

    def _find_own_copy(self, observation: SessionObservation, paths: SessionPaths) -> None:
        """Choose the name for this machine's conflict copy, and read any existing copy of that name into `pair.copy`.

        An existing copy is reused only if the local logs continue it. Otherwise writing to it would lose its turns, so
        the name is tried with -2, -3 and so on.
        """
        for number in count(1):
            suffix = f"-{number}" if number > 1 else ""
            observation.copy_name = self._machine.copy_name + suffix
            for pair in observation.logs:
                log_paths = paths.of_copy(observation.copy_name).log_paths(pair.id)
                pair.copy = self._stored_logs.read(log_paths).summary if self._stored_logs.exists(log_paths) else None
            if all(_continues(pair.here, pair.copy) for pair in observation.logs):
                return

    def _check_attachments_and_secrets(self, observation: SessionObservation) -> None:
        """Note which of the session's attachments this machine has and, for a plain repository, find its secrets."""
        attachments = self._home.attachments
        present = set()
        for pair in observation.logs:
            if not pair.here:
                continue
            # Only an encrypted repository has a seal, and secrets may be sent to such a repository.
            if not self._snapshot.seal:
                # `files_there` has the hashes of the stored attachments, which need not be checked again.
                pair.findings = findings_in(pair.here.history, attachments, skip=observation.files_there)
            for attachment in pair.here.history.attachments(pair.here.end):
                # A stored attachment only has to exist here. One that is still to be sent must also be small enough and
                # unchanged (`can_send`).
                is_stored = attachment.sha256 in observation.files_there
                is_present = attachments.has(attachment) if is_stored else attachments.can_send(attachment)
                if is_present:
                    present.add(attachment)
                path = attachments.path(attachment)
                observation.watched[str(path)] = file_stamp(path)
        observation.files_here = frozenset(present)


def check_belongs(there: Summary, pair: LogPair) -> None:
    """Raise MalformedError unless the stored log's header names the session or subagent that `pair` stands for."""
    if not _belongs(there, pair):
        raise MalformedError(tr("its header describes another session"))


def _belongs(log: Summary, pair: LogPair) -> bool:
    """Return whether the log's header has the pair's id and, for a subagent, the pair's parent."""
    header = log.header
    if pair.parent is None:
        return header.id == pair.id and not header.is_subagent
    return header.id == pair.id and header.is_subagent and header.parent_session == pair.parent


def _damaged_log_error(pair: LogPair, error: MalformedError) -> SessionSkippedError:
    """Return the error that marks a session as damaged, because one of its local logs cannot be read."""
    if pair.parent:
        detail = tr("the log of its subagent {subagent} cannot be read: {cause}", subagent=pair.id, cause=error)
    else:
        detail = tr("its log cannot be read: {cause}", cause=error)
    return SessionSkippedError(SyncState.DAMAGED, Code.LOG, detail)


def _id_clash_error(pair: LogPair) -> SessionSkippedError:
    """Return the error that holds a session back, because an unrelated local session has the id of one of its logs."""
    if pair.parent:
        detail = tr("its subagent's id, {subagent}, belongs to a different session on this machine", subagent=pair.id)
    else:
        detail = tr("its id belongs to a different session on this machine")
    return SessionSkippedError(SyncState.HELD, Code.OTHER_SESSION, detail)


def _has_incoming_rows(pair: LogPair) -> bool:
    """Return whether the stored log has rows, in its history or its tail, beyond those shared with the local log."""
    return bool(pair.there and pair.there.end.events + pair.there.tail.rows > pair.shared)


def _continues(log: Summary | None, copy: Summary | None) -> bool:
    """Return whether `log` starts with the whole history of `copy`. That is true if there is no copy."""
    return not copy or bool(log and log.history.starts_with(copy.history))
