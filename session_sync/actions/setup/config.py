"""Reads and changes settings. A value is checked when it is set."""

import os
import re
from pathlib import Path
from typing import Any

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UsageError
from session_sync.git.address import check_branch_name, parse_address
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import tr
from session_sync.local.folders import Folders
from session_sync.local.settings import Settings
from session_sync.security.credentials import credentials_in
from session_sync.text.formatting import comma_separated, quoted


def settings_in_effect(folders: Folders, name: str | None) -> dict[str, Any]:
    """Map the name of every setting, or only of `name`, to its value after environment variables are applied."""
    values = Settings.load(folders).in_effect().values()
    if values["remote"]:
        parse_address(values["remote"])  # This raises for an address with a token in it, which must not be printed.
    return values if name is None else {name: values[_require_known_name(name)]}


def change_setting(folders: Folders, name: str, value: str) -> Any:
    """Check and save a new value for a setting, and return the value as it was saved."""
    _require_known_name(name)
    # An empty value resets a setting, and so needs no check. The exception is `remote`, which must be an address.
    if name == "remote" or (name in ("relay", "public_remote") and value.strip()):
        value = parse_address(value).text
    elif name == "branch" and value.strip():
        check_branch_name(value.strip())
    elif name in ("harness_home", "sessions_root") and value.strip():
        value = _check_folder_setting(name, value)
    settings = Settings.load(folders).with_value(name, value)
    _refuse_typing_mistakes(name, settings)
    settings.save(folders)
    return settings.values()[name]


def _refuse_typing_mistakes(name: str, settings: Settings) -> None:
    """Raise `UsageError` if the value of the setting `name` has a valid type but is evidently not what was meant."""
    value = settings.values()[name]
    # `settings.commands` has the values of the settings that are shell commands, such as `on_problem`.
    is_shell_command = value in settings.commands
    if isinstance(value, str) and not value.isprintable() and not is_shell_command:
        message = tr("The value for {setting} has an invisible character.", setting=name)
        raise UsageError(Code.BAD_SETTING, message, tr("Type it again."))
    # An event type is printable ASCII without spaces, and starts with a letter, a digit or `@`.
    if name == "extra_event_types" and not all(re.fullmatch(r"[A-Za-z0-9@][!-~]*", event_type) for event_type in value):
        message = tr("That is not a list of event types.")
        raise UsageError(Code.BAD_SETTING, message, tr("Write them like this: goal/change,todo/write"))
    if name.endswith("token_command") and _looks_like_a_token(value):
        message = tr("That is a token, but {setting} takes a command that prints one.", setting=name)
        remedy = tr("To save the token itself, run: {command}", command=own_command("login"))
        raise UsageError(Code.BAD_SETTING, message, remedy)
    # Only the text before the first plain quote is checked, because quoted text may contain any character.
    if value and is_shell_command and re.match(r"[^'\"]*[“”‘’｜－]", value):
        message = tr(
            "The value for {setting} has curly quotes or full-width punctuation, which a shell treats as letters.",
            setting=name,
        )
        raise UsageError(Code.BAD_SETTING, message, tr("Type it again with ASCII quotes and punctuation."))


def _looks_like_a_token(text: str) -> bool:
    """Return whether `text` is a single word that has the form of a known credential, or of a long hex number."""
    return " " not in text and bool(credentials_in(text) or re.fullmatch(r"[0-9a-f]{32,}", text))


def _check_folder_setting(name: str, text: str) -> str:
    """Return the absolute path for `harness_home` or `sessions_root`. Raise `UsageError` unless it is such a folder.

    A mistyped folder would otherwise look like a home whose sessions have all been deleted.
    """
    folder = Path(os.path.abspath(Path(os.path.expanduser(text.strip()))))
    if not folder.is_dir():
        message = tr("There is no folder {folder}.", folder=folder)
        raise UsageError(Code.BAD_SETTING, message, tr("Name the folder that the harness uses."))
    # The two settings are easy to confuse. A harness home is recognised by its subfolder `sessions`.
    if name == "sessions_root" and (folder / "sessions").is_dir():
        message = tr("{folder} is a harness home, not a folder of sessions.", folder=folder)
        raise UsageError(Code.BAD_SETTING, message, tr("Its sessions are in {folder}.", folder=folder / "sessions"))
    # The harness keeps each project's sessions in a folder named like `--path-to-project--`.
    if name == "harness_home" and any(folder.glob("--*--")):
        message = tr("{folder} is a folder of sessions, not a harness home.", folder=folder)
        raise UsageError(Code.BAD_SETTING, message, tr("Name the harness home that contains it."))
    return str(folder)


def _require_known_name(name: str) -> str:
    """Return `name`, or raise `UsageError` if there is no such setting."""
    names = Settings().values()
    if name not in names:
        message = tr("There is no setting {setting}.", setting=quoted(name))
        raise UsageError(
            Code.UNKNOWN_SETTING, message, tr("The settings are: {settings}.", settings=comma_separated(names))
        )
    return name
