"""What the user has set, in `settings.json` and the environment.

Pydantic checks the file once after each change. Importing it on every run would add half to a short sync.
"""

import json
import os
import re
import socket
import unicodedata
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, cast

import msgspec

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UsageError, UserError
from session_sync.local.environment import overrides
from session_sync.local.folders import Folders
from session_sync.local.saved import SavedFile
from session_sync.system import cache

_STRICT = {"extra": "forbid", "str_strip_whitespace": True}


@dataclass
class Cleanup:
    __pydantic_config__ = _STRICT

    enabled: bool = False
    period_hours: float = field(default=24, metadata={"ge": 1, "allow_inf_nan": False})
    keep_commits: int = field(default=200, metadata={"ge": 1, "le": 10**9})


@dataclass
class Settings:
    __pydantic_config__ = _STRICT

    version: Literal[1] = 1
    enabled: bool = True
    remote: str = ""
    branch: str = "main"
    host: str = field(default="", metadata={"max_length": 63})
    harness_home: str = ""
    harness_release: str = field(default="", metadata={"pattern": r"^(\d+\.\d+\.\d+[\w.+-]*)?$"})
    """For a harness that has not told us its release."""
    sessions_root: str = ""
    public_remote: str = ""
    """A repository that gets sessions although anybody can read it."""
    token_command: str = ""
    on_problem: str = ""
    relay: str = ""
    relay_token_command: str = ""
    timeout: float = field(default=60, metadata={"gt": 0, "le": 86_400})
    extra_event_types: list[str] = field(default_factory=list)
    cleanup: Cleanup = field(default_factory=Cleanup)
    workspaces: dict[str, str] = field(default_factory=dict)
    """Names, and the folder that `workspace add` gave each."""
    projects: dict[str, str] = field(default_factory=dict)
    """The folders that were chosen for workspaces of the repository, by key or by a name that was spelled out."""

    @classmethod
    def load(cls, folders: Folders) -> "Settings":
        return _file(folders).load() or cls()

    def save(self, folders: Folders) -> None:
        _file(folders).save(self)

    @property
    def commands(self) -> list[str]:
        return [self.token_command, self.relay_token_command, self.on_problem]

    def require_enabled(self) -> None:
        if not self.enabled:
            raise UserError(Code.DISABLED, "Syncing is switched off.", "Run: session-sync config set enabled true")

    def values(self) -> dict[str, Any]:
        """By the names that `config` uses."""
        values = {
            name: value for name, value in asdict(self).items() if name not in ("version", "workspaces", "projects")
        }
        cleanup = values.pop("cleanup")
        return values | {f"cleanup.{name}": value for name, value in cleanup.items()}

    def with_value(self, name: str, text: str) -> "Settings":
        content = asdict(self)
        section, _, key = name.rpartition(".")
        holder = content[section] if section else content
        if isinstance(holder[key], str):
            holder[key] = text.strip() or getattr(Settings(), key)
        else:
            # A Chinese keyboard has digits, letters and punctuation of its own.
            text = unicodedata.normalize("NFKC", text).replace("。", ".").strip()
            holder[key] = re.findall(r"[^][\s,;、\"'“”‘’]+", text) if isinstance(holder[key], list) else text
        try:
            return _checked(content)
        except ValueError as error:
            raise UsageError(Code.BAD_SETTING, f"The value for {error}.", "See: session-sync config --help") from None

    def in_effect(self) -> "Settings":
        """With the environment's overrides, and with this machine's defaults filled in."""
        settings = replace(self, **cast(dict[str, Any], overrides()))
        settings.host = settings.host or socket.gethostname().split(".")[0] or "localhost"
        settings.harness_home = os.path.abspath(Path(os.path.expanduser(settings.harness_home or "~/.dsh")))
        return settings


def _file(folders: Folders) -> SavedFile[Settings]:
    def parse(data: bytes) -> Settings:
        known = cache.load(folders.cache / "settings", tuple[bytes, Settings])
        if not known or known[0] != data:
            cache.save(folders.cache / "settings", known := (data, _checked(json.loads(data))))
        return known[1]

    def spell(settings: Settings) -> bytes:
        return msgspec.json.format(msgspec.json.encode(settings)) + b"\n"

    remedy = "Correct the file, or delete it and run session-sync init again."
    return SavedFile(folders.settings_file, Settings, Code.SETTINGS_UNREADABLE, remedy, parse, spell=spell)


def _checked(content: object) -> Settings:
    """Names the first fault without its value, which could be a secret."""
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter(Settings).validate_python(content)
    except ValidationError as error:
        first = error.errors()[0]
    fault = "is not a known name" if first["type"] == "unexpected_keyword_argument" else f"is wrong ({first['msg']})"
    raise ValueError(f"{'.'.join(map(str, first['loc'])) or 'its content'} {fault}")
