"""Drafts what one session's plan changes in the repository, and says what pushing that will have done."""

from typing import Any, Literal, assert_never

from msgspec.structs import replace

from session_sync.engine.plan.actions import (
    Allow,
    DropCopy,
    NoteHeldTurns,
    NoteOrigin,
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
from session_sync.machine.checkout_info import checkout_info_of
from session_sync.machine.machine import Machine
from session_sync.model.records import Record
from session_sync.model.sync_state import SyncState
from session_sync.repo.documents import CheckoutInfo, Transfer
from session_sync.repo.draft import Draft
from session_sync.repo.snapshot import Snapshot
from session_sync.system import clock


class Sender:
    def __init__(self, machine: Machine, snapshot: Snapshot, plan: SessionPlan, *, dry_run: bool) -> None:
        self._machine = machine
        self._snapshot = snapshot
        self._plan = plan
        self._is_dry = dry_run
        self._place = snapshot.repo_index.place(plan.id, plan.key)
        self._turns_there = plan.sync_base.turns_there if plan.sync_base else 0
        self._sent_through: int | None = None
        self._files = 0
        self.draft = Draft(snapshot, self._place)
        self.events: list[SyncEvent] = []

    def run(self, before: SyncBase | None) -> None:
        for action in self._plan.outbound:
            match action:
                case Send():
                    self._send(action)
                case SendFiles(files):
                    self._send_files(files)
                case Publish(record):
                    self._publish(record)
                case Allow(fingerprints):
                    if not self._is_dry:
                        self.draft.allow(fingerprints)
                case NoteHeldTurns(note):
                    if not self._is_dry:
                        self.draft.note_withheld(replace(note, machine=self._machine.id))
                case NoteOrigin(origin):
                    self.draft.origin = origin
                case DropCopy():
                    self._drop_copy(action)
                case _:
                    assert_never(action)
        plan, sync_base = self._plan, self._plan.sync_base
        if sync_base and sync_base.state == SyncState.CONFLICT:
            is_new = not (before and before.state == SyncState.CONFLICT)
            # With a secret in it, this side is not all saved, which the standing advice explains.
            if is_new and sync_base.sides and sync_base.code != Code.SECRET and not sync_base.leaving:
                self._tell(EventKind.CONFLICT, total=sync_base.sides[0].after, sides=sync_base.sides)
        elif self._sent_through is not None or self._files:
            total, here = max(self._sent_through or 0, self._turns_there), plan.observation.logs[0].here
            is_running, turns = bool(here and here.tail.open_turn), total - self._turns_there
            self._tell(EventKind.SENT, turns=turns, total=total, files=self._files, running=is_running)

    def _send(self, send: Send) -> None:
        plan, machine = self._plan, self._machine
        self._sent_through = send.stop.turns if send.log == plan.id else self._sent_through or 0
        if self._is_dry:
            return
        log = machine.logs.find(send.log)
        if not (log and log.summary.history.boundary_before(send.stop.events) == send.stop):
            raise LogChangedError
        self.draft.add_turns(log, send.stop.events + send.trailing, extend=send.extend, copy=send.copy)
        if send.copy and send.copy not in self._snapshot.copies(self._place):
            self.draft.begin_copy(send.copy, machine.settings.host)
            self.draft.add_transfer(replace(transfer_of(machine, "pull", 0), result="conflict"))
        elif not send.copy and send.log == plan.id:
            self.draft.add_transfer(transfer_of(machine, "push", send.stop.events))
            self._note_checkout_info()

    def _note_checkout_info(self) -> None:
        observation = self._plan.observation
        logs = [pair.here for pair in observation.logs if pair.here]
        now = checkout_info_of(self._machine, observation.id, observation.folder, logs)
        if observation.folder and now != (self._snapshot.checkout_info(self._place) or CheckoutInfo(1, now.host)):
            self.draft.note_checkout_info(now)

    def _send_files(self, files: frozenset[Attachment]) -> None:
        self._files += len(files)
        for attachment in () if self._is_dry else files:
            try:
                self.draft.add_attachment(attachment, self._machine.home.attachments.read(attachment))
            except MalformedError:
                raise LogChangedError from None

    def _publish(self, record: Record) -> None:
        plan, listed = self._plan, self._snapshot.repo_index.records.get(self._plan.id)
        self.draft.record, self.draft.workspace_name = record, plan.sync_base.workspace if plan.sync_base else ""
        was_archived = bool(listed and listed.state.is_archived)
        if not record.state.is_stored:
            if listed and (listed.state.is_stored or not record.state.is_archived):
                hosts, behind = _holders(self._machine, self._snapshot.transfers(self._place))
                self._tell(
                    EventKind.ARCHIVED if record.state.is_archived else EventKind.REMOVED, holders=hosts, behind=behind
                )
        elif listed and record.state.is_archived != was_archived:
            self._tell(EventKind.UNARCHIVED if was_archived else EventKind.ARCHIVED)
        elif listed and self._sent_through is None and record.title.text != listed.title.text:
            self._tell(EventKind.RENAMED)

    def _drop_copy(self, drop: DropCopy) -> None:
        place = self._snapshot.repo_index.place_of(drop.session)
        # A copy that has grown since it was resolved holds turns that the new session lacks.
        if place and self._snapshot.version_of(place.of_copy(drop.copy)) == drop.version:
            self.draft.drop_copy(place.of_copy(drop.copy))

    def _tell(self, kind: EventKind, **more: Any) -> None:
        plan = self._plan
        again = plan.is_repair and kind not in (EventKind.RENAMED, EventKind.CONFLICT)
        self.events.append(
            SyncEvent(kind, plan.id, plan.sync_base.title if plan.sync_base else "", again=again, **more)
        )


def transfer_of(machine: Machine, direction: Literal["push", "pull"], events: int, at: str | None = None) -> Transfer:
    return Transfer(machine.settings.host, at or clock.now(), direction, events, "ok", machine.id)


def _holders(machine: Machine, records: list[Transfer]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The hosts that have the session, and the other ones that have not pulled since the last push."""
    # A push raises the session's length; a pull is recorded with the count that it brought.
    lengths: dict[tuple[str, str], int] = {}
    longest = 0
    for record in records:
        longest = max(longest, record.events if record.direction == "push" else 0)
        if record.result == "ok":
            lengths[record.host, record.machine] = longest
        else:
            lengths.setdefault((record.host, record.machine), 0)
    behind = [host for (host, id), length in lengths.items() if length < longest and id != machine.id]
    return tuple(sorted(host for host, _ in lengths)), tuple(sorted(behind))
