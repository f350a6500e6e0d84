"""Takes in what viewers have sent: asking to join, to fork, to prompt and to cancel."""

from itertools import chain

import msgspec
from msgspec.structs import replace

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import MalformedError, UserError
from session_sync.harness.format.copying import derived_id
from session_sync.harness.format.rows import event_row
from session_sync.harness.format.tail import ImportSettings
from session_sync.harness.logs.creating import create_session
from session_sync.harness.logs.log import LogChangedError
from session_sync.machine.machine import Machine
from session_sync.machine.sidebar import show_new_session
from session_sync.model.records import Title
from session_sync.security.credentials import mask_secrets
from session_sync.share.authority import Fork, Share, ShareFolder, Viewer
from session_sync.share.owner.source import outgoing_for, source_of, title_for_viewers
from session_sync.share.redaction.redactor import without_deleted
from session_sync.share.wire.crypto import key_fingerprint
from session_sync.share.wire.messages import SOURCE, Admission, Mailbox, Outcome, Request, current_fork, default_target
from session_sync.share.wire.prompts import content_blocks
from session_sync.share.wire.refusals import RefusalError
from session_sync.system import clock
from session_sync.system.files import write_file
from session_sync.system.locks import LockHeldError
from session_sync.text.printable import one_line

MAX_WAITING = 20
MAX_VIEWERS = 100
MAX_FORKS = 20
MAX_QUEUED = 5


def take_mailbox(machine: Machine, file: ShareFolder, key: bytes, mailbox: Mailbox) -> str | None:
    """Returns the viewer's fingerprint, or None if there is no room for another stranger."""
    fingerprint = key_fingerprint(key)
    with file.editing() as share:
        if fingerprint not in share.viewers and not _register(file, share, key, mailbox.name):
            return None
    made: list[str] = []
    for request in sorted(mailbox.requests, key=lambda request: request.number):
        # Each request has the lock to itself, so that a revocation comes between any two.
        with file.editing() as share:
            viewer = share.viewers[fingerprint]
            if request.number > viewer.handled:
                intake = _Intake(machine, file, share, fingerprint)
                viewer.handled = request.number
                viewer.note(intake.take(request))
                made += intake.made
    for child in made:
        show_new_session(machine, child, share.workspace)
    return fingerprint


def _register(file: ShareFolder, share: Share, key: bytes, name: str) -> bool:
    waiting = sum(viewer.admission == Admission.WAITING for viewer in share.viewers.values())
    if share.ended or len(share.viewers) >= MAX_VIEWERS or (waiting >= MAX_WAITING and not share.open):
        return False
    fingerprint, name = key_fingerprint(key), mask_secrets(one_line(name)).strip() or "?"
    file.audit("access-requested", viewer=fingerprint, name=name)
    if share.open:
        file.audit("access-granted", "the share is open", viewer=fingerprint, name=name)
    share.viewers[fingerprint] = Viewer(key, name, Admission.ADMITTED if share.open else Admission.WAITING)
    return True


class _Intake:
    def __init__(self, machine: Machine, file: ShareFolder, share: Share, fingerprint: str) -> None:
        self._machine = machine
        self._file = file
        self._share = share
        self._fingerprint = fingerprint
        self._viewer = share.viewers[fingerprint]
        self.made: list[str] = []

    def take(self, request: Request) -> Outcome:
        try:
            _refuse(self._share.refusal(self._viewer))
            if request.kind == "fork":
                fork = self._fork(request.operation, request.turn)
                return Outcome(request.number, "fork", Code.FORKED, fork.child, fork.turn)
            return self._queue(request) if request.kind == "ask" else self._cancel(request)
        except RefusalError as refusal:
            self._audit(f"{request.kind}-refused", refusal.code)
            return Outcome(request.number, request.kind, refusal.code)

    def _queue(self, request: Request) -> Outcome:
        share, viewer = self._share, self._viewer
        children = self._living_forks()
        target = request.target or default_target(drive=share.drive, allow_fork=share.allow_fork)
        _refuse(share.prompt_refusal(viewer, target))
        if target not in ("", SOURCE, *children):
            raise RefusalError(Code.FORK_UNKNOWN_CHILD)
        if share.turns_used >= share.max_turns:
            raise RefusalError(Code.TURN_LIMIT)
        if sum(outcome.is_open for outcome in viewer.outcomes) >= MAX_QUEUED:
            raise RefusalError(Code.QUEUE_FULL)
        content_blocks(request)
        forked_after = {fork.child: fork.turn for fork in viewer.forks.values() if fork.child in children}
        target = (
            target
            or current_fork(forked_after, request.turn)
            or self._fork(f"ask-{request.number}", request.turn).child
        )
        write_file(self._file.prompt_path(self._fingerprint, request.number), msgspec.msgpack.encode(request))
        self._audit("prompt-queued", f"#{request.number} to {target}: {mask_secrets(request.text)}")
        return Outcome(request.number, "ask", Code.QUEUED, target)

    def _cancel(self, request: Request) -> Outcome:
        for outcome in self._viewer.outcomes:
            if outcome.is_open:
                self._file.close_prompt(self._share, self._fingerprint, outcome, Code.CANCELLED)
        return Outcome(request.number, "cancel", Code.DONE)

    def _fork(self, operation: str, turn: int) -> Fork:
        share, forks = self._share, self._viewer.forks
        if not share.allow_fork:
            raise RefusalError(Code.FORK_NOT_PERMITTED)
        if operation not in forks:
            if len(self._living_forks()) >= MAX_FORKS:
                raise RefusalError(Code.FORK_LIMIT)
            # Derived, so a run that died before recording the child finds the same one again.
            identity = msgspec.json.encode([self._fingerprint, share.id, share.session, operation])
            child = f"session-{derived_id(identity)}"
            try:
                forks[operation] = Fork(child, self._make_child(child, turn))
            except RefusalError:
                raise
            except (MalformedError, LogChangedError, LockHeldError, OSError, UserError):
                raise RefusalError(Code.FORK_PREPARE_FAILED) from None
            self._audit("fork-created", f"{child} after turn {forks[operation].turn}")
            self.made.append(child)
        if forks[operation].turn != turn:
            raise RefusalError(Code.FORK_OPERATION_CONFLICT)
        return forks[operation]

    def _living_forks(self) -> list[str]:
        """The owner may delete one to get the space back."""
        return [fork.child for fork in self._viewer.forks.values() if self._machine.home.find(fork.child)]

    def _make_child(self, child: str, turn: int) -> int:
        """Returns the turn that the child starts after."""
        machine, share = self._machine, self._share
        if existing := machine.logs.find(child):
            history = existing.summary.history
            return history.boundary_before(history.facts.inherited + 1).turns
        if not (source := source_of(machine, share)):
            raise RefusalError(Code.SOURCE_UNAVAILABLE)
        outgoing = outgoing_for(machine, share, source)
        stop, _ = outgoing.may_leave(share.allowed)
        boundary = next(
            (
                boundary
                for boundary in source.summary.history.boundaries
                if boundary.turns == turn and boundary.events <= stop.events
            ),
            None,
        )
        if not boundary:
            raise RefusalError(Code.FORK_BOUNDARY_INVALID)
        header = replace(
            source.summary.header, id=child, created_at=clock.now_ms(), parent_session=share.session, is_seeded=True
        )
        marker = event_row("session/end-seed", boundary.events, boundary.time, {"inherited": True})
        title = f"{title_for_viewers(outgoing, share.title)} (fork by {self._viewer.name})"
        arrival = ImportSettings(source.cwd, machine.max_sandbox_mode, Title(clock.now_ms(), title))
        rows = without_deleted(source.rows(0, boundary.events), outgoing.deleted)
        create_session(machine.logs, header, chain(rows, [[marker]]), arrival)
        return turn

    def _audit(self, action: str, detail: str) -> None:
        self._file.audit(action, detail, viewer=self._fingerprint, name=self._viewer.name)


def _refuse(code: Code | None) -> None:
    if code:
        raise RefusalError(code)
