"""One log as viewers get it: its redacted rows, the secrets in them, and a count of what is withheld."""

import os
from collections import Counter
from collections.abc import Container, Iterable, Iterator

from msgspec import Struct, field

from session_sync.harness.format.history import Attachment, Cut, Finding, History, Mentions, Summary
from session_sync.harness.format.rows import Rows, window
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


class Tally(Struct):
    """What the owner is shown before anything leaves."""

    withheld: Counter[Reason] = field(default_factory=Counter)
    unknown_tools: set[str] = field(default_factory=set)
    attachments: set[Attachment] = field(default_factory=set)
    missing_attachments: set[Attachment] = field(default_factory=set)
    workspaces: list[str] = field(default_factory=list)
    lacks_an_ancestor: bool = False


class Outgoing(Struct, frozen=True):
    log: Log
    events: dict[str, str]
    deleted: frozenset[int]
    locations: Locations
    attachments: Attachments
    relatives: Relatives

    @classmethod
    def of(cls, machine: Machine, log: Log, events: dict[str, str], deleted: Iterable[int] = ()) -> "Outgoing":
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

    def subagent(self, child: Log) -> "Outgoing":
        summary = self.log.summary
        started = next((seq for seq, each in summary.history.mentions.children if each == child.summary.header.id), 0)
        locations = Locations(child.summary, self.locations.local_workspace, self.locations.workspaces_from(started))
        inherited = (seq for seq in self.deleted if seq < child.summary.history.facts.inherited)
        return Outgoing(
            child, self.events, child.summary.deleted_rows(inherited), locations, self.attachments, self.relatives
        )

    def rows(self, start: int, stop: int) -> Iterator[Rows]:
        turn = self.log.summary.history.cut_at_or_before(start).events
        return window(self._redactor().rows(turn, stop), turn, start, stop)

    def findings(self, allowed: Container[str] = (), start: int = 0) -> Iterator[Finding]:
        """Yield the secrets in what would leave. Only the turns in which the log itself has one are read for that."""
        history = self.log.summary.history
        suspects = [each for each in findings_in(history, self.attachments) if each.seq >= start]
        turns = {history.cut_at_or_before(each.seq) for each in suspects if each.credential.fingerprint not in allowed}
        for turn in sorted(turns, key=lambda cut: cut.events):
            stop = history.cut_after(turn.events)
            mentions, seq = Mentions(), turn.events
            for rows in self.rows(turn.events, stop.events):
                note_contents(mentions, rows, seq)
                seq += len(rows)
            found = findings_in(History(mentions=mentions), self.attachments)
            yield from (each for each in found if each.credential.fingerprint not in allowed)

    def may_leave(self, allowed: Container[str], start: int = 0) -> tuple[Cut, Finding | None]:
        """Return how far the log may be sent, and the secret that stops it there."""
        history, held = self.log.summary.history, next(self.findings(allowed, start), None)
        return history.cut_before(held.seq) if held else history.end, held

    def count(self, stop: Cut, tally: Tally) -> Summary:
        """Add what would be sent and withheld to the tally, and return the summary of the rows that would be sent."""
        redactor, scanner = self._redactor(), Scanner(Summary(self.log.summary.header))
        for rows in redactor.rows(0, stop.events):
            scanner.feed(rows)
        sent = scanner.summary()
        tally.withheld += redactor.withheld
        tally.unknown_tools |= redactor.unknown_tools
        tally.workspaces = tally.workspaces or self.locations.workspaces_from(0)
        tally.lacks_an_ancestor |= self.relatives.lacks_an_ancestor
        for attachment in sent.history.attachments(sent.end):
            (tally.attachments if self.attachments.can_send(attachment) else tally.missing_attachments).add(attachment)
        return sent

    def _redactor(self) -> Redactor:
        return Redactor(self.log, self.events, self.deleted, self.locations)
