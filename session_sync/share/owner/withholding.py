"""Takes out of a log what no viewer is sent: other sessions, files from outside the workspace, and deleted messages.

Rows keep their numbers, and messages their shape, so that a copy still loads. What is not known here is left out.
"""

import json
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from session_sync.harness.format.history import Summary
from session_sync.harness.format.messages import NOTICE_SOURCE
from session_sync.harness.format.rows import Data, Event, Rows, Source, decode_events, encode_line, event_row, parse
from session_sync.harness.format.settings_rows import SETTINGS

Json = dict[str, Any]

_LEFT_OUT = "[Not part of the share.]"
_STAND_IN = {"kind": "plugin:withheld"}
_NEEDED_TO_RESUME = {
    *("turn/start", "turn/end", "step/start", "step/end", "session/end-seed", "request/header", "request/context"),
    *("system/message", "developer/message", "todo/write", "plan/mode", "goal/change", "model/selection"),
    *("compaction/start", "compaction/summary", "compaction/prune", "compaction/end", *SETTINGS),
}
_OF_SUBAGENTS = {"subagent/catalog", "subagent/descriptor"}
_CONVERSATION = {"turn/start", "turn/end", "user/message", "assistant/message", "tool/call", "tool/result"}
_SPEAKING_SOURCES = {"user", NOTICE_SOURCE, "user-question-reply", "goal", "schedule", "tool-jobs", "subagent-settled"}
_OWN_SOURCES = {
    *_SPEAKING_SOURCES,
    *("runtime-context", "working-directory", "compact-checkpoint", "plan-mode", "model-selection", "user-approval"),
}
# These hand the model text from the home, or from other sessions.
_FOREIGN_TOOLS = ("skill", "session_", "cordis_")
_INSTRUCTIONS = re.compile(r"(?i)(^|/)((agents|claude)(\.[^/]+)?\.md[. ]*($|:)|\.(dsh|agents|claude)[. ]*/)")
_PATH_ARGUMENTS = ("file_path", "path", "workdir")


class Withholding:
    def __init__(
        self, log: Summary, deleted: frozenset[int], workspace: str, *, whole: bool, with_subagents: bool = False
    ) -> None:
        """Without `whole`, only the conversation is left, and not the rows that resuming needs."""
        self.deleted = deleted
        self.is_whole = whole
        self._unchanged = _NEEDED_TO_RESUME | (_OF_SUBAGENTS if with_subagents else set())
        self._workspace = _normal(workspace) if workspace else ""
        self._folders = log.history.mentions.folders
        self._workspaces = {_normal(workspace), *(_normal(each.folder) for each in self._folders if each.is_workspace)}
        self._in_deleted_step = False
        self._open_calls: set[str] = set()

    def rows(self, batches: Iterable[Rows]) -> Iterator[Rows]:
        """They must begin with a turn, since a result is judged by its call."""
        for rows in batches:
            yield [self._row(row, event) for row, event in zip(rows, decode_events(rows), strict=True)]

    def _row(self, row: bytes, event: Event) -> bytes:
        is_deleted = event.seq in self.deleted
        if event.type in ("assistant/message", "turn/end"):
            self._in_deleted_step = is_deleted
        # The calls that a deleted message made go with it, and so do their results and subagents.
        is_deleted |= self._in_deleted_step and event.type in ("tool/call", "subagent/catalog")
        if self.is_whole or (_is_conversation(event) and (not is_deleted or event.type in ("turn/start", "turn/end"))):
            if event.type in self._unchanged and not (is_deleted and event.type in _OF_SUBAGENTS):
                return row
            # A row that is not as we know it cannot be judged.
            with suppress(KeyError, TypeError, AttributeError):
                content = parse(row)
                if data := self._data(event, content["data"], is_deleted=is_deleted):
                    return encode_line(content | {"data": data})
        return event_row("withheld", event.seq, event.time, {}, ignorable=True)

    def _data(self, event: Event, data: Json, *, is_deleted: bool) -> Json | None:
        if event.type == "user/message":
            is_own = data["source"]["kind"] in _OWN_SOURCES or data["source"].get("plugin") == "compact"
            return data if is_own and not is_deleted else _emptied(data) | {"source": _STAND_IN}
        if event.type == "assistant/message":
            blocks = [self._block(event.seq, each, is_deleted=is_deleted) for each in data["message"]["content"]]
            # The stream says it all again.
            return data | {"message": data["message"] | {"content": blocks}, "stream": []}
        if event.type == "tool/call":
            if is_deleted or not self._stays_inside(event.seq, data["name"], data.get("arguments")):
                return data | {"arguments": "{}"}
            self._open_calls.add(data["callId"])
            return data
        if event.type == "tool/result":
            # `meta` has whole files, as they were before and after an edit.
            meta, data = data.get("meta"), {key: value for key, value in data.items() if key != "meta"}
            path = meta.get("path") if isinstance(meta, dict) else None
            is_open = data["message"]["source"].get("callId") in self._open_calls and self._is_inside(event.seq, path)
            return data if is_open and not is_deleted else data | {"message": _emptied(data["message"])}
        if event.type == "agent/inbox/spliced":
            # Whatever was not withdrawn has a row of its own.
            return data | {"inserted": [_emptied(each) | {"source": _STAND_IN} for each in data["inserted"]]}
        return None

    def _block(self, seq: int, block: Json, *, is_deleted: bool) -> Json:
        if is_deleted or (
            block["type"] == "tool-call" and not self._stays_inside(seq, block["name"], block["arguments"])
        ):
            return _emptied_block(block)
        return block

    def _stays_inside(self, seq: int, tool: str, arguments: object) -> bool:
        named: object = {}
        with suppress(ValueError, RecursionError):
            named = json.loads(str(arguments))
        paths = [named.get(name) for name in _PATH_ARGUMENTS] if isinstance(named, dict) else []
        return not tool.startswith(_FOREIGN_TOOLS) and all(self._is_inside(seq, path) for path in paths)

    def _is_inside(self, seq: int, path: object) -> bool:
        """A call that names no path works in the directory that the session was in then."""
        cwd = next((each.folder for each in reversed(self._folders) if each.seq < seq), self._workspace)
        named = _normal(path) if isinstance(path, str) else "."
        if named.startswith("~") or "\0" in named + cwd or _INSTRUCTIONS.search(named):
            return False
        if named[1:2] == ":" and named[2:3] != "/":
            return False  # Relative to another drive's directory.
        full = named if named[1:3] == ":/" else _normal(posixpath.join(_normal(cwd), named))
        # Windows would log in to the server in a path just to resolve it.
        is_resolved = os.path.isabs(full) and (not full.startswith("//") or _is_below(full, self._workspace))
        places = (full, _normal(os.path.realpath(full))) if is_resolved else (full,)
        if _is_below(places[-1], self._workspace):
            return True
        # A link in this machine's workspace may lead out of it. Another machine's cannot be followed.
        return not _is_below(full, self._workspace) and any(_is_below(full, each) for each in self._workspaces)


def without_deleted(batches: Iterable[Rows], log: Summary, deleted: frozenset[int], workspace: str) -> Iterator[Rows]:
    """For a fork, which may begin before the row that deleted a message."""
    withholding = Withholding(log, deleted, workspace, whole=True)
    for rows in batches:
        events = decode_events(rows) if deleted else []
        hidden = {at: rows[at] for at, event in enumerate(events) if event.seq in deleted}
        hidden = dict(zip(hidden, next(withholding.rows([list(hidden.values())])), strict=True))
        yield [hidden.get(at, row) for at, row in enumerate(rows)] if hidden else rows


def _is_conversation(event: Event) -> bool:
    if event.type == "user/message" and isinstance(event.data, Data) and isinstance(event.data.source, Source):
        return str(event.data.source.kind) in _SPEAKING_SOURCES
    return event.type in _CONVERSATION


def _emptied(message: Json) -> Json:
    # Format 3 wraps a tool's result in a block of its own.
    wrappers = [block for block in message["content"] if block.get("type") == "tool-result"]
    return message | {"content": [_emptied(block) for block in wrappers] or [{"type": "text", "text": _LEFT_OUT}]}


def _emptied_block(block: Json) -> Json:
    if block["type"] == "tool-call":
        return block | {"arguments": "{}"}
    return {"type": "reasoning" if block["type"] == "reasoning" else "text", "text": _LEFT_OUT}


def _normal(path: str) -> str:
    return posixpath.normpath(path.replace("\\", "/"))


def _is_below(path: str, folder: str) -> bool:
    return bool(folder) and f"{path}/".startswith(f"{folder.rstrip('/')}/")


def deleted_in(log: Summary, in_its_source: Iterable[int]) -> frozenset[int]:
    """A fork has the source's messages, also those that the owner deleted after it was made."""
    return log.deleted_rows().union(seq for seq in in_its_source if seq < log.history.facts.inherited)
