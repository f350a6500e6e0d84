"""Loads, checks and saves the user's settings, which come from `settings.json` and the environment.

Pydantic checks the file once after each change. Importing it on every run would add half to a short sync.
"""

import json
import os
import re
import socket
import unicodedata
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast

import msgspec

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UsageError, UserError
from session_sync.i18n.catalogue import LANGUAGES
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import Message, tr
from session_sync.local.environment import overrides
from session_sync.local.folders import Folders
from session_sync.local.language import language_named
from session_sync.local.saved import SavedFile
from session_sync.system import cache
from session_sync.text.formatting import comma_separated, quoted

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

_STRICT = {"extra": "forbid", "str_strip_whitespace": True}
_FOLLOW_LOCALE = "auto"
_LANGUAGE_BY_NAME = {"english": "en", "chinese": "zh", "中文": "zh"}


@dataclass
class Cleanup:
    """The settings for automatically truncating the repository's git history."""

    __pydantic_config__ = _STRICT

    enabled: bool = False
    period_hours: float = field(default=24, metadata={"ge": 1, "allow_inf_nan": False})
    keep_commits: int = field(default=200, metadata={"ge": 1, "le": 10**9})


@dataclass
class Settings:
    """These are the user's settings, as `settings.json` holds them."""

    __pydantic_config__ = _STRICT

    version: Literal[1] = 1
    enabled: bool = True
    remote: str = ""
    branch: str = "main"
    host: str = field(default="", metadata={"max_length": 63})
    language: str = ""
    """The language of messages, "en" or "zh". If it is empty, the locale decides."""
    harness_home: str = ""
    harness_release: str = field(default="", metadata={"pattern": r"^(\d+\.\d+\.\d+[\w.+-]*)?$"})
    """The release to assume for a harness that has not reported its own."""
    sessions_root: str = ""
    public_remote: str = ""
    """The address of a repository that may get sessions although anybody can read it."""
    token_command: str = ""
    on_problem: str = ""
    relay: str = ""
    relay_token_command: str = ""
    timeout: float = field(default=60, metadata={"gt": 0, "le": 86_400})
    extra_event_types: list[str] = field(default_factory=list)
    cleanup: Cleanup = field(default_factory=Cleanup)
    workspaces: dict[str, str] = field(default_factory=dict)
    """A map from workspace names to the folders that `workspace add` gave them."""
    projects: dict[str, str] = field(default_factory=dict)
    """Maps a workspace key, or a workspace name that the user typed, to the folder chosen for that workspace."""

    @classmethod
    def load(cls, folders: Folders) -> "Settings":
        """Return the saved settings, or the defaults if there is no settings file."""
        return _settings_file(folders).load() or cls()

    def save(self, folders: Folders) -> None:
        _settings_file(folders).save(self)

    @property
    def commands(self) -> list[str]:
        """Return the settings that are shell commands. Those that are not set are empty strings."""
        return [self.token_command, self.relay_token_command, self.on_problem]

    def require_enabled(self) -> None:
        """Raise `UserError` if the user has switched syncing off."""
        if not self.enabled:
            remedy = tr("Run: {command}", command=own_command("config", "set", "enabled", "true"))
            raise UserError(Code.DISABLED, tr("Syncing is switched off."), remedy)

    def values(self) -> dict[str, Any]:
        """Map the name of each setting that the `config` command shows, such as `cleanup.enabled`, to its value.

        The file's format version is left out. So are `workspaces` and `projects`, which hold the folders that the user
        has chosen for workspaces.
        """
        values = {
            name: value for name, value in asdict(self).items() if name not in ("version", "workspaces", "projects")
        }
        cleanup = values.pop("cleanup")
        return values | {f"cleanup.{name}": value for name, value in cleanup.items()}

    def with_value(self, name: str, text: str) -> "Settings":
        """Return a copy with one setting parsed from the user's `text`. Raise `UsageError` if the value is invalid.

        Empty text resets a string setting to its default.
        """
        content = asdict(self)
        section_name, _, key = name.rpartition(".")
        section = content[section_name] if section_name else content
        if name == "language":
            typed = unicodedata.normalize("NFKC", text).strip().lower()
            section[key] = _LANGUAGE_BY_NAME.get(typed, typed)
        elif isinstance(section[key], str):
            section[key] = text.strip() or getattr(Settings(), key)
        else:
            # A Chinese keyboard types full-width digits, letters and punctuation, which would not parse as a number or
            # a boolean. They are converted to ASCII.
            text = unicodedata.normalize("NFKC", text).replace("。", ".").strip()
            if isinstance(section[key], list):
                # The items are whatever stands between brackets, spaces, commas, semicolons and quotes.
                section[key] = re.findall(r"[^][\s,;、\"'“”‘’]+", text)
            else:
                section[key] = text  # Validation converts the text to a number or a boolean.
        try:
            return _validate(content)
        except ValueError as error:
            message = tr("The setting was not changed: {cause}.", cause=error)
            remedy = tr("See: {command}", command=own_command("config", "--help"))
            raise UsageError(Code.BAD_SETTING, message, remedy) from None

    def in_effect(self) -> "Settings":
        """Return a copy with the environment's overrides applied, and this machine's defaults filled in."""
        settings = replace(self, **cast(dict[str, Any], overrides()))
        # `host` is this machine's host name. The default is the system's name for the computer, without its domain.
        settings.host = settings.host or socket.gethostname().split(".")[0] or "localhost"
        settings.harness_home = os.path.abspath(Path(os.path.expanduser(settings.harness_home or "~/.dsh")))
        return settings


def _settings_file(folders: Folders) -> SavedFile[Settings]:
    """Return `settings.json` as a `SavedFile` that caches the validated settings until the file's bytes change."""

    def parse(data: bytes) -> Settings:
        """Parse and validate the file's bytes. The result is cached, because importing the validator is slow."""
        cache_file = folders.cache / "settings"
        if cached := cache.load(cache_file, tuple[bytes, Settings]):
            cached_data, cached_settings = cached
            if cached_data == data:
                return cached_settings
        settings = _validate(_parse_json(data))
        cache.save(cache_file, (data, settings))
        return settings

    def serialize(settings: Settings) -> bytes:
        return msgspec.json.format(msgspec.json.encode(settings)) + b"\n"

    remedy = tr("Correct the file, or delete it and run: {command}", command=own_command("init"))
    return SavedFile(folders.settings_file, Settings, Code.SETTINGS_UNREADABLE, remedy, parse, serialize=serialize)


def _parse_json(data: bytes) -> object:
    """Parse JSON that the user may have edited, or raise a `ValueError` that says where the mistake is."""
    try:
        return json.loads(data)
    except json.JSONDecodeError as error:
        cause = tr("its JSON has a mistake at line {line}, column {column}", line=error.lineno, column=error.colno)
        raise ValueError(cause) from None


def _validate(content: object) -> Settings:
    """Build `Settings` from parsed JSON, or raise a `ValueError` that names the first invalid setting.

    The error leaves out the value, which could be a secret.
    """
    from pydantic import TypeAdapter, ValidationError

    try:
        settings = TypeAdapter(Settings).validate_python(content)
    except ValidationError as error:
        raise ValueError(_describe_invalid_setting(error.errors()[0])) from None
    settings.language = _normalized_language(settings.language)
    return settings


def _normalized_language(name: str) -> str:
    """Return our code for a language such as "zh-CN", or "" to follow the locale. Raise `ValueError` for others."""
    if name in ("", _FOLLOW_LOCALE):
        return ""
    if language := language_named(name):
        return language
    choices = comma_separated([*LANGUAGES, _FOLLOW_LOCALE])
    raise ValueError(tr("{setting} must be one of {choices}", setting="language", choices=choices))


def _describe_invalid_setting(error: "ErrorDetails") -> Message:
    """Return a clause that names the setting and says what its value must be.

    Pydantic's own message is not used, because it is always English.
    """
    setting = ".".join(map(str, error["loc"]))
    if not setting:
        return tr("its content is not a JSON object")
    if error["type"] == "unexpected_keyword_argument":
        return tr("there is no setting {setting}", setting=quoted(setting))
    return (
        _describe_wrong_type(setting, error)
        or _describe_broken_limit(setting, error)
        or tr("the value of {setting} is not valid", setting=setting)
    )


def _describe_wrong_type(setting: str, error: "ErrorDetails") -> Message | None:
    match error["type"]:
        case "bool_type" | "bool_parsing":
            return tr("{setting} must be true or false", setting=setting)
        case "int_type" | "int_parsing" | "int_from_float":
            return tr("{setting} must be a whole number", setting=setting)
        case "float_type" | "float_parsing" | "finite_number":
            return tr("{setting} must be a number", setting=setting)
        case "string_type":
            return tr("{setting} must be text in double quotes", setting=setting)
        case "list_type":
            return tr("{setting} must be a list", setting=setting)
        case "dict_type" | "dataclass_type":
            return tr("{setting} must be a JSON object", setting=setting)
    return None


def _describe_broken_limit(setting: str, error: "ErrorDetails") -> Message | None:
    limits = error.get("ctx", {})
    match error["type"]:
        case "greater_than":
            return tr("{setting} must be greater than {limit}", setting=setting, limit=int(limits["gt"]))
        case "greater_than_equal":
            return tr("{setting} must be at least {limit}", setting=setting, limit=int(limits["ge"]))
        case "less_than_equal":
            return tr("{setting} must be at most {limit}", setting=setting, limit=int(limits["le"]))
        case "string_too_long":
            return tr("{setting} must have at most {limit} characters", setting=setting, limit=limits["max_length"])
        case "literal_error":
            return tr("{setting} must be {expected}", setting=setting, expected=limits["expected"])
        case "string_pattern_mismatch" if setting == "harness_release":
            return tr("{setting} must be a release number, such as 0.1.5", setting=setting)
    return None
