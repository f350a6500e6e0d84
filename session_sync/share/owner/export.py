"""Writes a session, its subagents and their attachments into one encrypted file."""

import os
from pathlib import Path

from msgspec.structs import replace

from session_sync.codes import Code
from session_sync.credentials import Credential
from session_sync.errors import Problem
from session_sync.harness.format.family import walk_family
from session_sync.harness.format.history import START, Attachment, Summary
from session_sync.harness.format.scanner import Scanner
from session_sync.harness.logs.findings import findings_in
from session_sync.harness.logs.log import Log
from session_sync.machine.machine import Machine
from session_sync.share.owner.previews import session_to_share
from session_sync.share.owner.source import all_deleted, title_for_viewers
from session_sync.share.owner.streams import Packer
from session_sync.share.owner.withholding import Withholding, deleted_in
from session_sync.share.wire.bundle import BundleWriter, FileKey
from session_sync.share.wire.messages import Stream
from session_sync.system.files import replacing


class Export:
    """Made up of the closed turns as they were when it was looked at."""

    def __init__(self, machine: Machine, session: str) -> None:
        root = session_to_share(machine, session)
        if not root.summary.end.turns:
            raise Problem(Code.CANNOT_SHARE, "The session has no closed turn yet.", "Try again when one has ended.")
        self._machine = machine
        self._workspace = os.path.realpath(root.cwd) if root.cwd else ""
        self._logs: dict[str, tuple[Log, frozenset[int]]] = {}
        self.title, self.turns = title_for_viewers(machine, root), root.summary.end.turns
        self.attachments: set[Attachment] = set()
        self.findings: dict[Credential, str] = {}
        """Each with where it first stands."""
        walk_family(root.summary.header.id, lambda log_id, parent: self._take(log_id, parent, root))

    @property
    def subagents(self) -> int:
        return len(self._logs) - 1

    def write(self, path: Path) -> FileKey:
        with replacing(path) as file:
            writer, key = BundleWriter(file), FileKey.new()
            packer = Packer(writer.add, self._machine.home.attachments)
            writer.finish(key, self.title, [self._stream(packer, *each) for each in self._logs.values()])
        return key

    def _stream(self, packer: Packer, log: Log, deleted: frozenset[int]) -> Stream:
        history = log.summary.history
        stream = packer.publish(None, log, START, history.end, self._withholding(log, deleted)).stream
        return replace(stream, running=False, base_turns=history.inherited_turns)

    def _take(self, log_id: str, parent: str | None, root: Log) -> list[Summary]:
        """Judges what will leave, and not the log: a deleted secret stops nothing, and a deleted call has no child."""
        log = self._machine.logs.find(log_id) if parent else root
        if not log or (parent and not (log.summary.header.is_subagent and log.summary.header.parent_session == parent)):
            return []
        deleted = deleted_in(log.summary, self._logs[parent][1]) if parent else all_deleted(self._machine, log)
        self._logs[log_id] = log, deleted
        scanner, attachments = Scanner(Summary(log.summary.header)), self._machine.home.attachments
        for rows in self._withholding(log, deleted).rows(log.rows(0, log.summary.end.events)):
            scanner.feed(rows)
        leaving = scanner.summary()
        self.attachments |= set(filter(attachments.can_send, leaving.history.attachments(leaving.end)))
        for finding in findings_in(leaving.history, attachments):
            where = "a subagent" if parent else f"turn {leaving.history.turn_of(finding.seq)}"
            self.findings.setdefault(finding.credential, where)
        return [leaving]

    def _withholding(self, log: Log, deleted: frozenset[int]) -> Withholding:
        return Withholding(log.summary, deleted, self._workspace, whole=True, with_subagents=True)
