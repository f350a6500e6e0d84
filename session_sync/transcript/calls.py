"""A tool call's arguments, as a reader wants them: a command, a diff or a file, and not JSON."""

import difflib
import json
import re
from contextlib import suppress

from msgspec import Struct

from session_sync.text.printable import safe
from session_sync.transcript.items import Item

_TELLING = ("command", "file_path", "pattern", "path", "url", "query", "description", "name")
_CODE = {"command": "bash", "code": "typescript"}
_MOST_COMPARED_LINES = 1000
_PATCHED_FILE = re.compile(r"(?m)^\*\*\* (?:Add|Update|Delete) File: (.+)")


class Call(Struct, frozen=True):
    gist: str
    """One line."""
    body: str = ""
    language: str = ""
    """Or the name of a file."""


def call_of(item: Item) -> Call:
    if (given := _arguments_of(item)) is None:
        return Call(" ".join(item.arguments.split()), item.arguments)
    texts = {name: safe(value) for name, value in given.items() if isinstance(value, str)}
    gist = " ".join(next((texts[name] for name in _TELLING if name in texts), item.arguments if given else "").split())
    if item.label == "apply_patch" and "input" in texts:
        return Call(", ".join(_PATCHED_FILE.findall(texts["input"])) or gist, texts["input"], "diff")
    if "old_string" in texts and "new_string" in texts:
        return Call(gist, _diff(texts["old_string"], texts["new_string"]), "diff")
    if "file_path" in texts and "content" in texts:
        return Call(gist, texts["content"], texts["file_path"])
    for name, language in _CODE.items():
        if name in texts:
            return Call(gist, texts[name], "powershell" if item.label == "pwsh" else language)
    return Call(gist, _listed(given))


def arguments_as_text(item: Item) -> str:
    return item.arguments if (given := _arguments_of(item)) is None else _listed(given)


def _arguments_of(item: Item) -> dict[str, object] | None:
    with suppress(ValueError, RecursionError):
        if isinstance(given := json.loads(item.arguments), dict):
            return given
    return None


def _listed(given: dict[str, object]) -> str:
    spelled = {
        name: each if isinstance(each, str) else json.dumps(each, ensure_ascii=False) for name, each in given.items()
    }
    return safe("\n".join(f"{name}: {text}" for name, text in spelled.items()))


def _diff(before: str, after: str) -> str:
    old, new = before.splitlines(), after.splitlines()
    is_small = len(old) + len(new) <= _MOST_COMPARED_LINES
    steps = difflib.SequenceMatcher(None, old, new).get_opcodes() if is_small else [("", 0, len(old), 0, len(new))]
    lines = []
    for step, old_start, old_stop, new_start, new_stop in steps:
        lines += [f"{' ' if step == 'equal' else '-'}{line}" for line in old[old_start:old_stop]]
        lines += [f"+{line}" for line in new[new_start:new_stop] if step != "equal"]
    return "\n".join(lines)
