"""Lets a sync see that its shares need nothing, at the cost of asking each relay."""

from contextlib import suppress

from msgspec import Struct, field

from session_sync import cache, clock
from session_sync.errors import Fault, Problem, Trouble
from session_sync.local.environment import overrides
from session_sync.local.folders import Folders
from session_sync.system.files import changed_among


class Knock(Struct, frozen=True):
    share: str
    title: str
    fingerprint: str
    name: str


class Pass(Struct):
    shares: int = 0
    published: list[str] = field(default_factory=list)
    waiting: list[Knock] = field(default_factory=list)
    failures: dict[str, Trouble] = field(default_factory=dict)
    notices: list[Trouble] = field(default_factory=list)
    """What only the owner can put right."""
    with_prompts: list[str] = field(default_factory=list)


class SharesAtRest(Struct):
    """How things stood after a pass that had nothing to do or to say."""

    environment: dict[str, str]
    timeout: float
    token_command: str
    stamps: dict[str, str]
    due: float = float("inf")
    """In milliseconds since the epoch: the next heartbeat or expiry."""
    tips: dict[str, dict[str, bytes | None]] = {}
    """By relay and branch."""
    shares: int = 0

    def save(self, folders: Folders) -> None:
        cache.remember(folders.share_cache / "rest", self)


def pass_at_rest(folders: Folders) -> Pass | None:
    rest = cache.recall(folders.share_cache / "rest", SharesAtRest)
    if not rest or rest.environment != overrides() or rest.due <= clock.now_ms() or changed_among(rest.stamps):
        return None
    for relay, expected in rest.tips.items():
        from session_sync.share.wire.connection import open_relay

        with suppress(Problem, Fault, OSError):
            with open_relay(
                folders,
                relay,
                "check",
                role="owner",
                timeout=rest.timeout,
                most_bytes=0,
                token_command=rest.token_command,
            ) as branch:
                tips = branch.tips()
            if all(tips.get(name) == tip for name, tip in expected.items()):
                continue
        (folders.share_cache / "rest").unlink(missing_ok=True)
        return None
    return Pass(rest.shares)
