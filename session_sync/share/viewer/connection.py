"""The viewer's side: one visit to the relay reads the owner's letter and leaves any requests."""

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
from session_sync.local.folders import Folders
from session_sync.local.settings import Settings
from session_sync.security.encryption import VerificationError
from session_sync.share.viewer.joined import JoinedShare, joined_file, kept_folder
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

# The owner's runs renew the door at least hourly.
_OFFLINE_AFTER_MS = 3 * 3600 * 1000
_MOST_BYTES = 4 << 30
_ENDS = (Code.SHARE_STOPPED, Code.SHARE_EXPIRED, Code.ACCESS_REVOKED, Code.REQUEST_REFUSED)
_STATES = {
    Admission.WAITING: Code.REQUEST_WAITING,
    Admission.REFUSED: Code.REQUEST_REFUSED,
    Admission.REVOKED: Code.ACCESS_REVOKED,
}


class ViewerConnection:
    def __init__(self, folders: Folders, link: Link, branch: Branch) -> None:
        self.link = link
        self._file = joined_file(folders, link.id)
        self._kept = kept_folder(folders, link.id)
        self._branch = branch
        self.me = Identity(folders)
        self._codec = MessageCodec(link, self.me)
        self._inbox = f"inbox/{self._codec.tag(self.me.public)}"
        saved = self._file.load()
        # A link that differs in its key or relay is another share, and must not borrow this one's place.
        self._is_stranger = bool(saved and saved.link != str(link))
        self.joined = saved if saved and not self._is_stranger else JoinedShare(1, str(link))

    def refresh(self) -> None:
        """Raises the state that the share as a whole is in, if that lets nothing be read."""
        if self._is_stranger:
            raise RefusalError(Code.SHARE_NOT_FOUND)
        try:
            retry_races(self._branch, lambda _: self._exchange())
            self.joined.has_ended = self.state in _ENDS
        except RefusalError as refusal:
            self.joined.has_ended |= refusal.code in _ENDS
            raise
        except (MalformedError, VerificationError):
            raise RefusalError(Code.RELAY_TAMPERED if self.joined.share_header else Code.SHARE_NOT_FOUND) from None
        finally:
            self._save()

    @property
    def state(self) -> Code:
        share_header, viewer_state = self.joined.share_header, self.joined.viewer_state
        if not self.joined.name:
            return Code.NOT_REQUESTED
        state = _STATES.get(viewer_state.admission, Code.ADMITTED) if viewer_state else Code.REQUEST_WAITING
        is_stale = share_header and clock.now_ms() - share_header.serial > _OFFLINE_AFTER_MS
        return Code.OWNER_OFFLINE if is_stale and state in (Code.ADMITTED, Code.REQUEST_WAITING) else state

    @property
    def is_waiting(self) -> bool:
        return bool(self.joined.name) and (
            not self.joined.viewer_state or self.joined.viewer_state.admission == Admission.WAITING
        )

    def admitted(self) -> ViewerState:
        viewer_state = self.joined.viewer_state
        if not (viewer_state and self.joined.name) or viewer_state.admission != Admission.ADMITTED:
            raise RefusalError(self.state)
        return viewer_state

    def join(self, name: str) -> None:
        """The owner keeps the first name that a key comes with."""
        self.joined.name = self.joined.name or name
        self.refresh()

    def send(self, kind: Literal["fork", "ask", "cancel"], **content: Any) -> int:
        joined = self.joined
        # From the clock too, so that numbers still grow after this machine's files were lost.
        number = 1 + max(clock.now_ms(), self.admitted().handled, *(each.number for each in joined.requests))
        request = Request(number, kind, **content)
        if joined.failed and _is_retry(request, joined.failed):
            number, joined.failed = joined.failed.number, None
            self._save()
            return number
        requests = [*joined.requests, request]
        if (
            len(requests) + (kind != "cancel") > MAX_REQUESTS
            or len(msgspec.msgpack.encode(requests)) > MAX_MAILBOX_BYTES - 4096
        ):
            raise RefusalError(Code.QUEUE_FULL)
        joined.requests, joined.mailbox, joined.failed = requests, b"", request
        self._save()
        self.refresh()
        joined.failed = None
        self._save()
        return number

    def content(self) -> SharedSession:
        return _disclosed(
            self.link, self.admitted(), lambda payload: decrypt_payload(read_payload(self._tree, payload), payload)
        )

    def read(self) -> SharedSession:
        """As `content`, which from now on can be read without the relay."""
        viewer_state = self.admitted()
        if viewer_state != self.joined.read and viewer_state.source:
            payloads = {payload.digest: payload for stream in viewer_state.streams for payload in stream.payloads}
            kept = set(names_in(self._kept))
            for digest in payloads.keys() - kept:
                write_file(
                    self._kept / digest, verify_digest(read_payload(self._tree, payloads[digest]), payloads[digest])
                )
            self.joined.read = viewer_state
            self._save()
            for name in kept - payloads.keys():
                (self._kept / name).unlink(missing_ok=True)
        return self.content()

    def _exchange(self) -> None:
        joined, tip = self.joined, self._branch.fetch()
        if not tip:
            raise RefusalError(Code.SHARE_STOPPED if joined.share_header else Code.SHARE_NOT_FOUND)
        self._tree = Tree(self._branch, tip)
        if self._tree.id_of(STOPPED) and not self._tree.id_of(HEADER_FILE):
            raise RefusalError(Code.SHARE_STOPPED)
        share_header = self._codec.open_header(self._tree)
        joined.share_header = max(share_header, joined.share_header or share_header, key=lambda each: each.serial)
        if joined.share_header.expires_at is not None and joined.share_header.expires_at <= clock.now_ms():
            raise RefusalError(Code.SHARE_EXPIRED)
        with suppress(VerificationError):
            viewer_state = self._codec.open_viewer_state(self._tree)
            joined.viewer_state = max(viewer_state, joined.viewer_state or viewer_state, key=lambda each: each.serial)
        if joined.viewer_state:
            joined.title = joined.viewer_state.title or joined.title
            joined.requests = [each for each in joined.requests if each.number > joined.viewer_state.handled]
        has_something_to_say = joined.name and (joined.requests or not joined.viewer_state)
        if has_something_to_say and not self._tree.has_file(self._inbox, joined.mailbox):
            self._deliver()

    def _deliver(self) -> None:
        mailbox = Mailbox(self.link.secret, self.joined.name, self.joined.requests)
        self._tree.write(self._inbox, self._codec.seal_mailbox(mailbox))
        try:
            self._tree.push()
        except UserError as problem:
            if problem.code in (Code.PUSH_REJECTED, Code.SIGN_IN_FAILED):
                raise RefusalError(Code.REQUEST_NOT_DELIVERED, problem.message) from None
            raise
        self.joined.mailbox = self._tree.id_of(self._inbox) or b""

    def _save(self) -> None:
        if self.joined.name and self.joined.share_header and self.joined != self._file.load():
            self._file.save(self.joined)


@contextmanager
def connect_as_viewer(folders: Folders, link: Link) -> Iterator[ViewerConnection]:
    settings = Settings.load(folders)
    settings.require_enabled()
    timeout = settings.timeout
    busy = BusyError(Code.BUSY, "Another command is using this share.", "Try again when it has finished.")
    try:
        with (
            relay_errors(),
            exclusive_lock(folders.share_cache / f"viewer-{link.id}" / "visit.lock", busy, wait=timeout),
            open_relay(folders, link.relay, link.id, role="viewer", timeout=timeout, most_bytes=_MOST_BYTES) as branch,
        ):
            yield ViewerConnection(folders, link, branch)
    except (VerificationError, StaleBranchError):
        raise RefusalError(Code.RELAY_TAMPERED) from None


def load_saved_copy(folders: Folders, link: Link) -> SharedSession | None:
    def open_payload(payload: Payload) -> bytes:
        try:
            return decrypt_payload((kept_folder(folders, link.id) / payload.digest).read_bytes(), payload)
        except VerificationError:
            raise MalformedError("the copy that was kept of it is damaged") from None

    joined = joined_file(folders, link.id).load()
    return _disclosed(link, joined.read, open_payload) if joined and joined.read and joined.link == str(link) else None


def _disclosed(link: Link, viewer_state: ViewerState, open_payload: Callable[[Payload], bytes]) -> SharedSession:
    return SharedSession(
        viewer_state.title,
        f"key {key_fingerprint(link.owner)}",
        viewer_state.source,
        viewer_state.forks,
        {},
        open_payload,
    )


def _is_retry(request: Request, earlier: Request) -> bool:
    return request.kind == "ask" and replace(request, number=earlier.number, turn=earlier.turn) == earlier
