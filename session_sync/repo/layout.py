"""Where things are in the repository."""

import hashlib
import re
from itertools import count

from msgspec import Struct

from session_sync.harness.format.names import escape

SELECTION = "sync.json"
SEAL = "session-sync.seal"
SEALED_DATA = "session-sync.data"
REPOSITORY = "extras/repository.json"
RECORDS = "extras/records"
PROJECTS = "extras/projects"
MACHINES = "extras/machines"
EXTRA_SESSIONS = "extras/sessions"

_GENERATED_ID = re.compile(r"session-[A-Za-z0-9-]+")
_KEY = re.compile(r"[A-Za-z0-9_-][A-Za-z0-9._-]{0,99}")


class LogPaths(Struct, frozen=True):
    """The place of one log: its first file, and the folder of the parts that follow it."""

    artifact: str
    parts: str


class SessionPaths(Struct, frozen=True):
    """The paths of one session, or of one machine's conflict copy of it."""

    id: str
    key: str
    copy: str = ""
    is_in_workspace: bool = False
    """Whether its artifact and its transfers lie in its workspace's folder, and not in its own."""

    @property
    def extras(self) -> str:
        return f"{EXTRA_SESSIONS}/{folder_name(self.id)}"

    @property
    def transfers(self) -> str:
        if self.is_in_workspace:
            return f"workspaces/{self.key}/{self.id}.records.json"
        return f"{self.extras}/records.json"

    @property
    def allowed(self) -> str:
        return f"{self.extras}/allowed.json"

    @property
    def withheld(self) -> str:
        return f"{self.extras}/withheld.json"

    @property
    def checkout_info(self) -> str:
        return f"{self.extras}/project.json"

    @property
    def attachments(self) -> str:
        return f"{self.extras}/attachments"

    @property
    def copies(self) -> str:
        return f"{self.extras}/conflicts"

    @property
    def folder(self) -> str:
        return f"{self.copies}/{self.copy}" if self.copy else self.extras

    @property
    def note(self) -> str:
        """Of a conflict copy: the file that says whose it is."""
        return f"{self.folder}/copy.json"

    def of_copy(self, copy: str) -> "SessionPaths":
        return SessionPaths(self.id, self.key, copy, self.is_in_workspace)

    def slot(self, log_id: str) -> LogPaths:
        if log_id != self.id:
            child = f"{self.folder}/children/{folder_name(log_id)}"
            return LogPaths(f"{child}/log.jsonl", f"{child}/parts")
        if self.copy:
            artifact = f"conflicts/{self.key}/{folder_name(self.id)}-{self.copy}.jsonl"
        elif self.is_in_workspace:
            artifact = f"workspaces/{self.key}/{self.id}.jsonl"
        else:
            artifact = f"{self.extras}/log.jsonl"
        return LogPaths(artifact, f"{self.folder}/parts")


def folder_name(session_id: str) -> str:
    if is_generated(session_id):
        return session_id
    # Git refuses `.git` and `git~1` as names, in any case.
    return re.sub(r"(?i)^(\.|g(?=it[a-z]*~))", lambda match: f"~{ord(match[0]):04X}", escape(session_id))


def is_generated(session_id: str) -> bool:
    """Tell whether the id has the form that the harness's web interface gives its sessions."""
    return bool(_GENERATED_ID.fullmatch(session_id))


def is_key(key: str) -> bool:
    return bool(_KEY.fullmatch(key))


def new_key(title: str, in_use: set[str]) -> str:
    base = f"ws-{hashlib.sha1(title.encode(errors='replace')).hexdigest()[:10]}"
    candidates = (f"{base}-{number}" if number > 1 else base for number in count(1))
    return next(key for key in candidates if key not in in_use)
