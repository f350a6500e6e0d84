"""The viewer's side: one visit to the relay reads the owner's letter and leaves any requests."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Busy, Malformed, Problem
from session_sync.git.branch import Branch, retrying_races
from session_sync.git.remote_errors import Stale
from session_sync.git.tree import Tree
from session_sync.local.folders import Folders
from session_sync.local.settings import Settings
from session_sync.security.encryption import Rejected
from session_sync.share.viewer.joined import Joined, joined_file, kept_folder
from session_sync.share.viewer.shared_session import Disclosed
from session_sync.share.wire.connection import open_relay, relay_errors
from session_sync.share.wire.crypto import Identity, key_fingerprint
from session_sync.share.wire.link import Link
from session_sync.share.wire.messages import (
    MAX_MAILBOX_BYTES,
    MAX_REQUESTS,
    Admission,
    Letter,
    Mailbox,
    Parcel,
    Request,
)
from session_sync.share.wire.refusals import Refusal
from session_sync.share.wire.relay import DOOR, STOPPED, Envelopes, read_parcel, unwrap, vouched_for
from session_sync.system import clock
from session_sync.system.files import names_in, write_file
from session_sync.system.locks import alone

# The owner's runs renew the door at least hourly.
_OFFLINE_AFTER_MS = 3 * 3600 * 1000
_MOST_BYTES = 4 << 30
_ENDS = (Code.SHARE_STOPPED, Code.SHARE_EXPIRED, Code.ACCESS_REVOKED, Code.REQUEST_REFUSED)
_STATES = {
    Admission.WAITING: Code.REQUEST_WAITING,
    Admission.REFUSED: Code.REQUEST_REFUSED,
    Admission.REVOKED: Code.ACCESS_REVOKED,
}


class Visit:
    def __init__(self, folders: Folders, link: Link, branch: Branch) -> None:
        self.link = link
        self._file = joined_file(folders, link.id)
        self._kept = kept_folder(folders, link.id)
        self._branch = branch
        self.me = Identity(folders)
        self._envelopes = Envelopes(link, self.me)
        self._inbox = f"inbox/{self._envelopes.tag(self.me.public)}"
        saved = self._file.load()
        # A link that differs in its key or relay is another share, and must not borrow this one's place.
        self._is_stranger = bool(saved and saved.link != str(link))
        self.joined = saved if saved and not self._is_stranger else Joined(1, str(link))

    def refresh(self) -> None:
        """Raises the state that the share as a whole is in, if that lets nothing be read."""
        if self._is_stranger:
            raise Refusal(Code.SHARE_NOT_FOUND)
        try:
            retrying_races(self._branch, lambda _: self._exchange())
            self.joined.has_ended = self.state in _ENDS
        except Refusal as refusal:
            self.joined.has_ended |= refusal.code in _ENDS
            raise
        except (Malformed, Rejected):
            raise Refusal(Code.RELAY_TAMPERED if self.joined.door else Code.SHARE_NOT_FOUND) from None
        finally:
            self._save()

    @property
    def state(self) -> Code:
        door, letter = self.joined.door, self.joined.letter
        if not self.joined.name:
            return Code.NOT_REQUESTED
        state = _STATES.get(letter.admission, Code.ADMITTED) if letter else Code.REQUEST_WAITING
        is_stale = door and clock.now_ms() - door.serial > _OFFLINE_AFTER_MS
        return Code.OWNER_OFFLINE if is_stale and state in (Code.ADMITTED, Code.REQUEST_WAITING) else state

    @property
    def is_waiting(self) -> bool:
        return bool(self.joined.name) and (not self.joined.letter or self.joined.letter.admission == Admission.WAITING)

    def admitted(self) -> Letter:
        letter = self.joined.letter
        if not (letter and self.joined.name) or letter.admission != Admission.ADMITTED:
            raise Refusal(self.state)
        return letter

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
            raise Refusal(Code.QUEUE_FULL)
        joined.requests, joined.mailbox, joined.failed = requests, b"", request
        self._save()
        self.refresh()
        joined.failed = None
        self._save()
        return number

    def content(self) -> Disclosed:
        return _disclosed(self.link, self.admitted(), lambda parcel: unwrap(read_parcel(self._tree, parcel), parcel))

    def read(self) -> Disclosed:
        """As `content`, which from now on can be read without the relay."""
        letter = self.admitted()
        if letter != self.joined.read and letter.source:
            parcels = {parcel.digest: parcel for stream in letter.streams for parcel in stream.parcels}
            kept = set(names_in(self._kept))
            for digest in parcels.keys() - kept:
                write_file(self._kept / digest, vouched_for(read_parcel(self._tree, parcels[digest]), parcels[digest]))
            self.joined.read = letter
            self._save()
            for name in kept - parcels.keys():
                (self._kept / name).unlink(missing_ok=True)
        return self.content()

    def _exchange(self) -> None:
        joined, tip = self.joined, self._branch.fetch()
        if not tip:
            raise Refusal(Code.SHARE_STOPPED if joined.door else Code.SHARE_NOT_FOUND)
        self._tree = Tree(self._branch, tip)
        if self._tree.id_of(STOPPED) and not self._tree.id_of(DOOR):
            raise Refusal(Code.SHARE_STOPPED)
        door = self._envelopes.open_door(self._tree)
        joined.door = max(door, joined.door or door, key=lambda each: each.serial)
        if joined.door.expires_at is not None and joined.door.expires_at <= clock.now_ms():
            raise Refusal(Code.SHARE_EXPIRED)
        with suppress(Rejected):
            letter = self._envelopes.open_letter(self._tree)
            joined.letter = max(letter, joined.letter or letter, key=lambda each: each.serial)
        if joined.letter:
            joined.title = joined.letter.title or joined.title
            joined.requests = [each for each in joined.requests if each.number > joined.letter.handled]
        has_something_to_say = joined.name and (joined.requests or not joined.letter)
        if has_something_to_say and not self._tree.has_file(self._inbox, joined.mailbox):
            self._deliver()

    def _deliver(self) -> None:
        mailbox = Mailbox(self.link.secret, self.joined.name, self.joined.requests)
        self._tree.write(self._inbox, self._envelopes.close_mailbox(mailbox))
        try:
            self._tree.push()
        except Problem as problem:
            if problem.code in (Code.PUSH_REJECTED, Code.SIGN_IN_FAILED):
                raise Refusal(Code.REQUEST_NOT_DELIVERED, problem.message) from None
            raise
        self.joined.mailbox = self._tree.id_of(self._inbox) or b""

    def _save(self) -> None:
        if self.joined.name and self.joined.door and self.joined != self._file.load():
            self._file.save(self.joined)


@contextmanager
def visiting(folders: Folders, link: Link) -> Iterator[Visit]:
    settings = Settings.load(folders)
    settings.require_enabled()
    timeout = settings.timeout
    busy = Busy(Code.BUSY, "Another command is using this share.", "Try again when it has finished.")
    try:
        with (
            relay_errors(),
            alone(folders.share_cache / f"viewer-{link.id}" / "visit.lock", busy, wait=timeout),
            open_relay(folders, link.relay, link.id, role="viewer", timeout=timeout, most_bytes=_MOST_BYTES) as branch,
        ):
            yield Visit(folders, link, branch)
    except (Rejected, Stale):
        raise Refusal(Code.RELAY_TAMPERED) from None


def what_was_read(folders: Folders, link: Link) -> Disclosed | None:
    def open_parcel(parcel: Parcel) -> bytes:
        try:
            return unwrap((kept_folder(folders, link.id) / parcel.digest).read_bytes(), parcel)
        except Rejected:
            raise Malformed("the copy that was kept of it is damaged") from None

    joined = joined_file(folders, link.id).load()
    return _disclosed(link, joined.read, open_parcel) if joined and joined.read and joined.link == str(link) else None


def _disclosed(link: Link, letter: Letter, open_parcel: Callable[[Parcel], bytes]) -> Disclosed:
    return Disclosed(letter.title, f"key {key_fingerprint(link.owner)}", letter.source, letter.forks, {}, open_parcel)


def _is_retry(request: Request, earlier: Request) -> bool:
    return request.kind == "ask" and replace(request, number=earlier.number, turn=earlier.turn) == earlier
