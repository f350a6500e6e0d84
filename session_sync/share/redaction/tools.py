"""Judges a tool call by its arguments and by its result. A tool that is not listed here is withheld."""

import json
import re
from contextlib import suppress
from enum import StrEnum, auto
from typing import Any

from msgspec import Struct, field

from session_sync.share.redaction.paths import Location, is_instruction_file

Json = dict[str, Any]

# This maps each file tool to the argument that names its file.
_FILE_TOOLS = {
    "read": "file_path",
    "read_image": "file_path",
    "write": "file_path",
    "edit": "file_path",
    "str_replace_editor": "path",
}
_SEARCH_TOOLS = {"grep", "glob"}
_SHELL_TOOLS = {"bash", "pwsh", "terminal_open"}
# These read no file. They answer with the words of the user or an agent, a public page, or a shell's output.
_CONVERSATION_TOOLS = {
    *("ask_user_question", "todo_write", "exit_plan_mode", "present", "structured_output", "working_directory"),
    *("get_goal", "create_goal", "update_goal", "web_search", "web_fetch", "create_worktree"),
    *("schedule_create", "schedule_list", "schedule_update", "schedule_delete"),
    *("subagent", "subagent_fork", "list_subagent_models", "send_message", "list_agents", "interrupt_agent"),
    *("wait_agent", "spawn_teammate", "team_task_create", "team_task_list", "team_task_get", "team_task_update"),
    *("job_output", "job_list", "job_kill"),
    *("terminal_send", "terminal_read", "terminal_signal", "terminal_close", "terminal_list"),
}
# These hand the model skills, other sessions, or the harness's configuration.
_PRIVATE_TOOLS = re.compile(r"skill|session_\w+|cordis_\w+|plugin_(manager|market)|load_workspace_dependencies")
KNOWN_TOOLS = {*_FILE_TOOLS, *_SEARCH_TOOLS, *_SHELL_TOOLS, *_CONVERSATION_TOOLS, "apply_patch", "run_code"}
_PATCHED_FILE = re.compile(r"(?m)^\s*\*\*\* (?:(?:Add|Update|Delete) File|Move to): *(.+?)\s*$")


class Reason(StrEnum):
    """The reason why something is withheld from viewers."""

    DELETED = auto()
    PRIVATE_MESSAGE = auto()
    PRIVATE_CALL = auto()
    SEARCH_HIT = auto()
    UNKNOWN_TOOL = auto()
    UNKNOWN = auto()


class ToolCall(Struct):
    """One call of a tool, as the log records it."""

    name: str
    arguments: object
    result: Json = field(default_factory=dict)
    """The data of the row that holds the call's result. It is empty if there is no such row."""
    nested: list["ToolCall"] = field(default_factory=list)
    """The calls that a `run_code` program made."""


class Ruling(Struct, frozen=True):
    """The decision on what viewers get of one tool call. With all defaults, they get the whole call and its result."""

    reason: Reason | None = None
    """If this is set, the call's arguments and its result are both withheld."""
    hits: str | None = None
    """The text of the search hits that may be sent in place of the result, or None if no hit is left out."""
    hidden_files: int = 0
    """The number of files whose search hits are withheld."""


def judge(call: ToolCall, location: Location) -> Ruling:
    """Decide whether a tool call that ran at `location` is sent whole, sent with fewer search hits, or withheld."""
    if call.name not in KNOWN_TOOLS:
        # Any other tool is withheld. Some of them are known to read private things, such as skills or other sessions.
        return Ruling(Reason.PRIVATE_CALL if _PRIVATE_TOOLS.fullmatch(call.name) else Reason.UNKNOWN_TOOL)
    # A call that is not shaped as we know it cannot be judged.
    with suppress(KeyError, TypeError, AttributeError, ValueError, RecursionError):
        # These tools read no file. A `Ruling` without a reason means that the call is sent whole.
        if call.name in _CONVERSATION_TOOLS:
            return Ruling()
        arguments = json.loads(call.arguments) if isinstance(call.arguments, str) else call.arguments
        if _stays_inside(call, arguments, location):
            return _filter_hits(call, location) if call.name in _SEARCH_TOOLS else Ruling()
    return Ruling(Reason.PRIVATE_CALL)


def _stays_inside(call: ToolCall, arguments: Any, location: Location) -> bool:
    """Tell whether the call kept to the workspace and away from instruction files, as far as the log shows."""
    if call.name == "run_code":
        # This tool runs a program, which can print whatever its nested tool calls returned. Every nested call must
        # therefore be fit to send whole, which an empty `Ruling` means. A program that made no call may have read files
        # by itself, so it is withheld.
        return bool(call.nested) and all(judge(nested, location) == Ruling() for nested in call.nested)
    # The log does not show which files a shell command used, so only its working directory is judged.
    if call.name in _SHELL_TOOLS:
        return location.is_shareable(arguments.get("workdir") or arguments.get("cwd") or ".")
    if call.name in _SEARCH_TOOLS:
        return location.is_shareable(arguments.get("path") or ".", follow_links=True)
    return _touched_only_shareable_files(call, arguments, location)


def _touched_only_shareable_files(call: ToolCall, arguments: Any, location: Location) -> bool:
    """Tell whether every file that a file tool or `apply_patch` named, opened or changed may be shared."""
    meta = call.result.get("meta") or {}
    if call.name == "apply_patch":
        named = _PATCHED_FILE.findall(arguments["input"])
    else:
        named = [arguments[_FILE_TOOLS[call.name]]]
    if "path" in meta:
        # The result's metadata names the file that was really opened, after following any symbolic link.
        return location.is_shareable(meta["path"]) and not any(map(is_instruction_file, named))
    changed = [diff["path"] for diff in meta.get("diffs", ())]
    # A patch in which no file name was recognised could have touched anything, so it is withheld.
    return bool(named) and all(location.is_shareable(path, follow_links=True) for path in [*named, *changed])


def _filter_hits(call: ToolCall, location: Location) -> Ruling:
    """Decide what viewers get of a grep or glob call: the whole result, or only the hits in shareable files.

    The harness may have truncated the result's text anywhere, so hits cannot safely be cut out of that text. A new text
    is built from the list of hits in the result's metadata (`meta`) instead.
    """
    # A search that has no result, or that failed, has no hits to filter. An empty `Ruling` sends the call whole.
    if not call.result or call.result.get("error") or call.result.get("message", call.result).get("isError"):
        return Ruling()
    meta = call.result["meta"]
    files = meta["files"] if call.name == "grep" else [{"path": path, "matches": []} for path in meta["paths"]]
    shareable = [file for file in files if location.is_shareable(file["path"])]
    # A truncated list of hits does not prove that every hit is shareable, so the text is rebuilt in that case too.
    if len(shareable) == len(files) and meta["truncated"] is False:
        return Ruling()
    lines = []
    for file in shareable:
        lines += [file["path"], *(f"Line {match['lineNumber']}: {match['line']}" for match in file["matches"])]
    return Ruling(hits="\n".join(lines), hidden_files=len(files) - len(shareable))
