"""Lays out the Sync page in the harness's settings."""

from msgspec.structs import replace

from session_sync.actions.sessions.status import StatusReport
from session_sync.checkout.wording import staying_line
from session_sync.cli.output.advice import pending_groups, pending_reason
from session_sync.cli.page import buttons
from session_sync.cli.page.buttons import SYNC_NOW, opens, runs, switch
from session_sync.cli.page.model import Button, Mark, Row, Section, Status
from session_sync.cli.page.notices import diagnostic_rows, failure_notice, problem_rows
from session_sync.cli.page.sharing import problem_rows_of_shares, share_summary_row
from session_sync.engine.report import SessionView
from session_sync.errors.codes import Code
from session_sync.git.worktrees import checkout_root, project_folder
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import Text, joined, tr, tr_plural
from session_sync.machine.machine import Machine
from session_sync.machine.workspaces import local_workspaces
from session_sync.model.sync_state import SyncState
from session_sync.text import formatting

_MAX_SESSIONS_EXPLAINED = 30
_MAX_TITLES_SHOWN = 3
_DOT = " · "


def summary_row(report: StatusReport) -> Row:
    """Return the buttons beside the overall status."""
    off = runs("", "config", "set", "enabled", "false", is_quiet=True)
    master = switch(tr("Sync on this computer"), off if report.enabled else buttons.SWITCH_ON, is_on=report.enabled)
    return Row(buttons=(SYNC_NOW, master) if report.enabled else (master,))


def sections(machine: Machine, report: StatusReport, statuses: dict[str, Status]) -> list[Section]:
    folders = tuple(dict.fromkeys(each.path for each in local_workspaces(machine.settings, machine.registry(), ())))
    everything = [
        Section(tr("Needs attention"), _attention_rows(report, statuses)),
        Section(tr("Waiting for a project"), _pending_rows(report, folders)),
        Section(tr("Synced sessions"), _project_rows(report)),
        Section(tr("Computers"), _computer_rows(report)),
        Section(tr("Shares"), [share_summary_row(share, report.sharing) for share in report.sharing.shares]),
        Section(tr("Repository"), _repository_rows(report)),
    ]
    return [section for section in everything if section.rows]


def _attention_rows(report: StatusReport, statuses: dict[str, Status]) -> list[Row]:
    rows: list[Row] = []
    if report.failure and report.enabled:
        rows += diagnostic_rows(report.failure) if report.is_offline else failure_notice(report.failure).rows
    for warning in report.warnings:
        rows += diagnostic_rows(warning)
    if report.unread_warnings:
        text = tr_plural(
            "An earlier sync has left {count} message.",
            "Earlier syncs have left {count} messages.",
            report.unread_warnings,
        )
        rows.append(Row(text, buttons=(runs(tr("Show"), "sync"),)))
    troubled = [
        view
        for view in report.sessions
        if view.id in statuses and statuses[view.id].mark in (Mark.HELD, Mark.ATTENTION)
    ]
    for view in troubled[:_MAX_SESSIONS_EXPLAINED]:
        choices = (Button(tr("Open"), opens_session=view.id),) if view.turns_here else ()
        rows += [
            Row(_title_of(view), mark=statuses[view.id].mark, buttons=choices, style="strong"),
            *problem_rows(view, report),
        ]
    return [*rows, *problem_rows_of_shares(report.sharing)]


def _pending_rows(report: StatusReport, folders: tuple[str, ...]) -> list[Row]:
    rows = []
    for group in pending_groups(report.sessions):
        first = group[0]
        origin = str(first.detail).replace("//", _DOT) if first.code == Code.NO_WORKSPACE else ""
        waiting = tr_plural(
            "{count} session is waiting: {cause}.",
            "{count} sessions are waiting: {cause}.",
            len(group),
            cause=pending_reason(first),
        )
        titles = formatting.comma_separated(map(_title_of, group[:_MAX_TITLES_SHOWN]))
        choose = buttons.with_folder(
            tr("Use this folder"), "workspace", "add", f"--project={first.project}", suggestions=folders
        )
        rows += [
            Row(joined(_DOT, [first.workspace, origin]), (waiting, titles), mark=Mark.WAITING, style="strong"),
            Row(buttons=(choose,)),
        ]
    if rows:
        rows += [Row(tr("Or look for all these projects below one folder:"), style="dim"), Row(buttons=(buttons.SCAN,))]
    return rows


def _project_rows(report: StatusReport) -> list[Row]:
    by_folder: dict[str, list[SessionView]] = {rule.folder: [] for rule in report.rules if rule.folder}
    for view in report.sessions:
        if view.folder and view.state != SyncState.PENDING:
            by_folder.setdefault(view.folder, []).append(view)
    rows = [
        Row(
            tr("Sync new sessions in every workspace"),
            buttons=(_rule_switch(report, "", tr("Sync new sessions in every workspace")),),
        )
    ]
    rows += [_project_row(report, folder, views) for folder, views in by_folder.items()]
    if not by_folder:
        rows.append(Row(tr("No session is synced yet. Choose Sync this session in a session's menu."), style="dim"))
    return rows


def _project_row(report: StatusReport, folder: str, views: list[SessionView]) -> Row:
    name = views[0].workspace if views else formatting.path(folder)
    label = tr("Sync new sessions in {project}", project=name)
    options = [Row(tr("Sync new sessions"), buttons=(_rule_switch(report, folder, label),))]
    traits: list[Text] = [formatting.path(folder), formatting.session_count(len(views))]
    if any(rule.folder == folder for rule in report.rules):
        traits.append(tr("has a rule"))
    if root := checkout_root(folder):
        carried = next((project for project in report.carried if project.folder == project_folder(root)), None)
        is_carried = carried is not None
        staying = staying_line(report.host, carried.stays, carried.staying) if carried else ""
        stop = runs("", "workspace", "carry", "--off", "--", root)
        carry = switch(
            tr("Carry the unfinished work of {project}", project=name),
            stop if is_carried else buttons.carry(root),
            is_on=is_carried,
        )
        options.append(
            Row(
                tr("Carry unfinished work"),
                tuple(filter(None, [tr("Unpushed commits and changed files go along with each turn."), staying])),
                (carry,),
            )
        )
        traits += [tr("carried")] if is_carried else []
    sessions = tuple((view.id, view.title or view.label) for view in views)
    return Row(name, (joined(_DOT, traits),), style="strong", folded=tuple(options), sessions=sessions)


def _rule_switch(report: StatusReport, folder: str, label: Text) -> Button:
    has_rule = any(rule.folder == folder for rule in report.rules)
    return switch(label, opens("", "end-rule" if has_rule else "start-rule", folder), is_on=has_rule)


def _computer_rows(report: StatusReport) -> list[Row]:
    rows = []
    for machine in report.machines:
        facts: list[Text] = [tr("this computer") if machine.is_this_one else "", f"session-sync {machine.release}"]
        facts.append(tr("last wrote {time}", time=formatting.local_time(machine.last_write)))
        facts.append("" if machine.has_the_key else tr("has not written since the key changed"))
        rows.append(Row(machine.host, (joined(_DOT, facts),)))
    branch = [] if report.branch == "main" else ["--branch", report.branch]
    steps = [Row(tr("Install session-sync there, and run:"), code=own_command("init", report.remote, *branch).line)]
    if report.encrypted:
        steps.append(Row(tr("It asks for the repository's key."), buttons=(opens(tr("Show the key"), "key"),)))
    return [*rows, Row(tr("Add a computer"), folded=tuple(steps))]


def _repository_rows(report: StatusReport) -> list[Row]:
    encryption = Row(
        tr("Encryption"), (tr("On. The git server cannot read your sessions."),), (opens(tr("Show the key"), "key"),)
    )
    if not report.encrypted:
        encrypt = runs(tr("Encrypt…"), "encrypt", confirm_label=tr("Encrypt"))
        encryption = Row(
            tr("Encryption"), (tr("Off. Whoever can read the repository can read your sessions."),), (encrypt,)
        )
    timer_state: Text = tr("Off. Nothing is synced while the harness is closed.")
    if report.timer_minutes:
        timer_state = tr("Syncs {interval}.", interval=formatting.every(report.timer_minutes))
    timer = runs("", "schedule", "remove" if report.timer_minutes else "install", is_quiet=True)
    last_cleanup: Text = tr("Frees the space of archived sessions and old commits.")
    if report.last_cleanup:
        last_cleanup = tr("Last cleanup: {time}.", time=formatting.local_time(report.last_cleanup))
    return [
        Row(tr("Remote"), (joined(_DOT, [report.remote, report.branch]),), (runs(tr("Check everything"), "doctor"),)),
        encryption,
        Row(tr("Timer"), (timer_state,), (switch(tr("Timer"), timer, is_on=bool(report.timer_minutes)),)),
        Row(tr("Cleanup"), (last_cleanup,), (runs(tr("Clean up…"), "cleanup", confirm_label=tr("Clean up")),)),
        Row(tr("Recent runs"), buttons=(replace(runs(tr("Show recent runs"), "logs"), opens_dialog=True),)),
    ]


def _title_of(view: SessionView) -> Text:
    return view.title or view.label
