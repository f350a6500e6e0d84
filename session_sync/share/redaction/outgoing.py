"""Presents one log as viewers get it: its redacted rows, the secrets in them, and a count of what is withheld."""

import os
from collections import Counter
from collections.abc import Container, Iterable, Iterator

from msgspec import Struct, field

from session_sync.harness.format.contents import record_attachments_and_findings
from session_sync.harness.format.history import Attachment, Finding, History, References, Summary, TurnBoundary
from session_sync.harness.format.rows import Rows, slice_rows
from session_sync.harness.format.scanner import Scanner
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
    """The counts of what would be sent and withheld, which the owner is shown before anything leaves."""

    withheld: Counter[Reason] = field(default_factory=Counter)
    unknown_tools: set[str] = field(default_factory=set)
    attachments: set[Attachment] = field(default_factory=set)
    missing_attachments: set[Attachment] = field(default_factory=set)
    workspaces: list[str] = field(default_factory=list)
    lacks_an_ancestor: bool = False
    """Whether a session that this one was forked from is not on this machine, so its deletions are unknown."""


class OutgoingLog(Struct, frozen=True):
    """A log together with all that is needed to redact it for viewers."""

    log: Log
    events: dict[str, str]
    """The event types that are sent, each with its safe fields."""
    deleted: frozenset[int]
    """The seqs of the rows that were deleted, in this log or in a related one."""
    locations: Locations
    attachments: Attachments
    relatives: Relatives

    @classmethod
    def of(cls, machine: Machine, log: Log, events: dict[str, str], deleted: Iterable[int] = ()) -> "OutgoingLog":
        """Prepare a session's log for redaction. `events` has the event types to send, each with its safe fields.

        A row is withheld as deleted if its seq is in `deleted`, or if it was deleted in this log or in a relative. The
        relatives are the sessions that this one was forked from, and the other sides of their conflicts.
        """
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
        """Prepare the log of one of this log's subagents for redaction.

        The subagent's paths are judged against the workspaces that this log had from the subagent's start on. If the
        subagent inherited rows from this log, the rows that were deleted here are withheld there too.
        """
        children = self.log.summary.history.references.children
        # If no row records the subagent's start, seq 0 stands in for it, so all of this log's workspaces count.
        started_seq = next((seq for seq, child_id in children if child_id == child.summary.header.id), 0)
        locations = Locations(
            child.summary, self.locations.local_workspace, self.locations.workspaces_from(started_seq)
        )
        inherited_deletions = (seq for seq in self.deleted if seq < child.summary.history.facts.inherited)
        return OutgoingLog(
            child,
            self.events,
            child.summary.deleted_rows(inherited_deletions),
            locations,
            self.attachments,
            self.relatives,
        )

    def rows(self, start: int, stop: int) -> Iterator[Rows]:
        """Yield the redacted rows from seq `start` up to `stop`, in batches."""
        turn_start = self.log.summary.history.boundary_at_or_before(start).events
        # The redactor has to begin at the start of a turn, so the rows before `start` are dropped afterwards.
        return slice_rows(self._redactor().rows(turn_start, stop), turn_start, start, stop)

    def findings(self, allowed: Container[str] = (), start: int = 0) -> Iterator[Finding]:
        """Yield the secrets in the redacted rows from seq `start` on, except those whose fingerprints are `allowed`.

        Redaction may remove a secret, so the findings of the unredacted log are only suspects. Each turn with a suspect
        is redacted and checked again. Other turns are not read.
        """
        history = self.log.summary.history
        suspects = [finding for finding in findings_in(history, self.attachments) if finding.seq >= start]
        turn_starts = {
            history.boundary_at_or_before(finding.seq)
            for finding in suspects
            if finding.credential.fingerprint not in allowed
        }
        for turn_start in sorted(turn_starts, key=lambda boundary: boundary.events):
            stop = history.boundary_after(turn_start.events)
            references = References()
            seq = turn_start.events
            for rows in self.rows(turn_start.events, stop.events):
                record_attachments_and_findings(references, rows, seq)
                seq += len(rows)
            remaining = findings_in(History(references=references), self.attachments)
            yield from (finding for finding in remaining if finding.credential.fingerprint not in allowed)

    def sendable_boundary(self, allowed: Container[str], start: int = 0) -> tuple[TurnBoundary, Finding | None]:
        """Return the turn boundary up to which the log may be sent, and the secret that stops it there, if any.

        `allowed` has the fingerprints of the secrets that the owner has let through. The rows before seq `start` are
        not checked again.
        """
        history = self.log.summary.history
        finding = next(self.findings(allowed, start), None)
        if finding:
            return history.boundary_before(finding.seq), finding
        return history.end, None

    def count(self, stop: TurnBoundary, counts: PreviewCounts) -> Summary:
        """Add what would be sent and withheld up to `stop` to `counts`, and return the summary of the redacted rows."""
        redactor = self._redactor()
        scanner = Scanner(Summary(self.log.summary.header))
        for rows in redactor.rows(0, stop.events):
            scanner.feed(rows)
        sent = scanner.summary()
        counts.withheld += redactor.withheld
        counts.unknown_tools |= redactor.unknown_tools
        # The preview names the workspaces of the first log that is counted, which is the session itself.
        counts.workspaces = counts.workspaces or self.locations.workspaces_from(0)
        # If a session that this one was forked from is missing here, we cannot tell which messages it deleted.
        if self.relatives.lacks_an_ancestor:
            counts.lacks_an_ancestor = True
        for attachment in sent.history.attachments(sent.end):
            if self.attachments.can_send(attachment):
                counts.attachments.add(attachment)
            else:
                counts.missing_attachments.add(attachment)
        return sent

    def _redactor(self) -> Redactor:
        """Return a new `Redactor` for this log, whose counts of withheld things start at zero."""
        return Redactor(self.log, self.events, self.deleted, self.locations)
