"""Decides the mark of each session, and the one that says whether the computer can be closed."""

from session_sync.actions.sessions.status import StatusReport
from session_sync.cli.output.advice import summary_of
from session_sync.cli.page.model import Mark, Status
from session_sync.engine.report import SessionView
from session_sync.errors.codes import Code
from session_sync.i18n.messages import Text, tr, tr_plural
from session_sync.model.sync_state import SyncState

SYNCED = Status(Mark.SYNCED, tr("Synced"), is_calm=True)
SWITCHED_OFF = Status(Mark.OFF, tr("Syncing is switched off"))
_CANNOT_GO_ON = (Code.FOLDER_MISSING, Code.PRESET_MISSING, Code.PROVIDER_MISSING)


def session_status(view: SessionView, report: StatusReport) -> Status:
    """Return a session's mark and label, without its notices."""
    if not report.enabled:
        return SWITCHED_OFF
    mark = _mark_of(view)
    if mark == Mark.SYNCED:
        return SYNCED
    if mark == Mark.UNSENT:
        return Status(mark, _unsent_label(report), is_calm=not report.failure)
    label = tr("Sync: {state}", state=summary_of(view))
    return Status(mark, label, is_calm=mark == Mark.WAITING and view.code != Code.SPLIT_WAITING)


def overall_status(report: StatusReport) -> Status:
    """Return the status of the whole machine. Whatever keeps something from leaving comes first."""
    if not report.enabled:
        return SWITCHED_OFF
    if needing_user := sum(_mark_of(view) in (Mark.HELD, Mark.ATTENTION) for view in report.sessions):
        return Status(Mark.ATTENTION, tr_plural("{count} session needs you", "{count} sessions need you", needing_user))
    if has_unsent(report):
        return Status(Mark.UNSENT, _unsent_label(report), is_calm=not report.failure)
    if report.failure and not report.is_offline:
        return Status(Mark.ATTENTION, tr("Syncing fails"))
    sharing = report.sharing
    if report.warnings or report.unread_warnings or sharing.failures or sharing.notices or sharing.relay_behind:
        return Status(Mark.ATTENTION, tr("Sync needs your attention"))
    return _calm_status(report)


def has_unsent(report: StatusReport) -> bool:
    """Tell whether a sync could send something now. A selected session without a closed turn has nothing to send."""
    waiting = sum(view.is_change_unsent and _mark_of(view) != Mark.UNSENT for view in report.sessions)
    return report.unsent_edits > waiting or any(_mark_of(view) == Mark.UNSENT for view in report.sessions)


def _calm_status(report: StatusReport) -> Status:
    if report.failure:
        return Status(Mark.OFFLINE, tr("Offline; everything was sent"), is_calm=True)
    if asking := sum(len(share.waiting) for share in report.sharing.shares):
        label = tr_plural("{count} person asks to join", "{count} people ask to join", asking)
        return Status(Mark.WAITING, label, is_calm=True)
    if pending := sum(view.state == SyncState.PENDING for view in report.sessions):
        label = tr_plural("{count} session needs a folder", "{count} sessions need a folder", pending)
        return Status(Mark.WAITING, label, is_calm=True)
    if not report.last_success:
        return Status(Mark.WAITING, tr("Not synced yet"), is_calm=True)
    if any(view.state == SyncState.BEHIND for view in report.sessions):
        return Status(Mark.WAITING, tr("All sent; newer turns wait"), is_calm=True)
    return Status(Mark.SYNCED, tr("Everything is sent"), is_calm=True)


def _mark_of(view: SessionView) -> Mark:
    if view.state == SyncState.HELD:
        return Mark.HELD
    if view.needs_user or view.sides or (view.state == SyncState.SYNCED and view.code in _CANNOT_GO_ON):
        return Mark.ATTENTION
    if view.taken_over_by or view.code == Code.SPLIT_WAITING:
        return Mark.ELSEWHERE
    if view.state == SyncState.AHEAD or view.unsent_turns or (view.is_change_unsent and view.turns_here):
        return Mark.UNSENT
    if view.running:
        return Mark.ELSEWHERE
    lacks_something = view.code or view.missing_files or any(each.differs for each in view.checkouts)
    return Mark.WAITING if view.state != SyncState.SYNCED or lacks_something else Mark.SYNCED


def _unsent_label(report: StatusReport) -> Text:
    if not report.failure:
        return tr("Not sent yet")
    return tr("Not sent: offline") if report.is_offline else tr("Not sent: syncing fails")
