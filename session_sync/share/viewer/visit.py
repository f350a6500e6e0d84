"""The viewer's side: one visit to the relay reads the owner's letter and leaves any requests."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from session_sync import clock
from session_sync.errors import Busy, Code, Malformed, Problem
from session_sync.git.branch import Branch, retrying_races
from session_sync.git.faults import Stale
from session_sync.git.tree import Tree
from session_sync.harness.format.history import Attachment
from session_sync.harness.format.rows import Rows, batches, window
from session_sync.local.folders import Folders
from session_sync.local.settings import Settings
from session_sync.machine.lookup import folded
from session_sync.sealing import Rejected
from session_sync.share.viewer.joined import Joined, joined_file, joined_links
from session_sync.share.wire.connection import open_relay, relay_errors
from session_sync.share.wire.crypto import Identity
from session_sync.share.wire.link import Link, is_link, parse_link
from session_sync.share.wire.messages import (
    MAX_MAILBOX_BYTES,
    MAX_REQUESTS,
    Admission,
    Letter,
    Mailbox,
    Request,
    Stream,
)
from session_sync.share.wire.refusals import Refusal
from session_sync.share.wire.relay import DOOR, STOPPED, Envelopes, unwrap
from session_sync.system.locks import alone
from session_sync.threads import in_parallel

# The owner's runs renew the door at least hourly.
_OFFLINE_AFTER_MS = 3 * 3600 * 1000
_MOST_BYTES = 4 << 30
_STATES = {
    Admission.WAITING: Code.REQUEST_WAITING,
    Admission.REFUSED: Code.REQUEST_REFUSED,
    Admission.REVOKED: Code.ACCESS_REVOKED,
}


class Visit:
    def __init__(self, folders: Folders, link: Link, branch: Branch) -> None:
        self.link = link
        self._file = joined_file(folders, link.id)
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

    def admitted(self) -> Letter:
        letter = self.joined.letter
        if not letter or letter.admission != Admission.ADMITTED:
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

    def rows(self, stream: Stream, *, from_turn: int = 0) -> Iterator[Rows]:
        """A fork's begin with the shared session's. With `from_turn`, some earlier turns may come too."""
        source = self.admitted().source
        if stream.base and source and from_turn < stream.base_turns:
            start = _start_of(source, from_turn)
            yield from window(self._own_rows(source, start), start, start, stream.base)
        yield from self._own_rows(stream, _start_of(stream, from_turn))

    def attachment(self, attachment: Attachment) -> bytes | None:
        letter = self.admitted()
        for stream in filter(None, [letter.source, *letter.forks.values()]):
            if parcel := stream.attachments.get(attachment.sha256):
                return unwrap(self._tree, parcel)
        return None

    def _own_rows(self, stream: Stream, start: int) -> Iterator[Rows]:
        parcels = [chunk.parcel for chunk in stream.chunks if chunk.first_seq >= start]
        for data in in_parallel(lambda parcel: unwrap(self._tree, parcel), parcels):
            yield from batches(BytesIO(data).read)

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
        if self.joined.name and self.joined.door:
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


def find_link(folders: Folders, text: str) -> Link:
    if is_link(text):
        return parse_link(text)
    if not (known := joined_links(folders)):
        raise Refusal(Code.NOT_REQUESTED)
    matches = [link for link, _ in known if len(text) >= 4 and link.id.startswith(text)] or _titled(known, text)
    if not matches:
        # A title comes with admission, which may have happened since the last visit.
        for link in [link for link, title in known if not title]:
            with suppress(Problem), visiting(folders, link) as visit:
                visit.refresh()
        known = joined_links(folders)
        matches = _titled(known, text) or [link for link, title in known if not title]
    if len(matches) != 1:
        choices = ", ".join(f'{link.id[:8]} "{title}"' if title else link.id[:8] for link, title in known)
        code = Code.AMBIGUOUS_SHARE if matches else Code.UNKNOWN_SHARE
        raise Problem(code, f'"{text}" does not name one of the shares that you joined.', f"Use one of: {choices}")
    return matches[0]


def _titled(known: list[tuple[Link, str]], text: str) -> list[Link]:
    return [link for link, title in known if folded(text) and folded(text) in folded(title)]


def _is_retry(request: Request, earlier: Request) -> bool:
    return request.kind == "ask" and replace(request, number=earlier.number, turn=earlier.turn) == earlier


def _start_of(stream: Stream, turn: int) -> int:
    """The first row of the last chunk that begins before the turn after `turn` does."""
    return max((chunk.first_seq for chunk in stream.chunks if chunk.turns_before < turn), default=stream.base)
