"""Ends a conflict by keeping both lines: one under the old id, the other as a new session.

The copy is written and selected before the old id gives its turns up, so a crash loses nothing.
"""

import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain, count, islice

from msgspec import Struct
from msgspec.structs import replace

from session_sync.engine.apply.receive import Receiver
from session_sync.engine.observe.compare import shared_rows
from session_sync.engine.plan.actions import Receive, Retitle
from session_sync.engine.plan.model import LogPair, PlannerInput, SessionObservation, SessionPlan
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.harness.format.copying import Renaming, derived_id
from session_sync.harness.format.family import walk_family
from session_sync.harness.format.history import Summary
from session_sync.harness.format.rows import Rows, decode_events
from session_sync.harness.format.settings_rows import are_alike
from session_sync.harness.format.tail import ImportSettings, machine_switch_notice, title_row
from session_sync.harness.home.registry import HostRequest
from session_sync.harness.logs.creating import create_session, write_new_session
from session_sync.local.selection import UserDecisions
from session_sync.machine.machine import Machine
from session_sync.machine.sidebar import update_sidebar
from session_sync.model.records import UNPICKED, RecordState, Title, time_after
from session_sync.model.sync_state import KeptSide
from session_sync.repo.snapshot import Snapshot
from session_sync.security.credentials import mask_secrets
from session_sync.system import clock


class KeptSession(Struct, frozen=True):
    id: str
    host: str
    turns: int
    title: str


class _CopiedLog(Struct, frozen=True):
    """One log of the line that is being copied."""

    summary: Summary
    read: Callable[[int, int | None], Iterator[Rows]]
    parts_at: int | None
    """The row at which it leaves the repository's line, if it does."""


class Resolution:
    def __init__(
        self,
        machine: Machine,
        snapshot: Snapshot,
        planner_input: PlannerInput,
        observation: SessionObservation,
        keep: KeptSide | None,
    ) -> None:
        place = planner_input.repo_index.place_of(observation.id)
        if observation.fault:
            raise cannot_resolve(observation.fault.detail)
        if not place:
            raise _no_conflict()
        self._machine = machine
        self._snapshot = snapshot
        self._planner_input = planner_input
        self._observation = observation
        self._place = place
        self._root = observation.logs[0]
        self._keep = keep
        self._pusher = snapshot.last_pusher(self._place)
        self._title = max(
            planner_input.repo_index.records[place.id].title, self._root.there.title if self._root.there else Title()
        )

    def run(self) -> list[KeptSession]:
        if any(pair.has_parted for pair in self._observation.logs):
            if self._keep is KeptSide.MINE:
                self._title = _renamed(self._title, self._marked(self._title.text, self._pusher or "other"))
            copies = [self._keep_own_line()]
        elif self._keep:
            raise cannot_resolve("this machine has no side in it, so leave --keep out")
        else:
            # The machine that made a copy may be gone for good, as a CI runner is.
            hosts = self._snapshot.copies(self._place)
            copies = [kept for name, host in hosts.items() if (kept := self._adopt(name, host))]
        if not (copies and self._root.there):
            raise _no_conflict()
        refreshes = [HostRequest("refresh", each) for each in (self._root.id, *(kept.id for kept in copies))]
        update_sidebar(self._machine, {kept.id: self._observation.folder for kept in copies}, refreshes)
        return [
            KeptSession(self._root.id, self._pusher, self._root.there.end.turns, mask_secrets(self._title.text)),
            *copies,
        ]

    def _keep_own_line(self) -> KeptSession:
        pairs, folder = self._observation.logs, self._observation.folder
        follow = [Receive(pair.id, folder, pair.shared) for pair in reversed(pairs) if _must_follow(pair)]
        plan = SessionPlan(self._observation, None, [*follow], [], self._place.key, self._title)
        plan.inbound += [Retitle(self._title)] if self._keep is KeptSide.MINE and not _must_follow(self._root) else []
        receiver = Receiver(self._machine, self._snapshot, self._planner_input, plan, saves_displaced=False)
        with ExitStack() as locks:
            receiver.take_locks(locks, whole_session=True)
            sources = {}
            for pair in pairs:
                if log := receiver.as_observed(pair.id):
                    sources[pair.id] = _CopiedLog(log.summary, log.rows, pair.shared if pair.has_parted else None)
            kept = self._copy(sources, self._machine.settings.host, self._observation.copy_name, is_foreign=False)
            receiver.write()
        return kept

    def _adopt(self, name: str, host: str) -> KeptSession | None:
        if not self._root.here:
            raise cannot_resolve("it has not arrived on this machine yet")
        stored_logs, sources = self._snapshot.logs, {}

        def take(log_id: str, _: str | None) -> list[Summary]:
            slot, original = self._place.of_copy(name).slot(log_id), self._place.slot(log_id)
            if not stored_logs.exists(slot):
                return []
            stored = stored_logs.read(slot)
            history, read, parts_at = stored.summary.history, partial(stored_logs.rows, stored), None
            if stored_logs.exists(original):
                theirs = stored_logs.read(original)
                shared = shared_rows(history, theirs.summary.history, read, partial(stored_logs.rows, theirs))
                parts_at = shared if shared < history.end.events else None
            sources[log_id] = _CopiedLog(stored.summary, read, parts_at)
            return [stored.summary]

        walk_family(self._root.id, take)
        if all(source.parts_at is None for source in sources.values()):
            return None
        plan = SessionPlan(self._observation, None, key=self._place.key)
        receiver = Receiver(self._machine, self._snapshot, self._planner_input, plan)
        for log_id, source in sources.items():
            parent = None if log_id == self._root.id else str(source.summary.header.parent_session)
            receiver.check(source.summary, LogPair(log_id, parent))
            receiver.fetch_files(source.summary.history.attachments(source.summary.end))
        return self._copy(sources, host, name, is_foreign=True)

    def _copy(self, sources: dict[str, _CopiedLog], host: str, copy_name: str, *, is_foreign: bool) -> KeptSession:
        root = sources[self._root.id].summary
        title = root.tail.facts.title or self._title.text
        title = title if self._keep is KeptSide.MINE else self._marked(title, host)
        renaming, is_written = self._new_ids(sources)
        if not is_written:
            # The session's own log goes last: once it is there, the whole copy is.
            for log_id, source in reversed(sources.items()):
                self._write(source, renaming, title if log_id == self._root.id else "", is_foreign=is_foreign)
        new_id = renaming.new_ids[self._root.id]
        if is_written and (log := self._machine.logs.find(new_id)):
            title = log.summary.tail.facts.title
        self._take_its_place(new_id, root, copy_name)
        return KeptSession(new_id, host, root.end.turns, mask_secrets(title))

    def _marked(self, title: str, host: str) -> str:
        """The mark goes in front, where a narrow list does not cut it off, and in place of an earlier one."""
        hosts = {host, *(each.host for each in self._snapshot.transfers(self._place))}
        mark = rf"\(({'|'.join(map(re.escape, hosts))})( \d+)?\)"
        bare, taken = (
            re.sub(rf"^{mark} |( {mark})+$", "", title),
            {each.title for each in self._planner_input.sync_base.values()},
        )
        titles = (f"({host}{f' {number}' if number > 1 else ''}) {bare}".strip() for number in count(1))
        return next(title for title in titles if title not in taken)

    def _take_its_place(self, new_id: str, line: Summary, copy_name: str) -> None:
        """The new session is selected in place of the conflict copy, unless the user is taking the old one out."""
        session_id, version = self._root.id, self._snapshot.version_of(self._place.of_copy(copy_name))
        with self._machine.editing_selection() as selection:
            answers = selection.answers_for(session_id)
            if selection.record_of(session_id).state.is_stored:
                selection.decide(new_id, RecordState.SELECTED, self._machine.id, clock.now_ms(), line.header.created_at)
                allowed = self._observation.allowed | answers.allowed
                selection.answers[new_id] = UserDecisions(allowed, replaces=(session_id, copy_name, version))
            else:
                selection.records.setdefault(new_id, UNPICKED)
                selection.answers[session_id] = replace(answers, taken_copies=(*answers.taken_copies, version))

    def _new_ids(self, sources: dict[str, _CopiedLog]) -> tuple[Renaming, bool]:
        """The same on every try and every machine, unless an earlier copy lacks turns of this line."""
        parted = {log_id: source for log_id, source in sources.items() if source.parts_at is not None}
        seed = _first_differing_turn(next(iter(parted.values())))
        for attempt in count():
            new_ids = {log_id: derived_id(seed + f"{attempt}:{log_id}".encode()) for log_id in sources}
            new_ids[self._root.id] = f"session-{new_ids[self._root.id]}"
            if not self._machine.home.find(new_ids[self._root.id]):
                return Renaming(new_ids), False
            if all(self._holds_all(log_id, source, Renaming(new_ids)) for log_id, source in sources.items()):
                return Renaming(new_ids), True
        raise AssertionError

    def _holds_all(self, log_id: str, source: _CopiedLog, renaming: Renaming) -> bool:
        log, line = self._machine.logs.find(renaming.new_ids[log_id]), source.summary
        length = line.end.events + (line.tail.rows if line.tail.open_turn else 0)
        if not log or log.summary.end.events + log.summary.tail.rows < length:
            return False
        ours, theirs = chain.from_iterable(renaming.rows(source.read(0, None))), chain.from_iterable(log.rows(0, None))
        return all(map(are_alike, islice(ours, length), theirs))

    def _write(self, source: _CopiedLog, renaming: Renaming, title: str, *, is_foreign: bool) -> None:
        machine, summary, folder = self._machine, source.summary, self._observation.folder
        header = renaming.header(summary.header)
        rows, new_title = renaming.rows(source.read(0, None)), _renamed(summary.title, title)
        if is_foreign:
            create_session(
                machine.logs,
                header,
                rows,
                ImportSettings(folder, machine.max_sandbox_mode, new_title, machine_switch_notice(folder)),
            )
        else:
            titled = [title_row(summary.end.events + summary.tail.rows, new_title)] if title else []
            write_new_session(machine.logs, header, folder, lambda writer: writer.append(chain(rows, [titled])))


def _renamed(old: Title, text: str) -> Title:
    return Title(time_after(old.time, clock.now_ms()), text)


def _must_follow(pair: LogPair) -> bool:
    return bool(pair.there and pair.there.end.events > pair.shared)


def _first_differing_turn(source: _CopiedLog) -> bytes:
    """Its rows up to the turn's start, which hold the prompt's id and the time."""
    digest = hashlib.sha256()
    for row in chain.from_iterable(source.read(source.parts_at or 0, None)):
        digest.update(row)
        if decode_events([row])[0].type == "turn/start":
            break
    return digest.digest()


def _no_conflict() -> UserError:
    return UserError(Code.NO_CONFLICT, "This session has no conflict to resolve.", "See: session-sync status")


def cannot_resolve(reason: str) -> UserError:
    return UserError(Code.CANNOT_RESOLVE, f"The conflict cannot be resolved yet: {reason}.", "See: session-sync status")
