"""What people and the model said, out of a log's rows."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from session_sync.harness.format.history import Summary
from session_sync.harness.format.rows import Rows, parse
from session_sync.security.credentials import mask_secrets

DEEPSEEK = "deepseek-official"
_SIGNATURE = re.compile(
    r'\[From ("(?:[^"\\\n]|\\.)*") \(([0-9a-f]{8})[0-9a-f]*\), a viewer of this shared session\]\n+'
)


def conversation_hashes(batches: Iterator[Rows]) -> list[int]:
    """What the user and the model said, and when each turn ended. Converting a log's format changes none of it."""
    said = []
    for event in (parse(row) for rows in batches for row in rows):
        if event["type"] == "turn/end":
            said.append(event["time"])
        elif event["type"] == "assistant/message":
            said.append(hash(text_of(event["data"]["message"]["content"])))
        elif event["type"] == "user/message" and event["data"]["source"]["kind"] == "user":
            said.append(hash(text_of(event["data"]["content"])))
    return said


def first_prompt(batches: Iterator[Rows]) -> str:
    for rows in batches:
        for event in (parse(row) for row in rows if b'"user/message"' in row):
            if event["type"] == "user/message" and event["data"]["source"]["kind"] == "user":
                return " ".join(text_of(event["data"]["content"]).split())
    return ""


def text_of(content: list[Any]) -> str:
    blocks = [block for block in content if isinstance(block, dict) and block.get("type") == "text"]
    return "\n".join(str(block.get("text", "")) for block in blocks)


def signature(name: str, fingerprint: str) -> str:
    """The line that a viewer's prompt begins with."""
    return f"[From {json.dumps(name, ensure_ascii=False)} ({fingerprint}), a viewer of this shared session]\n"


def signer_of(prompt: str) -> tuple[str, str]:
    """The viewer who sent it, if one did, and the rest of it."""
    signed = _SIGNATURE.match(prompt)
    return (f"Viewer {signed[1]} ({signed[2]})", prompt[signed.end() :]) if signed else ("", prompt)


def is_title_deleted(
    log: Summary, rows: Callable[[int, None], Iterator[Rows]], title: str, deleted: frozenset[int]
) -> bool:
    """Tell whether the title repeats one that the harness made out of a prompt that has been deleted since."""
    for seq, earlier in [*log.history.references.titles, *log.tail.references.titles] if deleted else []:
        if mask_secrets(earlier) in mask_secrets(title):
            prompts = parse(next(rows(seq, None))[0])["data"].get("messageSeqs") or ()
            if not deleted.isdisjoint(prompts):
                return True
    return False
