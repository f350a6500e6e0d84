"""Looks at the harness and the repository, reading only the sessions that may have changed."""

import os
from contextlib import suppress
from functools import partial
from itertools import count

from session_sync.engine.observe.compare import note_rewriting, shared_rows
from session_sync.engine.observe.conflicts import sides_of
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
from session_sync.local.selection import Selection
from session_sync.local.state import State
from session_sync.machine.machine import Machine
from session_sync.machine.workspaces import index_workspaces, local_workspaces
from session_sync.model.records import RecordState
from session_sync.model.sync_state import SyncState
from session_sync.repo.layout import SessionPaths, is_key
from session_sync.repo.snapshot import Snapshot
from session_sync.system.cache import fingerprint
from session_sync.system.files import file_stamp, real_path
from session_sync.system.threads import in_parallel


class Observer:
    def __init__(
        self,
        machine: Machine,
        snapshot: Snapshot,
        state: State,
        selection: Selection,
        *,
        reads_all: bool = False,
    ) -> None:
        """Without `reads_all`, a session that is new here is checked only as it is imported."""
        self._machine = machine
        self._home = machine.home
        self._snapshot = snapshot
        self._stored_logs = snapshot.logs
        self._repo_index = snapshot.repo_index
        self._state = state
        self._selection = selection
        self._reads_all = reads_all
        self._store = fingerprint(str(self._home.sessions_root), file_stamp(self._home.database_folder))[:6]

    def planner_input(self, only: set[str] | None = None, *, is_placing: bool = False) -> PlannerInput:
        repo_index, sync_base, settings = self._repo_index, self._state.sessions, self._machine.settings
        if only is None:
            untracked = set(filter(repo_index.place_of, repo_index.records.keys() - sync_base.keys()))
            unsettled = {each for each in sync_base.keys() | untracked if not self._is_settled(each)}
            only = unsettled | self._selection.unsent.keys() | self._selection.answers.keys()
        changed = sorted(only)
        capabilities = self._machine.capabilities() if changed else Capabilities(None)
        observations = []
        for observation in in_parallel(self.observe, changed):
            observations.append(observation)
            self._machine.progress("Reading sessions", len(observations), len(changed))
        found = local_workspaces(settings, self._machine.registry(), self._state.links)
        is_placing |= any(not each.folder for each in observations)
        looked_at = [*(each.folder for each in observations), *(each.path for each in found if is_placing)]
        return PlannerInput(
            repo_index,
            observations,
            sync_base,
            self._state.links,
            self._selection,
            index_workspaces(found, settings, looked_at),
            capabilities,
            settings.host,
            bool(self._snapshot.seal),
        )

    def observe(self, session_id: str) -> SessionObservation:
        observation, place = SessionObservation(session_id), self._repo_index.place_of(session_id)
        record = self._selection.record_of(session_id)
        if record.state is RecordState.ARCHIVED and not self._home.has(session_id):
            return SessionObservation(session_id, version=self._version(session_id))
        try:
            if not is_usable_id(session_id) or (place and not is_key(place.key)):
                raise MalformedError("its id or its workspace key is not allowed")
            observation.version = self._version(session_id)
            if place:
                observation.copies = tuple(self._snapshot.copies(place).values())
            self._read_family(observation, place)
            if place:
                self._read_extras(observation, place)
            self._check_files(observation)
        except Exception as fault:
            observation.has_all_pushes = bool(
                place and observation.logs and self._has_all_pushes(observation.logs[0], place)
            )
            observation.logs, observation.fault = [], status_for_error(fault)
        return observation

    def _has_all_pushes(self, root: LogPair, place: SessionPaths) -> bool:
        sync_base = self._state.sessions.get(root.id)
        if (
            not (root.here and sync_base)
            or root.here.end.turns < sync_base.turns_there
            or sync_base.state == SyncState.CONFLICT
        ):
            return False
        agreed = max(
            (boundary.events for boundary in root.here.history.boundaries if boundary.turns <= sync_base.turns_there),
            default=0,
        )
        return all(each.events <= agreed for each in self._snapshot.transfers(place) if each.direction == "push")

    def _is_settled(self, session_id: str) -> bool:
        sync_base = self._state.sessions.get(session_id)
        if not (sync_base and sync_base.version) or sync_base.version != self._version(session_id):
            return False
        touched = self._machine.touched
        return sync_base.is_untouched() if touched is None else touched.isdisjoint(sync_base.watched)

    def _version(self, session_id: str) -> str:
        listed = self._snapshot.listed_version(session_id)
        return listed and listed + self._store

    def _read_family(self, observation: SessionObservation, place: SessionPaths | None) -> None:
        def read(log_id: str, parent: str | None) -> list[Summary | None]:
            observation.logs.append(pair := LogPair(log_id, parent))
            log = self._read_here(pair, observation)
            if place:
                self._read_there(pair, place, log)
            return [pair.here, pair.there]

        walk_family(observation.id, read)
        # Probing takes the lock for an instant, so it is done only where something may have to be written.
        written = {pair.id for pair in observation.logs if _has_news(pair)}
        if written or self._may_be_retitled(observation):
            files = filter(None, map(self._home.find, {observation.id, *written}))
            observation.locked = any(file.is_locked() for file in files)

    def _may_be_retitled(self, observation: SessionObservation) -> bool:
        title, here = self._selection.record_of(observation.id).title, observation.logs[0].here
        return bool(here and title > here.title and title.text != here.title.text)

    def _read_here(self, pair: LogPair, observation: SessionObservation) -> Log | None:
        try:
            file = self._home.find(pair.id)
            if not file:
                if sync_base := self._state.sessions.get(observation.id):
                    self._home.check_readable(sync_base.watched)
                if pair.parent and (own := self._home.find(observation.id)):
                    project = os.path.dirname(own.folder)
                    observation.watched[project] = self._home.listed_stamps.get(project, "")
                return None
            observation.watched |= {file.path: file_stamp(file.path), file.successor: ""}
            if self._home.is_in_database(pair.id):
                raise SessionSkippedError(SyncState.HELD, Code.IN_DATABASE, "the harness keeps it in its SQLite store")
            if file.format not in FORMATS:
                code = Code.OLD_FORMAT if file.format < FORMATS[0] else Code.UNKNOWN_VERSION
                raise SessionSkippedError(SyncState.HELD, code, f"it is in session format {file.format}")
            log = self._machine.logs.read(file)
        except MalformedError as fault:
            whose = f"the log of its subagent {pair.id}" if pair.parent else "its log"
            observation.damaged_log = pair.id
            raise SessionSkippedError(SyncState.DAMAGED, Code.LOG, f"{whose} cannot be read: {fault}") from None
        if not _belongs(log.summary, pair):
            raise _other_session(pair)
        observation.watched[file.path] = pair.stamp = log.file_stamp
        if pair.parent is None:
            observation.folder = real_path(log.cwd) if log.cwd else ""
        pair.here = log.summary
        return log

    def _read_there(self, pair: LogPair, place: SessionPaths, log: Log | None) -> None:
        slot = place.slot(pair.id)
        if not self._stored_logs.exists(slot):
            return
        is_alone = pair.parent is None and not self._snapshot.has_subagents(place)
        if not (log or self._reads_all) and is_alone and not self._stored_logs.was_read(slot):
            pair.unread = True
            return
        stored = self._stored_logs.read(slot)
        there = pair.there = stored.summary
        check_belongs(there, pair)
        if log:
            here = log.summary
            if here.header.created_at != there.header.created_at:
                raise _other_session(pair)
            if here.header.version == there.header.version:
                if here.header != there.header:
                    raise MalformedError("its header is not the one that it has here")
                read_there = partial(self._stored_logs.rows, stored)
                pair.shared = shared_rows(here.history, there.history, log.rows, read_there)
                if pair.shared < min(here.end.events, there.end.events):
                    note_rewriting(pair, log.rows, read_there)
            else:
                ours, theirs = (
                    conversation_hashes(log.rows(0, here.end.events)),
                    conversation_hashes(self._stored_logs.rows(stored, 0, None)),
                )
                older, newer = (ours, theirs) if here.header.version < there.header.version else (theirs, ours)
                # Converting may add rows, such as the end of a turn that was left open.
                remaining = iter(newer)
                pair.is_converted = all(each in remaining for each in older)

    def _read_extras(self, observation: SessionObservation, place: SessionPaths) -> None:
        observation.allowed, observation.files_there = self._snapshot.allowed(place), self._snapshot.attachments(place)
        observation.withheld = self._snapshot.withheld(place)
        observation.is_withheld_here = bool(observation.withheld and observation.withheld.machine == self._machine.id)
        for name, host in self._snapshot.copies(place).items():
            if self._has_turns_of_its_own(place.of_copy(name), observation):
                observation.lone_copies[self._snapshot.version_of(place.of_copy(name))] = host
        if any(pair.has_parted for pair in observation.logs):
            self._find_own_copy(observation, place)
            observation.sides = sides_of(self._machine, self._snapshot, observation, place)

    def _has_turns_of_its_own(self, copy: SessionPaths, observation: SessionObservation) -> bool:
        with suppress(MalformedError):
            for pair in observation.logs:
                if self._stored_logs.exists(slot := copy.slot(pair.id)):
                    line = self._stored_logs.read(slot).summary
                    if not (_continues(pair.here, line) or _continues(pair.there, line)):
                        return True
            return False
        return True

    def _find_own_copy(self, observation: SessionObservation, place: SessionPaths) -> None:
        """A copy under our name whose turns we no longer have is never written over."""
        for number in count(1):
            observation.copy_name = self._machine.copy_name + (f"-{number}" if number > 1 else "")
            for pair in observation.logs:
                slot = place.of_copy(observation.copy_name).slot(pair.id)
                pair.copy = self._stored_logs.read(slot).summary if self._stored_logs.exists(slot) else None
            if all(_continues(pair.here, pair.copy) for pair in observation.logs):
                return

    def _check_files(self, observation: SessionObservation) -> None:
        attachments, present = self._home.attachments, set()
        for pair in observation.logs:
            if pair.here:
                if not self._snapshot.seal:
                    pair.findings = findings_in(pair.here.history, attachments, skip=observation.files_there)
                for attachment in pair.here.history.attachments(pair.here.end):
                    has_left = attachment.sha256 in observation.files_there
                    if attachments.has(attachment) if has_left else attachments.can_send(attachment):
                        present.add(attachment)
                    path = attachments.path(attachment)
                    observation.watched[str(path)] = file_stamp(path)
        observation.files_here = frozenset(present)


def check_belongs(there: Summary, pair: LogPair) -> None:
    if not _belongs(there, pair):
        raise MalformedError("its header describes another session")


def _belongs(log: Summary, pair: LogPair) -> bool:
    header = log.header
    if pair.parent is None:
        return header.id == pair.id and not header.is_subagent
    return header.id == pair.id and header.is_subagent and header.parent_session == pair.parent


def _other_session(pair: LogPair) -> SessionSkippedError:
    whose = f"its subagent's id, {pair.id}," if pair.parent else "its id"
    return SessionSkippedError(
        SyncState.HELD, Code.OTHER_SESSION, f"{whose} belongs to a different session on this machine"
    )


def _has_news(pair: LogPair) -> bool:
    return bool(pair.there and pair.there.end.events + pair.there.tail.rows > pair.shared)


def _continues(here: Summary | None, copy: Summary | None) -> bool:
    return not copy or bool(here and here.history.continues(copy.history))
