"""What a share's branch holds, as far as its owner knows. Idle runs read this, so nothing heavy is imported here."""

from pathlib import Path

import msgspec
from msgspec import Struct, field

from session_sync.harness.format.history import Attachment, TurnBoundary
from session_sync.local.folders import Folders
from session_sync.share.authority import Share
from session_sync.share.wire.messages import Stream
from session_sync.system import cache, clock
from session_sync.system.files import changed_among

HEARTBEAT_MS = 3600 * 1000


class PublishedLog(Struct, frozen=True):
    """One log on the relay."""

    stream: Stream
    base: TurnBoundary
    stop: TurnBoundary
    redaction: str
    """Sums up which kinds of rows were sent, and which rows were left out as deleted."""
    named: frozenset[Attachment]
    """The attachments that the published rows name."""


class HoldReason(Struct, frozen=True):
    why: str
    finding: str = ""
    """The fingerprint of the secret, if that is the reason."""


class PublishedState(Struct):
    """This is a cache. If it is lost, everything is published again."""

    tip: bytes | None = None
    authority: str = ""
    """A fingerprint of the share as it was published."""
    publications: int = 0
    """Since the history was last cut."""
    is_full: bool = False
    """Somebody who asked to join was turned away at the limit."""
    files: dict[str, bytes] = field(default_factory=dict)
    viewer_states: dict[str, str] = field(default_factory=dict)
    """A fingerprint of each letter's content."""
    streams: dict[str, PublishedLog] = field(default_factory=dict)
    stamps: dict[str, str] = field(default_factory=dict)
    held: dict[str, HoldReason] = field(default_factory=dict)
    """Why a log is not published in full."""

    @classmethod
    def load(cls, folders: Folders, share_id: str) -> "PublishedState":
        return cache.load(owners_cache(folders, share_id) / "served", cls) or cls()

    def save(self, folders: Folders, share_id: str) -> None:
        cache.save(owners_cache(folders, share_id) / "served", self)

    def is_current(self, share: Share, tip: bytes | None) -> bool:
        if share.ended:
            return bool(share.takedown and tip)
        is_recent = clock.now_ms() - (share.serial or 0) < HEARTBEAT_MS
        is_unchanged = self.authority == fingerprint_of(share) and not changed_among(self.stamps)
        return tip == self.tip and is_recent and is_unchanged and not self.lacks_a_log

    @property
    def lacks_a_log(self) -> bool:
        return any(not held.finding for held in self.held.values())


def fingerprint_of(share: Share) -> str:
    return cache.fingerprint(msgspec.json.encode(share))


def owners_cache(folders: Folders, share_id: str) -> Path:
    return folders.share_cache / f"owner-{share_id}"
