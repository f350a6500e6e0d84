"""This module extracts what people and the model said from a log's rows."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from session_sync.harness.format.history import Summary
from session_sync.harness.format.rows import Rows, parse
from session_sync.i18n.messages import Text, tr
from session_sync.security.credentials import mask_secrets

DEEPSEEK = "deepseek-official"
_SIGNATURE = re.compile(
    r'\[From ("(?:[^"\\\n]|\\.)*") \(([0-9a-f]{8})[0-9a-f]*\), a viewer of this shared session\]\n+'
)


def conversation_hashes(batches: Iterator[Rows]) -> list[int]:
    """Return, in order, a hash of each user prompt and model answer, and the time at which each turn ended.

    These values stay the same when a log is converted to another format, so they can compare logs across formats.
    The harness writes "user/message" rows too, so a prompt is recognised by its source, "user".
    """
    hashes = []
    for event in (parse(row) for rows in batches for row in rows):
        if event["type"] == "turn/end":
            hashes.append(event["time"])
        elif event["type"] == "assistant/message":
            hashes.append(hash(text_of(event["data"]["message"]["content"])))
        elif event["type"] == "user/message" and event["data"]["source"]["kind"] == "user":
            hashes.append(hash(text_of(event["data"]["content"])))
    return hashes


def prompts_in(batches: Iterator[Rows]) -> Iterator[str]:
    """Yield each of the user's prompts as one line, without a viewer's signature."""
    for rows in batches:
        # Searching the bytes first saves parsing most rows. The harness writes "user/message" rows too, so a prompt is
        # recognised by its source, "user".
        for event in (parse(row) for row in rows if b'"user/message"' in row):
            if event["type"] == "user/message" and event["data"]["source"]["kind"] == "user":
                _, prompt = signer_of(text_of(event["data"]["content"]))
                yield " ".join(prompt.split())


def text_of(content: list[Any]) -> str:
    """Join the text blocks of a message's content with newlines, ignoring all other blocks."""
    blocks = [block for block in content if isinstance(block, dict) and block.get("type") == "text"]
    return "\n".join(str(block.get("text", "")) for block in blocks)


def signature(name: str, fingerprint: str) -> str:
    """Return the line that begins a viewer's prompt and names that viewer."""
    return f"[From {json.dumps(name, ensure_ascii=False)} ({fingerprint}), a viewer of this shared session]\n"


def signer_of(prompt: str) -> tuple[Text, str]:
    """Split a prompt into a display name for the viewer who sent it, and the text of the prompt itself.

    In a share, a viewer's prompt begins with a line that gives the viewer's name and fingerprint. The display name is
    empty if the prompt has no such line.
    """
    match = _SIGNATURE.match(prompt)
    if not match:
        return "", prompt
    # The name is a JSON string. Its quotation marks give way to the reader's.
    viewer = tr('Viewer "{name}" ({fingerprint})', name=match[1][1:-1], fingerprint=match[2])
    return viewer, prompt[match.end() :]


def is_title_deleted(
    log: Summary, rows: Callable[[int, None], Iterator[Rows]], title: str, deleted: frozenset[int]
) -> bool:
    """Return whether `title` contains one of the log's titles that was made from a deleted prompt.

    The harness derives titles from prompts, so showing such a title could reveal the deleted text. `rows(seq, None)`
    reads the log from that seq on, and `deleted` holds the seqs of the deleted rows.
    """
    if not deleted:
        return False
    for seq, logged_title in [*log.history.references.titles, *log.tail.references.titles]:
        # `title` may have had its secrets masked already, so both titles are masked before they are compared.
        if mask_secrets(logged_title) in mask_secrets(title):
            title_row = next(rows(seq, None))[0]
            # A title's row lists the prompts that the title was made from.
            prompt_seqs = parse(title_row)["data"].get("messageSeqs") or ()
            if not deleted.isdisjoint(prompt_seqs):
                return True
    return False
