"""Picks the conversation out of a log's rows. The rows may come from anyone."""

import re
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any, Literal

from msgspec import Struct, field
from msgspec.structs import replace

from session_sync.credentials import masked, without_credentials
from session_sync.errors import Malformed
from session_sync.harness.format.history import Attachment
from session_sync.harness.format.messages import NOTICE_SOURCE, text_of
from session_sync.harness.format.rows import Data, Event, Rows, Source, decode_events, parse
from session_sync.harness.format.scanner import attachment_of
from session_sync.printable import one_line, safe

_SHOWN = {"turn/start", "turn/end", "user/message", "assistant/message", "tool/call", "tool/result"}
_FENCED = re.compile(r"^ {0,3}(`{3,})([\w+#.-]*)[ \t]*\n(.*?)(?:^ {0,3}\1`*[ \t]*$\n?|\Z)", re.DOTALL | re.MULTILINE)


class Item(Struct):
    kind: Literal["turn", "user", "assistant", "reasoning", "tool", "note"]
    text: str
    """For a tool, what it returned."""
    label: str = ""
    """For a tool, its name."""
    arguments: str = ""
    attachments: list[Attachment] = field(default_factory=list)
    failed: bool = False
    time: int = 0


class Transcript(Struct, frozen=True):
    title: str
    items: Iterable[Item]
    read_attachment: Callable[[Attachment], bytes | None]


def items_in(
    batches: Iterable[Rows], *, after: int = 0, through: int | None = None, deleted: Container[int] = ()
) -> Iterator[Item]:
    """Optionally only of the turns in that range, in which case the rows may begin anywhere before it."""
    calls: dict[str, Item] = {}
    is_wanted = not after
    try:
        for rows in batches:
            for row, event in zip(rows, decode_events(rows), strict=True):
                if event.type == "turn/start":
                    turn = int(parse(row)["data"]["turn"])
                    is_wanted = after < turn <= (through or turn)
                    yield from [Item("turn", f"Turn {turn}", time=event.time)] if is_wanted else []
                elif is_wanted and is_shown(event) and event.seq not in deleted:
                    yield from _items_of(event.type, parse(row)["data"], calls)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
        raise Malformed("a message is not well formed") from None
    yield from calls.values()


def without_secrets(transcript: Transcript) -> Transcript:
    items = (
        replace(item, text=without_credentials(item.text), arguments=without_credentials(item.arguments))
        for item in transcript.items
    )
    return replace(transcript, title=masked(transcript.title), items=items)


def is_shown(event: Event) -> bool:
    """The harness also poses as the user, to hand the model instruction files and the like."""
    if event.type == "user/message" and isinstance(event.data, Data) and isinstance(event.data.source, Source):
        return event.data.source.kind in ("user", NOTICE_SOURCE)
    return event.type in _SHOWN


def _items_of(kind: str, data: dict[str, Any], calls: dict[str, Item]) -> Iterator[Item]:
    if kind == "tool/call":
        calls[str(data.get("callId"))] = Item("tool", "", _field(data, "name"), safe(str(data.get("arguments", ""))))
    elif kind == "tool/result":
        yield _answered(calls, data["message"])
    elif kind == "turn/end":
        yield from calls.values()
        calls.clear()
        if (reason := _field(data.get("reason"), "kind")) not in ("completed", ""):
            yield Item("note", f"The turn ended: {reason}")
    else:
        yield from _said(data if kind == "user/message" else data["message"])


def prose_and_code(text: str) -> Iterator[tuple[str, str | None]]:
    """The text in pieces; a fenced block comes with its language, prose with None."""
    at = 0
    for block in _FENCED.finditer(text) if "```" in text else ():
        yield from [(prose, None)] if (prose := text[at : block.start()].strip("\n")) else []
        yield block[3].removesuffix("\n"), block[2]
        at = block.end()
    yield from [(prose, None)] if (prose := text[at:].strip("\n")) else []


def _said(message: dict[str, Any]) -> Iterator[Item]:
    content, source = message["content"], message["source"]
    text = safe(text_of(content))
    if message["role"] == "assistant":
        thoughts = [str(block.get("text", "")) for block in _blocks(content, "reasoning")]
        yield from (Item("reasoning", safe(thought)) for thought in thoughts if thought)
        yield from [Item("assistant", text)] if text else []
    elif source["kind"] == "user":
        yield Item("user", text, attachments=_attachments(content))
    elif summary := _field(source, "summary"):
        yield Item("note", summary)


def _answered(calls: dict[str, Item], message: dict[str, Any]) -> Item:
    # Format 3 wraps the result in a block of its own.
    result = next(iter(_blocks(message["content"], "tool-result")), message)
    content = result["content"] if isinstance(result.get("content"), list) else []
    item = calls.pop(str(message["source"].get("callId")), None) or Item("tool", "", "tool")
    item.text, item.attachments, item.failed = (
        safe(text_of(content)),
        _attachments(content),
        result.get("isError") is True,
    )
    return item


def _attachments(content: list[Any]) -> list[Attachment]:
    blocks = [*_blocks(content, "image"), *_blocks(content, "file")]
    return [attachment_of(block) for block in blocks if isinstance(block.get("attachment"), dict)]


def _blocks(content: list[Any], kind: str) -> list[dict[str, Any]]:
    return [block for block in content if isinstance(block, dict) and block.get("type") == kind]


def _field(holder: object, key: str) -> str:
    return one_line(str(holder.get(key, ""))) if isinstance(holder, dict) else ""
