"""Connects a viewer to the relay, to read their viewer state and to deliver their requests."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import BusyError, MalformedError, UserError
from session_sync.git.branch import Branch, retry_races
from session_sync.git.remote_errors import StaleBranchError
from session_sync.git.tree import Tree
from session_sync.i18n.messages import tr
from session_sync.local.folders import Folders
from session_sync.local.settings import Settings
from session_sync.security.encryption import VerificationError
from session_sync.share.viewer.joined import JoinedShare, joined_file, saved_payloads_folder
from session_sync.share.viewer.shared_session import SharedSession
from session_sync.share.wire.connection import open_relay, relay_errors
from session_sync.share.wire.crypto import Identity, key_fingerprint
from session_sync.share.wire.link import Link
from session_sync.share.wire.messages import (
    MAX_MAILBOX_BYTES,
    MAX_REQUESTS,
    Admission,
    Mailbox,
    Payload,
    Request,
    ViewerState,
)
from session_sync.share.wire.refusals import RefusalError
from session_sync.share.wire.relay import (
    HEADER_FILE,
    STOPPED,
    MessageCodec,
    decrypt_payload,
    read_payload,
    verify_digest,
)
from session_sync.system import clock
from session_sync.system.files import names_in, write_file
from session_sync.system.locks import exclusive_lock

# The owner's runs renew the share header at least hourly.
_OFFLINE_AFTER_MS = 3 * 3600 * 1000
_MOST_BYTES = 4 << 30
_FINAL_STATES = (Code.SHARE_STOPPED, Code.SHARE_EXPIRED, Code.ACCESS_REVOKED, Code.REQUEST_REFUSED)
_STATE_BY_ADMISSION = {
    Admission.WAITING: Code.REQUEST_WAITING,
    Admission.REFUSED: Code.REQUEST_REFUSED,
    Admission.REVOKED: Code.ACCESS_REVOKED,
}


class ViewerConnection:
    """A viewer's open connection to one share. `joined` is what this machine has saved of that share."""

    def __init__(self, folders: Folders, link: Link, branch: Branch) -> None:
        """Load what this machine has saved of the share, without contacting the relay. `me` is our key pair."""
        self.link = link
        self._joined_file = joined_file(folders, link.id)
        self._payload_folder = saved_payloads_folder(folders, link.id)
        self._branch = branch
        self.me = Identity(folders)
        self._codec = MessageCodec(link, self.me)
        self._mailbox_path = f"inbox/{self._codec.tag(self.me.public)}"
        saved = self._joined_file.load()
        # A link may have the id of a share that was joined earlier, but another owner's key or relay. Such a link is
        # for another share, so it must not get the state that was saved under this id.
        self._link_conflicts_with_saved = bool(saved and saved.link != str(link))
        self.joined = saved if saved and not self._link_conflicts_with_saved else JoinedShare(version=1, link=str(link))

    def refresh(self) -> None:
        """Fetch the viewer state, deliver pending requests, and save the result.

        Raise `RefusalError` if nothing of the share can be read, because it is unknown, stopped, expired or damaged.
        """
        # The link has the id of a share joined earlier, but another owner or relay, so it is not that share.
        if self._link_conflicts_with_saved:
            raise RefusalError(Code.SHARE_NOT_FOUND)
        try:
            retry_races(self._branch, lambda _: self._exchange())
            self.joined.has_ended = self.state in _FINAL_STATES
        except RefusalError as refusal:
            if refusal.code in _FINAL_STATES:
                self.joined.has_ended = True
            raise
        except (MalformedError, VerificationError):
            # If we have read a valid share header before, the share exists, so somebody has damaged the branch.
            raise RefusalError(Code.RELAY_TAMPERED if self.joined.share_header else Code.SHARE_NOT_FOUND) from None
        finally:
            self._save()

    @property
    def state(self) -> Code:
        """The code for where this viewer stands: not yet asked, waiting, admitted, turned away, or owner offline."""
        share_header, viewer_state = self.joined.share_header, self.joined.viewer_state
        # The name is empty until the viewer has asked to join.
        if not self.joined.name:
            return Code.NOT_REQUESTED
        state = _STATE_BY_ADMISSION.get(viewer_state.admission, Code.ADMITTED) if viewer_state else Code.REQUEST_WAITING
        # The header's serial is the time of the owner's last publication, and the owner publishes at least hourly.
        is_stale = share_header and clock.now_ms() - share_header.serial > _OFFLINE_AFTER_MS
        # A viewer who was turned away sees that decision, which holds whether or not the owner is online.
        return Code.OWNER_OFFLINE if is_stale and state in (Code.ADMITTED, Code.REQUEST_WAITING) else state

    @property
    def is_waiting(self) -> bool:
        """Whether the viewer has asked to join, and the owner has not decided yet."""
        # The name is empty until the viewer has asked to join. Without a viewer state, the owner has not replied yet.
        return bool(self.joined.name) and (
            not self.joined.viewer_state or self.joined.viewer_state.admission == Admission.WAITING
        )

    def admitted(self) -> ViewerState:
        """Return the viewer state. Raise `RefusalError` with the reason if the viewer is not admitted."""
        viewer_state = self.joined.viewer_state
        # `joined.name` is empty until the viewer has asked to join.
        if not (viewer_state and self.joined.name) or viewer_state.admission != Admission.ADMITTED:
            raise RefusalError(self.state)
        return viewer_state

    def join(self, name: str) -> None:
        """Send a join request under this name.

        If the viewer has asked before, the earlier name stays, because the owner ignores a later change of name.
        """
        self.joined.name = self.joined.name or name
        self.refresh()

    def send(self, kind: Literal["fork", "ask", "cancel"], **content: Any) -> int:
        """Add a request to the mailbox, deliver it, and return its number. `content` has the request's other fields.

        If delivery fails, the request stays in the mailbox and is remembered as `joined.failed`. The user may then type
        the same prompt again. That prompt is not queued twice, and the number of the earlier request is returned.
        """
        joined = self.joined
        # The owner ignores a request unless its number is above all earlier ones. The clock is included, so that the
        # numbers still grow if this machine's files were lost.
        number = 1 + max(clock.now_ms(), self.admitted().handled, *(pending.number for pending in joined.requests))
        request = Request(number, kind, **content)
        if joined.failed and _is_retry(request, joined.failed):
            number = joined.failed.number
            joined.failed = None
            self._save()
            return number
        requests = [*joined.requests, request]
        # Room for one request is kept free, so that a viewer can always cancel. Another 4096 bytes are kept free for
        # the rest of the mailbox, such as the viewer's name and the signature.
        most_requests = MAX_REQUESTS if kind == "cancel" else MAX_REQUESTS - 1
        if len(requests) > most_requests or len(msgspec.msgpack.encode(requests)) > MAX_MAILBOX_BYTES - 4096:
            raise RefusalError(Code.QUEUE_FULL)
        joined.requests = requests
        joined.mailbox = b""  # Forget the blob id of the pushed mailbox, so that `refresh` pushes the new mailbox.
        joined.failed = request  # The request counts as failed until it has been delivered.
        self._save()
        self.refresh()
        joined.failed = None
        self._save()
        return number

    def content(self) -> SharedSession:
        """Return the shared session as of the last `refresh`. Its payloads are read from the relay's branch."""
        return _shared_session(
            self.link, self.admitted(), lambda payload: decrypt_payload(read_payload(self._tree, payload), payload)
        )

    def read(self) -> SharedSession:
        """Return the shared session as of the last `refresh`, and save a copy that can be read without the relay.

        The copy consists of the encrypted payloads and of `joined.read`, the viewer state that lists them. Payloads
        that the new viewer state no longer lists are deleted.
        """
        viewer_state = self.admitted()
        # Replace the copy only if the new viewer state has the shared session (`source`), so a readable copy survives.
        if viewer_state != self.joined.read and viewer_state.source:
            payloads = {payload.digest: payload for stream in viewer_state.streams for payload in stream.payloads}
            saved_digests = set(names_in(self._payload_folder))
            for digest in payloads.keys() - saved_digests:
                encrypted = read_payload(self._tree, payloads[digest])
                write_file(self._payload_folder / digest, verify_digest(encrypted, payloads[digest]))
            self.joined.read = viewer_state
            self._save()
            for digest in saved_digests - payloads.keys():
                (self._payload_folder / digest).unlink(missing_ok=True)
        return self.content()

    def _exchange(self) -> None:
        """Fetch the branch, take in what the owner has published, and push our mailbox if the relay needs it."""
        joined = self.joined
        tip = self._branch.fetch()
        # The branch is missing. If we have seen its share header before, the owner must have stopped the share.
        if not tip:
            raise RefusalError(Code.SHARE_STOPPED if joined.share_header else Code.SHARE_NOT_FOUND)
        self._tree = Tree(self._branch, tip)
        # If the owner cannot delete a stopped share's branch, they leave the marker file `STOPPED` and no header.
        if self._tree.id_of(STOPPED) and not self._tree.id_of(HEADER_FILE):
            raise RefusalError(Code.SHARE_STOPPED)
        self._update_share_header()
        self._update_viewer_state()
        # The owner needs our mailbox if it has unhandled requests, or if our join request has had no reply yet.
        # `joined.mailbox` is the blob id of the mailbox that we last pushed.
        needs_mailbox = joined.name and (joined.requests or not joined.viewer_state)
        if needs_mailbox and not self._tree.has_file(self._mailbox_path, joined.mailbox):
            self._push_mailbox()

    def _update_share_header(self) -> None:
        """Read the share header from the relay into `joined`. Raise `RefusalError` if the share has expired.

        A header with a lower serial than the saved header is older, and is ignored, so that a relay cannot replay it.
        """
        joined = self.joined
        fetched = self._codec.open_header(self._tree)
        if not joined.share_header or fetched.serial >= joined.share_header.serial:
            joined.share_header = fetched
        if joined.share_header.expires_at is not None and joined.share_header.expires_at <= clock.now_ms():
            raise RefusalError(Code.SHARE_EXPIRED)

    def _update_viewer_state(self) -> None:
        """Read our viewer state from the relay into `joined`, and drop the requests that the owner has handled.

        A viewer state with a lower serial than the saved state is older, and is ignored, so that a relay cannot replay
        it. A missing or damaged viewer state is ignored too.
        """
        joined = self.joined
        with suppress(VerificationError):
            fetched = self._codec.open_viewer_state(self._tree)
            if not joined.viewer_state or fetched.serial >= joined.viewer_state.serial:
                joined.viewer_state = fetched
        if joined.viewer_state:
            # A viewer without access is sent an empty title, so the last known title is kept.
            joined.title = joined.viewer_state.title or joined.title
            joined.requests = [request for request in joined.requests if request.number > joined.viewer_state.handled]

    def _push_mailbox(self) -> None:
        """Push our name and pending requests to the relay, and remember the id of the blob that holds them."""
        mailbox = Mailbox(self.link.secret, self.joined.name, self.joined.requests)
        self._tree.write(self._mailbox_path, self._codec.seal_mailbox(mailbox))
        try:
            self._tree.push()
        except UserError as error:
            if error.code in (Code.PUSH_REJECTED, Code.SIGN_IN_FAILED):
                raise RefusalError(Code.REQUEST_NOT_DELIVERED, error.message) from None
            raise
        self.joined.mailbox = self._tree.id_of(self._mailbox_path) or b""

    def _save(self) -> None:
        """Save `joined` if it has changed, but only once the viewer has asked to join a share that exists."""
        # The name is set by asking to join, and a share header shows that the share was found on the relay.
        if self.joined.name and self.joined.share_header and self.joined != self._joined_file.load():
            self._joined_file.save(self.joined)


@contextmanager
def connect_as_viewer(folders: Folders, link: Link) -> Iterator[ViewerConnection]:
    """Lock the share against this machine's other commands, and yield a connection that has not fetched yet."""
    settings = Settings.load(folders)
    settings.require_enabled()
    timeout = settings.timeout
    busy = BusyError(Code.BUSY, tr("Another command is using this share."), tr("Try again when it has finished."))
    try:
        with (
            relay_errors(),
            exclusive_lock(folders.share_cache / f"viewer-{link.id}" / "visit.lock", busy, wait=timeout),
            open_relay(folders, link.relay, link.id, role="viewer", timeout=timeout, max_bytes=_MOST_BYTES) as branch,
        ):
            yield ViewerConnection(folders, link, branch)
    except (VerificationError, StaleBranchError):
        raise RefusalError(Code.RELAY_TAMPERED) from None


def load_saved_copy(folders: Folders, link: Link) -> SharedSession | None:
    """Return the shared session as the viewer last read it, without the relay. Return None if no copy is saved."""

    def open_payload(payload: Payload) -> bytes:
        """Return the decrypted content of a payload that was saved on this machine."""
        try:
            return decrypt_payload((saved_payloads_folder(folders, link.id) / payload.digest).read_bytes(), payload)
        except VerificationError:
            raise MalformedError(tr("the copy that was saved on this machine is damaged")) from None

    joined = joined_file(folders, link.id).load()
    # `joined.read` is the viewer state as of the last reading. It lists the saved payloads.
    if joined and joined.read and joined.link == str(link):
        return _shared_session(link, joined.read, open_payload)
    return None


def _shared_session(link: Link, viewer_state: ViewerState, open_payload: Callable[[Payload], bytes]) -> SharedSession:
    """Build the `SharedSession` that a viewer state describes. `open_payload` returns a payload's decrypted content.

    `origin` tells the model, in an imported copy, whose session this was. A live share includes no subagents.
    """
    return SharedSession(
        title=viewer_state.title,
        origin=f"key {key_fingerprint(link.owner)}",
        source=viewer_state.source,
        forks=viewer_state.forks,
        subagents={},
        open_payload=open_payload,
    )


def _is_retry(request: Request, earlier: Request) -> bool:
    """Tell whether the request repeats the `earlier` prompt.

    The request's number, and its count of the turns that the viewer has read, may have changed and are not compared.
    """
    return request.kind == "ask" and replace(request, number=earlier.number, turn=earlier.turn) == earlier
