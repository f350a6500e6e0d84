"""This module models a conversation as a list of items, which every output format and the search are built from."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from session_sync.harness.format.history import Attachment
from session_sync.i18n.messages import Text, tr, with_facts_changed
from session_sync.security.credentials import mask_secrets, without_credentials

Kind = Literal["turn", "user", "assistant", "reasoning", "tool", "note", "error", "subagent"]
_FENCED_BLOCK = re.compile(
    r"^ {0,12}(`{3,}+)([\w+#.-]*+)[^`\n]*+\n(.*?)(?:^ {0,12}\1`*[ \t]*$\n?|\Z)", re.DOTALL | re.MULTILINE
)
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')
_SPEAKERS = {"user": tr("User"), "assistant": tr("Assistant"), "reasoning": tr("Reasoning")}
_MAX_SUBAGENT_DEPTH = 16


class Item(Struct):
    """An item is one entry of a transcript, such as a turn's heading, a message, a tool call or a note."""

    kind: Kind
    text: Text
    """The item's main text. For a tool it is the output, and for a note it is one line.

    Only headings, notes and a share's placeholders are in our own words. Any other text is a plain string from the log.
    """
    label: Text = ""
    """A tool's name, the sender of a prompt that is not the user's, or the machine that a turn came from."""
    arguments: str = ""
    """A tool's arguments as JSON, or a subagent's id."""
    attachments: list[Attachment] = field(default_factory=list)
    failed: bool = False
    time: int = 0
    turn: int = 0
    detail: str = ""
    """The longer text of a note, which is shown under its one line."""
    items: list["Item"] = field(default_factory=list)
    """A subagent's conversation."""

    @property
    def speaker(self) -> Text:
        """Return the name that is shown above a prompt, an answer or reasoning."""
        # A prompt has a `label` if somebody other than the user sent it, such as a viewer.
        return self.label or _SPEAKERS[self.kind]


class Transcript(Struct, frozen=True):
    """A transcript is a session's title and items, ready to be rendered."""

    title: str
    items: Iterable[Item]
    read_attachment: Callable[[Attachment], bytes | None]
    """A function that returns an attachment's content, or None if that is not available."""


def with_subagents(items: Iterable[Item], read: Callable[[str], Iterable[Item]]) -> Iterator[Item]:
    """Yield the items, with each subagent item's conversation filled in by `read(subagent_id)`, recursively.

    Each subagent is read at most once, even if logs list each other in a cycle. A prompt inside a subagent's
    conversation gets "Task" as its speaker, because the parent agent wrote it.
    """
    expanded_ids: set[str] = set()

    def expand(items: Iterable[Item], depth: int) -> Iterator[Item]:
        """Yield the items with their subagents filled in. `depth` is 0 for the session, 1 for its subagents, etc."""
        for item in items:
            # A subagent item carries the subagent's id in `arguments`.
            if item.kind == "subagent" and item.arguments not in expanded_ids and depth < _MAX_SUBAGENT_DEPTH:
                expanded_ids.add(item.arguments)
                item.items = list(expand(read(item.arguments), depth + 1))
            if depth and item.kind == "user":
                item.label = item.label or tr("Task")
            yield item

    return expand(items, 0)


def without_secrets(transcript: Transcript, language: str) -> Transcript:
    """Return a copy of the transcript with the credentials hidden. The markers in their place are in `language`."""
    hide = partial(without_credentials, language=language)
    items = (_item_without_secrets(item, hide) for item in transcript.items)
    return replace(transcript, title=mask_secrets(transcript.title), items=items)


def _item_without_secrets(item: Item, hide: Callable[[str], str]) -> Item:
    """Return a copy of the item with the credentials hidden in its texts, attachment names and nested items."""
    return replace(
        item,
        text=with_facts_changed(item.text, hide),
        detail=hide(item.detail) if item.detail else "",
        arguments=_arguments_without_secrets(item.arguments, hide),
        attachments=[_attachment_without_secrets(attachment) for attachment in item.attachments],
        items=[_item_without_secrets(nested, hide) for nested in item.items],
    )


def _attachment_without_secrets(attachment: Attachment) -> Attachment:
    """Return the attachment with any credential in its file name masked. An image has no name to mask."""
    if not attachment.name:
        return attachment
    return replace(attachment, name=mask_secrets(attachment.name))


def _arguments_without_secrets(arguments: str, hide: Callable[[str], str]) -> str:
    """Return a tool's JSON arguments with credentials left out.

    There are two passes. Each JSON string is first decoded and checked alone, because escapes such as `\\n` could hide
    a credential from the check. The whole text is then checked, because a credential may reach beyond one string.
    """
    if not arguments:
        return ""
    return hide(_JSON_STRING.sub(partial(_string_without_secrets, hide=hide), arguments))


def _string_without_secrets(match: re.Match[str], hide: Callable[[str], str]) -> str:
    """Return the matched JSON string with its credentials left out, or unchanged if it has none or is invalid."""
    with suppress(ValueError):
        text = json.loads(match[0])
        redacted = hide(text)
        if redacted != text:
            return json.dumps(redacted, ensure_ascii=False)
    return match[0]


def prose_and_code(text: str, *, keeps_fences: bool = False) -> Iterator[tuple[str, str | None]]:
    """Split Markdown into prose and fenced code blocks, and yield each as (text, language).

    The language is None for prose, and an empty string for a code block that names none.
    """
    position = 0
    if "```" in text:  # This quick test spares most texts the slower pattern.
        for block in _FENCED_BLOCK.finditer(text):
            if prose := text[position : block.start()].strip("\n"):
                yield prose, None
            _, language, code = block.groups()
            yield (block[0] if keeps_fences else code).removesuffix("\n"), language
            position = block.end()
    if prose := text[position:].strip("\n"):
        yield prose, None
