"""How the owner's shares stood after the last serve, for `status`, `list` and the companion. Never connects."""

from contextlib import suppress

import msgspec
from msgspec import Struct

from session_sync.errors.exceptions import Diagnostic
from session_sync.local.folders import Folders
from session_sync.share.authority import Share, readable_shares
from session_sync.share.wire.messages import Admission
from session_sync.system.files import read_if_present, write_file


class JoinRequest(Struct, frozen=True):
    share: str
    title: str
    fingerprint: str
    name: str


class ServeResult(Struct):
    shares: int = 0
    published: list[str] = []
    waiting: list[JoinRequest] = []
    failures: dict[str, Diagnostic] = {}
    notices: list[Diagnostic] = []
    """What only the owner can put right."""
    with_prompts: list[str] = []
    relay_behind: list[str] = []
    """The shares whose relay has yet to hear of their end, or of a revocation."""


class ShareSummary(Struct, frozen=True):
    id: str
    session: str
    title: str
    viewers: int
    waiting: list[JoinRequest]
    forks: list[str]


class SharingStatus(Struct, frozen=True):
    shares: list[ShareSummary] = []
    failures: dict[str, Diagnostic] = {}
    """By share, also of one that has ended and is still on its relay."""
    notices: list[Diagnostic] = []
    relay_behind: list[str] = []

    def as_serve_result(self) -> ServeResult:
        waiting = [join_request for each in self.shares for join_request in each.waiting]
        return ServeResult(
            len(self.shares),
            waiting=waiting,
            failures=self.failures,
            notices=self.notices,
            relay_behind=self.relay_behind,
        )


def load_sharing_status(folders: Folders) -> SharingStatus:
    saved = SharingStatus()
    with suppress(ValueError):
        saved = msgspec.json.decode(read_if_present(folders.sharing_file) or b"{}", type=SharingStatus)
    failures = {key: each for key, each in saved.failures.items() if (folders.shares / key).exists()}
    shares = list(readable_shares(folders.shares))
    behind = [share.id for share in shares if share.is_relay_behind]
    return SharingStatus([_offered(share) for share in shares if not share.ended], failures, saved.notices, behind)


def save_serve_result(folders: Folders, done: ServeResult, only: str | None) -> None:
    """A pass over one share says nothing of the others."""
    before = load_sharing_status(folders)
    kept = {key: each for key, each in before.failures.items() if only not in (None, key)}
    notices = [each for each in before.notices if only and only[:8] not in each.message and each not in done.notices]
    data = msgspec.json.encode(
        SharingStatus(before.shares, kept | done.failures, notices + done.notices, before.relay_behind)
    )
    with suppress(OSError):
        if data != read_if_present(folders.sharing_file):
            write_file(folders.sharing_file, data, durable=False)


def _offered(share: Share) -> ShareSummary:
    admitted = sum(each.admission == Admission.ADMITTED for each in share.viewers.values())
    return ShareSummary(share.id, share.session, share.title, admitted, join_requests_of(share), share.forks)


def join_requests_of(share: Share) -> list[JoinRequest]:
    waiting = {key: each for key, each in share.viewers.items() if each.admission == Admission.WAITING}
    return [JoinRequest(share.id, share.title, key, each.name) for key, each in waiting.items()]
