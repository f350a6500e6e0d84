"""Resolves a conflict by keeping both sides: one under the old id, and the other as a new session.

The new session is written and selected before the old id gives its turns up, so a crash loses nothing.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain, count, islice

from msgspec import Struct
from msgspec.structs import replace

from session_sync.engine.apply.receive import Receiver
from session_sync.engine.observe.compare import shared_rows
from session_sync.engine.observe.conflicts import hash_side
from session_sync.engine.plan.actions import Inbound, Receive, Retitle
from session_sync.engine.plan.model import AutomaticSplit, LogPair, PlannerInput, SessionObservation, SessionPlan
from session_sync.engine.plan.shared_work import split_made_elsewhere
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.harness.format.copying import Renaming, derived_id
from session_sync.harness.format.family import walk_family
from session_sync.harness.format.history import Summary
from session_sync.harness.format.rows import Rows
from session_sync.harness.format.settings_rows import are_same_event
from session_sync.harness.format.tail import ImportSettings, machine_switch_notice, title_row
from session_sync.harness.home.registry import HostRequest
from session_sync.harness.logs.creating import create_session, write_new_session
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import Text, tr
from session_sync.local.selection import UserDecisions
from session_sync.machine.machine import Machine
from session_sync.machine.sidebar import update_sidebar
from session_sync.model.records import UNSELECTED, RecordState, Title, time_after
from session_sync.model.sync_state import KeptSide
from session_sync.model.work import Split, SplitReason
from session_sync.repo.snapshot import Snapshot
from session_sync.security.credentials import mask_secrets
from session_sync.system import clock

_SEE_STATUS = tr("See: {command}", command=own_command("status"))


class KeptSession(Struct, frozen=True):
    """A kept session is one of the sessions that a resolved conflict leaves, with the host name that it came from."""

    id: str
    host: str
    turns: int
    title: str
    goes_on: bool = False
    """Whether this is the side that the user prefers."""


class _CopiedLog(Struct, frozen=True):
    """This is one log of the conflict's side that is being copied to a new session."""

    summary: Summary
    read: Callable[[int, int | None], Iterator[Rows]]
    diverges_at: int | None
    """The seq at which this log diverges from the stored log, or None if it does not."""


class Resolution:
    """A resolution ends one session's conflict without losing either side.

    The repository's side stays under the old id, and the other side is copied to a new session. `keep` says in which
    side the conversation goes on, and that side keeps the plain title. The new session's title, or else the old one's,
    gets its host name in front. `_root` is the pair of the session's own logs, as opposed to a subagent's.
    """

    def __init__(
        self,
        machine: Machine,
        snapshot: Snapshot,
        planner_input: PlannerInput,
        observation: SessionObservation,
        keep: KeptSide | None,
        automatic: AutomaticSplit | None = None,
    ) -> None:
        """Prepare to resolve the observed session. Raise UserError if it is unreadable or not in the repository.

        `automatic` is given if a sync makes the split by itself, and not the `resolve` command.
        """
        paths = planner_input.repo_index.stored_paths(observation.id)
        if observation.failure:
            raise cannot_resolve(observation.failure.detail)
        if not paths:
            raise _no_conflict()
        self._machine = machine
        self._snapshot = snapshot
        self._planner_input = planner_input
        self._observation = observation
        self._paths = paths
        self._root = observation.logs[0]
        self._keep = keep
        self._automatic = automatic
        sender = observation.stored_side.host if observation.stored_side else snapshot.last_pusher(paths)
        self._stored_host = automatic.other_host if automatic else sender
        self._has_local_side = bool(automatic) or any(pair.has_diverged for pair in observation.logs)
        # On a machine whose own turns are the stored ones, "theirs" is the side in the conflict copy.
        self._does_new_session_go_on = keep is (KeptSide.MINE if self._has_local_side else KeptSide.THEIRS)
        stored_log_title = self._root.there.title if self._root.there else Title()
        # Titles compare by their timestamps, so this is the newest title that the repository has.
        self._title = max(planner_input.repo_index.records[paths.id].title, stored_log_title)

    def run(self) -> list[KeptSession]:
        """Resolve the conflict, and return the session under the old id followed by the new sessions.

        The new sessions are this machine's side, if it has one, and the conflict copies of other machines.
        """
        if self._does_new_session_go_on:
            # The repository's side is labelled with the host name of its sender, or with "other" if that is unknown.
            self._title = _newer_title(
                self._title, self._title_with_host(self._title.text, self._stored_host or "other")
            )
        if self._has_local_side:
            copies = [self._split_off_local_side(), *self._adopt_further_sides()]
        else:
            copies = self._adopt_conflict_copies()
        if not (copies and self._root.there):
            raise _no_conflict()
        # Ask the web host to reload each of these sessions.
        refreshes = [
            HostRequest("refresh", session_id)
            for session_id in (self._root.id, *(new_session.id for new_session in copies))
        ]
        update_sidebar(self._machine, {new_session.id: self._observation.folder for new_session in copies}, refreshes)
        goes_on = bool(self._keep) and not self._does_new_session_go_on
        title = mask_secrets(self._title.text)
        return [KeptSession(self._root.id, self._stored_host, self._root.there.end.turns, title, goes_on), *copies]

    def _adopt_conflict_copies(self) -> list[KeptSession]:
        """Make a new session of each other machine's conflict copy. Those machines follow at their next sync."""
        if self._keep and len(self._observation.lone_copies) > 1:
            raise cannot_resolve(tr("it has more than two sides, so leave --keep out"))
        new_sessions = self._adopt_each(self._snapshot.copies(self._paths))
        if new_sessions and self._does_new_session_go_on:
            # The next sync publishes the title, and writes it into the log.
            with self._machine.editing_selection() as selection:
                selection.put(self._root.id, replace(selection.record_of(self._root.id), title=self._title))
        return new_sessions

    def _adopt_further_sides(self) -> list[KeptSession]:
        """Make a new session of each side beyond the local and the stored one, unless only those two are decided on."""
        sides = () if self._keep or self._automatic else self._observation.sides
        return self._adopt_each({side.copy: side.host for side in sides if side.copy})

    def _adopt_each(self, hosts: dict[str, str]) -> list[KeptSession]:
        """Adopt conflict copies, and return the new sessions. `hosts` maps each copy's name to its machine's name."""
        adopted = [self._adopt_conflict_copy(name, host) for name, host in hosts.items()]
        return [new_session for new_session in adopted if new_session]

    def _split_off_local_side(self) -> KeptSession:
        """Copy this machine's side to a new session, then import the repository's side under the old id.

        Return the new session.
        """
        pairs, folder = self._observation.logs, self._observation.folder
        moved_ids = {pair.id for pair in pairs if self._has_turns_to_move(pair)}
        received_ids = moved_ids | {pair.id for pair in pairs if _has_incoming_turns(pair)}
        inbound: list[Inbound] = [
            Receive(pair.id, folder, pair.shared) for pair in reversed(pairs) if pair.id in received_ids
        ]
        # If the old id gets a new title, receiving its log would write that title. If only subagents are received, the
        # title needs an action of its own.
        if self._does_new_session_go_on and self._root.id not in received_ids:
            inbound.append(Retitle(self._title))
        plan = SessionPlan(self._observation, sync_base=None, inbound=inbound, key=self._paths.key, title=self._title)
        # The local tail goes into the new session, so the receiver need not save it (`saves_displaced`).
        receiver = Receiver(self._machine, self._snapshot, self._planner_input, plan, saves_displaced=False)
        with ExitStack() as locks:
            # `whole_session` locks the session's own log too, even if only subagents are received.
            receiver.take_locks(locks, whole_session=True)
            sources = {}
            for pair in pairs:
                if log := receiver.log_if_unchanged(pair.id):
                    # The last argument is the row at which the two sides diverge, if they do.
                    sources[pair.id] = _CopiedLog(log.summary, log.rows, pair.shared if pair.id in moved_ids else None)
            new_session = self._copy_as_new_session(
                sources, self._machine.settings.host, self._observation.copy_name, is_foreign=False
            )
            receiver.write()
        return new_session

    def _has_turns_to_move(self, pair: LogPair) -> bool:
        """Tell whether the local log gives up turns to the new session.

        Work that was overtaken gives way even before the other machine's turn is stored, so before the logs diverge.
        """
        gives_way = self._automatic and self._automatic.keep is KeptSide.THEIRS
        return pair.has_own_turns if gives_way else pair.has_diverged

    def _adopt_conflict_copy(self, name: str, host: str) -> KeptSession | None:
        """Make a new session of the conflict copy `name`.

        Return None if the stored logs already have all the copy's turns, which `diverges_at` shows by being None.
        """
        if not self._root.here:
            raise cannot_resolve(tr("the session has not arrived on this machine yet"))
        sources: dict[str, _CopiedLog] = {}

        def collect_log(log_id: str, _parent: str | None) -> list[Summary]:
            """Add one log of the conflict copy to `sources`, and return its summary, which names its subagents."""
            source = self._read_copied_log(name, log_id)
            if not source:
                return []
            sources[log_id] = source
            return [source.summary]

        walk_family(self._root.id, collect_log)
        if all(source.diverges_at is None for source in sources.values()):
            return None
        # The plan has no actions. The receiver only checks that the harness can load each log, and fetches the
        # attachments.
        plan = SessionPlan(self._observation, None, key=self._paths.key)
        receiver = Receiver(self._machine, self._snapshot, self._planner_input, plan)
        for log_id, source in sources.items():
            parent = None if log_id == self._root.id else str(source.summary.header.parent_session)
            receiver.check(source.summary, LogPair(log_id, parent))
            receiver.fetch_files(source.summary.history.attachments(source.summary.end))
        return self._copy_as_new_session(sources, host, name, is_foreign=True)

    def _read_copied_log(self, copy_name: str, log_id: str) -> _CopiedLog | None:
        """Return one log of a conflict copy, with where it diverges from the stored log, or None if it is missing."""
        stored_logs = self._snapshot.logs
        copy_paths = self._paths.of_copy(copy_name).log_paths(log_id)
        if not stored_logs.exists(copy_paths):
            return None
        copied = stored_logs.read(copy_paths)
        history = copied.summary.history
        read = partial(stored_logs.rows, copied)
        diverges_at = None
        original_paths = self._paths.log_paths(log_id)
        if stored_logs.exists(original_paths):
            original = stored_logs.read(original_paths)
            shared = shared_rows(history, original.summary.history, read, partial(stored_logs.rows, original))
            if shared < history.end.events:
                diverges_at = shared
        return _CopiedLog(copied.summary, read, diverges_at)

    def _copy_as_new_session(
        self, sources: dict[str, _CopiedLog], host: str, copy_name: str, *, is_foreign: bool
    ) -> KeptSession:
        """Write the logs in `sources` under new ids, unless an earlier try already has, and select the new session.

        `sources` maps the old ids to one side's logs, `host` is that side's host name, and `copy_name` names its
        conflict copy. `is_foreign` says that the logs come from another machine.
        """
        root = sources[self._root.id].summary
        title = root.tail.facts.title or self._title.text
        diverged = next(source for source in sources.values() if source.diverges_at is not None)
        side_hash = hash_side(diverged.read(diverged.diverges_at or 0, None))
        renaming, is_written = self._new_ids(sources, side_hash)
        new_id = renaming.new_ids[self._root.id]
        if (record := self._planner_input.repo_index.records.get(new_id)) and record.title.text:
            title = record.title.text  # Another machine has made this split, and has titled the new session.
        elif not self._does_new_session_go_on:
            title = self._title_with_host(title, host)  # The host name tells the two sessions apart.
        if not is_written:
            # Write the subagents first and the session's own log last. After a crash, the session's log then exists
            # only if the whole copy does.
            for log_id, source in reversed(sources.items()):
                self._write_copy(source, renaming, title if log_id == self._root.id else "", is_foreign=is_foreign)
        # An earlier try wrote the copy, so report the title that the copy really has.
        if is_written and (log := self._machine.logs.find(new_id)):
            title = log.summary.tail.facts.title
        self._select_new_session(self._describe_split(new_id, host, side_hash, root.end.turns), root, copy_name)
        return KeptSession(new_id, host, root.end.turns, mask_secrets(title), self._does_new_session_go_on)

    def _describe_split(self, new_id: str, host: str, side_hash: bytes, turns: int) -> Split:
        """Return the note that tells every machine that the side from `host` has become the session `new_id`."""
        preferred_id = new_id if self._does_new_session_go_on else self._root.id
        return Split(
            original=self._root.id,
            new=new_id,
            side=side_hash.hex(),
            reason=self._automatic.reason if self._automatic else SplitReason.RESOLVED,
            moved_host=host,
            other_host=self._stored_host,
            by=self._machine.id,
            at=clock.now_ms(),
            number=len(self._observation.splits),
            turns=turns,
            goes_on=preferred_id if self._keep else "",
        )

    def _title_with_host(self, title: str, host: str) -> str:
        """Return "(host) title", or "(host 2) title" and so on if another session has that title.

        The host name goes in front, where a narrow list does not cut it off, and replaces an earlier such label.
        """
        hosts = {host, *(transfer.host for transfer in self._snapshot.transfers(self._paths))}
        # An earlier label is "(host)" or "(host 2)", at the start or the end, for any machine that has had the session.
        label_pattern = rf"\(({'|'.join(map(re.escape, hosts))})( \d+)?\)"
        bare_title = re.sub(rf"^{label_pattern} |( {label_pattern})+$", "", title)
        taken = {sync_base.title for sync_base in self._planner_input.sync_base.values()}
        labels = chain([host], (f"{host} {number}" for number in count(2)))
        candidates = (f"({label}) {bare_title}".strip() for label in labels)
        return next(candidate for candidate in candidates if candidate not in taken)

    def _select_new_session(self, split: Split, summary: Summary, copy_name: str) -> None:
        """Select the session that was made from a side of the conflict, so that it replaces the conflict copy.

        The next sync sends the new session and deletes the copy. But if the user is removing the old session, the new
        one is left unselected, and the copy is listed in `taken_copies`, so that it no longer holds the removal up.
        """
        session_id, new_id = split.original, split.new
        # Without a conflict copy, `copy_name` is empty, and the paths of such a copy would be the session's own.
        version = self._snapshot.version_of(self._paths.of_copy(copy_name)) if copy_name else ""
        with self._machine.editing_selection() as selection:
            # `answers` are the user's `allow` and `resolve` decisions. In them, `allowed` has the findings that may be
            # sent, and `replaces` names the conflict copy to delete.
            answers = replace(selection.decisions_for(session_id), takeover=None)
            if selection.record_of(session_id).state.is_stored:
                # If another machine has published the new session, what the user has done with it there stands.
                # Only turns that the user could not see there bring it back from the archive.
                is_new = new_id not in self._planner_input.repo_index.records
                settled = split_made_elsewhere(self._observation)
                has_unseen_turns = settled and summary.end.turns > settled.turns
                if is_new or (has_unseen_turns and selection.record_of(new_id).state is RecordState.ARCHIVED):
                    created_at = summary.header.created_at
                    selection.decide(new_id, RecordState.SELECTED, self._machine.id, clock.now_ms(), created_at)
                selection.answers[new_id] = UserDecisions(
                    self._observation.allowed | answers.allowed,
                    replaces=(session_id, copy_name, version) if copy_name else None,
                    split=split if is_new else None,
                )
            else:
                selection.records.setdefault(new_id, UNSELECTED)
                answers = replace(answers, taken_copies=(*answers.taken_copies, version))
            selection.answers[session_id] = answers

    def _new_ids(self, sources: dict[str, _CopiedLog], seed: bytes) -> tuple[Renaming, bool]:
        """Return the new id of each log, and whether a complete copy already exists under those ids.

        The ids are derived from `seed`, the side's hash, so resolving again, or on another machine, makes no
        duplicate. If a session under those ids exists but lacks some of this side's turns, the next ids in a fixed
        series are tried.
        """
        for attempt in count():
            new_ids = {log_id: derived_id(seed + f"{attempt}:{log_id}".encode()) for log_id in sources}
            # The harness starts the id of a main session with "session-".
            new_ids[self._root.id] = f"session-{new_ids[self._root.id]}"
            if not self._machine.home.find(new_ids[self._root.id]):
                return Renaming(new_ids), False
            if all(self._is_fully_copied(log_id, source, Renaming(new_ids)) for log_id, source in sources.items()):
                return Renaming(new_ids), True
        raise AssertionError

    def _is_fully_copied(self, log_id: str, source: _CopiedLog, renaming: Renaming) -> bool:
        """Return whether the local log under the new id starts with all the source's turns, including an open one."""
        log = self._machine.logs.find(renaming.new_ids[log_id])
        # `end.events` is the number of rows in a log's history.
        length = source.summary.end.events
        if source.summary.tail.open_turn:
            length += source.summary.tail.rows
        if not log or log.summary.end.events + log.summary.tail.rows < length:
            return False
        expected = chain.from_iterable(renaming.rows(source.read(0, None)))
        actual = chain.from_iterable(log.rows(0, None))
        return all(map(are_same_event, islice(expected, length), actual))

    def _write_copy(self, source: _CopiedLog, renaming: Renaming, title: str, *, is_foreign: bool) -> None:
        """Write one log under its new id, with `title` unless that is empty.

        A log from another machine (`is_foreign`) is written like a received one: its permissions are limited, and a
        message tells the model that the machine has changed.
        """
        machine, summary, folder = self._machine, source.summary, self._observation.folder
        header = renaming.header(summary.header)
        rows = renaming.rows(source.read(0, None))
        new_title = _newer_title(summary.title, title)
        if is_foreign:
            create_session(
                machine.logs,
                header,
                rows,
                ImportSettings(folder, machine.max_sandbox_mode, new_title, machine_switch_notice(folder)),
            )
        else:
            title_rows = [title_row(summary.end.events + summary.tail.rows, new_title)] if title else []
            write_new_session(machine.logs, header, folder, lambda writer: writer.append(chain(rows, [title_rows])))


def _newer_title(old: Title, text: str) -> Title:
    """Return a title with this text, and with a timestamp that outranks the old title's."""
    return Title(time_after(old.time, clock.now_ms()), text)


def _has_incoming_turns(pair: LogPair) -> bool:
    """Return whether the stored log has turns after the rows that it shares with the local log."""
    return bool(pair.there and pair.there.end.events > pair.shared)


def _no_conflict() -> UserError:
    return UserError(Code.NO_CONFLICT, tr("This session has no conflict to resolve."), _SEE_STATUS)


def cannot_resolve(reason: Text) -> UserError:
    return UserError(
        Code.CANNOT_RESOLVE, tr("The conflict cannot be resolved yet: {cause}.", cause=reason), _SEE_STATUS
    )
