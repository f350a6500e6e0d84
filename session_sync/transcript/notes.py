"""What a reader is told of the events that are neither messages nor tool calls."""

import json
from collections.abc import Callable
from typing import Any

from session_sync.harness.format.event_types import WITHHELD_EVENT
from session_sync.harness.format.messages import text_of
from session_sync.text.printable import one_line, safe
from session_sync.transcript.items import Item, Kind

Json = dict[str, Any]

_ENDINGS = {
    "aborted": "The turn was stopped",
    "blocked": "The prompt was blocked",
    "error": "The turn failed",
    "max-tokens": "The answer was cut off at the model's limit",
}
_BOXES = {"completed": "[x]", "in_progress": "[>]"}


def field_of(holder: object, *keys: str) -> str:
    for key in keys:
        holder = holder.get(key) if isinstance(holder, dict) else None
    return "" if holder is None else safe(str(holder))


def ending_of(data: Json) -> Item | None:
    if (reason := field_of(data, "reason", "kind")) in ("completed", ""):
        return None
    lead = _ENDINGS.get(reason, f"The turn ended ({reason})")
    return _note(lead, field_of(data, "reason", "error", "message"), "error" if reason == "error" else "note")


def _note(lead: str, text: str = "", kind: Kind = "note") -> Item:
    if "\n" in (text := text.strip()):
        return Item(kind, one_line(lead), detail=text)
    return Item(kind, one_line(f"{lead}: {text}" if text else lead))


def _command(data: Json) -> Item:
    return Item("user", f"/{field_of(data, 'name')} {field_of(data, 'args').strip()}".strip(), "Command")


def _command_result(data: Json) -> Item | None:
    if field_of(data, "kind") == "error":
        return _note("The command failed", field_of(data, "text"), "error")
    return _note("The command said", text) if (text := field_of(data, "text")) else None


def _todos(data: Json) -> Item:
    lines = [f"{_BOXES.get(field_of(each, 'status'), '[ ]')} {field_of(each, 'content')}" for each in data["todos"]]
    done = sum(line.startswith("[x]") for line in lines)
    return Item("note", f"To do: {done} of {len(lines)} done", detail="\n".join(lines))


def _summary(data: Json) -> Item:
    return Item("note", "Earlier turns were compacted into a summary", detail=safe(text_of(data["summary"])))


def _nested_call(data: Json) -> Item:
    arguments = data.get("arguments", "")
    text = safe(text_of(data["content"])) if isinstance(data.get("content"), list) else ""
    spelled = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return Item("tool", text, one_line(field_of(data, "name")), safe(spelled), failed=data.get("isError") is True)


def _subagent(data: Json) -> Item:
    return Item("subagent", one_line(field_of(data, "label")), arguments=field_of(data, "childId"))


NOTES: dict[str, Callable[[Json], Item | None]] = {
    "command/run": _command,
    "command/done": _command_result,
    "compaction/summary": _summary,
    "subagent/catalog": _subagent,
    "todo/write": _todos,
    "tool/ptc-dispatch": _nested_call,
    "approval/asked": lambda data: _note(
        f"Permission asked for {field_of(data, 'toolName')}", field_of(data, "reason")
    ),
    "approval/decided": lambda data: _note("Permission", field_of(data, "outcome")),
    "deliverables/presented": lambda data: _note("Delivered", "\n".join(field_of(e, "path") for e in data["files"])),
    "feedback/record": lambda data: _note("Feedback", field_of(data, "text")),
    "goal/change": lambda data: _note(f"Goal ({field_of(data, 'operation')})", field_of(data, "goal", "objective")),
    "llm/retry": lambda data: _note("The model is asked again", field_of(data, "failure", "message")),
    "model/selection": lambda data: _note("Model", field_of(data, "model")),
    "plan/mode": lambda data: _note(f"Plan mode is {'on' if data.get('active') else 'off'}"),
    "team/task": lambda data: _note("Team task", field_of(data, "task", "subject")),
    "tool-workflow/run-start": lambda data: _note("Workflow", field_of(data, "name")),
    WITHHELD_EVENT: lambda data: _note(field_of(data, "summary")) if data else None,
}

_NOT_NEEDED = {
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
NOT_NEEDED = frozenset(" ".join(_NOT_NEEDED.values()).split())
