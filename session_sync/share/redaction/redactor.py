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
_MESSAGE_EVENTS = ("user/message", "assistant/message", "tool/result")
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
    """Redacts the rows of one log, and counts what it withholds in `withheld` and `unknown_tools`."""

    def __init__(self, log: Log, events: dict[str, str], deleted: frozenset[int], locations: Locations) -> None:
        """`events` names the event types and fields that are sent. `deleted` has the seqs of the deleted rows."""
        self._log = log
        self._events = events
        self._deleted = deleted
        self._locations = locations
        self._rulings: dict[str, Ruling] = {}
        """The ruling on each tool call of the current step, by call id."""
        self._is_step_deleted = False
        self._deleted_subagents = _started_in_a_deleted_turn(log.summary.history, deleted)
        self._sent_whole_by_seq: dict[int, bool] = {}
        """Whether each tool result that has been judged so far is sent unchanged."""
        self.withheld: Counter[Reason] = Counter()
        self.unknown_tools: set[str] = set()

    def rows(self, start: int, stop: int) -> Iterator[Rows]:
        """Yield one redacted row for each row from seq `start` up to `stop`, in batches.

        `start` must begin a turn, because each step is judged as a whole.
        """
        self._first_seq = start
        batch: Rows = []
        size = 0
        for step in _steps(self._log.rows(start, stop)):
            self._judge_calls(step)
            for row in map(self._redact_row, step):
                batch.append(row)
                size += len(row)
                if size >= BATCH_BYTES:
                    yield batch
                    batch, size = [], 0
        if batch:
            yield batch

    def _judge_calls(self, step: list[Json]) -> None:
        """Decide for each tool call of the step whether it is sent, and count those that are withheld."""
        answer_seqs = [event["seq"] for event in step if event["type"] == "assistant/message"]
        location = self._locations.during(answer_seqs[0] if answer_seqs else step[0]["seq"], step[-1]["seq"])
        self._is_step_deleted = not self._deleted.isdisjoint(answer_seqs)
        self._rulings = {}
        for call_id, call in _calls_in(step).items():
            is_deleted = self._is_step_deleted or (self._deleted and call.name in _GOAL_TOOLS)
            ruling = Ruling(Reason.DELETED) if is_deleted else judge(call, location)
            self._rulings[call_id] = ruling
            self.withheld[Reason.SEARCH_HIT] += ruling.hidden_files
            if ruling.reason and not self._is_step_deleted:
                self.withheld[ruling.reason] += 1
            if ruling.reason is Reason.UNKNOWN_TOOL:
                self.unknown_tools.add(call.name)

    def _redact_row(self, event: Json) -> bytes:
        """Return the row that viewers get for an event: its safe parts, or a placeholder with the same seq.

        The placeholder has a note only if we do not know the event's type or shape.
        """
        kind = event["type"]
        data = None
        if kind in self._events:
            try:
                data = self._redact_data(event, only(event["data"], self._events[kind]))
                is_known = True
            except (KeyError, TypeError, AttributeError):
                is_known = False
        else:
            is_known = kind in KNOWN_TYPES or kind in (MOVED_EVENT, WITHHELD_EVENT)
        if data is not None:
            return encode_line(event | {"data": data})
        note = {} if is_known else {"summary": self._count_withheld(Reason.UNKNOWN)}
        return event_row(WITHHELD_EVENT, event["seq"], event["time"], note, ignorable=True)

    def _redact_data(self, event: Json, safe: Json) -> Json | None:
        """Return the event's `safe` fields plus the redacted form of its other parts, or None to withhold the row."""
        data = event["data"]
        match event["type"]:
            case "user/message":
                return self._redact_user_message(event)
            case "assistant/message":
                message = self._redact_answer(data["message"], is_deleted=event["seq"] in self._deleted)
                # The stream would repeat the whole answer, unredacted.
                return safe | {"message": message, "stream": []}
            case "tool/call" if self._ruling(data["callId"]).reason:
                return safe | {"arguments": "{}"}
            case "tool/result":
                error = {"error": only(data["error"], "name code")} if "error" in data else {}
                return safe | error | {"message": self._redact_result(event)}
            case "system/message":
                message = data["message"]
                return safe | {"message": _blanked(message) if message["content"] else message}
            case "developer/message":
                tool_changes = [block for block in data["message"]["content"] if block["type"].startswith("tool-")]
                return safe | {"message": self._redact_message(data["message"] | {"content": tool_changes})}
            case "request/header":
                return safe | {"header": _redact_request_header(data["header"])}
            case "agent/inbox/spliced":
                # A queued prompt gets a row of its own when it runs.
                stand_in = {"source": {"kind": WITHHELD_SOURCE}}
                return safe | {"inserted": [_blanked(message) | stand_in for message in data["inserted"]]}
        return self._without_traces_of_deleted(event, safe)

    def _without_traces_of_deleted(self, event: Json, safe: Json) -> Json | None:
        """Return the event's `safe` fields less what may come from a deleted message, or None to withhold the row."""
        is_deleted = event["seq"] in self._deleted
        match event["type"]:
            case "compaction/summary" if is_deleted:
                return safe | {"summary": [_text_block(LEFT_OUT)]}
            case "todo/write" if is_deleted or self._is_step_deleted:
                return None
            case "subagent/catalog" if event["data"]["childId"] in self._deleted_subagents:
                return None
            case "goal/change" if self._deleted and "goal" in safe:
                return safe | {"goal": safe["goal"] | {"objective": LEFT_OUT}}
        return safe

    def _redact_user_message(self, event: Json) -> Json | None:
        """Return a user message as viewers get it: blanked if it is deleted, private or from an unknown source.

        Return None for a housekeeping message if the share is only for reading, and so need not be resumed.
        """
        message = event["data"]
        kind = kind_of_message(message)
        source = SOURCES.get(kind)
        if source and source.role is Role.HOUSEKEEPING and "step/start" not in self._events:
            return None
        if self._deleted and kind in _GOAL_SOURCES:
            # The message keeps its source, by which the harness counts a goal's rounds.
            return _blanked(message, f"[{self._count_withheld(Reason.DELETED)}]")
        if event["seq"] in self._deleted or message["source"].get("senderSessionId") in self._deleted_subagents:
            note = self._count_withheld(Reason.DELETED)
        elif not source and event["surfaceOp"] != "append":
            note = ""  # A plugin has put this in the place of a deleted message, which has its own note.
        elif not source or source.role is Role.PRIVATE:
            note = self._count_withheld(Reason.PRIVATE_MESSAGE if source else Reason.UNKNOWN)
        else:
            return _redact_runtime_context(message) if kind == RUNTIME_CONTEXT else self._redact_message(message)
        notice = {"form": "notice", "summary": note} if note else {}
        return _blanked(message) | {"source": {"kind": WITHHELD_SOURCE, **notice}}

    def _redact_answer(self, message: Json, *, is_deleted: bool) -> Json:
        """Return an assistant message as viewers get it. A deleted one keeps only a note and its blanked tool calls."""
        calls = [block for block in message["content"] if block["type"] == "tool-call"]
        content = (
            [_text_block(f"[{self._count_withheld(Reason.DELETED)}]"), *calls] if is_deleted else message["content"]
        )
        return self._redact_message(message | {"content": content})

    def _redact_result(self, event: Json) -> Json:
        """Return a tool result's message as viewers get it, and remember whether it is sent whole."""
        message = event["data"]["message"]
        replacement = self._result_replacement(event)
        self._sent_whole_by_seq[event["seq"]] = replacement is None
        return self._redact_message(message) if replacement is None else _blanked(message, replacement)

    def _result_replacement(self, event: Json) -> str | None:
        """Return the text that viewers get instead of a tool's result, or None if they get the result."""
        ruling = self._ruling(event["data"]["message"]["source"].get("callId"))
        if _was_never_started(event):
            return None
        if event["seq"] in self._deleted and not self._is_step_deleted:
            return f"[{self._count_withheld(Reason.DELETED)}]"
        if event["surfaceOp"] != "append":
            # This row replaces an earlier result with a shortened one.
            is_safe = event["seq"] not in self._deleted and self._was_sent_whole(event["surfaceOp"]["startSeq"])
            return None if is_safe else LEFT_OUT
        if ruling.reason:
            return f"[{_NOTES[ruling.reason]}]"
        return None if ruling.hits is None else f"{ruling.hits}\n[{_NOTES[Reason.SEARCH_HIT]}]".lstrip("\n")

    def _was_sent_whole(self, seq: int) -> bool:
        """Tell whether the tool result in row `seq` is sent unchanged. A shortened result is judged by this original.

        If the row lies before those that `rows` was asked for, its turn is redacted now to find out.
        """
        history = self._log.summary.history
        turn_start = history.boundary_at_or_before(seq).events
        if seq not in self._sent_whole_by_seq and 0 <= seq < self._first_seq:
            earlier = Redactor(self._log, self._events, self._deleted, self._locations)
            deque(earlier.rows(turn_start, history.boundary_after(seq).events), maxlen=0)  # This discards the rows.
            self._sent_whole_by_seq |= earlier._sent_whole_by_seq
        return self._sent_whole_by_seq.get(seq, False)

    def _redact_message(self, message: Json) -> Json:
        """Return a copy of the message with only the safe fields of the message and of each block."""
        return _safe_metadata(message) | {"content": list(map(self._redact_block, message["content"]))}

    def _redact_block(self, block: Json) -> Json:
        """Return a content block's safe fields. An unknown block becomes a note, and a withheld call loses its
        arguments.
        """
        if block["type"] not in fields.BLOCKS:
            return _text_block(f"[{self._count_withheld(Reason.UNKNOWN)}]")
        safe = only(block, "type", fields.BLOCKS[block["type"]])
        if block["type"] == "tool-result":
            return safe | {"content": list(map(self._redact_block, block["content"]))}
        if block["type"] == "tool-call" and self._ruling(block["id"]).reason:
            return safe | {"arguments": "{}"}
        return safe

    def _ruling(self, call_id: str) -> Ruling:
        """Return the ruling on a tool call of the current step. A call that was not judged is withheld."""
        return self._rulings.get(call_id, Ruling(Reason.PRIVATE_CALL))

    def _count_withheld(self, reason: Reason) -> str:
        """Count one thing as withheld, and return the note that the viewer gets in its place."""
        self.withheld[reason] += 1
        return _NOTES[reason]


def without_deleted(batches: Iterable[Rows], deleted: Container[int]) -> Iterator[Rows]:
    """Blank the deleted messages and nothing else. A viewer's prompt runs on these rows, on the owner's machine."""
    blanked_calls: set[str] = set()

    def blank_if_deleted(row: bytes) -> bytes:
        """Return the row blanked if it is a deleted message or a tool call that one made, and otherwise unchanged."""
        event = parse(row)
        data = event["data"]
        if event["type"] == "tool/call" and data["callId"] in blanked_calls:
            blanked_calls.remove(data["callId"])
            data["arguments"] = "{}"
        elif event["seq"] in deleted and event["type"] in _MESSAGE_EVENTS and not _was_never_started(event):
            message = data.get("message", data)
            calls = [block | {"arguments": "{}"} for block in message["content"] if block["type"] == "tool-call"]
            blanked_calls.update(block["id"] for block in calls)
            message.update(_blanked(message))
            message["content"] += calls
        else:
            return row
        return encode_line(event)

    return (list(map(blank_if_deleted, rows)) if deleted else rows for rows in batches)


def _was_never_started(event: Json) -> bool:
    """Tell whether the event is the result of a tool that never started. Such a result must be sent unchanged.

    The harness writes one after a crash, and refuses a log in which its wording has changed.
    """
    return bool(event["data"].get("error", {}).get("code") == "TOOL_NOT_STARTED")


def _started_in_a_deleted_turn(history: History, deleted: frozenset[int]) -> set[str]:
    """Return the subagents that were started after a deleted message of the same turn."""
    return {
        child
        for seq, child in history.references.children
        if not deleted.isdisjoint(range(history.boundary_at_or_before(seq).events, seq + 1))
    }


def _steps(batches: Iterable[Rows]) -> Iterator[list[Json]]:
    """Parse the rows, and yield their events in groups that each end with a step or a turn."""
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
    """Return the step's tool calls by call id, each with its result and the calls that it made itself."""
    calls: dict[str, ToolCall] = {}
    for event in step:
        # A malformed event is skipped. A call that is missing from the result for that reason is withheld.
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


def _redact_request_header(header: Json) -> Json:
    """Return a model request's header with only its configuration and its tools.

    A tool that the user has added keeps only its name, because its description is the user's text.
    """
    tools = []
    for tool in header.get("tools", ()):
        if tool["name"] in KNOWN_TOOLS:
            tools.append(tool)
        else:
            tools.append({"name": tool["name"], "description": "", "parameters": {"type": "object"}})
    safe = only(header, "config adapterDefaults")
    if tools:
        safe["tools"] = tools
    return safe


def _redact_runtime_context(message: Json) -> Json:
    """Rebuild a runtime context message from only those sections that are known to be safe."""
    sections = [
        section for section in message["source"].get("sections", ()) if section["name"] in fields.CONTEXT_SECTIONS
    ]
    safe = _blanked(message, "\n\n".join(section["text"] for section in sections) or LEFT_OUT)
    if "sections" in message["source"]:
        safe["source"]["sections"] = [only(section, "name text") for section in sections]
    return safe


def _safe_metadata(message: Json) -> Json:
    """Return the safe fields of a message and of its source, without the content."""
    return only(message, fields.MESSAGE_FIELDS) | {"source": only(message["source"], fields.SOURCE_FIELDS)}


def _blanked(message: Json, text: str = LEFT_OUT) -> Json:
    """Return a copy of the message with only its safe fields, and with `text` in the place of its content."""
    # Format 3 wraps a tool's result in a block of its own.
    wrappers = [
        only(block, "type toolCallId isError") for block in message["content"] if block["type"] == "tool-result"
    ]
    content = [wrapper | {"content": [_text_block(text)]} for wrapper in wrappers] or [_text_block(text)]
    return _safe_metadata(message) | {"content": content}


def _text_block(text: str) -> Json:
    return {"type": "text", "text": text}
