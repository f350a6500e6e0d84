"""How the owner's shares stood after the last serve, for `status`, `list` and the companion. Never connects."""

from contextlib import suppress

import msgspec
from msgspec import Struct

from session_sync.errors.exceptions import Trouble
from session_sync.local.folders import Folders
from session_sync.share.authority import Share, readable_shares
from session_sync.share.wire.messages import Admission
from session_sync.system.files import read_if_present, write_file


class Knock(Struct, frozen=True):
    share: str
    title: str
    fingerprint: str
    name: str


class Pass(Struct):
    shares: int = 0
    published: list[str] = []
    waiting: list[Knock] = []
    failures: dict[str, Trouble] = {}
    notices: list[Trouble] = []
    """What only the owner can put right."""
    with_prompts: list[str] = []
    relay_behind: list[str] = []
    """The shares whose relay has yet to hear of their end, or of a revocation."""


class Offered(Struct, frozen=True):
    id: str
    session: str
    title: str
    viewers: int
    waiting: list[Knock]
    forks: list[str]


class Sharing(Struct, frozen=True):
    shares: list[Offered] = []
    failures: dict[str, Trouble] = {}
    """By share, also of one that has ended and is still on its relay."""
    notices: list[Trouble] = []
    relay_behind: list[str] = []

    def as_pass(self) -> Pass:
        waiting = [knock for each in self.shares for knock in each.waiting]
        return Pass(
            len(self.shares),
            waiting=waiting,
            failures=self.failures,
            notices=self.notices,
            relay_behind=self.relay_behind,
        )


def sharing_now(folders: Folders) -> Sharing:
    saved = Sharing()
    with suppress(ValueError):
        saved = msgspec.json.decode(read_if_present(folders.sharing_file) or b"{}", type=Sharing)
    failures = {key: each for key, each in saved.failures.items() if (folders.shares / key).exists()}
    shares = list(readable_shares(folders.shares))
    behind = [share.id for share in shares if share.is_relay_behind]
    return Sharing([_offered(share) for share in shares if not share.ended], failures, saved.notices, behind)


def note_pass(folders: Folders, done: Pass, only: str | None) -> None:
    """A pass over one share says nothing of the others."""
    before = sharing_now(folders)
    kept = {key: each for key, each in before.failures.items() if only not in (None, key)}
    notices = [each for each in before.notices if only and only[:8] not in each.message and each not in done.notices]
    data = msgspec.json.encode(
        Sharing(before.shares, kept | done.failures, notices + done.notices, before.relay_behind)
    )
    with suppress(OSError):
        if data != read_if_present(folders.sharing_file):
            write_file(folders.sharing_file, data, durable=False)


def _offered(share: Share) -> Offered:
    admitted = sum(each.admission == Admission.ADMITTED for each in share.viewers.values())
    return Offered(share.id, share.session, share.title, admitted, knocks_at(share), share.forks)


def knocks_at(share: Share) -> list[Knock]:
    waiting = {key: each for key, each in share.viewers.items() if each.admission == Admission.WAITING}
    return [Knock(share.id, share.title, key, each.name) for key, each in waiting.items()]
