"""Reads and changes settings. A value is checked when it is set."""

import os
import re
from pathlib import Path
from typing import Any

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UsageError
from session_sync.git.address import check_branch_name, parse_address
from session_sync.local.folders import Folders
from session_sync.local.settings import Settings
from session_sync.security.credentials import credentials_in


def settings_in_effect(folders: Folders, name: str | None) -> dict[str, Any]:
    values = Settings.load(folders).in_effect().values()
    if values["remote"]:
        parse_address(values["remote"])  # Refuses, rather than prints, an address with a token in it.
    return values if name is None else {name: values[_known(name)]}


def change_setting(folders: Folders, name: str, value: str) -> Any:
    """Returns the value as it was saved."""
    if _known(name) == "remote" or (name in ("relay", "public_remote") and value.strip()):
        value = parse_address(value).text
    elif name == "branch" and value.strip():
        check_branch_name(value.strip())
    elif name in ("harness_home", "sessions_root") and value.strip():
        value = _existing_folder(name, value)
    settings = Settings.load(folders).with_value(name, value)
    _check_words(name, settings)
    settings.save(folders)
    return settings.values()[name]


def _check_words(name: str, settings: Settings) -> None:
    value = settings.values()[name]
    if isinstance(value, str) and not value.isprintable() and value not in settings.commands:
        raise UsageError(Code.BAD_SETTING, f"The value for {name} has an invisible character.", "Type it again.")
    if name == "extra_event_types" and not all(re.fullmatch(r"[A-Za-z0-9@][!-~]*", each) for each in value):
        raise UsageError(Code.BAD_SETTING, "That is no list of event types.", "Write them as goal/change,todo/write.")
    if (
        name.endswith("token_command")
        and " " not in value
        and (credentials_in(value) or re.fullmatch(r"[0-9a-f]{32,}", value))
    ):
        message = f"That is a token, and {name} takes a command that prints one."
        raise UsageError(Code.BAD_SETTING, message, "To save the token itself, run: session-sync login")
    if value and value in settings.commands and re.match(r"[^'\"]*[“”‘’｜－]", value):
        message = f"The value for {name} has curly quotes or wide punctuation, which a shell takes for letters."
        raise UsageError(Code.BAD_SETTING, message, "Type it with plain ones.")


def _existing_folder(name: str, text: str) -> str:
    """Taken at its word, a mistyped one would look like a home whose sessions have all been deleted."""
    folder = Path(os.path.abspath(Path(os.path.expanduser(text.strip()))))
    if not folder.is_dir():
        raise UsageError(Code.BAD_SETTING, f"There is no folder {folder}.", "Name the one that the harness uses.")
    if name == "sessions_root" and (folder / "sessions").is_dir():
        raise UsageError(Code.BAD_SETTING, f"{folder} is a home.", f"Its sessions are in {folder / 'sessions'}.")
    if name == "harness_home" and any(folder.glob("--*--")):
        raise UsageError(Code.BAD_SETTING, f"{folder} is a folder of sessions.", "Name the home that it lies in.")
    return str(folder)


def _known(name: str) -> str:
    names = Settings().values()
    if name not in names:
        raise UsageError(Code.UNKNOWN_SETTING, f'There is no setting "{name}".', f"There are: {', '.join(names)}.")
    return name
