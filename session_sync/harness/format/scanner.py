"""Checks rows and folds them into a summary. Local logs and repository artifacts both pass here."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import xxhash
from msgspec.structs import replace

from session_sync.errors.exceptions import MalformedError
from session_sync.harness.format.event_types import ACTS, BASIC_TYPES, KNOWN_TYPES, MOVED_EVENT
from session_sync.harness.format.history import (
    Attachment,
    Deletion,
    Finding,
    History,
    References,
    Rewrite,
    Summary,
    Tail,
    TurnBoundary,
    UserAction,
    WorkingLocation,
)
from session_sync.harness.format.messages import DEEPSEEK, text_of
from session_sync.harness.format.names import is_usable_id
from session_sync.harness.format.rows import (
    Data,
    Event,
    FileNote,
    Message,
    Replacement,
    Rows,
    Source,
    check_ranges,
    cited_rows,
    decode,
    decode_events,
    expand_ranges,
    has_ranges,
    parse,
    replaced_rows,
)
from session_sync.harness.format.settings_rows import SETTINGS, without_value
from session_sync.harness.format.sources import COMPACTION, NOTICE_SOURCE, RUNTIME_CONTEXT, source_kind
from session_sync.model.records import LATEST_TIME, time_after
from session_sync.security.credentials import find_credentials

_QUEUES = {"next-turn": "queued_turns", "next-step": "queued_steps"}
_MESSAGES = {"user/message", "assistant/message", "tool/result", "system/message", "developer/message"}
_BOUNDARIES = {"turn/start", "turn/end", "session/end-seed"}
_ROUTES = {"request/context", "model/selection"}
_FOLDED = {"agent/inbox/spliced", "session/title", "subagent/catalog", "compaction/prune", *_ROUTES, *SETTINGS}
# The harness names the directory as JSON in its runtime context. Release 0.1.5 has it in the system prompt.
_IN_THE_CONTEXT = re.compile(r'(?m)^Current working directory: (".+")\.$')
_IN_THE_SYSTEM_PROMPT = re.compile(r"(?m)^Your working directory is (.+)\.$")
_IN_OUR_NOTICE = re.compile(r'working directory (?:on this computer|here) is "(.+)"\.')
_ATTACHMENT_KEY = b'attachmentId"'
_AROUND_ACTS = {"compaction/start", "command/done"}
_PASSED_OVER = BASIC_TYPES - _MESSAGES - _BOUNDARIES - _FOLDED - ACTS - _AROUND_ACTS


class Scanner:
    """Continues a history with the rows that follow it.

    With `expand`, ranges are spelled out before rows are hashed, as they will be when they travel.
    """

    def __init__(self, known: Summary, *, expand: bool = False) -> None:
        history = known.history
        self._header = known.header
        self._later_types = set(known.later_types)
        self._expand = expand
        self._boundaries = list(history.boundaries)
        self._facts = self._facts_at_boundary = history.facts
        self._references = history.references.among(range(history.end.events))
        self._digest = xxhash.xxh3_64(seed=history.end.digest)
        self._turns = history.end.turns
        self._open_turn = self._is_compacting = False
        self._user_actions: list[UserAction] = []
        self._edited = {path for _, path in self._references.edits}
        self.seq = history.end.events
        self.saw_ranges = False

    def feed(self, rows: Rows, *, may_close: bool = True) -> None:
        events = decode_events(rows)
        first = self.seq
        for seq, event in enumerate(events, first):
            if event.seq != seq:
                raise MalformedError(f"row {seq} is numbered {event.seq}")
        ranged = [event for event in events if event.source_event_seqs and has_ranges(event)]
        for event in ranged:
            check_ranges(event)
        if ranged and self._expand:
            self.saw_ranges = True
            rows = expand_ranges(rows)
        hashed = 0
        folded = [event for event in events if event.type not in _PASSED_OVER]
        compared = list(rows)
        for event in folded:
            if event.type in SETTINGS:
                compared[event.seq - first] = without_value(event)
        for event in folded:
            if not self._fold(event, rows[event.seq - first]):
                if may_close and not self._open_turn:
                    self._note_user_action(event)
                continue
            if not may_close:
                self._open_turn = True  # It cannot count as closed, and must not be thrown away.
            else:
                through = event.seq + 1 - first
                self._digest.update(b"".join(compared[hashed:through]))
                hashed = through
                self._add_boundary(event)
        self._digest.update(b"".join(compared[hashed:]))
        note_contents(self._references, rows, first)
        self.seq += len(rows)

    def summary(self) -> Summary:
        events = self._boundaries[-1].events if self._boundaries else 0
        if not self._header.is_seeded and self._facts.inherited:
            raise MalformedError("it has inherited rows, but its header says that it is no fork")
        history = History(self._boundaries, self._facts_at_boundary, self._references.among(range(events)))
        references, digest = self._references.among(range(events, self.seq)), self._digest.intdigest()
        tail = Tail(self._facts, self.seq - events, digest, self._open_turn, references, tuple(self._user_actions))
        return Summary(self._header, history, tail, frozenset(self._later_types))

    def _add_boundary(self, event: Event) -> None:
        digest = self._digest.intdigest()
        self._boundaries.append(TurnBoundary(event.seq + 1, self._turns, event.time, digest))
        self._digest = xxhash.xxh3_64(seed=digest)
        self._facts_at_boundary, self._user_actions, self._is_compacting = self._facts, [], False

    def _note_user_action(self, event: Event) -> None:
        if event.type in ("compaction/start", "compaction/end"):
            self._is_compacting = event.type == "compaction/start"
        is_deletion = any(each.seq == event.seq for each in self._references.deletions[-1:])
        # Without its last row, the command that did it would seem to be running still.
        ends_one = event.type == "command/done" and self._user_actions and self._user_actions[-1].seq == event.seq - 1
        if (event.type in ACTS or is_deletion or ends_one) and not self._is_compacting:
            self._user_actions.append(UserAction(event.seq, identity_of(event)))

    def _fold(self, event: Event, row: bytes) -> bool:
        """Take one event in, and tell whether history may end after it."""
        kind, data = event.type, event.data
        if kind not in BASIC_TYPES and not event.ignorable:
            self._later_types.add(kind)
        if kind == MOVED_EVENT and isinstance(data, Data):
            self._references.folders.append(self._whereabouts.after_arrival(event.seq, str(data.cwd)))
        if kind not in KNOWN_TYPES:
            return False
        if not isinstance(data, Data):
            if kind in _MESSAGES | _BOUNDARIES | _FOLDED:
                raise _misshapen(event)
        elif kind in _MESSAGES:
            self._fold_message(event, data if kind == "user/message" else data.message, row)
            if isinstance(data.meta, FileNote):
                self._note_edits(event, data.meta)
        elif kind == "compaction/prune":
            self._facts = replace(self._facts, is_pruning=True)
        elif kind == "agent/inbox/spliced":
            self._fold_splice(event, data)
        elif kind == "turn/start":
            self._open_turn = True
        elif kind == "turn/end":
            self._open_turn = False
            self._turns += 1
            return True
        elif kind == "session/end-seed" and data.inherited is True:
            self._facts = replace(self._facts, inherited=event.seq)
            # A fork made in mid-turn closes that turn right after the marker.
            return not self._open_turn
        elif kind == "session/title":
            time = time_after(self._facts.title_time, event.time if event.time < LATEST_TIME // 2 else 0)
            self._facts = replace(self._facts, title=_text(event, data.title), title_seq=event.seq, title_time=time)
            self._references.titles.append((event.seq, data.title))
        elif kind == "subagent/catalog" and data.mode != "external":
            if not is_usable_id(_text(event, data.child_id)):
                raise _misshapen(event)
            self._references.children.append((event.seq, data.child_id))
        elif kind in _ROUTES and isinstance(data.provider, str):
            model = str(data.model) if data.provider == DEEPSEEK else self._facts.model
            self._facts = replace(self._facts, provider=data.provider, model=model)
        elif setting := SETTINGS.get(kind):
            value = _text(event, getattr(data, setting.key))
            self._facts = replace(self._facts, **{setting.fact: value})
            if setting.fact == "cwd":
                self._references.folders.append(replace(self._whereabouts, seq=event.seq, changed_at=event.seq))
        return False

    def _fold_message(self, event: Event, message: object, row: bytes) -> None:
        if not (
            isinstance(message, Message)
            and isinstance(message.content, list)
            and isinstance(message.source, Source)
            and message.source.kind
            and message.id
            and message.role
            and event.surface_op
        ):
            raise _misshapen(event)
        kind = source_kind(message.source.kind, message.source.plugin)
        if event.type == "system/message":
            self._facts = replace(self._facts, has_system_prompt=True)
            self._note_directory(event, _IN_THE_SYSTEM_PROMPT.findall(_text_in(parse(row)["data"]["message"])))
        elif isinstance(event.surface_op, Replacement):
            self._fold_replacement(event, kind)
        elif kind == RUNTIME_CONTEXT:
            quoted = _IN_THE_CONTEXT.findall(_text_in(parse(row)["data"]))
            self._note_directory(event, [decode(each.encode(), str) for each in quoted[:1]])
        elif kind == NOTICE_SOURCE and (named := _IN_OUR_NOTICE.search(_text_in(parse(row)["data"]))):
            self._references.folders.append(self._whereabouts.after_arrival(event.seq, named[1]))

    @property
    def _whereabouts(self) -> WorkingLocation:
        return self._references.folders[-1] if self._references.folders else WorkingLocation()

    def _note_directory(self, event: Event, named: list[str]) -> None:
        if named and named[0] != self._whereabouts.directory:
            self._references.folders.append(self._whereabouts.after_harness_named(event.seq, named[0]))

    def _note_edits(self, event: Event, note: FileNote) -> None:
        for path in note.edited_paths():
            if path not in self._edited:
                self._edited.add(path)
                self._references.edits.append((event.seq, path))

    def _fold_replacement(self, event: Event, kind: str) -> None:
        """Note a row that takes the place of others. That deletes them, unless the harness is only saving room."""
        check_ranges(event)
        is_shortened = self._facts.is_pruning and event.type == "tool/result"
        if is_shortened:
            self._facts = replace(self._facts, is_pruning=False)
        if is_shortened or kind == COMPACTION:
            spans = [(each.start, each.stop) for each in cited_rows(event)]
            self._references.rewrites.append(Rewrite(event.seq, spans, is_summary=not is_shortened))
        else:
            spans = [(each.start, each.stop) for each in replaced_rows(event)]
            self._references.deletions.append(Deletion(event.seq, spans))

    def _fold_splice(self, event: Event, data: Data) -> None:
        queue = _QUEUES.get(_text(event, data.target))
        start, removed = data.start, data.removed_count
        if not (queue and type(start) is type(removed) is int and isinstance(data.inserted, list)):
            raise _misshapen(event)
        length = getattr(self._facts, queue)
        if min(start, removed) < 0 or start + removed > length:
            raise MalformedError(f"row {event.seq} takes input from a queue that does not hold it")
        self._facts = replace(self._facts, **{queue: length - removed + len(data.inserted)})


def note_contents(references: References, rows: Rows, first: int) -> None:
    """Add the attachments and the secrets in these rows, of which the first has that number."""
    data = b"".join(rows)
    offsets = [match.start() for match in re.finditer(_ATTACHMENT_KEY, data)] if _ATTACHMENT_KEY in data else []
    ends = list(accumulate(map(len, rows))) if offsets else []
    for at in sorted({bisect_right(ends, offset) for offset in offsets}):
        references.attachments += [(first + at, each) for each in attachments_in(parse(rows[at]))]
    references.findings += [Finding(first + line, credential) for line, credential in find_credentials(data)]


def identity_of(event: Event) -> int:
    """Of a row, wherever it stands."""
    data = event.data if isinstance(event.data, Data) else Data()
    return xxhash.xxh3_64_intdigest(ascii((event.type, event.time, data.id, data.child_id)).encode())


def attachments_in(event: dict[str, Any]) -> Iterator[Attachment]:
    pending: list[Any] = [event]
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            pending += value.values()
            if value.get("type") in ("image", "file") and isinstance(value.get("attachment"), dict):
                yield attachment_of(value)


def attachment_of(block: dict[str, Any]) -> Attachment:
    """The attachment that an image or file block names. Both parts of it become local paths."""
    reference = block["attachment"]
    identity = re.fullmatch(r"sha256:([0-9a-f]{64})", str(reference.get("attachmentId")))
    name = str(reference.get("name", "file")) if block["type"] == "file" else None
    if not identity or (name is not None and not _is_plain_name(name)):
        raise MalformedError("an attachment has an id or a name that is not allowed")
    return Attachment(identity[1], name)


def _text_in(message: dict[str, Any]) -> str:
    return text_of(message.get("content") or [])


def _is_plain_name(name: str) -> bool:
    return name not in ("", ".", "..") and not re.search(r"[/\\\0]", name) and len(name.encode()) <= 255


def _text(event: Event, value: object) -> str:
    if not isinstance(value, str):
        raise _misshapen(event)
    return value


def _misshapen(event: Event) -> MalformedError:
    return MalformedError(f"row {event.seq} is not a well-formed {event.type}")
