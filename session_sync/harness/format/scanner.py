"""This module checks a log's rows and builds their summary. Both local logs and stored logs pass through it."""

import re
from typing import Any

import xxhash
from msgspec.structs import replace

from session_sync.errors.exceptions import MalformedError
from session_sync.harness.format.contents import record_attachments_and_findings
from session_sync.harness.format.event_types import BASIC_TYPES, KNOWN_TYPES, MOVED_EVENT, USER_ACTION_TYPES
from session_sync.harness.format.history import (
    Deletion,
    History,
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
    Message,
    Replacement,
    Rows,
    Source,
    ToolResultMeta,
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
from session_sync.i18n.messages import tr
from session_sync.model.records import LATEST_TIME, time_after

_LENGTH_FIELD_BY_QUEUE = {"next-turn": "queued_turns", "next-step": "queued_steps"}
_MESSAGE_TYPES = {"user/message", "assistant/message", "tool/result", "system/message", "developer/message"}
_BOUNDARY_TYPES = {"turn/start", "turn/end", "session/end-seed"}
_PROVIDER_TYPES = {"request/context", "model/selection"}
_STATE_TYPES = {
    "agent/inbox/spliced",
    "session/title",
    "subagent/catalog",
    "compaction/prune",
    *_PROVIDER_TYPES,
    *SETTINGS,
}
# The harness names the directory as JSON in its runtime context. Release 0.1.5 has it in the system prompt.
_CWD_IN_CONTEXT = re.compile(r'(?m)^Current working directory: (".+")\.$')
_CWD_IN_SYSTEM_PROMPT = re.compile(r"(?m)^Your working directory is (.+)\.$")
_CWD_IN_NOTICE = re.compile(r'working directory (?:on this computer|here) is "(.+)"\.')
_ACTION_DELIMITER_TYPES = {"compaction/start", "command/done"}
_SKIPPED_TYPES = (
    BASIC_TYPES - _MESSAGE_TYPES - _BOUNDARY_TYPES - _STATE_TYPES - USER_ACTION_TYPES - _ACTION_DELIMITER_TYPES
)


class Scanner:
    """A scanner checks rows and adds them to a summary: call `feed` with each batch, then `summary`.

    Besides the turn boundaries, it collects *facts*, which are the session's current state (title, permissions, queued
    input), and *references*, which list what the rows mention (subagents, attachments, deletions, folders).

    It starts at the end of the history of `previous`, so the rows of that summary's tail must be fed again. With
    `expand`, ranges of seqs are written out before rows are hashed, as they will be in the repository.
    """

    def __init__(self, previous: Summary, *, expand: bool = False) -> None:
        """Take over the history in `previous`, so that scanning continues after its last turn boundary."""
        history = previous.history
        self._header = previous.header
        # These are the event types seen so far that not every harness release knows.
        self._later_types = set(previous.later_types)
        self._expand = expand
        self._boundaries = list(history.boundaries)
        self._facts = self._facts_at_boundary = history.facts
        # `history.end.events` is the number of rows in the history.
        self._references = history.references.among(range(history.end.events))
        self._digest = xxhash.xxh3_64(seed=history.end.digest)
        self._turns = history.end.turns
        self._open_turn = self._is_compacting = False
        self._user_actions: list[UserAction] = []
        """What the user has done since the last turn boundary, such as choosing a model."""
        self._edited_paths = {path for _, path in self._references.edits}
        self.seq = history.end.events
        """The seq that the next row must have."""
        self.saw_ranges = False
        """Whether any row had a range of seqs that was written out because of `expand`."""

    def feed(self, rows: Rows, *, may_close: bool = True) -> None:
        """Check the next batch of rows and add it to the summary, or raise `MalformedError`.

        Pass `may_close=False` for rows of an unfinished frame, which the harness may still take back. Such rows do not
        close a turn, and do not count as user actions.
        """
        events = decode_events(rows)
        first_seq = self.seq
        has_seq_ranges = _check_seqs(events, first_seq)
        # A row may abbreviate a list of seqs as [first, last]. With `_expand`, such lists are written out, so that both
        # spellings of a row give the same hash.
        if has_seq_ranges and self._expand:
            self.saw_ranges = True
            rows = expand_ranges(rows)
        relevant_events = [event for event in events if event.type not in _SKIPPED_TYPES]
        # Each machine rewrites the values in the rows that set permissions or the working directory. Those values are
        # left out of the hash, so that the same history has the same hash on every machine.
        rows_to_hash = list(rows)
        for event in relevant_events:
            if event.type in SETTINGS:
                rows_to_hash[event.seq - first_seq] = without_value(event)
        hashed_count = 0
        for event in relevant_events:
            is_boundary = self._apply_event(event, rows[event.seq - first_seq])
            if is_boundary and may_close:
                count_at_boundary = event.seq + 1 - first_seq
                self._digest.update(b"".join(rows_to_hash[hashed_count:count_at_boundary]))
                hashed_count = count_at_boundary
                self._add_boundary(event)
            elif is_boundary:
                # The turn's end may be taken back, so the turn is not closed. It is marked as open, so that its
                # rows are not mistaken for a tail that may be thrown away.
                self._open_turn = True
            elif may_close and not self._open_turn:
                self._record_user_action(event)
        self._digest.update(b"".join(rows_to_hash[hashed_count:]))
        record_attachments_and_findings(self._references, rows, first_seq)
        self.seq += len(rows)

    def summary(self) -> Summary:
        """Return the summary of all rows so far, split into history and tail at the last turn boundary."""
        # A boundary's `events` is the number of rows before it.
        history_rows = self._boundaries[-1].events if self._boundaries else 0
        is_fork = self._header.is_seeded
        # `inherited` is the seq at which the rows that a fork copied from its source end, or 0 if there are none.
        if self._facts.inherited and not is_fork:
            raise MalformedError(tr("it has inherited rows, but its header says that it is no fork"))
        history = History(self._boundaries, self._facts_at_boundary, self._references.among(range(history_rows)))
        tail = Tail(
            facts=self._facts,
            rows=self.seq - history_rows,
            digest=self._digest.intdigest(),
            open_turn=self._open_turn,
            references=self._references.among(range(history_rows, self.seq)),
            user_actions=tuple(self._user_actions),
        )
        return Summary(self._header, history, tail, frozenset(self._later_types))

    def _add_boundary(self, event: Event) -> None:
        """Add a turn boundary after `event`, and start an empty tail.

        The hash of the following rows is seeded with the boundary's hash, so each boundary's hash covers all earlier
        rows.
        """
        digest = self._digest.intdigest()
        self._boundaries.append(TurnBoundary(event.seq + 1, self._turns, event.time, digest))
        self._digest = xxhash.xxh3_64(seed=digest)
        self._facts_at_boundary = self._facts
        self._user_actions = []
        self._is_compacting = False

    def _record_user_action(self, event: Event) -> None:
        """Remember an event that lies between turns if it is something that the user did, so that it can be synced.

        Examples are choosing a model, deleting a message and compacting. A compaction has several rows, but counts as
        one action, at its last row.
        """
        if event.type in ("compaction/start", "compaction/end"):
            self._is_compacting = event.type == "compaction/start"
        deletions = self._references.deletions
        # `_apply_event` has seen this event already, so if it is a deletion, it is the last in the list.
        is_deletion = bool(deletions) and deletions[-1].seq == event.seq
        follows_action = bool(self._user_actions) and self._user_actions[-1].seq == event.seq - 1
        # If a slash command caused the action, its `command/done` row must be synced too. Otherwise the command would
        # seem to be still running on the other machine.
        completes_action = event.type == "command/done" and follows_action
        if (event.type in USER_ACTION_TYPES or is_deletion or completes_action) and not self._is_compacting:
            self._user_actions.append(UserAction(event.seq, identity_of(event)))

    def _apply_event(self, event: Event, row: bytes) -> bool:
        """Update the facts and references with one event, and return whether a turn boundary follows the event."""
        event_type = event.type
        data = event.data
        # An older harness refuses a log with an event type that it does not know and may not skip. Such types are
        # collected, so that a receiving machine can check them against its own harness.
        if event_type not in BASIC_TYPES and not event.ignorable:
            self._later_types.add(event_type)
        # session-sync writes this event itself, when a project moves to another folder.
        if event_type == MOVED_EVENT and isinstance(data, Data):
            self._references.folders.append(self._location.after_arrival(event.seq, str(data.cwd)))
        if event_type not in KNOWN_TYPES:
            return False
        # `data` is a `Data` whenever the row's data is a JSON object.
        if not isinstance(data, Data):
            # The summary needs the data of these types. Other types may have data of any shape.
            if event_type in _MESSAGE_TYPES | _BOUNDARY_TYPES | _STATE_TYPES:
                raise _malformed_event(event)
        elif event_type in _MESSAGE_TYPES:
            message = data if event_type == "user/message" else data.message
            self._apply_message(event, message, row)
            # A tool's result lists the files that the tool changed in `meta`.
            if isinstance(data.meta, ToolResultMeta):
                self._record_edits(event, data.meta)
        elif event_type in _BOUNDARY_TYPES:
            return self._apply_boundary_event(event, data)
        else:
            self._apply_state_event(event, data)
        return False

    def _apply_boundary_event(self, event: Event, data: Data) -> bool:
        """Track the start or end of a turn, or the end of inherited rows. Return whether a turn boundary follows."""
        if event.type == "turn/start":
            self._open_turn = True
            return False
        if event.type == "turn/end":
            self._open_turn = False
            self._turns += 1
            return True
        # In a fork, this marker row ends the rows that were copied from the source session.
        if event.type == "session/end-seed" and data.inherited is True:
            self._facts = replace(self._facts, inherited=event.seq)
            # If the fork was made in the middle of a turn, the harness ends that turn right after the marker. The
            # boundary then comes at that turn's end, and not here.
            return not self._open_turn
        return False

    def _apply_state_event(self, event: Event, data: Data) -> None:
        """Track an event that changes the session's state: its input queue, title, subagents, model or settings."""
        if event.type == "compaction/prune":  # This announces that the next row shortens a tool's output.
            self._facts = replace(self._facts, is_pruning=True)
        elif event.type == "agent/inbox/spliced":
            self._apply_splice(event, data)
        elif event.type == "session/title":
            self._apply_title(event, data)
        elif event.type == "subagent/catalog" and data.mode != "external":
            # An external subagent is run by another program and has no log here, so there is nothing to sync for it.
            # The subagent's id becomes part of file paths, so it must be safe to use there.
            if not is_usable_id(_require_string(event, data.child_id)):
                raise _malformed_event(event)
            self._references.children.append((event.seq, data.child_id))
        elif event.type in _PROVIDER_TYPES and isinstance(data.provider, str):
            # The model is remembered for viewers' turns in a share. Those run only on DeepSeek, so only DeepSeek's
            # models are remembered.
            model = str(data.model) if data.provider == DEEPSEEK else self._facts.model
            self._facts = replace(self._facts, provider=data.provider, model=model)
        elif setting := SETTINGS.get(event.type):  # The row sets a permission or the working directory.
            value = _require_string(event, getattr(data, setting.key))
            self._facts = replace(self._facts, **{setting.fact: value})
            if setting.fact == "cwd":
                self._references.folders.append(replace(self._location, seq=event.seq, changed_at=event.seq))

    def _apply_title(self, event: Event, data: Data) -> None:
        """Record a new title and the time at which it was given.

        Between machines, the title with the later time wins. So the time is raised above the previous title's even if a
        clock was wrong, and an absurdly late time, which no later title could beat, is ignored.
        """
        event_time = event.time if event.time < LATEST_TIME // 2 else 0
        title_time = time_after(self._facts.title_time, event_time)
        title = _require_string(event, data.title)
        self._facts = replace(self._facts, title=title, title_seq=event.seq, title_time=title_time)
        self._references.titles.append((event.seq, title))

    def _apply_message(self, event: Event, message: object, row: bytes) -> None:
        """Check a message's shape, and record what the message tells about the session.

        That is whether the session has a system prompt, which earlier rows the message replaces, and which working
        directory the model was told. Three kinds of message name the directory: the system prompt, the harness's
        description of its environment (`RUNTIME_CONTEXT`), and session-sync's message after a change of machine or
        folder (`NOTICE_SOURCE`).
        """
        if not (
            isinstance(message, Message)
            and isinstance(message.content, list)
            and isinstance(message.source, Source)
            and message.source.kind
            and message.id
            and message.role
            and event.surface_op
        ):
            raise _malformed_event(event)
        kind = source_kind(message.source.kind, message.source.plugin)
        if event.type == "system/message":
            self._facts = replace(self._facts, has_system_prompt=True)
            prompt = _message_text(parse(row)["data"]["message"])
            if match := _CWD_IN_SYSTEM_PROMPT.search(prompt):
                self._record_directory(event, match[1])
        elif isinstance(event.surface_op, Replacement):
            self._apply_replacement(event, kind)
        elif kind == RUNTIME_CONTEXT:
            context = _message_text(parse(row)["data"])
            if match := _CWD_IN_CONTEXT.search(context):
                self._record_directory(event, decode(match[1].encode(), str))
        elif kind == NOTICE_SOURCE:
            notice = _message_text(parse(row)["data"])
            if match := _CWD_IN_NOTICE.search(notice):
                self._references.folders.append(self._location.after_arrival(event.seq, match[1]))

    @property
    def _location(self) -> WorkingLocation:
        """Return the workspace and working directory that the rows last named. Both are empty if no row has."""
        return self._references.folders[-1] if self._references.folders else WorkingLocation()

    def _record_directory(self, event: Event, directory: str) -> None:
        """Record the working directory that the harness named in this message, if it differs from the last one.

        `_references.folders` lists each change of folder, and `_location` is its latest entry.
        """
        if directory != self._location.directory:
            self._references.folders.append(self._location.after_harness_named(event.seq, directory))

    def _record_edits(self, event: Event, meta: ToolResultMeta) -> None:
        """Record each file that this tool result changed, unless an earlier row changed it too."""
        for path in meta.edited_paths():
            if path not in self._edited_paths:
                self._edited_paths.add(path)
                self._references.edits.append((event.seq, path))

    def _apply_replacement(self, event: Event, source: str) -> None:
        """Record a message that takes the place of other rows. `source` names the message's sender.

        The message is recorded as a rewrite if the harness only saved room, by a summary or a shortened tool output.
        Otherwise it is recorded as a deletion by the user.
        """
        check_ranges(event)
        # `is_pruning` is set when the harness has just announced that it will shorten a tool's output.
        is_shortened = self._facts.is_pruning and event.type == "tool/result"
        if is_shortened:
            self._facts = replace(self._facts, is_pruning=False)
        if is_shortened or source == COMPACTION:
            spans = [(seqs.start, seqs.stop) for seqs in cited_rows(event)]
            self._references.rewrites.append(Rewrite(event.seq, spans, is_summary=not is_shortened))
        else:
            spans = [(seqs.start, seqs.stop) for seqs in replaced_rows(event)]
            self._references.deletions.append(Deletion(event.seq, spans))

    def _apply_splice(self, event: Event, data: Data) -> None:
        """Update the length of the input queue that this event adds prompts to or removes them from.

        The harness has two queues, for the next turn and for the next step of a turn. The event names one in `target`,
        removes `removed_count` entries at index `start`, and puts `inserted` in their place.
        """
        length_field = _LENGTH_FIELD_BY_QUEUE.get(_require_string(event, data.target))
        start = data.start
        removed = data.removed_count
        if not (length_field and type(start) is int and type(removed) is int and isinstance(data.inserted, list)):
            raise _malformed_event(event)
        length = getattr(self._facts, length_field)
        if min(start, removed) < 0 or start + removed > length:
            raise MalformedError(tr("row {row} takes input from a queue that does not hold it", row=event.seq))
        self._facts = replace(self._facts, **{length_field: length - removed + len(data.inserted)})


def _check_seqs(events: list[Event], first_seq: int) -> bool:
    """Check that the events are numbered from `first_seq` on, and that their ranges of seqs are valid.

    An event may list earlier rows that it refers to, and may shorten that list with [first, last] ranges. Return
    whether any event has such a range. Raise `MalformedError` if a check fails.
    """
    for seq, event in enumerate(events, first_seq):
        if event.seq != seq:
            raise MalformedError(tr("row {row} is numbered {number}", row=seq, number=event.seq))
    events_with_ranges = [event for event in events if event.source_event_seqs and has_ranges(event)]
    for event in events_with_ranges:
        check_ranges(event)
    return bool(events_with_ranges)


def identity_of(event: Event) -> int:
    """Return a hash that identifies an event whatever its seq, so that the event is recognised in another log."""
    data = event.data if isinstance(event.data, Data) else Data()
    return xxhash.xxh3_64_intdigest(ascii((event.type, event.time, data.id, data.child_id)).encode())


def _message_text(message: dict[str, Any]) -> str:
    return text_of(message.get("content") or [])


def _require_string(event: Event, value: object) -> str:
    """Return `value`, a field of `event`, or raise `MalformedError` if it is not a string."""
    if not isinstance(value, str):
        raise _malformed_event(event)
    return value


def _malformed_event(event: Event) -> MalformedError:
    return MalformedError(tr("row {row} is not a well-formed {event_type}", row=event.seq, event_type=event.type))
