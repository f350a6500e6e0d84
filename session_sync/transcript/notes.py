"""This module turns the events other than messages and ordinary tool calls into transcript items, mostly notes."""

import json
import re
from collections.abc import Callable
from typing import Any

from session_sync.harness.format.event_types import WITHHELD_EVENT
from session_sync.harness.format.messages import text_of
from session_sync.i18n.messages import Text, tr, with_facts_changed
from session_sync.text.printable import one_line, safe, safe_output
from session_sync.transcript.items import Item, Kind

Json = dict[str, Any]

_TURN_END_TEXTS = {
    "aborted": tr("The turn was stopped"),
    "blocked": tr("The prompt was blocked"),
    "error": tr("The turn failed"),
    "max-tokens": tr("The answer was cut off at the model's limit"),
}
# The harness does not count a command that fails as an error of the tool. It only ends the output with such a line.
_FAILED_COMMAND = re.compile(r"(?:^|\n)\[(?:exit code: (?!0\])|killed by signal: |timed out after )[^\]\n]*\]\s*\Z")
_LONGEST_LAST_LINE = 200
_CHECKBOXES = {"completed": "[x]", "in_progress": "[>]"}


def text_at(value: object, *keys: str) -> str:
    """Follow `keys` through nested dicts and return the value as printable text.

    A missing value gives an empty string.
    """
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return "" if value is None else safe(str(value))


def has_failed(result: Json, output: str) -> bool:
    return result.get("isError") is True or bool(_FAILED_COMMAND.search(output[-_LONGEST_LAST_LINE:]))


def turn_end_note(data: Json) -> Item | None:
    """Return a note on why a turn ended, given the data of its `turn/end`, or None if it ended normally."""
    reason = text_at(data, "reason", "kind")
    if reason in ("completed", ""):
        return None
    heading = _TURN_END_TEXTS.get(reason, tr("The turn ended ({reason})", reason=reason))
    kind: Kind = "error" if reason == "error" else "note"
    return _note(heading, text_at(data, "reason", "error", "message"), kind)


def _note(heading: Text, text: str = "", kind: Kind = "note") -> Item:
    """Return a transcript item for a short remark between messages, which reads "heading: text".

    If the text has several lines, the remark is only the heading, and the text is shown under it as its `detail`.
    """
    text = text.strip()
    if "\n" in text:
        return Item(kind, with_facts_changed(heading, one_line), detail=text)
    line = tr("{heading}: {text}", heading=heading, text=text) if text else heading
    return Item(kind, with_facts_changed(line, one_line))


def _command_item(data: Json) -> Item:
    """Return a slash command that the user ran, as a transcript item: a prompt whose speaker is "Command"."""
    return Item("user", f"/{text_at(data, 'name')} {text_at(data, 'args').strip()}".strip(), label=tr("Command"))


def _command_result_note(data: Json) -> Item | None:
    """Return a note with a slash command's error or output, or None if it succeeded silently."""
    if text_at(data, "kind") == "error":
        return _note(tr("The command failed"), text_at(data, "text"), "error")
    text = text_at(data, "text")
    return _note(tr("The command said"), text) if text else None


def _todo_note(data: Json) -> Item:
    """Return a note that counts the finished entries of the model's to-do list, with the list as its detail."""
    lines = []
    for todo in data["todos"]:
        checkbox = _CHECKBOXES.get(text_at(todo, "status"), "[ ]")
        lines.append(f"{checkbox} {text_at(todo, 'content')}")
    done = sum(line.startswith("[x]") for line in lines)
    return Item("note", tr("To do: {done} of {total} done", done=done, total=len(lines)), detail="\n".join(lines))


def _compaction_note(data: Json) -> Item:
    """Return a note that a compaction took place, with the summary as the longer text under the note."""
    return Item("note", tr("Earlier turns were compacted into a summary"), detail=safe(text_of(data["summary"])))


def _nested_call_item(data: Json) -> Item:
    """Return the transcript item for a tool call that was made by a script that the model wrote.

    Unlike the model's direct calls, such a call has its arguments and its result in one event.
    """
    arguments = data.get("arguments", "")
    output = safe_output(text_of(data["content"]), keeps_progress=True) if isinstance(data.get("content"), list) else ""
    arguments_json = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return Item(
        "tool",
        output,
        label=one_line(text_at(data, "name")),
        arguments=safe(arguments_json),
        failed=has_failed(data, output),
    )


def _subagent_item(data: Json) -> Item:
    """Return the item for a subagent that was started. `with_subagents` fills in its conversation later.

    The item's text is the subagent's name, and its `arguments` field carries the subagent's id.
    """
    return Item("subagent", one_line(text_at(data, "label")), arguments=text_at(data, "childId"))


NOTES: dict[str, Callable[[Json], Item | None]] = {
    "command/run": _command_item,
    "command/done": _command_result_note,
    "compaction/summary": _compaction_note,
    "subagent/catalog": _subagent_item,
    "todo/write": _todo_note,
    "tool/ptc-dispatch": _nested_call_item,
    "approval/asked": lambda data: _note(
        tr("Permission asked for {tool}", tool=text_at(data, "toolName")), text_at(data, "reason")
    ),
    "approval/decided": lambda data: _note(tr("Permission"), text_at(data, "outcome")),
    "deliverables/presented": lambda data: _note(
        tr("Delivered"), "\n".join(text_at(file, "path") for file in data["files"])
    ),
    "feedback/record": lambda data: _note(tr("Feedback"), text_at(data, "text")),
    "goal/change": lambda data: _note(
        tr("Goal ({operation})", operation=text_at(data, "operation")), text_at(data, "goal", "objective")
    ),
    "llm/retry": lambda data: _note(tr("The model is asked again"), text_at(data, "failure", "message")),
    "model/selection": lambda data: _note(tr("Model"), text_at(data, "model")),
    "plan/mode": lambda data: _note(tr("Plan mode is on") if data.get("active") else tr("Plan mode is off")),
    "team/task": lambda data: _note(tr("Team task"), text_at(data, "task", "subject")),
    "tool-workflow/run-start": lambda data: _note(tr("Workflow"), text_at(data, "name")),
    WITHHELD_EVENT: lambda data: _note(text_at(data, "summary")) if data else None,
}
"""For each event type, the function that turns the event's data into an item, or into None if nothing is shown."""

_HIDDEN_TYPES_BY_REASON = {
    "the frame around what is shown": "step/start step/end compaction/start compaction/end session/end-seed "
    "llm/retry-started tool/ptc-dispatch-start tool-workflow/run-end job/registered",
    "said again by a message, a tool's result or a subagent's log": "assistant/attempt schedule/change "
    "workspace/changes working-directory/change team/member team/message/queued team/message/delivered "
    "tool-workflow/agent-start tool-workflow/agent-end hook/invoked hook/result job/settled",
    "for the model alone": "system/message developer/message request/context request/header compaction/prune "
    "image/offload session/title-llm-request web/deepseek-search-llm-request",
    "settings of one machine": "agent-preset/selected approval/policy permission/preset sandbox/mode "
    "subagent/descriptor subagent/model-selection-policy",
    "ratings, and their way to DeepSeek": "feedback/message-put feedback/message-delete "
    "session-log-deepseek/delivery-accepted",
}
NOT_NEEDED = frozenset(" ".join(_HIDDEN_TYPES_BY_REASON.values()).split())
"""The event types that a transcript leaves out on purpose. A test checks that every other known type is shown."""
