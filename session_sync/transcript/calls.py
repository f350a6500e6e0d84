"""This module presents a tool call's arguments as a reader wants them: as a command, a diff or a file, not as JSON."""

import difflib
import json
import re
from contextlib import suppress

from msgspec import Struct

from session_sync.text.printable import safe
from session_sync.transcript.items import Item

_GIST_ARGUMENTS = ("command", "file_path", "pattern", "path", "url", "query", "description", "name")
_LANGUAGE_BY_ARGUMENT = {"command": "bash", "code": "typescript"}
_MAX_DIFF_LINES = 1000
_PATCHED_FILE = re.compile(r"(?m)^\*\*\* (?:Add|Update|Delete) File: (.+)")


class Call(Struct, frozen=True):
    """A `Call` is a tool call's arguments, prepared for display."""

    gist: str
    """One line that identifies the call, such as its command or its file's path."""
    body: str = ""
    """The full text to show, such as the command, a diff or a file's content."""
    language: str = ""
    """The language in which to highlight the body, or a file name that implies it. It is empty for plain text."""
    others: str = ""
    """The arguments that the body does not show, each as "name: value"."""


def call_of(item: Item) -> Call:
    """Return a tool item's arguments for display: as a diff, a file's content, code, or else a list of arguments.

    The result has one line that identifies the call (the gist), the full text to show, and the language in which to
    highlight that text. A file's path may stand for its language. `item.label` is the tool's name.
    """
    arguments = _parse_arguments(item)
    if arguments is None:  # The arguments could not be parsed, so they are shown as the model wrote them.
        return Call(" ".join(item.arguments.split()), item.arguments)
    texts = {name: safe(value) for name, value in arguments.items() if isinstance(value, str)}
    gist = _gist(texts, fallback=item.arguments) if arguments else ""

    def others(*shown: str) -> str:
        return _as_name_value_lines({name: value for name, value in arguments.items() if name not in shown})

    if item.label == "apply_patch" and "input" in texts:
        patched_files = ", ".join(_PATCHED_FILE.findall(texts["input"]))
        return Call(patched_files or gist, texts["input"], "diff", others("input"))
    if "old_string" in texts and "new_string" in texts:
        return Call(gist, _diff(texts["old_string"], texts["new_string"]), "diff", others("old_string", "new_string"))
    if "file_path" in texts and "content" in texts:
        return Call(gist, texts["content"], texts["file_path"], others("content"))
    # Some arguments hold code, and their name tells its language. The tool `pwsh` always runs PowerShell.
    for name, language in _LANGUAGE_BY_ARGUMENT.items():
        if name in texts:
            return Call(gist, texts[name], "powershell" if item.label == "pwsh" else language, others(name))
    return Call(gist, _as_name_value_lines(arguments))


def _gist(texts: dict[str, str], fallback: str) -> str:
    """Return, as one line, the text argument that best identifies a call, or `fallback` if there is none."""
    text = next((texts[name] for name in _GIST_ARGUMENTS if name in texts), fallback)
    return " ".join(text.split())


def arguments_as_text(item: Item) -> str:
    """Return a tool item's arguments as "name: value" lines, or unchanged if they are not a JSON object."""
    arguments = _parse_arguments(item)
    return item.arguments if arguments is None else _as_name_value_lines(arguments)


def _parse_arguments(item: Item) -> dict[str, object] | None:
    """Return a tool item's arguments as a dict, or None if they are not a JSON object."""
    with suppress(ValueError, RecursionError):
        arguments = json.loads(item.arguments)
        if isinstance(arguments, dict):
            return arguments
    return None


def _as_name_value_lines(arguments: dict[str, object]) -> str:
    """Return one printable "name: value" line for each argument. A value that is no string is written as JSON."""
    lines = []
    for name, value in arguments.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        lines.append(f"{name}: {text}")
    return safe("\n".join(lines))


def _diff(before: str, after: str) -> str:
    """Return a line diff of two texts, in which each line begins with "-", "+" or a space.

    Comparing long texts is slow, so for those all old lines are shown as removed, and all new lines as added.
    """
    old, new = before.splitlines(), after.splitlines()
    if len(old) + len(new) <= _MAX_DIFF_LINES:
        opcodes = difflib.SequenceMatcher(None, old, new).get_opcodes()
    else:
        opcodes = [("replace", 0, len(old), 0, len(new))]
    lines = []
    for operation, old_start, old_stop, new_start, new_stop in opcodes:
        if operation == "equal":
            lines += [f" {line}" for line in old[old_start:old_stop]]
        else:
            lines += [f"-{line}" for line in old[old_start:old_stop]]
            lines += [f"+{line}" for line in new[new_start:new_stop]]
    return "\n".join(lines)
