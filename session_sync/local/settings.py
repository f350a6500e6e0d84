"""What the user has set, in `settings.json` and the environment."""

import os
import socket
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import ConfigDict, Field, ValidationError

from session_sync.errors import Code, Problem, UsageProblem
from session_sync.local.environment import overrides
from session_sync.local.models import Document, Model, describe


class Cleanup(Model):
    enabled: bool = False
    period_hours: Annotated[float, Field(ge=1, allow_inf_nan=False)] = 24
    keep_commits: Annotated[int, Field(ge=1)] = 200


class Settings(Document):
    model_config = ConfigDict(str_strip_whitespace=True)
    code: ClassVar[Code] = Code.SETTINGS_UNREADABLE
    remedy: ClassVar[str] = "Correct the file, or delete it and run session-sync init again."
    indent: ClassVar[int | None] = 2

    enabled: bool = True
    remote: str = ""
    branch: str = "main"
    host: Annotated[str, Field(max_length=63)] = ""
    harness_home: str = ""
    sessions_root: str = ""
    public_remote: str = ""
    """A repository that gets sessions although anybody can read it."""
    token_command: str = ""
    on_problem: str = ""
    relay: str = ""
    relay_token_command: str = ""
    timeout: Annotated[float, Field(gt=0, le=86_400)] = 60
    extra_event_types: list[str] = []
    cleanup: Cleanup = Field(default_factory=Cleanup)
    workspaces: dict[str, str] = {}
    """Names, and the folder that `workspace add` gave each."""

    @property
    def commands(self) -> list[str]:
        return [self.token_command, self.relay_token_command, self.on_problem]

    def require_enabled(self) -> None:
        if not self.enabled:
            raise Problem(Code.DISABLED, "Syncing is switched off.", "Run: session-sync config set enabled true")

    def values(self) -> dict[str, Any]:
        """By the names that `config` uses."""
        values = self.model_dump(exclude={"version", "workspaces"})
        cleanup = values.pop("cleanup")
        return values | {f"cleanup.{name}": value for name, value in cleanup.items()}

    def with_value(self, name: str, text: str) -> "Settings":
        content = self.model_dump()
        section, _, key = name.rpartition(".")
        holder = content[section] if section else content
        holder[key] = text.replace(",", " ").split() if isinstance(holder[key], list) else text.strip()
        try:
            return Settings.model_validate(content)
        except ValidationError as error:
            raise UsageProblem(
                Code.BAD_SETTING, f"The value for {describe(error)}.", "See: session-sync config --help"
            ) from None

    def in_effect(self) -> "Settings":
        """With the environment's overrides, and with this machine's defaults filled in."""
        settings = self.model_copy(update=overrides())
        settings.host = settings.host or socket.gethostname().split(".")[0] or "localhost"
        settings.harness_home = os.path.abspath(Path(settings.harness_home or "~/.dsh").expanduser())
        return settings
