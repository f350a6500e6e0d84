"""Builds the page model from the report that `status` prints."""

from datetime import date, datetime, time, timedelta

from msgspec.structs import replace

from session_sync.actions.sessions.status import StatusReport, status_report
from session_sync.cli.page import marks, notices
from session_sync.cli.page.buttons import SYNC_NOW, opens, runs
from session_sync.cli.page.model import Button, LiveStatuses, Mark, Notice, PageModel, Row, Section, Status
from session_sync.cli.page.settings import sections, summary_row
from session_sync.cli.page.sharing import problem_rows_of_shares, share_notices, share_summary_row
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Diagnostic, UserError, as_user_errors
from session_sync.i18n.messages import Text, tr
from session_sync.local.folders import Folders
from session_sync.machine.machine import Machine
from session_sync.model.work import Split
from session_sync.share.owner.status import SharingStatus, load_sharing_status

_RETRY_SECONDS = 4
_RETRY_AFTER_A_REFUSAL_SECONDS = 60


def page_model(folders: Folders) -> PageModel:
    """Return the page model. It uses what the last run saved about checkouts, so that no git has to run."""
    try:
        with as_user_errors():
            machine = Machine(folders)
            state = machine.load_state()
            report = status_report(machine, state, compares=False)
    except UserError as error:
        return _model_without_syncing(error, load_sharing_status(folders))
    splits = _last_splits(report)
    usual = _usual_status(report)
    statuses = {}
    for view in report.sessions:
        status = marks.session_status(view, report)
        status = replace(status, notices=notices.notices_for(view, report, splits)) if report.enabled else usual
        if status != usual:
            statuses[view.id] = status
    selected = [view.id for view in report.sessions if not view.leaving]
    return PageModel(
        overall=marks.overall_status(report),
        selected=selected,
        sessions=_with_shares(statuses, report.sharing, dict.fromkeys(selected, usual)),
        usual=usual,
        live=_live_statuses(is_offline=report.is_offline),
        menus={"selected": _menu(is_selected=True), "unselected": _menu(is_selected=False)},
        summary=summary_row(report),
        sections=sections(machine, report, statuses),
        splits=report.splits,
        watched={session_id: list(sync_base.watched) for session_id, sync_base in state.sessions.items()},
        retry_seconds=_retry_seconds(report),
        valid_until=_valid_until(report.sharing),
    )


def _model_without_syncing(error: UserError, sharing: SharingStatus) -> PageModel:
    """Return the model for a machine that only shares, or whose files cannot be read."""
    overall = Status(Mark.OFF, tr("Syncing is not set up"))
    if error.code != Code.NOT_SET_UP:
        overall = Status(Mark.ATTENTION, tr("Syncing fails"))
    elif problem_rows_of_shares(sharing):
        overall = Status(Mark.ATTENTION, tr("The share needs your attention"))
    problems = [*notices.diagnostic_rows(Diagnostic.of(error)), *problem_rows_of_shares(sharing)]
    shares = (
        [Section(tr("Shares"), [share_summary_row(each, sharing) for each in sharing.shares])] if sharing.shares else []
    )
    menu = _menu(is_selected=False)[-1:]
    return PageModel(
        overall=overall,
        selected=[],
        sessions=_with_shares({}, sharing, {}),
        usual=overall,
        live=_live_statuses(is_offline=False),
        menus={"selected": menu, "unselected": menu},
        summary=Row(),
        sections=[Section(tr("Needs attention"), problems), *shares],
        splits=[],
        watched={},
        retry_seconds=0,
        valid_until=_valid_until(sharing),
    )


def _usual_status(report: StatusReport) -> Status:
    if not report.enabled:
        return replace(marks.SWITCHED_OFF, notices=(notices.SWITCHED_OFF,))
    if report.failure and not report.is_offline:
        return replace(marks.SYNCED, notices=(notices.failure_notice(report.failure),))
    return marks.SYNCED


def _with_shares(statuses: dict[str, Status], sharing: SharingStatus, usual: dict[str, Status]) -> dict[str, Status]:
    """Give each shared session its share's notices and, unless it has a more urgent mark, the share's mark."""
    statuses = dict(statuses)
    for share in sharing.shares:
        status = statuses.get(share.session) or usual.get(share.session) or Status(Mark.SHARED, tr("Shared"))
        if status.mark == Mark.SYNCED:
            status = replace(status, mark=Mark.SHARED, label=tr("Synced and shared"))
        if status.mark == Mark.SHARED and problem_rows_of_shares(sharing, share.id):
            status = replace(status, mark=Mark.ATTENTION, label=tr("The share needs your attention"), is_calm=False)
        ordered = sorted((*status.notices, *share_notices(share, sharing)), key=lambda notice: not notice.is_warning)
        statuses[share.session] = replace(status, notices=tuple(ordered))
    return statuses


def _last_splits(report: StatusReport) -> dict[str, Split]:
    """Map both sessions of each split to it. A session that was in several gets the newest."""
    oldest_first = sorted(report.splits, key=lambda split: split.at)
    return {name: split for split in oldest_first for name in (split.original, split.new)}


def _live_statuses(*, is_offline: bool) -> LiveStatuses:
    unchecked: Text = tr("Not checked for newer turns: the repository did not answer in time.")
    if is_offline:
        unchecked = tr("You are offline, so newer turns were not checked for. Your turns are sent later.")
    return LiveStatuses(
        working=Status(Mark.WORKING, tr("A turn is running here")),
        sending=Status(Mark.SENDING, tr("Sending…")),
        unchecked=Notice((Row(unchecked, buttons=(SYNC_NOW,)),)),
    )


def _menu(*, is_selected: bool) -> list[Button]:
    def for_session(button: Button, icon: str) -> Button:
        assert button.action
        return replace(button, action=replace(button.action, takes="word"), icon=icon)

    entries = [for_session(runs(tr("Sync this session"), "add", "--"), "sync")]
    if is_selected:
        entries = [
            replace(SYNC_NOW, icon="sync"),
            for_session(opens(tr("Sync history"), "history"), "history"),
            for_session(opens(tr("Stop syncing…"), "stop"), "stop"),
        ]
    return [
        *entries,
        for_session(opens(tr("Sync by rule…"), "rules"), "rules"),
        for_session(opens(tr("Share…"), "share"), "share"),
    ]


def _retry_seconds(report: StatusReport) -> int:
    if not (report.enabled and marks.has_unsent(report)):
        return 0
    return _RETRY_SECONDS if report.is_offline else _RETRY_AFTER_A_REFUSAL_SECONDS


def _valid_until(sharing: SharingStatus) -> int:
    """Return when the next share expires, or else midnight, when "today" gets another meaning."""
    midnight = datetime.combine(date.today() + timedelta(days=1), time())
    return min([int(midnight.timestamp() * 1000), *(share.expires_at for share in sharing.shares if share.expires_at)])
