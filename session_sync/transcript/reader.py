"""Picks the conversation out of a log's rows. The rows may come from anyone."""

from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from typing import Any

from session_sync.errors.exceptions import MalformedError
from session_sync.harness.format.history import Attachment
from session_sync.harness.format.messages import signer_of, text_of
from session_sync.harness.format.rows import Data, Event, Replacement, Rows, decode_events, parse
from session_sync.harness.format.scanner import attachment_of
from session_sync.harness.format.sources import SOURCES, Role, kind_of_message
from session_sync.text.printable import one_line, safe
from session_sync.transcript.items import Item
from session_sync.transcript.notes import NOTES, Json, ending_of, field_of

TALK = frozenset({"user/message", "assistant/message", "command/run"})
TOOLS = frozenset({"tool/call", "tool/result", "tool/ptc-dispatch", "turn/end"})
SHOWN = TALK | TOOLS | {"turn/start", "turn/end", "session/title", "agent/inbox/spliced", *NOTES}
_MISSHAPEN = (KeyError, TypeError, ValueError, AttributeError, OverflowError)


def items_in(
    batches: Iterable[Rows], *, after: int = 0, through: int | None = None, deleted: Container[int] = ()
) -> Iterator[Item]:
    """Optionally only of the turns in that range, in which case the rows may begin anywhere before it."""
    for item in Reader(deleted=deleted).items(batches):
        if through and item.turn > through:
            return
        if item.turn > after:
            yield item


class Reader:
    def __init__(self, types: Container[str] = SHOWN, *, turn: int = 0, deleted: Container[int] = ()) -> None:
        self.turn = turn
        self.title = ""
        self.saw_replacement = False
        """A row that takes the place of others, and so may have deleted them."""
        self._types = types
        self._deleted = deleted
        self._calls: dict[str, Item] = {}
        self._queued: list[Json] = []
        self._unheard: list[Json] = []
        """Taken from the queue, and not yet given to the model."""

    def items(self, batches: Iterable[Rows]) -> Iterator[Item]:
        try:
            for rows in batches:
                for row, event in zip(rows, decode_events(rows), strict=True):
                    if self._is_wanted(row, event):
                        yield from (self._placed(each, event) for each in self._items_of(event, parse(row)["data"]))
        except _MISSHAPEN:
            raise MalformedError("a message is not well formed") from None
        yield from self._calls.values()

    @property
    def awaits_a_result(self) -> bool:
        return bool(self._calls)

    def _is_wanted(self, row: bytes, event: Event) -> bool:
        if event.type == "turn/start":
            self.turn = int(parse(row)["data"]["turn"])
        elif event.type == "session/title" and isinstance(event.data, Data):
            self.title = str(event.data.title)
        elif isinstance(event.surface_op, Replacement):
            self.saw_replacement = True
            if event.type == "tool/result":  # The same output again, shortened for the model.
                return False
        return event.type in self._types and (event.seq not in self._deleted or event.type.startswith("turn/"))

    def _placed(self, item: Item, event: Event) -> Item:
        item.turn, item.time = item.turn or self.turn or 1, item.time or event.time
        return item

    def _items_of(self, event: Event, data: Json) -> Iterator[Item]:
        match event.type:
            case "turn/start":
                yield Item("turn", f"Turn {self.turn}")
            case "user/message" | "assistant/message":
                self._unheard = []
                yield from _said(data if event.type == "user/message" else data["message"])
            case "tool/call":
                call = Item("tool", "", one_line(field_of(data, "name")), field_of(data, "arguments"))
                self._calls[str(data.get("callId"))] = self._placed(call, event)
            case "tool/result":
                yield _answered(self._calls, data["message"])
            case "agent/inbox/spliced" if data["target"] == "next-turn":
                place = slice(data["start"], data["start"] + data.get("removedCount", 0))
                self._unheard, self._queued[place] = self._queued[place] or self._unheard, data["inserted"]
            case "turn/end":
                yield from self._calls.values()
                # A blocked prompt never becomes a message.
                is_blocked = field_of(data, "reason", "kind") == "blocked"
                yield from (item for each in self._unheard if is_blocked for item in _said(each))
                self._calls, self._unheard = {}, []
                yield from filter(None, [ending_of(data)])
            case kind if kind in NOTES:
                with suppress(*_MISSHAPEN):  # Nothing checks their shape, and none is worth the transcript.
                    yield from filter(None, [NOTES[kind](data)])


def _said(message: Json) -> Iterator[Item]:
    content, source = message["content"], message["source"]
    text = safe(text_of(content))
    if message["role"] == "assistant":
        thoughts = [str(block.get("text", "")) for block in _blocks(content, "reasoning")]
        yield from (Item("reasoning", safe(thought)) for thought in thoughts if thought)
        yield from [Item("assistant", text)] if text else []
    elif (known := SOURCES.get(kind_of_message(message))) and known.role is Role.CONVERSATION:
        signer, text = signer_of(text)
        yield Item("user", text, one_line(signer) or known.speaker, attachments=_attachments(content))
    elif summary := field_of(source, "summary"):
        yield Item("note", one_line(summary))


def _answered(calls: dict[str, Item], message: Json) -> Item:
    # Format 3 wraps the result in a block of its own.
    result = next(iter(_blocks(message["content"], "tool-result")), message)
    content = result["content"] if isinstance(result.get("content"), list) else []
    item = calls.pop(str(message["source"].get("callId")), None) or Item("tool", "", "tool")
    item.text, item.attachments = safe(text_of(content)), _attachments(content)
    item.failed = result.get("isError") is True
    return item


def _attachments(content: list[Any]) -> list[Attachment]:
    blocks = [*_blocks(content, "image"), *_blocks(content, "file")]
    return [attachment_of(block) for block in blocks if isinstance(block.get("attachment"), dict)]


def _blocks(content: list[Any], kind: str) -> list[Json]:
    return [block for block in content if isinstance(block, dict) and block.get("type") == kind]
