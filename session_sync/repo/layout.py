"""Defines the paths of the files in the repository."""

import hashlib
import re
from itertools import count

from msgspec import Struct

from session_sync.harness.format.names import escape

SYNC_JSON = "sync.json"
SEAL = "session-sync.seal"
SEALED_DATA = "session-sync.data"
REPOSITORY = "extras/repository.json"
RECORDS = "extras/records"
PROJECTS = "extras/projects"
MACHINES = "extras/machines"
EXTRA_SESSIONS = "extras/sessions"
CHECKOUT_STATES = "extras/checkouts"
CHECKOUT_PACKS = "extras/packs"

_GENERATED_ID = re.compile(r"session-[A-Za-z0-9-]+")
_KEY = re.compile(r"[A-Za-z0-9_-][A-Za-z0-9._-]{0,99}")


class LogPaths(Struct, frozen=True):
    """These are the paths of one stored log: its artifact, and the folder of the parts that follow it."""

    artifact: str
    parts: str
    session: str
    """The id of the session that the log belongs to."""


class SessionPaths(Struct, frozen=True):
    """These are the repository paths of one session, or of one machine's conflict copy of it.

    `key` is the workspace key. The old plugin reads only `workspaces/<key>/`, so a session that it should see has its
    artifact there (`is_in_workspace`). Most other files are in the session's `extras` folder.
    """

    id: str
    key: str
    copy: str = ""
    """The name of the conflict copy, or empty for the session itself."""
    is_in_workspace: bool = False
    """Whether the artifact and the transfers are under `workspaces/`, and not in the `extras` folder."""

    @property
    def extras(self) -> str:
        """Return the repository folder that holds all of the session's files that the old plugin does not read."""
        return f"{EXTRA_SESSIONS}/{folder_name(self.id)}"

    @property
    def transfers(self) -> str:
        """Return the path of the file that notes which machines sent or received the session, and when."""
        if self.is_in_workspace:
            return f"workspaces/{self.key}/{self.id}.records.json"
        return f"{self.extras}/records.json"

    @property
    def allowed(self) -> str:
        """Return the path of the file that lists the findings that the user allows to be sent."""
        return f"{self.extras}/allowed.json"

    @property
    def withheld(self) -> str:
        """Return the path of the file that says that a machine has turns which it may not send."""
        return f"{self.extras}/withheld.json"

    @property
    def checkout_info(self) -> str:
        """Return the path of the file that describes the project's checkout on the last sender."""
        return f"{self.extras}/project.json"

    @property
    def splits(self) -> str:
        """Return the folder that has a file for each time that a side of the session became a session of its own."""
        return f"{self.extras}/splits"

    @property
    def attachments(self) -> str:
        return f"{self.extras}/attachments"

    @property
    def copies(self) -> str:
        """Return the folder that has a subfolder for each of the session's conflict copies."""
        return f"{self.extras}/conflicts"

    @property
    def folder(self) -> str:
        """Return the folder of the conflict copy if these are a copy's paths, or else the `extras` folder."""
        return f"{self.copies}/{self.copy}" if self.copy else self.extras

    @property
    def note(self) -> str:
        """Return the path of the file that says which machine a conflict copy came from."""
        return f"{self.folder}/copy.json"

    def of_copy(self, copy: str) -> "SessionPaths":
        """Return the paths of the conflict copy with this name, or of the session itself if the name is empty."""
        return SessionPaths(self.id, self.key, copy, self.is_in_workspace)

    def log_paths(self, log_id: str) -> LogPaths:
        """Return the paths of one stored log: the session's own if `log_id` is its id, or else a subagent's."""
        if log_id != self.id:
            child = f"{self.folder}/children/{folder_name(log_id)}"
            return LogPaths(f"{child}/log.jsonl", f"{child}/parts", self.id)
        if self.copy:
            artifact = f"conflicts/{self.key}/{folder_name(self.id)}-{self.copy}.jsonl"
        elif self.is_in_workspace:
            artifact = f"workspaces/{self.key}/{self.id}.jsonl"
        else:
            artifact = f"{self.extras}/log.jsonl"
        return LogPaths(artifact, f"{self.folder}/parts", self.id)


def folder_name(session_id: str) -> str:
    """Return the session id, escaped so that it is a valid folder name in git."""
    if is_generated_id(session_id):
        return session_id
    # Git refuses names such as `.git` and `git~1`, in upper or lower case. A leading dot, or the "g" of such a name,
    # is therefore escaped too, as "~" and its character code.
    return re.sub(r"(?i)^(\.|g(?=it[a-z]*~))", lambda match: f"~{ord(match[0]):04X}", escape(session_id))


def is_generated_id(session_id: str) -> bool:
    """Return whether the id has the form that the harness's web interface gives its sessions."""
    return bool(_GENERATED_ID.fullmatch(session_id))


def is_key(key: str) -> bool:
    """Return whether the text is a valid workspace key, and so is safe to use in a path."""
    return bool(_KEY.fullmatch(key))


def new_key(title: str, in_use: set[str]) -> str:
    """Return a new workspace key: a hash of the workspace's title, with a number added if the hash is `in_use`."""
    base = f"ws-{hashlib.sha1(title.encode(errors='replace')).hexdigest()[:10]}"
    candidates = (f"{base}-{number}" if number > 1 else base for number in count(1))
    return next(key for key in candidates if key not in in_use)
