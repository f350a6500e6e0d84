"""Holds a share's authority: who may do what. It is kept in one file on the owner's machine, and nowhere else.

The guard's decider reads that file at every step of a viewer's turn, so nothing heavy is imported here.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct, field

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.i18n.messages import Text, sentences, tr, with_facts_changed
from session_sync.local.saved import SavedFile
from session_sync.share.wire.messages import SOURCE, Admission, Outcome
from session_sync.system import clock
from session_sync.system.files import append_line, read_if_present, write_file
from session_sync.system.locks import locked

MODES = ("view", "write")
Takedown = Literal["", "complete", "history-kept"]
"""How far an ended share has been cleared from the relay: not yet, wholly, or all but its git history."""
_OUTCOMES_KEPT = 50
_LONGEST_AUDIT_FACT = 500


class Fork(Struct, frozen=True):
    """A fork that a viewer has made of the shared session."""

    child: str
    """The fork's session id."""
    turn: int
    """The turn of the shared session that the fork starts after."""


class Viewer(Struct):
    """The owner's entry for one person who has asked to join a share."""

    key: bytes
    """The viewer's public key."""
    name: str
    admission: Admission
    handled: int = 0
    """The highest number among this viewer's requests that the owner has taken."""
    forks: dict[str, Fork] = field(default_factory=dict)
    """Maps the operation id of each fork request to the fork that the request made, oldest first."""
    outcomes: list[Outcome] = field(default_factory=list)

    def add_outcome(self, outcome: Outcome) -> None:
        """Record what became of a request, and drop the oldest outcomes so that the list stays short.

        The outcome of a prompt that is still waiting or running (`is_open`) is never dropped.
        """
        self.outcomes.append(outcome)
        older, newer = self.outcomes[:-_OUTCOMES_KEPT], self.outcomes[-_OUTCOMES_KEPT:]
        self.outcomes = [old for old in older if old.is_open] + newer

    def outcome(self, number: int) -> Outcome | None:
        """Return the outcome of the request with this number, or None if none is kept."""
        return next((outcome for outcome in self.outcomes if outcome.number == number), None)


class Share(Struct, kw_only=True, forbid_unknown_fields=True):
    """A live share as its owner stores it: its terms, its viewers, and how far it has been published."""

    version: Literal[1]
    id: str
    session: str
    session_created_at: int
    relay: str
    secret: bytes
    """The secret in the link, without which nobody can ask to join."""
    title: str
    workspace: str
    """The folder that viewers' turns are confined to."""
    sessions_root: str = ""
    """The folder in which the harness kept its sessions when the share was made."""
    mode: str = ""
    """One of `MODES`, which says whether prompts may change files. With any other value, no prompt runs."""
    allow_fork: bool
    allow_import: bool = False
    drive: bool
    """Whether viewers may prompt the shared session itself, and not only their forks."""
    web: bool
    open: bool
    """Whether everybody who has the link is admitted without the owner's approval."""
    expires_at: int | None
    max_turns: int
    max_steps: int
    max_seconds: int
    turns_used: int = 0
    stopped: bool = False
    allowed: list[str] = field(default_factory=list)
    """The fingerprints of the findings that the owner has let through the secret check."""
    viewers: dict[str, Viewer] = field(default_factory=dict)
    """Maps the fingerprint of everybody who has asked to join to their entry."""
    last_turn_at: int = 0
    """When the last shared turn ended. After a conflict, this tells which side is the shared one."""
    deleted: tuple[int, ...] = ()
    """The seqs of the session's deleted rows. They stay withheld even if the log that deleted them is removed."""
    serial: int | None = 0
    """The serial of this machine's last publication. It is None before the first, and 0 if it was not recorded."""
    pending_serial: int = 0
    """The serial of a publication that may or may not have reached the relay, or 0 if there is none."""
    has_unsent_revocation: bool = False
    takedown: Takedown = ""
    """How far the relay has been cleared, once the share has ended."""

    @property
    def is_relay_behind(self) -> bool:
        """Whether the share's end, or a viewer's revocation, has not been published to the relay yet."""
        if self.ended:
            is_cleared_from_relay = bool(self.takedown)
            return not is_cleared_from_relay
        return self.has_unsent_revocation

    @property
    def ended(self) -> Code | None:
        """The code that tells viewers why the share has ended, or None while it is live."""
        if self.stopped:
            return Code.SHARE_STOPPED
        if self.expires_at is not None and self.expires_at <= clock.now_ms():
            return Code.SHARE_EXPIRED
        return None

    @property
    def forks(self) -> list[str]:
        """The session ids of all viewers' forks."""
        # A fork's `child` is the fork's own session id.
        return [fork.child for viewer in self.viewers.values() for fork in viewer.forks.values()]

    @property
    def gives_copies(self) -> bool:
        """Whether viewers may import a copy of the session. Permission to fork includes permission to import."""
        return self.allow_fork or self.allow_import

    def refusal(self, viewer: Viewer) -> Code | None:
        """Return why the viewer may neither read nor ask anything now, or None if they have access."""
        if end_code := self.ended:
            return end_code
        if viewer.admission == Admission.ADMITTED:
            return None
        return Code.ACCESS_REVOKED if viewer.admission == Admission.REVOKED else Code.VIEWER_NOT_AUTHORIZED

    def prompt_refusal(self, viewer: Viewer, target: str) -> Code | None:
        """Return why the viewer may not send a prompt to `target`, or None if they may.

        The target `SOURCE` is the shared session itself, which takes prompts only if the term `drive` is on. Any other
        target is a fork.
        """
        if refusal := self.refusal(viewer):
            return refusal
        # `mode` says whether prompts may change files. If the mode is missing or unknown, no prompt runs at all.
        if self.mode not in MODES:
            return Code.SHARE_NOT_WRITABLE
        if target == SOURCE:
            return None if self.drive else Code.SOURCE_WRITE_UNAVAILABLE
        return None if self.allow_fork else Code.FORK_NOT_PERMITTED


class AuditEntry(Struct, frozen=True, omit_defaults=True):
    """One line of a share's audit trail. `viewer` is a key fingerprint, and `name` is that viewer's name."""

    time: str
    action: str
    viewer: str = ""
    name: str = ""
    detail: Text = ""


class ShareFolder:
    """The folder on the owner's machine that holds one share's authority, locks, prompts and audit trail."""

    def __init__(self, folder: Path) -> None:
        """Name the share's files, without reading them. The folder's name is the share's id.

        If the authority file cannot be read, all requests of viewers are refused, and the owner is shown `remedy`.
        """
        self.folder = folder
        self.id = folder.name
        self.path = folder / "share.json"
        remedy = sentences(
            tr("Until the file is restored, everything is refused."),
            tr(
                "To give the share up, delete the file's folder, and the branch {branch} on the relay.",
                branch=f"share/{self.id}",
            ),
        )
        self._saved = SavedFile(self.path, Share, Code.AUTHORITY_UNREADABLE, remedy, serialize=_indented_json)

    def load(self) -> Share:
        """Read the share's authority. Raise `UserError` if its file is missing or cannot be read."""
        with suppress(OSError):
            if share := self._saved.load():
                return share
        raise UserError(self._saved.code, tr("{file} cannot be read.", file=self.path), self._saved.remedy)

    def save(self, share: Share) -> None:
        self._saved.save(share)

    @contextmanager
    def editing(self) -> Iterator[Share]:
        """Lock and load the share, yield it for changes, and save it unless the block raises.

        Waiting or running prompts that the share no longer allows are ended before the share is saved. Revoking a
        viewer needs this lock too, and must take effect at once. So never hold the lock during network access or during
        a turn.
        """
        with locked(self.folder / "share.lock", wait=120):
            share = self.load()
            yield share
            self._close_disallowed_prompts(share)
            self.save(share)

    def turn_lock(self) -> AbstractContextManager[None]:
        """Return the lock that a process holds while it runs this share's prompts, so that one turn runs at a time."""
        return locked(self.folder / "turn.lock")

    def was_shown(self, fingerprint: str) -> bool:
        """Tell whether the owner has been shown this viewer's fingerprint beside their name.

        Anybody can claim a name. Until the owner has seen the fingerprint, a script therefore needs `--yes` to approve
        the viewer by name.
        """
        return (self.folder / "shown" / fingerprint).exists()

    def mark_shown(self, fingerprint: str) -> None:
        """Record that the owner has been shown this viewer's fingerprint beside their name."""
        if not self.was_shown(fingerprint):
            # An empty file is the note. It is not flushed to disk, because losing it only means confirming again.
            write_file(self.folder / "shown" / fingerprint, b"", durable=False)

    def prompt_path(self, viewer: str, number: int) -> Path:
        """Return the file that stores a prompt until it has run, given its viewer's fingerprint and request number."""
        return self.folder / "prompts" / f"{viewer}-{number}"

    def audit(self, action: str, detail: Text = "", *, viewer: str = "", name: str = "") -> None:
        """Append an entry to the audit trail, which tells the owner who did what in the share.

        Call this before making the change that the entry describes. A crash between the two can then repeat an entry,
        but cannot leave a change unrecorded. `viewer` is a fingerprint, and `name` is that viewer's name.
        """
        entry = AuditEntry(
            clock.now(), action, viewer, name, with_facts_changed(detail, lambda fact: fact[:_LONGEST_AUDIT_FACT])
        )
        append_line(self.folder / "audit.jsonl", msgspec.json.encode(entry))

    def audit_trail(self) -> list[AuditEntry]:
        """Return the entries of the audit trail, oldest first. Damaged lines are skipped."""
        entries = []
        for line in (read_if_present(self.folder / "audit.jsonl") or b"").splitlines():
            with suppress(ValueError):
                entries.append(msgspec.json.decode(line, type=AuditEntry))
        return entries

    def close_prompt(self, share: Share, fingerprint: str, outcome: Outcome, code: Code) -> None:
        """End a prompt: set the final `code` in its outcome, add an audit entry, and delete the prompt's file.

        `outcome` is the prompt's entry in `share`, and `fingerprint` names its viewer. The caller saves the share.
        """
        action = "prompt-answered" if code == Code.ANSWERED else "prompt-ended"
        self.audit(action, f"#{outcome.number} {code}", viewer=fingerprint, name=share.viewers[fingerprint].name)
        outcome.code = code
        self.prompt_path(fingerprint, outcome.number).unlink(missing_ok=True)

    def _close_disallowed_prompts(self, share: Share) -> None:
        """End each waiting or running prompt that the share no longer allows, for example after a revocation.

        Such a prompt does not run later, even if its viewer is admitted again.
        """
        for fingerprint, viewer in share.viewers.items():
            for outcome in viewer.outcomes:
                if outcome.is_open and (code := share.prompt_refusal(viewer, outcome.target)):
                    self.close_prompt(share, fingerprint, outcome, code)


def share_folders(shares_folder: Path) -> list[ShareFolder]:
    """List the folders of all shares that this machine owns, ended ones included."""
    return [ShareFolder(path.parent) for path in sorted(shares_folder.glob("*/share.json"))]


def readable_shares(shares_folder: Path) -> Iterator[Share]:
    """Yield each share whose authority can be read. An unreadable share is never served, so it is skipped."""
    for share_folder in share_folders(shares_folder):
        with suppress(UserError):
            yield share_folder.load()


def live_shares(shares_folder: Path) -> list[Share]:
    """List the readable shares that have neither been stopped nor expired."""
    return [share for share in readable_shares(shares_folder) if not share.ended]


def _indented_json(share: Share) -> bytes:
    return msgspec.json.format(msgspec.json.encode(share)) + b"\n"
