"""This module checks a harness home for what a session needs besides its log: presets, providers and reminders."""

import re
from contextlib import suppress

from msgspec import Struct

from session_sync.errors.exceptions import MalformedError
from session_sync.harness.format.rows import decode
from session_sync.harness.home.home import Home
from session_sync.harness.home.patches import PATCH_NAME, patch_files
from session_sync.system.files import read_if_present

_BUILT_IN_NAMES = {"", "standard", "minimal", "ptc", "cordis", "deepseek-official", "deepseek-account"}
_PLUGIN_PATCH_GLOBS = [f"profiles/*/node_modules/{package}/{PATCH_NAME}" for package in ("*", "@*/*")]


class _Reminder(Struct, rename="camel"):
    session_id: str
    status: str = "active"


class _ReminderFile(Struct):
    tables: dict[str, dict[str, _Reminder]]


def is_built_in(name: str) -> bool:
    """Return whether `name` is empty, or an agent preset or a model provider that comes with the harness."""
    return name in _BUILT_IN_NAMES


def has_preset_or_provider(home: Home, name: str) -> bool:
    """Return whether the harness seems to have an agent preset or a model provider of this name.

    An agent preset is a named set-up of the agent, which a session needs in order to resume. Presets and providers that
    are not built in are defined in patch files, either the user's or an installed plugin's. Those files are only
    searched for the name as a whole word, so the answer is a guess.
    """
    word = re.compile(rb"(?<![\w-])%s(?![\w-])" % re.escape(name.encode(errors="replace")))
    files = [*patch_files(home.path), *(path for pattern in _PLUGIN_PATCH_GLOBS for path in home.path.glob(pattern))]
    return is_built_in(name) or any(word.search(read_if_present(path) or b"") for path in files)


def count_reminders(home: Home, session_id: str) -> int:
    """Return how many active reminders the harness has scheduled for the session, or 0 if its schedule is malformed."""
    with suppress(MalformedError, KeyError):
        if data := read_if_present(home.stores.storages / "schedule.json"):
            tasks = decode(data, _ReminderFile).tables["tasks"].values()
            return sum(task.session_id == session_id and task.status == "active" for task in tasks)
    return 0
