"""Saves and loads the status of the owner's shares, for `status`, `list` and the companion. It never connects."""

from contextlib import suppress

import msgspec
from msgspec import Struct

from session_sync.errors.exceptions import Diagnostic
from session_sync.local.folders import Folders
from session_sync.share.authority import Share, readable_shares
from session_sync.share.wire.messages import Admission
from session_sync.system.files import read_if_present, write_file


class JoinRequest(Struct, frozen=True):
    """A viewer who waits for the owner to admit them to a share."""

    share: str
    title: str
    fingerprint: str
    name: str


class ShareNotice(Diagnostic, frozen=True):
    """A warning about one share, on something that only the owner can put right."""

    share: str = ""
    """The share's id. It is empty in a notice that an earlier release saved."""

    @classmethod
    def about(cls, share_id: str, diagnostic: Diagnostic) -> "ShareNotice":
        return cls(diagnostic.code, diagnostic.message, diagnostic.remedy, share_id)


class ServeResult(Struct):
    """What one pass over the owner's shares did and found."""

    shares: int = 0
    """The number of live shares."""
    published: list[str] = []
    """The ids of the shares that were not up to date, and were served."""
    waiting: list[JoinRequest] = []
    failures: dict[str, Diagnostic] = {}
    """Maps the id of each share that could not be served to the error."""
    notices: list[ShareNotice] = []
    """The diagnostics about things that only the owner can put right."""
    with_prompts: list[str] = []
    """The ids of the shares that have prompts waiting or running."""
    relay_behind: list[str] = []
    """The shares whose relay has yet to hear of their end, or of a revocation."""


class ShareSummary(Struct, frozen=True):
    """One live share as the status shows it. `viewers` counts those who are admitted."""

    id: str
    session: str
    title: str
    viewers: int
    waiting: list[JoinRequest]
    forks: list[str]
    viewer_names: list[str] = []
    expires_at: int | None = None


class SharingStatus(Struct, frozen=True):
    """The owner's live shares, with the failures and the warnings (`notices`) of the last serve."""

    shares: list[ShareSummary] = []
    failures: dict[str, Diagnostic] = {}
    """Maps the id of each share that could not be served to the error, even for an ended share still on its relay."""
    notices: list[ShareNotice] = []
    relay_behind: list[str] = []

    def as_serve_result(self) -> ServeResult:
        """Return this saved status as a `ServeResult` in which nothing was published, to be reported like one."""
        # `waiting` has the undecided join requests. `relay_behind` lists the shares whose end, or a viewer's
        # revocation, has not been published yet.
        waiting = [join_request for share in self.shares for join_request in share.waiting]
        return ServeResult(
            len(self.shares),
            waiting=waiting,
            failures=self.failures,
            notices=self.notices,
            relay_behind=self.relay_behind,
        )


def load_sharing_status(folders: Folders) -> SharingStatus:
    """Return the owner's live shares, with the problems that the last serve saved. No relay is contacted.

    The problems are the `failures` to serve a share, and warnings (`notices`) that only the owner can act on.
    """
    saved = SharingStatus()
    # A damaged file counts as empty, because the next serve writes it again.
    with suppress(ValueError):
        saved = msgspec.json.decode(read_if_present(folders.sharing_file) or b"{}", type=SharingStatus)
    # Keep only the failures of shares that still exist.
    failures = {
        share_id: failure for share_id, failure in saved.failures.items() if (folders.shares / share_id).exists()
    }
    shares = list(readable_shares(folders.shares))
    with_unpublished_end_or_revocation = [share.id for share in shares if share.is_relay_behind]
    return SharingStatus(
        [_summary_of(share) for share in shares if not share.ended],
        failures,
        saved.notices,
        with_unpublished_end_or_revocation,
    )


def save_serve_result(folders: Folders, result: ServeResult, only: str | None) -> None:
    """Save the problems that a serve found, so that `status` can show them without contacting a relay.

    The problems are the `failures` to serve a share, and warnings (`notices`) that only the owner can act on.
    If just one share was served, `only` is its id, and the saved problems of the other shares stay as they are.
    """
    before = load_sharing_status(folders)
    other_failures = {}
    other_notices = []
    if only is not None:
        other_failures = {share_id: failure for share_id, failure in before.failures.items() if share_id != only}
        # A notice without an id may be about this share, so it is dropped. The next full serve finds it again.
        other_notices = [notice for notice in before.notices if notice.share not in (only, "")]
    status = SharingStatus(
        shares=before.shares,
        failures=other_failures | result.failures,
        notices=other_notices + result.notices,
        relay_behind=before.relay_behind,
    )
    data = msgspec.json.encode(status)
    # The file only informs `status`, so the serve succeeds even if the file cannot be written.
    with suppress(OSError):
        if data != read_if_present(folders.sharing_file):
            # The file is not flushed to disk, because the next serve writes it again.
            write_file(folders.sharing_file, data, durable=False)


def _summary_of(share: Share) -> ShareSummary:
    """Return what `status` shows of one live share, with the number of its admitted viewers."""
    names = [viewer.name for viewer in share.viewers.values() if viewer.admission == Admission.ADMITTED]
    return ShareSummary(
        share.id, share.session, share.title, len(names), join_requests_of(share), share.forks, names, share.expires_at
    )


def join_requests_of(share: Share) -> list[JoinRequest]:
    """List the viewers who wait to be admitted to the share."""
    waiting = {
        fingerprint: viewer for fingerprint, viewer in share.viewers.items() if viewer.admission == Admission.WAITING
    }
    return [JoinRequest(share.id, share.title, fingerprint, viewer.name) for fingerprint, viewer in waiting.items()]
