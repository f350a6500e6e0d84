"""A conversation as one list of items, which the terminal, Markdown, the page and the search all draw on."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from session_sync.harness.format.history import Attachment
from session_sync.security.credentials import mask_secrets, without_credentials

Kind = Literal["turn", "user", "assistant", "reasoning", "tool", "note", "error", "subagent"]
_FENCED = re.compile(
    r"^ {0,12}(`{3,}+)([\w+#.-]*+)[^`\n]*+\n(.*?)(?:^ {0,12}\1`*[ \t]*$\n?|\Z)", re.DOTALL | re.MULTILINE
)
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')
_SPEAKERS = {"user": "User", "assistant": "Assistant", "reasoning": "Reasoning"}
_DEEPEST_SUBAGENT = 16


class Item(Struct):
    kind: Kind
    text: str
    """For a tool, what it returned. For a note, one line."""
    label: str = ""
    """A tool's name; who prompted, if not the user; or the machine that a turn came from."""
    arguments: str = ""
    """A tool's, as JSON; or a subagent's id."""
    attachments: list[Attachment] = field(default_factory=list)
    failed: bool = False
    time: int = 0
    turn: int = 0
    detail: str = ""
    """What a note has beyond its line."""
    items: list["Item"] = field(default_factory=list)
    """A subagent's conversation."""

    @property
    def speaker(self) -> str:
        return self.label or _SPEAKERS[self.kind]


class Transcript(Struct, frozen=True):
    title: str
    items: Iterable[Item]
    read_attachment: Callable[[Attachment], bytes | None]


def with_subagents(items: Iterable[Item], read: Callable[[str], Iterable[Item]]) -> Iterator[Item]:
    """Each once, whatever the logs say of each other."""
    seen: set[str] = set()

    def filled(items: Iterable[Item], depth: int) -> Iterator[Item]:
        for item in items:
            if item.kind == "subagent" and item.arguments not in seen and depth < _DEEPEST_SUBAGENT:
                seen.add(item.arguments)
                item.items = list(filled(read(item.arguments), depth + 1))
            if depth and item.kind == "user":
                item.label = item.label or "Task"
            yield item

    return filled(items, 0)


def without_secrets(transcript: Transcript) -> Transcript:
    return replace(transcript, title=mask_secrets(transcript.title), items=map(_without_secrets, transcript.items))


def _without_secrets(item: Item) -> Item:
    return replace(
        item,
        text=without_credentials(item.text),
        detail=item.detail and without_credentials(item.detail),
        # String by string too: JSON's escapes may hide one, and the end of one may not be the end of its string.
        arguments=item.arguments and without_credentials(_JSON_STRING.sub(_string_without_secrets, item.arguments)),
        attachments=[replace(each, name=each.name and mask_secrets(each.name)) for each in item.attachments],
        items=[*map(_without_secrets, item.items)],
    )


def _string_without_secrets(spelled: re.Match[str]) -> str:
    with suppress(ValueError):
        if (shown := without_credentials(text := json.loads(spelled[0]))) != text:
            return json.dumps(shown, ensure_ascii=False)
    return spelled[0]


def prose_and_code(text: str) -> Iterator[tuple[str, str | None]]:
    """The text in pieces; a fenced block comes with its language, prose with None."""
    at = 0
    for block in _FENCED.finditer(text) if "```" in text else ():
        yield from [(prose, None)] if (prose := text[at : block.start()].strip("\n")) else []
        yield block[3].removesuffix("\n"), block[2]
        at = block.end()
    yield from [(prose, None)] if (prose := text[at:].strip("\n")) else []
