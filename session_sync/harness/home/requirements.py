"""What a turn needs of a harness besides the log, as far as the files of its home show."""

import re
from contextlib import suppress

from msgspec import Struct

from session_sync.errors.exceptions import MalformedError
from session_sync.harness.format.rows import decode
from session_sync.harness.home.home import Home
from session_sync.harness.home.patches import PATCH_NAME, patch_files
from session_sync.system.files import read_if_present

_BUILT_IN = {"", "standard", "minimal", "ptc", "cordis", "deepseek-official", "deepseek-account"}
_OF_PLUGINS = [f"profiles/*/node_modules/{package}/{PATCH_NAME}" for package in ("*", "@*/*")]


class _Reminder(Struct, rename="camel"):
    session_id: str
    status: str = "active"


class _ReminderFile(Struct):
    tables: dict[str, dict[str, _Reminder]]


def is_built_in(name: str) -> bool:
    return name in _BUILT_IN


def knows(home: Home, name: str) -> bool:
    """An agent preset or a model provider. The harness saves those that users add in its patch files."""
    word = re.compile(rb"(?<![\w-])%s(?![\w-])" % re.escape(name.encode(errors="replace")))
    files = [*patch_files(home.path), *(path for each in _OF_PLUGINS for path in home.path.glob(each))]
    return is_built_in(name) or any(word.search(read_if_present(path) or b"") for path in files)


def reminders_of(home: Home, session_id: str) -> int:
    with suppress(MalformedError, KeyError):
        if data := read_if_present(home.stores.storages / "schedule.json"):
            tasks = decode(data, _ReminderFile).tables["tasks"].values()
            return sum(each.session_id == session_id and each.status == "active" for each in tasks)
    return 0
