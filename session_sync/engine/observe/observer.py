"""Looks at the harness and the repository, reading only the sessions that may have changed."""

import os
from contextlib import suppress
from functools import partial
from itertools import count

from session_sync.engine.observe.compare import note_rewriting, shared_rows
from session_sync.engine.observe.conflicts import sides_of
from session_sync.engine.plan.model import Pair, Refused, Sighting, World
from session_sync.engine.session_errors import verdict_for
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Malformed
from session_sync.harness.format.capabilities import Abilities
from session_sync.harness.format.family import walk_family
from session_sync.harness.format.history import Summary
from session_sync.harness.format.messages import spoken
from session_sync.harness.format.names import is_usable_id
from session_sync.harness.format.rows import FORMATS
from session_sync.harness.logs.findings import findings_in
from session_sync.harness.logs.log import Log
from session_sync.local.selection import Selection
from session_sync.local.state import State
from session_sync.machine.machine import Machine
from session_sync.machine.workspaces import index_workspaces, local_workspaces
from session_sync.model.records import RecordState
from session_sync.model.sync_state import Standing
from session_sync.repo.layout import Place, is_key
from session_sync.repo.snapshot import Snapshot
from session_sync.system.cache import fingerprint
from session_sync.system.files import real_path, stamp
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
        self._artifacts = snapshot.logs
        self._roster = snapshot.roster
        self._state = state
        self._selection = selection
        self._reads_all = reads_all
        self._store = fingerprint(str(self._home.sessions_root), stamp(self._home.database_folder))[:6]

    def world(self, only: set[str] | None = None, *, is_placing: bool = False) -> World:
        roster, tracked, settings = self._roster, self._state.sessions, self._machine.settings
        if only is None:
            untracked = set(filter(roster.place_of, roster.records.keys() - tracked.keys()))
            unsettled = {each for each in tracked.keys() | untracked if not self._is_settled(each)}
            only = unsettled | self._selection.unsent.keys() | self._selection.answers.keys()
        changed = sorted(only)
        abilities = self._machine.abilities() if changed else Abilities(None)
        sightings = []
        for sighting in in_parallel(self.sight, changed):
            sightings.append(sighting)
            self._machine.progress("Reading sessions", len(sightings), len(changed))
        found = local_workspaces(settings, self._machine.registry(), self._state.links)
        is_placing |= any(not each.folder for each in sightings)
        looked_at = [*(each.folder for each in sightings), *(each.path for each in found if is_placing)]
        return World(
            roster,
            sightings,
            tracked,
            self._state.links,
            self._selection,
            index_workspaces(found, settings, looked_at),
            abilities,
            settings.host,
            bool(self._snapshot.seal),
        )

    def sight(self, session_id: str) -> Sighting:
        sighting, place = Sighting(session_id), self._roster.place_of(session_id)
        record = self._selection.record_of(session_id)
        if record.state is RecordState.ARCHIVED and not self._home.has(session_id):
            return Sighting(session_id, version=self._version(session_id))
        try:
            if not is_usable_id(session_id) or (place and not is_key(place.key)):
                raise Malformed("its id or its workspace key is not allowed")
            sighting.version = self._version(session_id)
            if place:
                sighting.copies = tuple(self._snapshot.copies(place).values())
            self._read_family(sighting, place)
            if place:
                self._read_extras(sighting, place)
            self._check_files(sighting)
        except Exception as fault:
            sighting.has_all_pushes = bool(place and sighting.logs and self._has_all_pushes(sighting.logs[0], place))
            sighting.logs, sighting.fault = [], verdict_for(fault)
        return sighting

    def _has_all_pushes(self, root: Pair, place: Place) -> bool:
        tracked = self._state.sessions.get(root.id)
        if (
            not (root.here and tracked)
            or root.here.end.turns < tracked.turns_there
            or tracked.state == Standing.CONFLICT
        ):
            return False
        agreed = max((cut.events for cut in root.here.history.cuts if cut.turns <= tracked.turns_there), default=0)
        return all(each.events <= agreed for each in self._snapshot.transfers(place) if each.direction == "push")

    def _is_settled(self, session_id: str) -> bool:
        tracked = self._state.sessions.get(session_id)
        if not (tracked and tracked.version) or tracked.version != self._version(session_id):
            return False
        touched = self._machine.touched
        return tracked.is_untouched() if touched is None else touched.isdisjoint(tracked.watched)

    def _version(self, session_id: str) -> str:
        listed = self._snapshot.listed_version(session_id)
        return listed and listed + self._store

    def _read_family(self, sighting: Sighting, place: Place | None) -> None:
        def read(log_id: str, parent: str | None) -> list[Summary | None]:
            sighting.logs.append(pair := Pair(log_id, parent))
            log = self._read_here(pair, sighting)
            if place:
                self._read_there(pair, place, log)
            return [pair.here, pair.there]

        walk_family(sighting.id, read)
        # Probing takes the lock for an instant, so it is done only where something may have to be written.
        written = {pair.id for pair in sighting.logs if _has_news(pair)}
        if written or self._may_be_retitled(sighting):
            files = filter(None, map(self._home.find, {sighting.id, *written}))
            sighting.locked = any(file.is_locked() for file in files)

    def _may_be_retitled(self, sighting: Sighting) -> bool:
        title, here = self._selection.record_of(sighting.id).title, sighting.logs[0].here
        return bool(here and title > here.title and title.text != here.title.text)

    def _read_here(self, pair: Pair, sighting: Sighting) -> Log | None:
        try:
            file = self._home.find(pair.id)
            if not file:
                if tracked := self._state.sessions.get(sighting.id):
                    self._home.check_readable(tracked.watched)
                if pair.parent and (own := self._home.find(sighting.id)):
                    project = os.path.dirname(own.folder)
                    sighting.watched[project] = self._home.listed_stamps.get(project, "")
                return None
            sighting.watched |= {file.path: stamp(file.path), file.successor: ""}
            if self._home.is_in_database(pair.id):
                raise Refused(Standing.HELD, Code.IN_DATABASE, "the harness keeps it in its SQLite store")
            if file.format not in FORMATS:
                code = Code.OLD_FORMAT if file.format < FORMATS[0] else Code.UNKNOWN_VERSION
                raise Refused(Standing.HELD, code, f"it is in session format {file.format}")
            log = self._machine.logs.read(file)
        except Malformed as fault:
            whose = f"the log of its subagent {pair.id}" if pair.parent else "its log"
            sighting.damaged_log = pair.id
            raise Refused(Standing.DAMAGED, Code.LOG, f"{whose} cannot be read: {fault}") from None
        if not _belongs(log.summary, pair):
            raise _other_session(pair)
        sighting.watched[file.path] = pair.stamp = log.stamp
        if pair.parent is None:
            sighting.folder = real_path(log.cwd) if log.cwd else ""
        pair.here = log.summary
        return log

    def _read_there(self, pair: Pair, place: Place, log: Log | None) -> None:
        slot = place.slot(pair.id)
        if not self._artifacts.exists(slot):
            return
        is_alone = pair.parent is None and not self._snapshot.has_subagents(place)
        if not (log or self._reads_all) and is_alone and not self._artifacts.was_read(slot):
            pair.unread = True
            return
        stored = self._artifacts.read(slot)
        there = pair.there = stored.summary
        check_belongs(there, pair)
        if log:
            here = log.summary
            if here.header.created_at != there.header.created_at:
                raise _other_session(pair)
            if here.header.version == there.header.version:
                if here.header != there.header:
                    raise Malformed("its header is not the one that it has here")
                read_there = partial(self._artifacts.rows, stored)
                pair.shared = shared_rows(here.history, there.history, log.rows, read_there)
                if pair.shared < min(here.end.events, there.end.events):
                    note_rewriting(pair, log.rows, read_there)
            else:
                ours, theirs = spoken(log.rows(0, here.end.events)), spoken(self._artifacts.rows(stored, 0, None))
                older, newer = (ours, theirs) if here.header.version < there.header.version else (theirs, ours)
                # Converting may add rows, such as the end of a turn that was left open.
                remaining = iter(newer)
                pair.is_converted = all(each in remaining for each in older)

    def _read_extras(self, sighting: Sighting, place: Place) -> None:
        sighting.allowed, sighting.files_there = self._snapshot.allowed(place), self._snapshot.attachments(place)
        sighting.withheld = self._snapshot.withheld(place)
        sighting.is_withheld_here = bool(sighting.withheld and sighting.withheld.machine == self._machine.id)
        for name, host in self._snapshot.copies(place).items():
            if self._has_turns_of_its_own(place.of_copy(name), sighting):
                sighting.lone_copies[self._snapshot.version_of(place.of_copy(name))] = host
        if any(pair.has_parted for pair in sighting.logs):
            self._find_own_copy(sighting, place)
            sighting.sides = sides_of(self._machine, self._snapshot, sighting, place)

    def _has_turns_of_its_own(self, copy: Place, sighting: Sighting) -> bool:
        with suppress(Malformed):
            for pair in sighting.logs:
                if self._artifacts.exists(slot := copy.slot(pair.id)):
                    line = self._artifacts.read(slot).summary
                    if not (_continues(pair.here, line) or _continues(pair.there, line)):
                        return True
            return False
        return True

    def _find_own_copy(self, sighting: Sighting, place: Place) -> None:
        """A copy under our name whose turns we no longer have is never written over."""
        for number in count(1):
            sighting.copy_name = self._machine.copy_name + (f"-{number}" if number > 1 else "")
            for pair in sighting.logs:
                slot = place.of_copy(sighting.copy_name).slot(pair.id)
                pair.copy = self._artifacts.read(slot).summary if self._artifacts.exists(slot) else None
            if all(_continues(pair.here, pair.copy) for pair in sighting.logs):
                return

    def _check_files(self, sighting: Sighting) -> None:
        attachments, present = self._home.attachments, set()
        for pair in sighting.logs:
            if pair.here:
                if not self._snapshot.seal:
                    pair.findings = findings_in(pair.here.history, attachments, skip=sighting.files_there)
                for attachment in pair.here.history.attachments(pair.here.end):
                    has_left = attachment.sha256 in sighting.files_there
                    if attachments.has(attachment) if has_left else attachments.can_send(attachment):
                        present.add(attachment)
                    path = attachments.path(attachment)
                    sighting.watched[str(path)] = stamp(path)
        sighting.files_here = frozenset(present)


def check_belongs(there: Summary, pair: Pair) -> None:
    if not _belongs(there, pair):
        raise Malformed("its header describes another session")


def _belongs(log: Summary, pair: Pair) -> bool:
    header = log.header
    if pair.parent is None:
        return header.id == pair.id and not header.is_subagent
    return header.id == pair.id and header.is_subagent and header.parent_session == pair.parent


def _other_session(pair: Pair) -> Refused:
    whose = f"its subagent's id, {pair.id}," if pair.parent else "its id"
    return Refused(Standing.HELD, Code.OTHER_SESSION, f"{whose} belongs to a different session on this machine")


def _has_news(pair: Pair) -> bool:
    return bool(pair.there and pair.there.end.events + pair.there.tail.rows > pair.shared)


def _continues(here: Summary | None, copy: Summary | None) -> bool:
    return not copy or bool(here and here.history.continues(copy.history))
