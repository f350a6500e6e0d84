"""Writes a session, its subagents and their attachments into one encrypted file."""

from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.harness.format.family import walk_family
from session_sync.harness.format.history import START, Summary, TurnBoundary
from session_sync.machine.machine import Machine
from session_sync.security.credentials import Credential
from session_sync.share.owner.previews import session_to_share
from session_sync.share.owner.source import title_for_viewers
from session_sync.share.owner.streams import Packer
from session_sync.share.redaction.outgoing import WITH_SUBAGENTS, OutgoingLog, PreviewCounts
from session_sync.share.wire.messages import Stream
from session_sync.share.wire.share_file import FileKey, ShareFileWriter
from session_sync.system.files import replacing


class _ExportedLog(Struct, frozen=True):
    outgoing: OutgoingLog
    stop: TurnBoundary
    parent: str = ""
    until: int | None = None
    """For a subagent that a fork has inherited, and for all below it: when the fork was made."""


class Export:
    """Made up of the closed turns as they were when it was looked at."""

    def __init__(self, machine: Machine, session: str) -> None:
        root = session_to_share(machine, session)
        if not root.summary.end.turns:
            raise UserError(Code.CANNOT_SHARE, "The session has no closed turn yet.", "Try again when one has ended.")
        self._machine = machine
        self._root = OutgoingLog.of(machine, root, WITH_SUBAGENTS)
        self._logs: dict[str, _ExportedLog] = {}
        self.title, self.turns = title_for_viewers(self._root), root.summary.end.turns
        self.counts = PreviewCounts()
        self.findings: dict[Credential, str] = {}
        """Each with where it first stands."""
        walk_family(root.summary.header.id, self._take, inherited=True)

    @property
    def subagents(self) -> int:
        return len(self._logs) - 1

    def write(self, path: Path) -> FileKey:
        with replacing(path) as file:
            writer, key = ShareFileWriter(file), FileKey.new()
            packer = Packer(writer.add, self._machine.home.attachments)
            writer.finish(key, self.title, [_stream(packer, each) for each in self._logs.values()])
        return key

    def _take(self, log_id: str, parent: str | None) -> list[Summary]:
        """Return the summary of what will leave, so that the subagent of a deleted call is not followed."""
        found = self._subagent(log_id, parent) if parent else _ExportedLog(self._root, self._root.log.summary.end)
        if not found:
            return []
        self._logs[log_id] = found
        history = found.outgoing.log.summary.history
        for finding in found.outgoing.findings():
            if finding.seq < found.stop.events:
                where = "a subagent" if parent else f"turn {history.turn_of(finding.seq)}"
                self.findings.setdefault(finding.credential, where)
        return [found.outgoing.count(found.stop, self.counts)]

    def _subagent(self, log_id: str, parent: str) -> _ExportedLog | None:
        log, above = self._machine.logs.find(log_id), self._logs[parent]
        if not (log and log.summary.header.is_subagent):
            return None
        started_by, until = log.summary.header.parent_session, above.until
        if above.outgoing is self._root and started_by in self._root.relatives.ancestors:
            until = self._root.log.summary.header.created_at  # Its later turns belong to the fork's source alone.
        elif started_by != parent:
            return None
        boundaries = [
            boundary for boundary in log.summary.history.boundaries if until is None or boundary.time <= until
        ]
        stop = log.summary.history.boundary_before(boundaries[-1].events) if boundaries else START
        if log.summary.header.is_seeded and stop == START:
            return None
        return _ExportedLog(above.outgoing.subagent(log), stop, parent, until)


def _stream(packer: Packer, exported: _ExportedLog) -> Stream:
    summary = exported.outgoing.log.summary
    stream = packer.publish(None, exported.outgoing, START, exported.stop).stream
    header = replace(summary.header, parent_session=exported.parent) if exported.parent else summary.header
    return replace(stream, header=header, running=False, held=False, base_turns=summary.history.inherited_turns)
