"""Writes a session, its subagents and their attachments into one encrypted file."""

from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.harness.format.family import walk_family
from session_sync.harness.format.history import START, Summary, TurnBoundary
from session_sync.i18n.messages import Text, tr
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
    """One log that goes into the share file, up to the turn boundary `stop`."""

    outgoing: OutgoingLog
    stop: TurnBoundary
    parent: str = ""
    """The id of the exported log that names this subagent. It is empty for the session itself."""
    forked_at: int | None = None
    """The time at which the exported session was forked, if it inherited this subagent or the subagent's ancestor.

    The subagent's later turns are not exported.
    """


class Export:
    """A session with its subagents, ready to be previewed and written as a share file.

    It has the turns that were closed when this object was made.
    """

    def __init__(self, machine: Machine, session: str) -> None:
        """Collect the logs of the session that the user's text `session` names, and check them for secrets.

        Nothing is written yet. `counts` and `findings` tell the owner what the file would hold and what is withheld.
        """
        root = session_to_share(machine, session)
        if not root.summary.end.turns:
            raise UserError(
                Code.CANNOT_SHARE, tr("The session has no finished turn yet."), tr("Try again when a turn has ended.")
            )
        self._machine = machine
        # An `OutgoingLog` is a log prepared for redaction. `WITH_SUBAGENTS` lists the event types that a file includes.
        self._root = OutgoingLog.of(machine, root, WITH_SUBAGENTS)
        self._logs: dict[str, _ExportedLog] = {}
        self.title = title_for_viewers(self._root)
        self.turns = root.summary.end.turns
        self.counts = PreviewCounts()
        self.findings: dict[Credential, Text] = {}
        """Each secret in what would leave, with where it first appears, such as "turn 3"."""
        # Call `_add_log` for the session and each subagent, including the subagents that a fork has inherited.
        walk_family(root.summary.header.id, self._add_log, inherited=True)

    @property
    def subagents(self) -> int:
        """The number of subagents in the export."""
        # `_logs` has the session's own log and one log for each subagent.
        return len(self._logs) - 1

    def write(self, path: Path) -> FileKey:
        """Write the share file under a new key, and return that key."""
        with replacing(path) as file:
            writer = ShareFileWriter(file)
            key = FileKey.new()
            # The packer encrypts rows and attachments as payloads, and hands each payload to the writer.
            packer = Packer(writer.add, self._machine.home.attachments)
            writer.finish(key, self.title, [_pack_stream(packer, exported) for exported in self._logs.values()])
        return key

    def _add_log(self, log_id: str, parent: str | None) -> list[Summary]:
        """Add one log to the export, with its findings and counts. `walk_family` calls this for each log.

        Return a list with the log's summary, in which `walk_family` looks for subagents, or an empty list if the log is
        skipped. The summary describes the redacted rows, so a subagent that a deleted message started is not exported.
        """
        if parent:
            exported = self._exported_subagent(log_id, parent)
        else:
            exported = _ExportedLog(self._root, self._root.log.summary.end)
        if not exported:
            return []
        self._logs[log_id] = exported
        history = exported.outgoing.log.summary.history
        for finding in exported.outgoing.findings():
            # `stop.events` is the number of exported rows. A secret in a later row does not leave this machine.
            if finding.seq < exported.stop.events:
                where = tr("a subagent") if parent else tr("turn {turn}", turn=history.turn_of(finding.seq))
                self.findings.setdefault(finding.credential, where)
        return [exported.outgoing.count(exported.stop, self.counts)]

    def _exported_subagent(self, log_id: str, parent: str) -> _ExportedLog | None:
        """Return how much of a subagent's log is exported, or None if it is missing or does not belong to `parent`."""
        log = self._machine.logs.find(log_id)
        exported_parent = self._logs[parent]
        if not (log and log.summary.header.is_subagent):
            return None
        started_by = log.summary.header.parent_session
        forked_at = exported_parent.forked_at
        if exported_parent.outgoing is self._root and started_by in self._root.relatives.ancestors:
            # The exported session is a fork, and inherited this subagent from a session that it was forked from. What
            # the subagent did after the fork was made belongs to that other session, and is not exported.
            forked_at = self._root.log.summary.header.created_at
        elif started_by != parent:
            return None
        # Keep the turns that ended before the fork was made. Without a fork, `forked_at` is None and all turns stay.
        boundaries = [
            boundary for boundary in log.summary.history.boundaries if forked_at is None or boundary.time <= forked_at
        ]
        stop = log.summary.history.boundary_before(boundaries[-1].events) if boundaries else START
        # A seeded subagent begins with rows copied from its parent. It needs at least those rows to be exported.
        if log.summary.header.is_seeded and stop == START:
            return None
        return _ExportedLog(exported_parent.outgoing.subagent(log), stop, parent, forked_at)


def _pack_stream(packer: Packer, exported: _ExportedLog) -> Stream:
    """Write one log's payloads to the share file, and return the log's entry for the table of contents."""
    summary = exported.outgoing.log.summary
    # None says that there is no earlier publication to reuse. All rows from the log's start to `stop` are packed.
    stream = packer.publish(None, exported.outgoing, START, exported.stop).stream
    # An inherited subagent names another session as its parent, so its header is pointed at the exported parent.
    header = replace(summary.header, parent_session=exported.parent) if exported.parent else summary.header
    # A file never changes, so it reports no running turn and no held turns. `base_turns` counts the turns that the log
    # inherited, if it is a fork.
    return replace(stream, header=header, running=False, held=False, base_turns=summary.history.inherited_turns)
