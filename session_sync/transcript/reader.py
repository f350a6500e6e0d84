"""This module turns a log's rows into transcript items.

The rows may come from anyone, so their shape is not trusted.
"""

from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from typing import Any

from session_sync.errors.exceptions import MalformedError
from session_sync.harness.format.contents import attachment_of
from session_sync.harness.format.history import Attachment
from session_sync.harness.format.messages import signer_of, text_of
from session_sync.harness.format.rows import Data, Event, Replacement, Rows, decode_events, parse
from session_sync.harness.format.sources import SOURCES, Role, kind_of_message
from session_sync.i18n.messages import tr, with_facts_changed
from session_sync.text.printable import one_line, safe, safe_output
from session_sync.transcript.items import Item
from session_sync.transcript.notes import NOTES, Json, has_failed, text_at, turn_end_note
from session_sync.transcript.own_notes import translatable_text

CONVERSATION_TYPES = frozenset({"user/message", "assistant/message", "command/run"})
TOOLS = frozenset({"tool/call", "tool/result", "tool/ptc-dispatch", "turn/end"})
SHOWN = CONVERSATION_TYPES | TOOLS | {"turn/start", "turn/end", "session/title", "agent/inbox/spliced", *NOTES}
_SUBAGENT_TOOLS = ("subagent", "subagent_fork")
_SHAPE_ERRORS = (KeyError, TypeError, ValueError, AttributeError, OverflowError)


def items_in(
    batches: Iterable[Rows], *, after: int = 0, through: int | None = None, deleted: Container[int] = ()
) -> Iterator[Item]:
    """Yield the transcript items in these rows, leaving out the rows whose seq is in `deleted`.

    Only turns with a number above `after`, and up to `through` if that is given, are included. The rows may begin
    anywhere before the first such turn.
    """
    for item in Reader(deleted=deleted).items(batches):
        if through and item.turn > through:
            return
        if item.turn > after:
            item.text = translatable_text(item)
            yield item


class Reader:
    """A reader turns a log's rows into transcript items: turn headings, messages, tool calls and notes.

    It shows only the rows whose event type is in `types` and whose seq is not in `deleted`. It also tracks the current
    turn and title. `turn` is the number of the turn at which the rows begin. A call of a subagent is part of the
    conversation, and not of the tools, because its result is the subagent's report.
    """

    def __init__(self, types: Container[str] = SHOWN, *, turn: int = 0, deleted: Container[int] = ()) -> None:
        self.turn = turn
        self.title = ""
        self.saw_replacement = False
        """Whether any row so far took the place of other rows, and so may have deleted them."""
        self._types = types
        self._deleted = deleted
        self._open_calls: dict[str, Item] = {}
        """Maps the id of each tool call that has no result yet to its item."""
        self._subagent_calls: set[str] = set()
        self._queued: list[Json] = []
        """The prompts that wait in the harness's queue for their turn."""
        self._dequeued: list[Json] = []
        """The prompts that were taken from the queue, and not yet given to the model."""

    def items(self, batches: Iterable[Rows]) -> Iterator[Item]:
        """Yield the items in these rows, then the tool calls that still have no result.

        Raise `MalformedError` if a row does not have the expected shape.
        """
        try:
            for rows in batches:
                for row, event in zip(rows, decode_events(rows), strict=True):
                    if self._track_event(row, event):
                        for item in self._items_of(event, parse(row)["data"]):
                            yield self._set_turn_and_time(item, event)
        except _SHAPE_ERRORS:
            raise MalformedError(tr("a message is not well formed")) from None
        yield from self._open_calls.values()

    @property
    def awaits_a_result(self) -> bool:
        """Return whether a tool call in the rows so far has no result yet."""
        return bool(self._open_calls or self._subagent_calls)

    def _track_event(self, row: bytes, event: Event) -> bool:
        """Update the current turn and title from one event, and return whether the event is to be shown.

        Deleted rows are hidden. The start and end of a turn are always shown, so that the turns keep their structure.
        """
        if event.type == "turn/start":
            self.turn = int(parse(row)["data"]["turn"])
        elif event.type == "session/title" and isinstance(event.data, Data):
            self.title = str(event.data.title)
        elif isinstance(event.surface_op, Replacement):
            # This row takes the place of earlier rows, so the caller may have to check for deleted messages.
            self.saw_replacement = True
            if event.type == "tool/result":  # This row repeats an output, shortened for the model.
                return False
        return self._is_wanted(row, event) and (event.seq not in self._deleted or event.type.startswith("turn/"))

    def _is_wanted(self, row: bytes, event: Event) -> bool:
        """Tell whether the event has one of the wanted types. Only few calls and results are parsed to find out."""
        is_about_a_subagent = False
        if event.type == "tool/call" and b'"subagent' in row:
            data = parse(row)["data"]
            if is_about_a_subagent := data.get("name") in _SUBAGENT_TOOLS:
                self._subagent_calls.add(str(data.get("callId")))
        elif event.type == "tool/result" and self._subagent_calls:
            call_id = str(parse(row)["data"]["message"]["source"].get("callId"))
            is_about_a_subagent = call_id in self._subagent_calls
            self._subagent_calls.discard(call_id)
        return ("assistant/message" if is_about_a_subagent else event.type) in self._types

    def _set_turn_and_time(self, item: Item, event: Event) -> Item:
        """Give the item the current turn and the event's time, unless it has its own, and return the item."""
        item.turn = item.turn or self.turn or 1
        item.time = item.time or event.time
        return item

    def _items_of(self, event: Event, data: Json) -> Iterator[Item]:
        """Yield the items that one event produces. A tool call is held back until its result or its turn's end."""
        match event.type:
            case "turn/start":
                yield Item("turn", tr("Turn {turn}", turn=self.turn))
            case "user/message" | "assistant/message":
                # `_dequeued` holds the prompts that left the queue, so that the turn's end can show them if they were
                # blocked. A message proves that they went through.
                self._dequeued = []
                message = data if event.type == "user/message" else data["message"]
                yield from _message_items(message)
            case "tool/call":
                call = Item("tool", "", label=one_line(text_at(data, "name")), arguments=text_at(data, "arguments"))
                self._open_calls[str(data.get("callId"))] = self._set_turn_and_time(call, event)
            case "tool/result":
                yield _complete_call(self._open_calls, data["message"], is_for_display=self._types is SHOWN)
            case "agent/inbox/spliced" if data["target"] == "next-turn":  # The queue of prompts has changed.
                self._splice_queue(data)
            case "turn/end":
                yield from self._close_turn(data)
            case event_type if event_type in NOTES:
                # `NOTES` has a function that makes the item for each of these types. Their data has never been checked,
                # so a malformed event is skipped instead of failing the whole transcript.
                with suppress(*_SHAPE_ERRORS):
                    if note := NOTES[event_type](data):
                        yield note

    def _splice_queue(self, data: Json) -> None:
        """Apply a logged change to our copy of the harness's queue of prompts, and remember the removed prompts.

        A prompt leaves the queue when its turn starts. If the prompt is then blocked, no other row holds its text, so
        `_close_turn` shows it from `_dequeued`.
        """
        span = slice(data["start"], data["start"] + data.get("removedCount", 0))
        if removed := self._queued[span]:
            self._dequeued = removed
        self._queued[span] = data["inserted"]

    def _close_turn(self, data: Json) -> Iterator[Item]:
        """Yield what remains at a turn's end: calls without a result, a blocked prompt, and why the turn ended."""
        yield from self._open_calls.values()
        # If the harness refused to run the prompt, the prompt was never logged as a message. Show the copy that was
        # remembered when the prompt left the queue.
        if text_at(data, "reason", "kind") == "blocked":
            for prompt in self._dequeued:
                yield from _message_items(prompt)
        self._open_calls = {}
        self._dequeued = []
        if note := turn_end_note(data):
            yield note


def _message_items(message: Json) -> Iterator[Item]:
    """Yield the items for one message: the model's reasoning and answer, a prompt, or a note.

    The harness also writes messages that are not part of the conversation, such as instructions for the model. Such a
    message is shown only as a note with its summary, and not at all if it has no summary.
    """
    content = message["content"]
    source = message["source"]
    text = safe(text_of(content))
    if message["role"] == "assistant":
        for block in _blocks(content, "reasoning"):
            if reasoning := str(block.get("text", "")):
                yield Item("reasoning", safe(reasoning))
        if text:
            yield Item("assistant", text)
        return
    sender = SOURCES.get(kind_of_message(message))
    # `SOURCES` describes each known sender. This role marks the senders whose messages are shown as prompts.
    if sender and sender.role is Role.CONVERSATION:
        viewer, text = signer_of(text)  # In a share, a viewer's prompt begins with a line that names the viewer.
        speaker = with_facts_changed(viewer, one_line) or sender.speaker
        yield Item("user", text, label=speaker, attachments=_attachments(content))
    elif summary := text_at(source, "summary"):
        yield Item("note", one_line(summary))


def _complete_call(open_calls: dict[str, Item], message: Json, *, is_for_display: bool) -> Item:
    """Remove the call that a tool's result answers from `open_calls`, and return it with the result filled in.

    A result whose call is unknown gets a new item.
    """
    # Session format 3 wraps the result in a "tool-result" block. In format 4, the message itself is the result.
    result = next(iter(_blocks(message["content"], "tool-result")), message)
    content = result["content"] if isinstance(result.get("content"), list) else []
    item = open_calls.pop(str(message["source"].get("callId")), None) or Item("tool", "", label="tool")
    item.text = output = safe_output(text_of(content), keeps_progress=not is_for_display)
    item.attachments = _attachments(content)
    item.failed = has_failed(result, output)
    return item


def _attachments(content: list[Any]) -> list[Attachment]:
    """Return the images in a message's content, followed by its files."""
    blocks = [*_blocks(content, "image"), *_blocks(content, "file")]
    return [attachment_of(block) for block in blocks if isinstance(block.get("attachment"), dict)]


def _blocks(content: list[Any], kind: str) -> list[Json]:
    """Return the blocks of a message's content whose `type` is `kind`."""
    return [block for block in content if isinstance(block, dict) and block.get("type") == kind]
