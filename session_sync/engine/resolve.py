"""Ends a conflict by keeping both lines: one under the old id, the other as a new session.

The copy is written and selected before the old id gives its turns up, so a crash loses nothing.
"""

import hashlib
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain, count, islice

from msgspec import Struct

from session_sync import clock
from session_sync.credentials import masked
from session_sync.engine.compare import shared_rows
from session_sync.engine.events import last_pusher
from session_sync.engine.machine import Machine
from session_sync.engine.merge import listed_title, titles_in
from session_sync.engine.model import Pair, Receive, Refused, SessionPlan, Sighting, World
from session_sync.engine.observe import Observer, copy_hosts
from session_sync.engine.receive import Receiver
from session_sync.engine.salvage import Salvaged, salvage
from session_sync.engine.same_home import meet_home
from session_sync.engine.sidebar import release_locks
from session_sync.errors import Problem
from session_sync.files import LockHeld
from session_sync.git.tree import Tree
from session_sync.harness.companion import ask_hosts
from session_sync.harness.copying import Renaming
from session_sync.harness.creating import copy_session, create_session
from session_sync.harness.history import Summary
from session_sync.harness.log import LogChanged
from session_sync.harness.registry import Request
from session_sync.harness.rows import Rows, decode_events
from session_sync.harness.settings_rows import are_alike
from session_sync.harness.tail import Arrival, machine_switch, title_row
from session_sync.local.selection import Edit, Selection, editing_selection
from session_sync.repo.artifact import Artifacts, version_of
from session_sync.repo.roster import read_roster


class Kept(Struct, frozen=True):
    id: str
    host: str
    turns: int
    title: str


class _Source(Struct, frozen=True):
    """One log of the line that is being copied."""

    summary: Summary
    read: Callable[[int, int | None], Iterator[Rows]]
    parts_at: int | None
    """The row at which it leaves the repository's line, if it does."""


def resolve(machine: Machine, session_id: str) -> list[Kept] | Salvaged:
    """The session as the repository has it, then each line that became a session of its own. Or a repair."""
    machine.settings.require_enabled()
    state, selection = machine.load_state(), Selection.load(machine.folders.selection_file)
    meet_home(machine, state)
    with machine.open_branch() as branch:
        artifacts = Artifacts(Tree(branch, branch.fetch()), machine.folders.cache / "artifacts")
        observer = Observer(machine, artifacts, read_roster(artifacts.tree), state, machine.registry())
        look = partial(observer.world, selection, {session_id})
        world = look()
        [sighting] = world.sightings
        if sighting.locked and any(pair.has_parted for pair in sighting.logs) and release_locks(machine, sighting):
            world = look()
        try:
            if sighting.damaged_log:
                return salvage(machine, artifacts, world, sighting)
            kept = _Resolution(machine, artifacts, world, world.sightings[0]).run()
            state.save(machine.folders.state_file)
            return kept
        except (LockHeld, LogChanged):
            raise Problem(
                "session-open",
                "The harness has this session open, so nothing can be written to it.",
                "Stop dsh web (closing the tab does not release it), then run the same command again.",
            ) from None
        except Refused as refusal:
            raise _cannot(refusal.verdict.detail) from None


class _Resolution:
    def __init__(self, machine: Machine, artifacts: Artifacts, world: World, sighting: Sighting) -> None:
        entry = world.roster.selected(sighting.id)
        if sighting.fault:
            raise _cannot(sighting.fault.detail)
        if not entry:
            raise _no_conflict()
        self._machine = machine
        self._artifacts = artifacts
        self._world = world
        self._sighting = sighting
        self._place = world.roster.place(entry)
        self._root = sighting.logs[0]
        self._title = listed_title(entry, titles_in(self._root.there))

    def run(self) -> list[Kept]:
        if any(pair.has_parted for pair in self._sighting.logs):
            copies = [self._keep_own_line()]
        else:
            # The machine that made a copy may be gone for good, as a CI runner is.
            hosts = copy_hosts(self._artifacts, self._place)
            copies = [kept for name, host in hosts.items() if (kept := self._adopt(name, host))]
        if not (copies and self._root.there):
            raise _no_conflict()
        ask_hosts(
            self._machine.home.path,
            [Request("refresh", each) for each in (self._root.id, *(kept.id for kept in copies))],
        )
        pusher = last_pusher(self._artifacts, self._place)
        return [Kept(self._root.id, pusher, self._root.there.end.turns, masked(self._title)), *copies]

    def _keep_own_line(self) -> Kept:
        pairs, folder = self._sighting.logs, self._sighting.folder
        follow = [Receive(pair.id, folder, pair.shared) for pair in reversed(pairs) if _must_follow(pair)]
        plan = SessionPlan(self._sighting, None, [*follow], self._place.key, self._title)
        receiver = Receiver(self._machine, self._artifacts, self._world, plan, saves_displaced=False)
        with ExitStack() as locks:
            receiver.take_locks(locks, whole_session=True)
            sources = {}
            for pair in pairs:
                if log := receiver.as_observed(pair.id):
                    sources[pair.id] = _Source(log.summary, log.rows, pair.shared if pair.has_parted else None)
            kept = self._copy(sources, self._machine.settings.host, self._sighting.copy_name, is_foreign=False)
            receiver.write()
        return kept

    def _adopt(self, name: str, host: str) -> Kept | None:
        if not self._root.here:
            raise _cannot("it has not arrived on this machine yet")
        artifacts, sources = self._artifacts, {}
        family = [self._root.id]
        for log_id in family:  # Grows as children are found.
            slot, original = self._place.of_copy(name).slot(log_id), self._place.slot(log_id)
            if artifacts.exists(slot):
                stored = artifacts.read(slot)
                history, read, parts_at = stored.summary.history, partial(artifacts.rows, stored), None
                if artifacts.exists(original):
                    theirs = artifacts.read(original)
                    shared = shared_rows(history, theirs.summary.history, read, partial(artifacts.rows, theirs))
                    parts_at = shared if shared < history.end.events else None
                sources[log_id] = _Source(stored.summary, read, parts_at)
                family += [child for child in history.children(history.end) if child not in family]
        if all(source.parts_at is None for source in sources.values()):
            return None
        plan = SessionPlan(self._sighting, None, key=self._place.key)
        receiver = Receiver(self._machine, artifacts, self._world, plan)
        for log_id, source in sources.items():
            parent = None if log_id == self._root.id else str(source.summary.header.parent_session)
            receiver.check(source.summary, Pair(log_id, parent))
            receiver.fetch_files(source.summary.history.attachments(source.summary.end))
        return self._copy(sources, host, name, is_foreign=True)

    def _copy(self, sources: dict[str, _Source], host: str, copy_name: str, *, is_foreign: bool) -> Kept:
        root = sources[self._root.id].summary
        taken = {tracked.title for tracked in self._world.tracked.values()}
        labels = (f"{host} {number}" if number > 1 else host for number in count(1))
        titles = (f"{root.tail.facts.title or self._title} ({label})".strip() for label in labels)
        title = next(title for title in titles if title not in taken)
        renaming, is_written = self._new_ids(sources)
        if not is_written:
            # The session's own log goes last: once it is there, the whole copy is.
            for log_id, source in reversed(sources.items()):
                self._write(source, renaming, title if log_id == self._root.id else "", is_foreign=is_foreign)
        new_id = renaming.new_ids[self._root.id]
        if is_written and (log := self._machine.logs.find(new_id)):
            title = log.summary.tail.facts.title
        self._take_its_place(new_id, root, copy_name)
        return Kept(new_id, host, root.end.turns, masked(title))

    def _take_its_place(self, new_id: str, line: Summary, copy_name: str) -> None:
        """The new session is selected in place of the conflict copy, unless the user is taking the old one out."""
        session_id, version = self._root.id, version_of(self._artifacts.tree, self._place.of_copy(copy_name))
        edit, tracked = self._world.edits.get(session_id), self._world.tracked.get(session_id)
        if self._sighting.archived or (edit and edit.action == "remove") or (tracked and tracked.leaving):
            if tracked:
                tracked.taken_copies += (version,)
            return
        with editing_selection(self._machine.folders) as selection:
            replaces = (session_id, copy_name, version)
            selection.edits[new_id] = Edit(
                action="add", at=clock.now(), created_at=line.header.created_at, replaces=replaces
            )
            if allowed := self._sighting.allowed.union(selection.allowed.get(session_id, ())):
                selection.allowed[new_id] = sorted(allowed)

    def _new_ids(self, sources: dict[str, _Source]) -> tuple[Renaming, bool]:
        """The same on every try and every machine, unless an earlier copy lacks turns of this line."""
        parted = {log_id: source for log_id, source in sources.items() if source.parts_at is not None}
        seed = _first_differing_turn(next(iter(parted.values())))
        for attempt in count():
            new_ids = {log_id: _derive(log_id, seed, attempt) for log_id in sources}
            new_ids[self._root.id] = f"session-{new_ids[self._root.id]}"
            if not self._machine.home.find(new_ids[self._root.id]):
                return Renaming(new_ids), False
            if all(self._holds_all(log_id, source, Renaming(new_ids)) for log_id, source in sources.items()):
                return Renaming(new_ids), True
        raise AssertionError

    def _holds_all(self, log_id: str, source: _Source, renaming: Renaming) -> bool:
        log, line = self._machine.logs.find(renaming.new_ids[log_id]), source.summary
        length = line.end.events + (line.tail.rows if line.tail.open_turn else 0)
        if not log or log.summary.end.events + log.summary.tail.rows < length:
            return False
        ours, theirs = chain.from_iterable(renaming.rows(source.read(0, None))), chain.from_iterable(log.rows(0, None))
        return all(map(are_alike, islice(ours, length), theirs))

    def _write(self, source: _Source, renaming: Renaming, title: str, *, is_foreign: bool) -> None:
        machine, summary, folder = self._machine, source.summary, self._sighting.folder
        header = renaming.header(summary.header)
        rows = renaming.rows(source.read(0, None))
        if is_foreign:
            create_session(machine.logs, header, rows, Arrival(folder, machine.ceiling, title, machine_switch(folder)))
        else:
            titled = [title_row(summary.end.events + summary.tail.rows, title)] if title else []
            copy_session(machine.logs, header, folder, chain(rows, [titled]))


def _must_follow(pair: Pair) -> bool:
    return bool(pair.there and pair.there.end.events > pair.shared)


def _first_differing_turn(source: _Source) -> bytes:
    """Its rows up to the turn's start, which hold the prompt's id and the time."""
    digest = hashlib.sha256()
    for row in chain.from_iterable(source.read(source.parts_at or 0, None)):
        digest.update(row)
        if decode_events([row])[0].type == "turn/start":
            break
    return digest.digest()


def _derive(log_id: str, seed: bytes, attempt: int) -> str:
    digest = hashlib.sha256(seed + f"{attempt}:{log_id}".encode()).digest()
    return str(uuid.UUID(bytes=digest[:16], version=4))


def _no_conflict() -> Problem:
    return Problem("no-conflict", "This session has no conflict to resolve.", "See: session-sync status")


def _cannot(reason: str) -> Problem:
    return Problem("cannot-resolve", f"The conflict cannot be resolved yet: {reason}.", "See: session-sync status")
