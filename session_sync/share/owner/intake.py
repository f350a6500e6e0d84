"""Takes in viewers' requests to join, to fork, to prompt and to cancel."""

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
from session_sync.i18n.messages import Text, tr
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


def take_mailbox(machine: Machine, share_folder: ShareFolder, public_key: bytes, mailbox: Mailbox) -> str | None:
    """Register the mailbox's sender if they are new, and handle each of their requests that is new.

    Return the viewer's fingerprint, or None if the share takes no further viewer.
    """
    fingerprint = key_fingerprint(public_key)
    with share_folder.editing() as share:
        if fingerprint not in share.viewers and not _register_viewer(share_folder, share, public_key, mailbox.name):
            return None
    new_forks: list[str] = []
    # Request numbers only grow, and `viewer.handled` is the highest number that has been handled.
    for request in sorted(mailbox.requests, key=lambda request: request.number):
        # Lock the share anew for each request, so that the owner can revoke the viewer between two requests.
        with share_folder.editing() as share:
            viewer = share.viewers[fingerprint]
            if request.number > viewer.handled:
                intake = _Intake(machine, share_folder, share, fingerprint)
                viewer.handled = request.number
                viewer.add_outcome(intake.take(request))
                new_forks += intake.new_forks
    for fork_id in new_forks:
        # Make the viewer's new fork appear in the sidebar of the owner's harness.
        show_new_session(machine, fork_id, share.workspace)
    return fingerprint


def _register_viewer(share_folder: ShareFolder, share: Share, public_key: bytes, name: str) -> bool:
    """Add a new viewer to the share. Return False instead if the share is full or has ended.

    The viewer waits for the owner's approval, unless the share is `open`, which admits everybody who has the link.
    """
    # The limits keep a stranger who has the link from flooding the owner with join requests.
    waiting = sum(viewer.admission == Admission.WAITING for viewer in share.viewers.values())
    if share.ended or len(share.viewers) >= MAX_VIEWERS or (waiting >= MAX_WAITING and not share.open):
        return False
    fingerprint = key_fingerprint(public_key)
    # The viewer chose the name, so it is made safe to print, and anything like a credential in it is masked. An empty
    # name is shown as "?".
    name = mask_secrets(one_line(name)).strip() or "?"
    share_folder.audit("access-requested", viewer=fingerprint, name=name)
    if share.open:
        share_folder.audit("access-granted", tr("the share needs no approval"), viewer=fingerprint, name=name)
    share.viewers[fingerprint] = Viewer(public_key, name, Admission.ADMITTED if share.open else Admission.WAITING)
    return True


class _Intake:
    """Handles one request of one viewer, while the caller has the share locked for editing."""

    def __init__(self, machine: Machine, share_folder: ShareFolder, share: Share, fingerprint: str) -> None:
        self._machine = machine
        self._share_folder = share_folder
        self._share = share
        self._fingerprint = fingerprint
        self._viewer = share.viewers[fingerprint]
        self.new_forks: list[str] = []
        """The session ids of the forks that the request has created."""

    def take(self, request: Request) -> Outcome:
        """Carry out the request, or queue it if it is a prompt, and return its outcome. A refusal is an outcome too."""
        try:
            _raise_if_refused(self._share.refusal(self._viewer))
            # A request's kind is "fork", "ask" (a prompt) or "cancel". `operation` is the viewer's id for a fork
            # request, and a fork's `child` is its session id.
            if request.kind == "fork":
                fork = self._find_or_create_fork(request.operation, request.turn)
                return Outcome(request.number, "fork", Code.FORKED, fork.child, fork.turn)
            return self._queue_prompt(request) if request.kind == "ask" else self._cancel_prompts(request)
        except RefusalError as refusal:
            self._audit(f"{request.kind}-refused", refusal.code)
            return Outcome(request.number, request.kind, refusal.code)

    def _queue_prompt(self, request: Request) -> Outcome:
        """Check a prompt against the share's terms and limits, and save it to be run later.

        The prompt's target is `SOURCE` for the shared session itself, or the id of one of the viewer's forks. An empty
        target means the viewer's newest fork. If that fork lacks turns that the viewer has read (`request.turn`), or if
        the viewer has no fork, a new fork is made.
        """
        share, viewer = self._share, self._viewer
        fork_ids = self._existing_forks()
        # The term `drive` lets viewers prompt the shared session itself.
        target = request.target or default_target(drive=share.drive, allow_fork=share.allow_fork)
        _raise_if_refused(share.prompt_refusal(viewer, target))
        if target not in ("", SOURCE, *fork_ids):
            raise RefusalError(Code.FORK_UNKNOWN_CHILD)
        if share.turns_used >= share.max_turns:
            raise RefusalError(Code.TURN_LIMIT)
        if sum(outcome.is_open for outcome in viewer.outcomes) >= MAX_QUEUED:
            raise RefusalError(Code.QUEUE_FULL)
        content_blocks(request)  # This raises for a secret, or for an attachment that is not allowed.
        # This maps each fork's session id (`child`) to the turn that the fork starts after.
        forked_after = {fork.child: fork.turn for fork in viewer.forks.values() if fork.child in fork_ids}
        if not target:
            target = current_fork(forked_after, request.turn) or ""
        if not target:
            target = self._find_or_create_fork(f"ask-{request.number}", request.turn).child
        write_file(self._share_folder.prompt_path(self._fingerprint, request.number), msgspec.msgpack.encode(request))
        detail = tr(
            "#{number} to {target}: {prompt}", number=request.number, target=target, prompt=mask_secrets(request.text)
        )
        self._audit("prompt-queued", detail)
        return Outcome(request.number, "ask", Code.QUEUED, target)

    def _cancel_prompts(self, request: Request) -> Outcome:
        """Cancel all of the viewer's prompts that still wait or run (`is_open`), and return this request's outcome."""
        for outcome in self._viewer.outcomes:
            if outcome.is_open:
                self._share_folder.close_prompt(self._share, self._fingerprint, outcome, Code.CANCELLED)
        return Outcome(request.number, "cancel", Code.DONE)

    def _find_or_create_fork(self, operation: str, turn: int) -> Fork:
        """Return the fork that the viewer asked for, creating it after turn `turn` unless it exists already.

        `operation` is the id that the viewer gave the request, so that repeating the request makes no second fork.
        Raise `RefusalError` if the fork is not allowed, cannot be made, or was made earlier after another turn.
        """
        share, forks = self._share, self._viewer.forks
        if not share.allow_fork:
            raise RefusalError(Code.FORK_NOT_PERMITTED)
        if operation not in forks:
            if len(self._existing_forks()) >= MAX_FORKS:
                raise RefusalError(Code.FORK_LIMIT)
            # A run may die after creating the fork's session but before recording the fork. The session id is derived
            # from the request, so that the next run finds that session and does not create another.
            id_seed = msgspec.json.encode([self._fingerprint, share.id, share.session, operation])
            fork_id = f"session-{derived_id(id_seed)}"
            try:
                forks[operation] = Fork(fork_id, self._create_fork_session(fork_id, turn))
            except RefusalError:
                raise
            except (MalformedError, LogChangedError, LockHeldError, OSError, UserError):
                raise RefusalError(Code.FORK_PREPARE_FAILED) from None
            self._audit("fork-created", tr("{fork} after turn {turn}", fork=fork_id, turn=forks[operation].turn))
            self.new_forks.append(fork_id)
        # The same operation id with another turn is a different request, so the existing fork is the wrong answer.
        if forks[operation].turn != turn:
            raise RefusalError(Code.FORK_OPERATION_CONFLICT)
        return forks[operation]

    def _existing_forks(self) -> list[str]:
        """List the ids of the viewer's forks that are still on disk. The owner may delete one to free space."""
        # A fork's `child` is the fork's own session id.
        return [fork.child for fork in self._viewer.forks.values() if self._machine.home.find(fork.child)]

    def _create_fork_session(self, fork_id: str, turn: int) -> int:
        """Create the session `fork_id` from the shared session's turns through `turn`, with deleted messages blanked.

        Return the turn that the fork starts after. If an interrupted run has created the session already, the session
        is left alone, and the turn that it starts after is returned.
        """
        machine, share = self._machine, self._share
        if existing := machine.logs.find(fork_id):
            history = existing.summary.history
            # `inherited` is the seq of the marker row that ends the rows copied from the shared session.
            return history.boundary_before(history.facts.inherited + 1).turns
        if not (source := source_of(machine, share)):
            raise RefusalError(Code.SOURCE_UNAVAILABLE)
        outgoing = outgoing_for(machine, share, source)
        # A fork may only include turns that viewers can read, so it must start before any turn with a secret.
        stop, _ = outgoing.sendable_boundary(share.allowed)
        sendable = (boundary for boundary in source.summary.history.boundaries if boundary.events <= stop.events)
        boundary = next((boundary for boundary in sendable if boundary.turns == turn), None)
        if not boundary:
            raise RefusalError(Code.FORK_BOUNDARY_INVALID)
        # `is_seeded` tells the harness that the session begins with rows copied from its parent.
        header = replace(
            source.summary.header, id=fork_id, created_at=clock.now_ms(), parent_session=share.session, is_seeded=True
        )
        # This row tells the harness where the fork's inherited rows end.
        marker = event_row("session/end-seed", boundary.events, boundary.time, {"inherited": True})
        title = f"{title_for_viewers(outgoing, share.title)} (fork by {self._viewer.name})"
        settings = ImportSettings(source.cwd, machine.max_sandbox_mode, Title(clock.now_ms(), title))
        rows = without_deleted(source.rows(0, boundary.events), outgoing.deleted)
        create_session(machine.logs, header, chain(rows, [[marker]]), settings)
        return turn

    def _audit(self, action: str, detail: Text) -> None:
        """Add an entry about this viewer to the share's audit trail, which tells the owner who did what."""
        self._share_folder.audit(action, detail, viewer=self._fingerprint, name=self._viewer.name)


def _raise_if_refused(code: Code | None) -> None:
    """Raise `RefusalError` if `code` gives a reason to refuse the request. None means that the request is allowed."""
    if code:
        raise RefusalError(code)
