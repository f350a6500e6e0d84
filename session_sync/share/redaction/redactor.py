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
from session_sync.transcript import own_notes

LEFT_OUT = f"[{own_notes.LEFT_OUT}]"
_MESSAGE_EVENTS = ("user/message", "assistant/message", "tool/result")
# A goal's objective is repeated in many rows, and we cannot tell whether it came from a deleted message.
_GOAL_TOOLS = ("create_goal", "get_goal", "update_goal")
_GOAL_SOURCES = ("goal", "tool-goal")
_NOTES = {
    Reason.DELETED: str(own_notes.DELETED),
    Reason.PRIVATE_MESSAGE: str(own_notes.PRIVATE_MESSAGE),
    Reason.PRIVATE_CALL: str(own_notes.PRIVATE_CALL),
    Reason.SEARCH_HIT: str(own_notes.SEARCH_HIT),
    Reason.UNKNOWN_TOOL: str(own_notes.UNKNOWN_TOOL),
    Reason.UNKNOWN: str(own_notes.UNKNOWN),
}


class Redactor:
    """Rewrites the rows of one log for viewers, and counts what it withholds in `withheld` and `unknown_tools`.

    It works step by step. A *step* is one answer of the model, with that answer's tool calls and their results. Each
    tool call gets a `Ruling`, whose `reason` is set if the call is withheld. *Deleted* rows hold messages that the user
    has deleted in the harness, but that are still in the log.
    """

    def __init__(self, log: Log, events: dict[str, str], deleted: frozenset[int], locations: Locations) -> None:
        """`events` names the event types and fields that are sent. `deleted` has the seqs of the deleted rows."""
        self._log = log
        self._events = events
        self._deleted = deleted
        self._locations = locations
        self._first_seq = 0
        """The seq at which the latest call of `rows` began."""
        self._rulings: dict[str, Ruling] = {}
        """Maps the id of each tool call of the current step to its ruling."""
        self._is_step_deleted = False
        self._deleted_subagents = _started_in_a_deleted_turn(log.summary.history, deleted)
        self._sent_whole_by_seq: dict[int, bool] = {}
        """Maps the seq of each tool result that has been judged so far to whether the result is sent unchanged."""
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
        # Tools run only after the model's answer, so the step's location is taken from that row on, if there is one.
        location = self._locations.during(answer_seqs[0] if answer_seqs else step[0]["seq"], step[-1]["seq"])
        self._is_step_deleted = not self._deleted.isdisjoint(answer_seqs)
        self._rulings = {}
        for call_id, call in _calls_in(step).items():
            # A goal's objective may have come from any deleted message. So if anything in the log was deleted, all
            # calls of the goal tools are withheld.
            is_deleted = self._is_step_deleted or (self._deleted and call.name in _GOAL_TOOLS)
            ruling = Ruling(Reason.DELETED) if is_deleted else judge(call, location)
            self._rulings[call_id] = ruling
            # For a search, `hidden_files` counts the files whose hits are left out of the result.
            self.withheld[Reason.SEARCH_HIT] += ruling.hidden_files
            # A deleted answer is counted once elsewhere, so its tool calls are not counted here.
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
            # The harness's other events and session-sync's own events are left out on purpose, so they need no note.
            is_known = kind in KNOWN_TYPES or kind in (MOVED_EVENT, WITHHELD_EVENT)
        if data is not None:
            return encode_line(event | {"data": data})
        note = {} if is_known else {"summary": self._count_withheld(Reason.UNKNOWN)}
        # `ignorable` lets a harness load the row although it does not know the placeholder's event type.
        return event_row(WITHHELD_EVENT, event["seq"], event["time"], note, ignorable=True)

    def _redact_data(self, event: Json, safe: Json) -> Json | None:
        """Return the event's `safe` fields plus the redacted form of its other parts, or None to withhold the row."""
        data = event["data"]
        match event["type"]:
            case "user/message":
                return self._redact_user_message(event)
            case "assistant/message":
                message = self._redact_answer(data["message"], is_deleted=event["seq"] in self._deleted)
                # The field `stream` holds the answer again, as it arrived from the model. It is emptied, because it
                # would reveal what was redacted.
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
                # Only the blocks that announce a change of tools are kept. Other blocks may hold private instructions.
                tool_changes = [block for block in data["message"]["content"] if block["type"].startswith("tool-")]
                return safe | {"message": self._redact_message(data["message"] | {"content": tool_changes})}
            case "request/header":
                return safe | {"header": _redact_request_header(data["header"])}
            case "agent/inbox/spliced":
                # This row lists queued prompts. Each prompt gets a row of its own when it runs, and is judged there.
                # The queued copies are therefore blanked.
                stand_in = {"source": {"kind": WITHHELD_SOURCE}}
                return safe | {"inserted": [_blanked(message) | stand_in for message in data["inserted"]]}
        return self._without_traces_of_deleted(event, safe)

    def _without_traces_of_deleted(self, event: Json, safe: Json) -> Json | None:
        """Return the event's `safe` fields less what may come from a deleted message, or None to withhold the row."""
        is_deleted = event["seq"] in self._deleted
        match event["type"]:
            case "compaction/summary" if is_deleted:
                return safe | {"summary": [_text_block(LEFT_OUT)]}
            # The model writes its to-do list as part of an answer, so the list is withheld along with that answer.
            case "todo/write" if is_deleted or self._is_step_deleted:
                return None
            case "subagent/catalog" if event["data"]["childId"] in self._deleted_subagents:
                return None
            # A goal's objective may repeat any deleted message, so a single deletion in the log is enough to blank it.
            case "goal/change" if self._deleted and "goal" in safe:
                return safe | {"goal": safe["goal"] | {"objective": LEFT_OUT}}
        return safe

    def _redact_user_message(self, event: Json) -> Json | None:
        """Return a user message as viewers get it: blanked if it is deleted, private or from an unknown source.

        The harness and its plugins add user messages too, and a message's source says who added it. Housekeeping
        messages, in which the harness talks about the session, matter only to a copy that will be resumed. If viewers
        can only read the session, return None for such a message, which withholds the row.
        """
        message = event["data"]
        kind = kind_of_message(message)
        source = SOURCES.get(kind)
        # Viewers are sent "step/start" events only if they may import a copy and resume it.
        is_only_for_reading = "step/start" not in self._events
        if source and source.role is Role.HOUSEKEEPING and is_only_for_reading:
            return None
        if self._deleted and kind in _GOAL_SOURCES:
            # A goal's message may repeat a deleted message, so its text is blanked. Its source stays, because the
            # harness counts a goal's rounds by the sources of these messages.
            return _blanked(message, f"[{self._count_withheld(Reason.DELETED)}]")
        if event["seq"] in self._deleted or message["source"].get("senderSessionId") in self._deleted_subagents:
            note = self._count_withheld(Reason.DELETED)
        elif not source and event["surfaceOp"] != "append":
            # This row replaces earlier messages, which is how a plugin deletes them. Viewers get a note for the
            # deleted message already, so this row needs no note.
            note = ""
        elif not source or source.role is Role.PRIVATE:
            note = self._count_withheld(Reason.PRIVATE_MESSAGE if source else Reason.UNKNOWN)
        else:
            return _redact_runtime_context(message) if kind == RUNTIME_CONTEXT else self._redact_message(message)
        # The source fields `form` and `summary` carry the note that viewers see in the place of the message.
        note_fields = {"form": "notice", "summary": note} if note else {}
        return _blanked(message) | {"source": {"kind": WITHHELD_SOURCE, **note_fields}}

    def _redact_answer(self, message: Json, *, is_deleted: bool) -> Json:
        """Return an assistant message as viewers get it. A deleted one keeps only a note and its blanked tool calls."""
        calls = [block for block in message["content"] if block["type"] == "tool-call"]
        content = (
            [_text_block(f"[{self._count_withheld(Reason.DELETED)}]"), *calls] if is_deleted else message["content"]
        )
        return self._redact_message(message | {"content": content})

    def _redact_result(self, event: Json) -> Json:
        """Return a tool result's message as viewers get it.

        Also remember whether the result is sent unchanged, because a later row may hold a shortened copy of the result.
        """
        message = event["data"]["message"]
        replacement = self._result_replacement(event)
        self._sent_whole_by_seq[event["seq"]] = replacement is None
        return self._redact_message(message) if replacement is None else _blanked(message, replacement)

    def _result_replacement(self, event: Json) -> str | None:
        """Return the text that viewers get instead of a tool's result, or None if they get the result."""
        ruling = self._ruling(event["data"]["message"]["source"].get("callId"))
        # The result of a tool that never started has the harness's fixed wording, which must not change.
        if _was_never_started(event):
            return None
        # This result was deleted by itself. If its whole step was deleted, `ruling.reason` below covers it.
        if event["seq"] in self._deleted and not self._is_step_deleted:
            return f"[{self._count_withheld(Reason.DELETED)}]"
        if event["surfaceOp"] != "append":
            # This row does not append a result, but replaces the result in row `startSeq` with a shortened copy. The
            # copy may be sent only if the original was sent unchanged.
            is_safe = event["seq"] not in self._deleted and self._was_sent_whole(event["surfaceOp"]["startSeq"])
            return None if is_safe else LEFT_OUT
        if ruling.reason:
            return f"[{_NOTES[ruling.reason]}]"
        # If some hits of a search are withheld, `ruling.hits` has the text of the remaining hits.
        return None if ruling.hits is None else f"{ruling.hits}\n[{_NOTES[Reason.SEARCH_HIT]}]".lstrip("\n")

    def _was_sent_whole(self, seq: int) -> bool:
        """Tell whether viewers get the tool result in row `seq` unchanged.

        That is known for the rows that this redactor has already processed. If the row lies before `_first_seq`, where
        this redactor began, a second redactor processes the row's turn now to find out.
        """
        if seq not in self._sent_whole_by_seq and 0 <= seq < self._first_seq:
            history = self._log.summary.history
            turn_start = history.boundary_at_or_before(seq).events
            earlier = Redactor(self._log, self._events, self._deleted, self._locations)
            deque(earlier.rows(turn_start, history.boundary_after(seq).events), maxlen=0)  # This discards the rows.
            self._sent_whole_by_seq |= earlier._sent_whole_by_seq
        return self._sent_whole_by_seq.get(seq, False)

    def _redact_message(self, message: Json) -> Json:
        """Return a copy of the message with only the safe fields of the message and of each block."""
        return _safe_metadata(message) | {"content": list(map(self._redact_block, message["content"]))}

    def _redact_block(self, block: Json) -> Json:
        """Return only the safe fields of one content block of a message.

        A block of an unknown type becomes a note, and a withheld tool call loses its arguments.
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
    """Yield the rows with the deleted messages blanked, and nothing else redacted. `deleted` has their seqs.

    A viewer's prompt runs on these rows, on the owner's machine, so that the model cannot repeat a deleted message.
    """
    blanked_calls: set[str] = set()

    def blank_if_deleted(row: bytes) -> bytes:
        """Return the row blanked if it is a deleted message or a deleted message's tool call, and else unchanged.

        A blanked message keeps its tool calls, without their arguments, so that each tool result still has its call.
        """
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
    """Return the ids of the subagents that were started after a deleted message of the same turn.

    `deleted` has the seqs of the deleted rows. `references.children` lists each subagent with the seq of the row that
    started it, and a turn boundary's `events` is the seq of the next turn's first row.
    """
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
    """Map the id of each of the step's tool calls to the call, with its result and any nested calls.

    A nested call is made by a program that the `run_code` tool runs, and is logged as "tool/ptc-dispatch".
    """
    calls: dict[str, ToolCall] = {}
    for event in step:
        # Skipping a malformed event is safe, because the redactor withholds any call that is not returned here.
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
                # A row whose `surfaceOp` is not "append" only replaces an earlier result, and is skipped.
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
    """Rebuild a runtime context message from only those sections that are known to be safe.

    In this message the harness tells the model about its surroundings. Any plugin can add a section with private text.
    """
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
    # In session format 3, a tool's result is wrapped in a "tool-result" block. The wrapper stays, so that the message
    # keeps its shape, and only the content inside the wrapper is replaced.
    wrappers = [
        only(block, "type toolCallId isError") for block in message["content"] if block["type"] == "tool-result"
    ]
    content = [wrapper | {"content": [_text_block(text)]} for wrapper in wrappers] or [_text_block(text)]
    return _safe_metadata(message) | {"content": content}


def _text_block(text: str) -> Json:
    return {"type": "text", "text": text}
