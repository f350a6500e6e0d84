"""Caches what the owner last published on a share's branch. Idle runs read it, so nothing heavy is imported here."""

from pathlib import Path

import msgspec
from msgspec import Struct, field

from session_sync.harness.format.history import Attachment, TurnBoundary
from session_sync.i18n.messages import Text
from session_sync.local.folders import Folders
from session_sync.share.authority import Share
from session_sync.share.wire.messages import Stream
from session_sync.system import cache, clock
from session_sync.system.files import changed_paths

HEARTBEAT_MS = 3600 * 1000
"""The age at which a share is published again even if unchanged, so that viewers see that its owner is online."""


class PublishedLog(Struct, frozen=True):
    """One log as it is published on the relay: its rows from the turn boundary `base` up to `stop`."""

    stream: Stream
    base: TurnBoundary
    stop: TurnBoundary
    redaction_fingerprint: str
    """A hash of which kinds of rows were sent, and which rows were left out as deleted."""
    named_attachments: frozenset[Attachment]
    """The attachments that the published rows name."""


class HoldReason(Struct, frozen=True):
    """The reason why a log is not published in full."""

    why: Text
    secret_fingerprint: str = ""
    """The fingerprint of the secret, if that is the reason."""


class PublishedState(Struct):
    """What a share's branch held after the last publication. If this cache is lost, all is published again."""

    tip: bytes | None = None
    authority_fingerprint: str = ""
    """A hash of the share's authority as it was published."""
    publications: int = 0
    """The number of publications since the branch's git history was last truncated."""
    turned_away_a_viewer: bool = False
    """Whether somebody who asked to join was turned away at the limit."""
    files: dict[str, bytes] = field(default_factory=dict)
    """Maps the path of each file on the branch to its git blob id."""
    viewer_state_fingerprints: dict[str, str] = field(default_factory=dict)
    """Maps the path of each viewer state to a hash of its content."""
    streams: dict[str, PublishedLog] = field(default_factory=dict)
    stamps: dict[str, str] = field(default_factory=dict)
    """Maps the path of each log that the publication depends on to its file stamp."""
    hold_reasons: dict[str, HoldReason] = field(default_factory=dict)
    """Maps the id of each log that is not published in full to the reason."""

    @classmethod
    def load(cls, folders: Folders, share_id: str) -> "PublishedState":
        """Load the share's cache, or return an empty state if it is missing or unreadable."""
        return cache.load(owners_cache(folders, share_id) / "served", cls) or cls()

    def save(self, folders: Folders, share_id: str) -> None:
        cache.save(owners_cache(folders, share_id) / "served", self)

    def is_current(self, share: Share, tip: bytes | None) -> bool:
        """Tell whether nothing needs to be published, given the `tip` that the share's branch has on the relay now."""
        if share.ended:
            # An ended share is current if its content has been cleared (`takedown`) and its branch still exists.
            return bool(share.takedown and tip)
        # Even an unchanged share is published again now and then, so that viewers see that the owner is online.
        # The serial is the time of the last publication, or None before the first.
        last_published_at = share.serial or 0
        is_recent = clock.now_ms() - last_published_at < HEARTBEAT_MS
        # Compare a hash of the authority, and the file stamps of the logs, with those of the last publication.
        is_unchanged = self.authority_fingerprint == fingerprint_of(share) and not changed_paths(self.stamps)
        # A different tip means that somebody else has pushed. An unreadable log may have become readable since.
        return tip == self.tip and is_recent and is_unchanged and not self.has_unreadable_log

    @property
    def has_unreadable_log(self) -> bool:
        """Whether some log was left out because it could not be read, and not because of a secret."""
        # `hold_reasons` has an entry for each log that was not published in full. The entry has the hash of a secret
        # (`secret_fingerprint`) only if a secret was the cause.
        return any(not reason.secret_fingerprint for reason in self.hold_reasons.values())


def fingerprint_of(share: Share) -> str:
    """Return a digest of the share's whole authority, which changes whenever any field does."""
    return cache.fingerprint(msgspec.json.encode(share))


def owners_cache(folders: Folders, share_id: str) -> Path:
    """Return the folder in which the owner's machine caches this share's branch and published state."""
    return folders.share_cache / f"owner-{share_id}"
