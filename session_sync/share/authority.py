"""Who may do what with a share. It lives in one file on the owner's machine, and nowhere else.

The guard's decider reads it at every step, so nothing heavy is imported here.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct, field

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.local.saved import SavedFile
from session_sync.share.wire.messages import SOURCE, Admission, Outcome
from session_sync.system import clock
from session_sync.system.files import append_line, read_if_present, write_file
from session_sync.system.locks import locked

MODES = ("view", "write")
Takedown = Literal["", "complete", "history-kept"]
_OUTCOMES_KEPT = 50


class Fork(Struct, frozen=True):
    child: str
    turn: int


class Viewer(Struct):
    key: bytes
    name: str
    admission: Admission
    handled: int = 0
    forks: dict[str, Fork] = field(default_factory=dict)
    """By operation id, oldest first."""
    outcomes: list[Outcome] = field(default_factory=list)

    def note(self, outcome: Outcome) -> None:
        self.outcomes.append(outcome)
        older, newer = self.outcomes[:-_OUTCOMES_KEPT], self.outcomes[-_OUTCOMES_KEPT:]
        self.outcomes = [each for each in older if each.is_open] + newer

    def outcome(self, number: int) -> Outcome | None:
        return next((each for each in self.outcomes if each.number == number), None)


class Share(Struct, kw_only=True, forbid_unknown_fields=True):
    version: Literal[1]
    id: str
    session: str
    session_created_at: int
    relay: str
    secret: bytes
    title: str
    workspace: str
    """The folder that viewers' turns are confined to."""
    sessions_root: str = ""
    mode: str = ""
    allow_fork: bool
    allow_import: bool = False
    drive: bool
    web: bool
    open: bool
    expires_at: int | None
    max_turns: int
    max_steps: int
    max_seconds: int
    turns_used: int = 0
    stopped: bool = False
    allowed: list[str] = field(default_factory=list)
    viewers: dict[str, Viewer] = field(default_factory=dict)
    """By key fingerprint."""
    last_turn_at: int = 0
    """When the last shared turn ended. After a conflict, this tells which side is the shared one."""
    deleted: tuple[int, ...] = ()
    """The session's deleted rows. They stay out even if the log in which they were deleted is removed."""
    serial: int | None = 0
    """That of this machine's last publication. It is None before the first, and 0 if it was not recorded."""
    pending_serial: int = 0
    """That of a publication which may or may not have reached the relay."""
    has_unsent_revocation: bool = False
    takedown: Takedown = ""
    """How far the relay has been cleared, once the share has ended."""

    @property
    def is_relay_behind(self) -> bool:
        """Whether the relay has yet to hear of the share's end, or of a revocation."""
        return not self.takedown if self.ended else self.has_unsent_revocation

    @property
    def ended(self) -> Code | None:
        """As the code that viewers get."""
        if self.stopped:
            return Code.SHARE_STOPPED
        return Code.SHARE_EXPIRED if self.expires_at is not None and self.expires_at <= clock.now_ms() else None

    @property
    def forks(self) -> list[str]:
        return [fork.child for viewer in self.viewers.values() for fork in viewer.forks.values()]

    @property
    def gives_copies(self) -> bool:
        return self.allow_fork or self.allow_import

    def refusal(self, viewer: Viewer) -> Code | None:
        """Why this viewer gets nothing at this moment, if so."""
        by_admission = {Admission.ADMITTED: None, Admission.REVOKED: Code.ACCESS_REVOKED}
        return self.ended or by_admission.get(viewer.admission, Code.VIEWER_NOT_AUTHORIZED)

    def prompt_refusal(self, viewer: Viewer, target: str) -> Code | None:
        if refusal := self.refusal(viewer):
            return refusal
        if self.mode not in MODES:
            return Code.SHARE_NOT_WRITABLE
        if target == SOURCE:
            return None if self.drive else Code.SOURCE_WRITE_UNAVAILABLE
        return None if self.allow_fork else Code.FORK_NOT_PERMITTED


class AuditEntry(Struct, frozen=True, omit_defaults=True):
    time: str
    action: str
    viewer: str = ""
    name: str = ""
    detail: str = ""


class ShareFolder:
    """One share's folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.id = folder.name
        self.path = folder / "share.json"
        remedy = f"Until it is restored, everything is refused. Or delete its folder, and the relay's share/{self.id}."
        self._saved = SavedFile(self.path, Share, Code.AUTHORITY_UNREADABLE, remedy, spell=_indented)

    def load(self) -> Share:
        with suppress(OSError):
            if share := self._saved.load():
                return share
        raise UserError(self._saved.code, f"{self.path} cannot be read.", self._saved.remedy)

    def save(self, share: Share) -> None:
        self._saved.save(share)

    @contextmanager
    def editing(self) -> Iterator[Share]:
        """Never held across the network or a turn, so a revocation never has to wait for either."""
        with locked(self.folder / "share.lock", wait=120):
            share = self.load()
            yield share
            self._end_what_is_no_longer_allowed(share)
            self.save(share)

    def turn_lock(self) -> AbstractContextManager[None]:
        """Held by the run that carries out this share's prompts."""
        return locked(self.folder / "turn.lock")

    def was_shown(self, fingerprint: str) -> bool:
        """Whether the owner has been shown that fingerprint beside its name."""
        return (self.folder / "shown" / fingerprint).exists()

    def mark_shown(self, fingerprint: str) -> None:
        if not self.was_shown(fingerprint):
            write_file(self.folder / "shown" / fingerprint, b"", durable=False)

    def prompt_path(self, viewer: str, number: int) -> Path:
        return self.folder / "prompts" / f"{viewer}-{number}"

    def audit(self, action: str, detail: str = "", *, viewer: str = "", name: str = "") -> None:
        """Written before the change that it describes, so a crash can repeat a line but not lose one."""
        entry = AuditEntry(clock.now(), action, viewer, name, detail[:500])
        append_line(self.folder / "audit.jsonl", msgspec.json.encode(entry))

    def audit_trail(self) -> list[AuditEntry]:
        entries = []
        for line in (read_if_present(self.folder / "audit.jsonl") or b"").splitlines():
            with suppress(ValueError):
                entries.append(msgspec.json.decode(line, type=AuditEntry))
        return entries

    def close_prompt(self, share: Share, fingerprint: str, outcome: Outcome, code: Code) -> None:
        action = "prompt-answered" if code == Code.ANSWERED else "prompt-ended"
        self.audit(action, f"#{outcome.number} {code}", viewer=fingerprint, name=share.viewers[fingerprint].name)
        outcome.code = code
        self.prompt_path(fingerprint, outcome.number).unlink(missing_ok=True)

    def _end_what_is_no_longer_allowed(self, share: Share) -> None:
        """For good: admitting the viewer again does not bring a prompt back."""
        for fingerprint, viewer in share.viewers.items():
            for outcome in viewer.outcomes:
                if outcome.is_open and (code := share.prompt_refusal(viewer, outcome.target)):
                    self.close_prompt(share, fingerprint, outcome, code)


def share_folders(shares_folder: Path) -> list[ShareFolder]:
    return [ShareFolder(path.parent) for path in sorted(shares_folder.glob("*/share.json"))]


def readable_shares(shares_folder: Path) -> Iterator[Share]:
    """A share whose authority cannot be read serves nothing."""
    for file in share_folders(shares_folder):
        with suppress(UserError):
            yield file.load()


def live_shares(shares_folder: Path) -> list[Share]:
    return [share for share in readable_shares(shares_folder) if not share.ended]


def _indented(share: Share) -> bytes:
    return msgspec.json.format(msgspec.json.encode(share)) + b"\n"
