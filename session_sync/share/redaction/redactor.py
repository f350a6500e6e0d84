"""Rewrites a log's rows for viewers. A file, a live share, the preview and the secret check all read its output.

Rows keep their numbers and messages keep their shape, so that a copy still loads in the harness.
"""

from collections import Counter, deque
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress

from session_sync.harness.format.event_types import KNOWN_TYPES, MOVED_EVENT, WITHHELD_EVENT
from session_sync.harness.format.history import History
from session_sync.harness.format.rows import BATCH_BYTES, Rows, encode_line, event_row, parse
from session_sync.harness.format.sources import RUNTIME_CONTEXT, SOURCES, WITHHELD_SOURCE, Role, kind_of_message
from session_sync.harness.logs.log import Log
from session_sync.share.redaction import fields
from session_sync.share.redaction.fields import Json, only
from session_sync.share.redaction.paths import Locations
from session_sync.share.redaction.tools import KNOWN_TOOLS, Reason, Ruling, ToolCall, judge

LEFT_OUT = "[Not part of the share.]"
_MESSAGES = ("user/message", "assistant/message", "tool/result")
# A goal's objective is repeated in many rows, and we cannot tell whether it came from a deleted message.
_GOAL_TOOLS = ("create_goal", "get_goal", "update_goal")
_GOAL_SOURCES = ("goal", "tool-goal")
_NOTES = {
    Reason.DELETED: "Not part of the share: a deleted message.",
    Reason.PRIVATE_MESSAGE: "Not part of the share: instructions, skills or another session.",
    Reason.PRIVATE_CALL: "Not part of the share: it may have reached instructions, or beyond the workspace.",
    Reason.SEARCH_HIT: "Further hits are not part of the share.",
    Reason.UNKNOWN_TOOL: "Not part of the share: session-sync does not know this tool.",
    Reason.UNKNOWN: "Not part of the share: something that session-sync does not know.",
}


class Redactor:
    def __init__(self, log: Log, events: dict[str, str], deleted: frozenset[int], locations: Locations) -> None:
        """`events` names the types and fields that this kind of share sends."""
        self._log = log
        self._events = events
        self._deleted = deleted
        self._locations = locations
        self._rulings: dict[str, Ruling] = {}
        self._is_step_deleted = False
        self._deleted_subagents = _started_in_a_deleted_turn(log.summary.history, deleted)
        self._is_sent_whole: dict[int, bool] = {}
        """For each tool result that has been judged, by its row."""
        self.withheld: Counter[Reason] = Counter()
        self.unknown_tools: set[str] = set()

    def rows(self, start: int, stop: int) -> Iterator[Rows]:
        """Yield one row for each of the log's. `start` must begin a turn, because each step is judged as a whole."""
        self._first_seq = start
        batch: Rows = []
        size = 0
        for step in _steps(self._log.rows(start, stop)):
            self._judge_calls(step)
            for row in map(self._row, step):
                batch.append(row)
                size += len(row)
                if size >= BATCH_BYTES:
                    yield batch
                    batch, size = [], 0
        if batch:
            yield batch

    def _judge_calls(self, step: list[Json]) -> None:
        answers = [event["seq"] for event in step if event["type"] == "assistant/message"]
        location = self._locations.during(answers[0] if answers else step[0]["seq"], step[-1]["seq"])
        self._is_step_deleted = not self._deleted.isdisjoint(answers)
        self._rulings = {}
        for call_id, call in _calls_in(step).items():
            is_deleted = self._is_step_deleted or (self._deleted and call.name in _GOAL_TOOLS)
            ruling = self._rulings[call_id] = Ruling(Reason.DELETED) if is_deleted else judge(call, location)
            self.withheld[Reason.SEARCH_HIT] += ruling.hidden_files
            if ruling.reason and not self._is_step_deleted:
                self.withheld[ruling.reason] += 1
            if ruling.reason is Reason.UNKNOWN_TOOL:
                self.unknown_tools.add(call.name)

    def _row(self, event: Json) -> bytes:
        kind, data = event["type"], None
        is_known = kind in KNOWN_TYPES or kind in (MOVED_EVENT, WITHHELD_EVENT)
        if kind in self._events:
            is_known = False
            with suppress(KeyError, TypeError, AttributeError):
                data, is_known = self._data(event, only(event["data"], self._events[kind])), True
        if data is not None:
            return encode_line(event | {"data": data})
        note = {} if is_known else {"summary": self._note(Reason.UNKNOWN)}
        return event_row(WITHHELD_EVENT, event["seq"], event["time"], note, ignorable=True)

    def _data(self, event: Json, safe: Json) -> Json | None:
        """Complete the safe fields with the parts that have to be judged. Return None to leave the row out."""
        data, is_deleted = event["data"], event["seq"] in self._deleted
        match event["type"]:
            case "user/message":
                return self._user_message(event)
            case "assistant/message":
                # The stream would say it all again.
                return safe | {"message": self._answer(data["message"], is_deleted=is_deleted), "stream": []}
            case "tool/call" if self._ruling(data["callId"]).reason:
                return safe | {"arguments": "{}"}
            case "tool/result":
                error = {"error": only(data["error"], "name code")} if "error" in data else {}
                return safe | error | {"message": self._result(event)}
            case "system/message":
                return safe | {"message": _emptied(data["message"]) if data["message"]["content"] else data["message"]}
            case "developer/message":
                changes = [each for each in data["message"]["content"] if each["type"].startswith("tool-")]
                return safe | {"message": self._copy(data["message"] | {"content": changes})}
            case "request/header":
                return safe | {"header": _request_header(data["header"])}
            case "agent/inbox/spliced":
                # A queued prompt gets a row of its own when it runs.
                stand_in = {"source": {"kind": WITHHELD_SOURCE}}
                return safe | {"inserted": [_emptied(each) | stand_in for each in data["inserted"]]}
            case "compaction/summary" if is_deleted:
                return safe | {"summary": [_text(LEFT_OUT)]}
            case "todo/write" if is_deleted or self._is_step_deleted:
                return None
            case "subagent/catalog" if data["childId"] in self._deleted_subagents:
                return None
            case "goal/change" if self._deleted and "goal" in safe:
                return safe | {"goal": safe["goal"] | {"objective": LEFT_OUT}}
        return safe

    def _user_message(self, event: Json) -> Json | None:
        message = event["data"]
        source = SOURCES.get(kind := kind_of_message(message))
        if source and source.role is Role.HOUSEKEEPING and "step/start" not in self._events:
            return None
        if self._deleted and kind in _GOAL_SOURCES:
            return _emptied(message, f"[{self._note(Reason.DELETED)}]")  # The harness counts a goal's rounds by it.
        if event["seq"] in self._deleted or message["source"].get("senderSessionId") in self._deleted_subagents:
            note = self._note(Reason.DELETED)
        elif not source and event["surfaceOp"] != "append":
            note = ""  # A plugin has put this in the place of a deleted message, which has its own note.
        elif not source or source.role is Role.PRIVATE:
            note = self._note(Reason.PRIVATE_MESSAGE if source else Reason.UNKNOWN)
        else:
            return _runtime_context(message) if kind == RUNTIME_CONTEXT else self._copy(message)
        notice = {"form": "notice", "summary": note} if note else {}
        return _emptied(message) | {"source": {"kind": WITHHELD_SOURCE, **notice}}

    def _answer(self, message: Json, *, is_deleted: bool) -> Json:
        calls = [block for block in message["content"] if block["type"] == "tool-call"]
        content = [_text(f"[{self._note(Reason.DELETED)}]"), *calls] if is_deleted else message["content"]
        return self._copy(message | {"content": content})

    def _result(self, event: Json) -> Json:
        message, text = event["data"]["message"], self._in_place_of_result(event)
        self._is_sent_whole[event["seq"]] = text is None
        return self._copy(message) if text is None else _emptied(message, text)

    def _in_place_of_result(self, event: Json) -> str | None:
        """Return the text that viewers get instead of a tool's result, or None if they get the result."""
        ruling = self._ruling(event["data"]["message"]["source"].get("callId"))
        if _was_never_started(event):
            return None
        if event["seq"] in self._deleted and not self._is_step_deleted:
            return f"[{self._note(Reason.DELETED)}]"
        if event["surfaceOp"] != "append":
            is_safe = event["seq"] not in self._deleted and self._was_sent_whole(event["surfaceOp"]["startSeq"])
            return None if is_safe else LEFT_OUT
        if ruling.reason:
            return f"[{_NOTES[ruling.reason]}]"
        return None if ruling.hits is None else f"{ruling.hits}\n[{_NOTES[Reason.SEARCH_HIT]}]".lstrip("\n")

    def _was_sent_whole(self, seq: int) -> bool:
        """A shortened result is judged by its original, which may lie in a turn before those that we were given."""
        history = self._log.summary.history
        turn = history.boundary_at_or_before(seq).events
        if seq not in self._is_sent_whole and 0 <= seq < self._first_seq:
            earlier = Redactor(self._log, self._events, self._deleted, self._locations)
            deque(earlier.rows(turn, history.boundary_after(seq).events), maxlen=0)
            self._is_sent_whole |= earlier._is_sent_whole
        return self._is_sent_whole.get(seq, False)

    def _copy(self, message: Json) -> Json:
        return _envelope(message) | {"content": list(map(self._block, message["content"]))}

    def _block(self, block: Json) -> Json:
        if block["type"] not in fields.BLOCKS:
            return _text(f"[{self._note(Reason.UNKNOWN)}]")
        safe = only(block, "type", fields.BLOCKS[block["type"]])
        if block["type"] == "tool-result":
            return safe | {"content": list(map(self._block, block["content"]))}
        if block["type"] == "tool-call" and self._ruling(block["id"]).reason:
            return safe | {"arguments": "{}"}
        return safe

    def _ruling(self, call_id: str) -> Ruling:
        return self._rulings.get(call_id, Ruling(Reason.PRIVATE_CALL))

    def _note(self, reason: Reason) -> str:
        """Count one thing as withheld, and return what the viewer is told of it."""
        self.withheld[reason] += 1
        return _NOTES[reason]


def without_deleted(batches: Iterable[Rows], deleted: Container[int]) -> Iterator[Rows]:
    """Blank the deleted messages and nothing else. A viewer's prompt runs on this, on the owner's machine."""
    blanked_calls: set[str] = set()

    def blanked(row: bytes) -> bytes:
        event = parse(row)
        data = event["data"]
        if event["type"] == "tool/call" and data["callId"] in blanked_calls:
            blanked_calls.remove(data["callId"])
            data["arguments"] = "{}"
        elif event["seq"] in deleted and event["type"] in _MESSAGES and not _was_never_started(event):
            message = data.get("message", data)
            calls = [block | {"arguments": "{}"} for block in message["content"] if block["type"] == "tool-call"]
            blanked_calls.update(block["id"] for block in calls)
            message.update(_emptied(message))
            message["content"] += calls
        else:
            return row
        return encode_line(event)

    return (list(map(blanked, rows)) if deleted else rows for rows in batches)


def _was_never_started(event: Json) -> bool:
    """The harness writes such a result after a crash, and refuses a log in which its wording has changed."""
    return bool(event["data"].get("error", {}).get("code") == "TOOL_NOT_STARTED")


def _started_in_a_deleted_turn(history: History, deleted: frozenset[int]) -> set[str]:
    """Return the subagents that were started after a deleted message of the same turn."""
    return {
        child
        for seq, child in history.references.children
        if not deleted.isdisjoint(range(history.boundary_at_or_before(seq).events, seq + 1))
    }


def _steps(batches: Iterable[Rows]) -> Iterator[list[Json]]:
    step: list[Json] = []
    for rows in batches:
        for event in map(parse, rows):
            step.append(event)
            if event["type"] in ("step/end", "turn/end"):
                yield step
                step = []
    if step:
        yield step


def _calls_in(step: list[Json]) -> dict[str, ToolCall]:
    calls: dict[str, ToolCall] = {}
    for event in step:
        # A call that is missing here is withheld.
        with suppress(KeyError, TypeError):
            data = event["data"]
            if event["type"] == "assistant/message":
                blocks = [block for block in data["message"]["content"] if block["type"] == "tool-call"]
                calls |= {block["id"]: ToolCall(block["name"], block["arguments"]) for block in blocks}
            elif event["type"] == "tool/call":
                calls[data["callId"]] = ToolCall(data["name"], data["arguments"])
            elif event["type"] == "tool/ptc-dispatch":
                calls[data["rootCallId"]].nested.append(ToolCall(str(data.get("name")), data.get("arguments"), data))
            elif event["type"] == "tool/result" and event["surfaceOp"] == "append":
                calls[data["message"]["source"]["callId"]].result = data
    return calls


def _request_header(header: Json) -> Json:
    """Keep only the name of a tool that the user has added, because its description is their text."""
    tools = [
        tool
        if tool["name"] in KNOWN_TOOLS
        else {"name": tool["name"], "description": "", "parameters": {"type": "object"}}
        for tool in header.get("tools", ())
    ]
    return only(header, "config adapterDefaults") | ({"tools": tools} if tools else {})


def _runtime_context(message: Json) -> Json:
    sections = [each for each in message["source"].get("sections", ()) if each["name"] in fields.CONTEXT_SECTIONS]
    safe = _emptied(message, "\n\n".join(each["text"] for each in sections) or LEFT_OUT)
    if "sections" in message["source"]:
        safe["source"]["sections"] = [only(each, "name text") for each in sections]
    return safe


def _envelope(message: Json) -> Json:
    return only(message, fields.MESSAGE_FIELDS) | {"source": only(message["source"], fields.SOURCE_FIELDS)}


def _emptied(message: Json, text: str = LEFT_OUT) -> Json:
    # Format 3 wraps a tool's result in a block of its own.
    wrappers = [only(each, "type toolCallId isError") for each in message["content"] if each["type"] == "tool-result"]
    content = [wrapper | {"content": [_text(text)]} for wrapper in wrappers] or [_text(text)]
    return _envelope(message) | {"content": content}


def _text(text: str) -> Json:
    return {"type": "text", "text": text}
