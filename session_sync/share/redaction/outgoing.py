"""One log as viewers get it: its redacted rows, the secrets in them, and a count of what is withheld."""

import os
from collections import Counter
from collections.abc import Container, Iterable, Iterator

from msgspec import Struct, field

from session_sync.harness.format.history import Attachment, Finding, History, References, Summary, TurnBoundary
from session_sync.harness.format.rows import Rows, slice_rows
from session_sync.harness.format.scanner import Scanner, note_contents
from session_sync.harness.home.attachments import Attachments
from session_sync.harness.logs.findings import findings_in
from session_sync.harness.logs.log import Log
from session_sync.machine.machine import Machine
from session_sync.share.redaction.fields import CONVERSATION_EVENTS, RESUME_EVENTS, SUBAGENT_EVENTS
from session_sync.share.redaction.paths import Locations
from session_sync.share.redaction.redactor import Redactor
from session_sync.share.redaction.relatives import Relatives
from session_sync.share.redaction.tools import Reason

TO_READ = CONVERSATION_EVENTS
TO_RESUME = TO_READ | RESUME_EVENTS
WITH_SUBAGENTS = TO_RESUME | SUBAGENT_EVENTS


class PreviewCounts(Struct):
    """What the owner is shown before anything leaves."""

    withheld: Counter[Reason] = field(default_factory=Counter)
    unknown_tools: set[str] = field(default_factory=set)
    attachments: set[Attachment] = field(default_factory=set)
    missing_attachments: set[Attachment] = field(default_factory=set)
    workspaces: list[str] = field(default_factory=list)
    lacks_an_ancestor: bool = False


class OutgoingLog(Struct, frozen=True):
    log: Log
    events: dict[str, str]
    deleted: frozenset[int]
    locations: Locations
    attachments: Attachments
    relatives: Relatives

    @classmethod
    def of(cls, machine: Machine, log: Log, events: dict[str, str], deleted: Iterable[int] = ()) -> "OutgoingLog":
        relatives = Relatives(machine, log)
        locations = Locations(log.summary, os.path.realpath(log.cwd) if log.cwd else "")
        return cls(
            log,
            events,
            log.summary.deleted_rows([*relatives.deleted, *deleted]),
            locations,
            machine.home.attachments,
            relatives,
        )

    def subagent(self, child: Log) -> "OutgoingLog":
        summary = self.log.summary
        started = next((seq for seq, each in summary.history.references.children if each == child.summary.header.id), 0)
        locations = Locations(child.summary, self.locations.local_workspace, self.locations.workspaces_from(started))
        inherited = (seq for seq in self.deleted if seq < child.summary.history.facts.inherited)
        return OutgoingLog(
            child, self.events, child.summary.deleted_rows(inherited), locations, self.attachments, self.relatives
        )

    def rows(self, start: int, stop: int) -> Iterator[Rows]:
        turn = self.log.summary.history.boundary_at_or_before(start).events
        return slice_rows(self._redactor().rows(turn, stop), turn, start, stop)

    def findings(self, allowed: Container[str] = (), start: int = 0) -> Iterator[Finding]:
        """Yield the secrets in what would leave. Only the turns in which the log itself has one are read for that."""
        history = self.log.summary.history
        suspects = [each for each in findings_in(history, self.attachments) if each.seq >= start]
        turns = {
            history.boundary_at_or_before(each.seq) for each in suspects if each.credential.fingerprint not in allowed
        }
        for turn in sorted(turns, key=lambda boundary: boundary.events):
            stop = history.boundary_after(turn.events)
            references, seq = References(), turn.events
            for rows in self.rows(turn.events, stop.events):
                note_contents(references, rows, seq)
                seq += len(rows)
            found = findings_in(History(references=references), self.attachments)
            yield from (each for each in found if each.credential.fingerprint not in allowed)

    def may_leave(self, allowed: Container[str], start: int = 0) -> tuple[TurnBoundary, Finding | None]:
        """Return how far the log may be sent, and the secret that stops it there."""
        history, held = self.log.summary.history, next(self.findings(allowed, start), None)
        return history.boundary_before(held.seq) if held else history.end, held

    def count(self, stop: TurnBoundary, counts: PreviewCounts) -> Summary:
        """Add what would be sent and withheld to the tally, and return the summary of the rows that would be sent."""
        redactor, scanner = self._redactor(), Scanner(Summary(self.log.summary.header))
        for rows in redactor.rows(0, stop.events):
            scanner.feed(rows)
        sent = scanner.summary()
        counts.withheld += redactor.withheld
        counts.unknown_tools |= redactor.unknown_tools
        counts.workspaces = counts.workspaces or self.locations.workspaces_from(0)
        counts.lacks_an_ancestor |= self.relatives.lacks_an_ancestor
        for attachment in sent.history.attachments(sent.end):
            (counts.attachments if self.attachments.can_send(attachment) else counts.missing_attachments).add(
                attachment
            )
        return sent

    def _redactor(self) -> Redactor:
        return Redactor(self.log, self.events, self.deleted, self.locations)
