"""Drafts what one session's plan changes in the repository, with the events to report once that is pushed."""

from typing import Any, Literal, assert_never

from msgspec.structs import replace

from session_sync.checkout.info import checkout_info_of
from session_sync.checkout.status import Status
from session_sync.engine.plan.actions import (
    Allow,
    DropCopy,
    NoteHeldTurns,
    NoteOrigin,
    NoteSplit,
    Outbound,
    Publish,
    Send,
    SendFiles,
)
from session_sync.engine.plan.model import SessionPlan
from session_sync.engine.report import EventKind, SyncEvent
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import MalformedError
from session_sync.harness.format.history import Attachment
from session_sync.harness.logs.log import LogChangedError
from session_sync.local.state import SyncBase
from session_sync.machine.machine import Machine
from session_sync.model.records import Record
from session_sync.model.sync_state import SyncState
from session_sync.repo.documents import CheckoutInfo, Transfer
from session_sync.repo.draft import Draft
from session_sync.repo.snapshot import Snapshot
from session_sync.system import clock


class Sender:
    """A sender turns the outbound actions of one session's plan into a `draft`, and the `events` that describe it."""

    def __init__(
        self, machine: Machine, snapshot: Snapshot, plan: SessionPlan, status: Status | None, *, dry_run: bool
    ) -> None:
        """Start an empty draft for the session. In a dry run, the events are collected but no file content is added.

        `status` is that of the session's checkout, if the checkout's state is sent too.
        """
        self._status = status
        self._machine = machine
        self._snapshot = snapshot
        self._plan = plan
        self._is_dry_run = dry_run
        self._paths = snapshot.repo_index.paths_for(plan.id, plan.key)
        self._turns_there = plan.sync_base.turns_there if plan.sync_base else 0
        self._turns_after_send: int | None = None
        """The session's turn count after the send. It is 0 if only subagents are sent, and None if no log is."""
        self._file_count = 0
        self.draft = Draft(snapshot, self._paths)
        self.events: list[SyncEvent] = []

    def run(self, before: SyncBase | None) -> None:
        """Draft all outbound actions, and collect their events. `before` is the session's state at the last sync."""
        for action in self._plan.outbound:
            self._draft_action(action)
        sync_base = self._plan.sync_base
        if sync_base and sync_base.state == SyncState.CONFLICT:
            is_new = not (before and before.state == SyncState.CONFLICT)
            # The conflict event tells the user, once, that this machine's side is saved in the repository. The event is
            # left out if a secret holds turns back or the session is being removed, because it would then be untrue.
            if is_new and sync_base.sides and sync_base.code != Code.SECRET and not sync_base.leaving:
                # `after` is the number of turns that the two sides share.
                self._add_event(EventKind.CONFLICT, total=sync_base.sides[0].after, sides=sync_base.sides)
        # `_turns_after_send` is None if no log is sent, and `_turns_there` counts the turns that are stored already.
        elif self._turns_after_send is not None or self._file_count:
            total = max(self._turns_after_send or 0, self._turns_there)
            here = self._plan.observation.logs[0].here
            self._add_event(
                EventKind.SENT,
                turns=total - self._turns_there,
                total=total,
                files=self._file_count,
                # The open turn of a session that a split has made was cut off.
                running=bool(here and here.tail.open_turn and not self._plan.answers.split),
            )

    def _draft_action(self, action: Outbound) -> None:
        """Add one action's changes to the draft. A dry run stages no files."""
        match action:
            case Send():
                self._send(action)
            case SendFiles(files):
                self._send_files(files)
            case Publish(record):
                self._publish(record)
            case Allow() | NoteHeldTurns() | NoteSplit():
                if not self._is_dry_run:
                    self._stage_note(action)
            case NoteOrigin(origin, aliases):
                self.draft.origin, self.draft.aliases = origin, aliases
            case DropCopy():
                self._drop_copy(action)
            case _:
                assert_never(action)

    def _send(self, send: Send) -> None:
        """Add one log's new rows to the draft, and note the transfer.

        `send.stop` is the turn boundary up to which the log is sent, and its `events` is the number of rows before it.
        Raise LogChangedError if those rows have changed since they were planned.
        """
        plan, machine = self._plan, self._machine
        if send.log == plan.id:
            self._turns_after_send = send.stop.turns
        elif self._turns_after_send is None:
            # Only a subagent is sent so far. Changing None to 0 makes `run` report a send all the same.
            self._turns_after_send = 0
        if self._is_dry_run:
            return
        log = machine.logs.find(send.log)
        if not (log and log.summary.history.boundary_before(send.stop.events) == send.stop):
            raise LogChangedError
        # `send.trailing` rows of the tail go along. `send.copy` names the conflict copy to write to, or is empty.
        self.draft.add_turns(log, send.stop.events + send.trailing, extend=send.extend, copy=send.copy)
        if send.copy and send.copy not in self._snapshot.copies(self._paths):
            self.draft.begin_copy(send.copy, machine.settings.host)
            # A new conflict is noted among the transfers as a receive that brought no rows.
            self.draft.add_transfer(replace(new_transfer(machine, "pull", 0), result="conflict"))
        # The transfers and the checkout's state describe the session as a whole, so only its own log adds them.
        elif not send.copy and send.log == plan.id:
            self.draft.add_transfer(new_transfer(machine, "push", send.stop.events))
            self._note_checkout_info()

    def _note_checkout_info(self) -> None:
        """Add the state of the project's checkout, such as its git branch and commit, to the draft if it changed.

        The machine that receives the session compares its own checkout with this one, and tells the user and the model
        what differs.
        """
        observation = self._plan.observation
        references = self._plan.stored_references
        current = checkout_info_of(self._machine, observation.id, observation.folder, references, self._status)
        if not observation.folder:
            return
        # If nothing is stored, compare with an empty description, so that an empty one is never sent.
        stored = self._snapshot.checkout_info(self._paths) or CheckoutInfo(version=1, host=current.host)
        if current != stored:
            self.draft.note_checkout_info(current)

    def _send_files(self, files: frozenset[Attachment]) -> None:
        """Add the attachments to the draft. Raise LogChangedError if one no longer has the expected content."""
        self._file_count += len(files)
        if self._is_dry_run:
            return
        for attachment in files:
            try:
                self.draft.add_attachment(attachment, self._machine.home.attachments.read(attachment))
            except MalformedError:
                raise LogChangedError from None

    def _publish(self, record: Record) -> None:
        """Put the record into the draft, and add an event for a removal, a rename, or archiving or unarchiving."""
        sync_base = self._plan.sync_base
        old_record = self._snapshot.repo_index.records.get(self._plan.id)
        self.draft.record = record
        self.draft.workspace_name = sync_base.workspace if sync_base else ""
        was_archived = bool(old_record and old_record.state.is_archived)
        if not record.state.is_stored:
            # The session leaves the repository. The event names the machines that have it, and those that lack turns.
            # Archiving is reported only if the session's files were still stored.
            if old_record and (old_record.state.is_stored or not record.state.is_archived):
                hosts, behind = _holders(self._machine, self._snapshot.transfers(self._paths))
                kind = EventKind.ARCHIVED if record.state.is_archived else EventKind.REMOVED
                self._add_event(kind, holders=hosts, behind=behind)
        elif old_record and record.state.is_archived != was_archived:
            self._add_event(EventKind.UNARCHIVED if was_archived else EventKind.ARCHIVED)
        # A new title gets its own event only if no log is sent, because the event of a send shows the title too.
        elif old_record and self._turns_after_send is None and record.title.text != old_record.title.text:
            self._add_event(EventKind.RENAMED)

    def _drop_copy(self, drop: DropCopy) -> None:
        """Draft the deletion of a resolved conflict copy, unless the copy has changed since it was resolved."""
        paths = self._snapshot.repo_index.stored_paths(drop.session)
        # A copy that has grown since it was resolved holds turns that the new session lacks.
        if paths and self._snapshot.version_of(paths.of_copy(drop.copy)) == drop.version:
            self.draft.drop_copy(paths.of_copy(drop.copy))

    def _stage_note(self, action: Allow | NoteHeldTurns | NoteSplit) -> None:
        """Stage one of the small files that tell other machines about a session."""
        match action:
            case Allow(fingerprints):
                self.draft.allow(fingerprints)
            case NoteHeldTurns(note):
                self.draft.note_held_turns(replace(note, machine=self._machine.id))
            case NoteSplit(split):
                # The note goes with the original session, which may have left the repository meanwhile.
                if original := self._snapshot.repo_index.stored_paths(split.original):
                    self.draft.note_split(original, split)

    def _add_event(self, kind: EventKind, **fields: Any) -> None:
        """Add an event about this session, with the further `SyncEvent` fields in `fields`.

        If the plan only restores what the repository had lost, the event's flag `again` is set.
        """
        plan = self._plan
        is_repair = plan.is_repair and kind not in (EventKind.RENAMED, EventKind.CONFLICT)
        title = plan.sync_base.title if plan.sync_base else ""
        self.events.append(SyncEvent(kind, plan.id, title, again=is_repair, **fields))


def new_transfer(machine: Machine, direction: Literal["push", "pull"], events: int, at: str | None = None) -> Transfer:
    """Return an entry for a session's list of transfers, which says that this machine has sent or received rows.

    For a push, `events` is the stored log's new length in rows. For a pull, it is the number of rows received. The time
    is `at`, or else now.
    """
    return Transfer(machine.settings.host, at or clock.now(), direction, events, "ok", machine.id)


def _holders(machine: Machine, transfers: list[Transfer]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the host names of the machines that have the session, and of those among them that are behind.

    A machine is behind if it has not pulled since the last push. This machine never counts as behind.
    """
    # A pull's entry has only the number of rows that it brought, not the log's length. So the entries are replayed in
    # order: after a successful transfer, a machine has as many rows as the longest push so far.
    lengths: dict[tuple[str, str], int] = {}
    longest = 0
    for transfer in transfers:
        if transfer.direction == "push":
            longest = max(longest, transfer.events)
        if transfer.result == "ok":
            lengths[transfer.host, transfer.machine] = longest
        else:
            # This transfer brought no rows, as in a conflict. The machine has the session, at its earlier length.
            lengths.setdefault((transfer.host, transfer.machine), 0)
    behind = [host for (host, machine_id), length in lengths.items() if length < longest and machine_id != machine.id]
    return tuple(sorted(host for host, _ in lengths)), tuple(sorted(behind))
