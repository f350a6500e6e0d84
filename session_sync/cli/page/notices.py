"""Decides what the page says above a session's prompt box, and which buttons go with it."""

from collections.abc import Iterator

from msgspec.structs import replace

from session_sync.actions.sessions.status import StatusReport
from session_sync.checkout.wording import remedy_lines
from session_sync.cli.output.advice import advice_for, host_of, option_to_show
from session_sync.cli.output.other_machines import running_sentence
from session_sync.cli.page import buttons
from session_sync.cli.page.buttons import DISMISS, SYNC_NOW, opens, runs
from session_sync.cli.page.model import Button, Notice, Row
from session_sync.cli.page.rows import rows_of
from session_sync.engine.awaited_files import carried_difference
from session_sync.engine.report import SessionView
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Diagnostic
from session_sync.i18n.messages import Text, sentences, tr, tr_plural
from session_sync.local.health import Failure
from session_sync.model.sync_state import ConflictSide, SyncState
from session_sync.model.work import Split, SplitReason
from session_sync.system import clock
from session_sync.system.cache import fingerprint
from session_sync.text.formatting import local_time, quoted, turn_count

_SPLIT_SHOWN_FOR_MS = 30 * 24 * 3600 * 1000
SWITCHED_OFF = Notice(
    (Row(tr("Syncing is switched off, so nothing is sent or received."), buttons=(buttons.SWITCH_ON, DISMISS)),),
    key="off",
)


def notices_for(view: SessionView, report: StatusReport, splits: dict[str, Split]) -> tuple[Notice, ...]:
    """Return a session's notices, the most urgent first. `splits` has the last split of each session that has one."""
    notices = []
    if rows := problem_rows(view, report):
        title = tr("Continued on {host}", host=view.taken_over_by) if view.taken_over_by else ""
        notices.append(Notice(tuple(rows), key=f"{view.id} {view.turns_here}" if title else "", dialog_title=title))
    if report.failure and (view.unsent_turns or view.state == SyncState.AHEAD or view.is_change_unsent):
        notices.append(_unsent_notice(view, report, report.failure))
    elif report.failure and not report.is_offline:
        notices.append(failure_notice(report.failure))
    if split := splits.get(view.id):
        notices += _split_notices(view, split, report)
    return (*notices, *_file_notices(view, report))


def failure_notice(failure: Failure) -> Notice:
    return Notice(tuple(diagnostic_rows(failure, tr("Syncing fails."), SYNC_NOW)))


def diagnostic_rows(problem: Failure | Diagnostic, lead: Text = "", *more_buttons: Button) -> list[Row]:
    """Return a problem with its remedy. The buttons of both go beside the problem."""
    if problem.code in (Code.KEY_MISSING, Code.KEY_WRONG):
        return [Row(sentences(lead, problem.message), buttons=(buttons.SAVE_KEY,))]
    first, *others = rows_of(sentences(lead, problem.message), problem.remedy)
    # A remedy with a field says all that most people need. Its alternatives are kept at hand.
    if (with_field := next((row for row in others if any(each.field for each in row.buttons)), None)) and others[1:]:
        alternatives = tuple(row for row in others if row is not with_field)
        others = [Row(buttons=with_field.buttons), Row(tr("Other ways"), folded=alternatives)]
    offered = {button.label for row in others for button in row.buttons}
    own_buttons = (*first.buttons, *(button for button in more_buttons if button.label not in offered))
    return [replace(first, buttons=own_buttons), *(replace(row, style="dim") for row in others)]


def problem_rows(view: SessionView, report: StatusReport) -> list[Row]:
    """Say what keeps a session from being in sync. The rarer problems get the advice that the terminal prints."""
    if view.sides and view.code != Code.COPIES:
        return _conflict_rows(
            view, view.sides, is_shared=any(each.session == view.id for each in report.sharing.shares)
        )
    if view.taken_over_by:
        text = tr(
            "You have continued this session on {host}. The work here becomes a separate session when it ends.",
            host=view.taken_over_by,
        )
        return [Row(text, (tr("Whatever you approve or answer here still runs on this computer's files."),))]
    if row := _row_for_code(view):
        return [row]
    if view.running and view.problem == "running":
        heard = tr(
            "{host} was last heard from {time}. Its turn appears here once it has ended.",
            host=view.running.host,
            time=local_time(view.running.last_heard),
        )
        return [Row(running_sentence(view.running), (heard,))]
    return rows_of(*advice_for([view])) if view.state != SyncState.PENDING else []


def _row_for_code(view: SessionView) -> Row | None:
    def resolve(label: Text, *options: str) -> Button:
        return runs(label, "resolve", *options, "--", view.id, is_quiet=True)

    match view.problem:
        case Code.SPLIT_WAITING:
            return Row(
                tr(
                    "This session was also continued on {host}. It is split in two when the work here ends.",
                    host=view.detail,
                )
            )
        case Code.SECRET:
            allow = runs(tr("Send anyway"), "allow", f"--finding={view.finding}", "--", view.id, is_quiet=True)
            return Row(tr("Not sent: {cause}.", cause=view.detail), buttons=(allow, buttons.stop_syncing(view.id)))
        case Code.BUSY:
            return Row(tr("Another computer has newer turns. They come in once the work here has ended."))
        case Code.OPEN_ELSEWHERE:
            return Row(
                tr("Newer turns wait, because another program has this session open. Close it there."),
                buttons=(SYNC_NOW,),
            )
        case Code.REWRITTEN:
            choices = (resolve(tr("Keep this one"), "--keep=mine"), resolve(tr("Keep the other"), "--keep=theirs"))
            return Row(tr("This session's log was edited, here or elsewhere. Which version is right?"), buttons=choices)
        case Code.LOG:
            return Row(
                tr("This session cannot be read in full."), buttons=(runs(tr("Repair"), "resolve", "--", view.id),)
            )
        case SyncState.BEHIND:
            return Row(tr("Another computer has newer turns."), buttons=(SYNC_NOW,))
    return None


def _conflict_rows(view: SessionView, sides: tuple[ConflictSide, ...], *, is_shared: bool) -> list[Row]:
    mine, *others = sides
    side_rows = [_side_row(view, mine, ""), *(_side_row(view, side, option_to_show(side)) for side in others)]
    # With more than two sides, there is no single other side to archive.
    if len(others) > 1:
        heading = Row(tr("This session was continued on several computers. Nothing is lost."))
        return [heading, *side_rows, Row(buttons=(runs(tr("Keep all"), "resolve", "--", view.id, is_quiet=True),))]
    rows = [Row(tr("This session was continued on two computers. Nothing is lost.")), *side_rows]
    choices = [runs(tr("Keep both"), "resolve", "--", view.id, is_quiet=True)]
    for keep, (kept, archived) in (("mine", sides), ("theirs", sides[::-1])):
        label = tr("Keep {kept}'s, archive {archived}'s", kept=host_of(kept), archived=host_of(archived))
        choices.append(runs(label, "resolve", f"--keep={keep}", "--", view.id, is_quiet=True))
    if is_shared:
        text = tr(
            "This session is shared. If you keep only {host}'s side, its viewers get those turns.",
            host=host_of(others[0]),
        )
        rows.append(Row(text))
    return [*rows, Row(buttons=tuple(choices))]


def _side_row(view: SessionView, side: ConflictSide, show_option: str) -> Row:
    """Describe one side of a conflict, with a button that shows its turns."""
    host = host_of(side)
    text = tr("{host}: 1 unfinished turn", host=host)
    if side.turns:
        text = tr(
            "{host}: {turns}, {time}, {prompt}",
            host=host,
            turns=turn_count(side.turns),
            time=local_time(side.time),
            prompt=quoted(side.last_prompt),
        )
    operands = (view.id, side.subagent, str(side.after), str(side.turns), show_option)
    return Row(text, buttons=(opens(tr("Read {host}'s side", host=host), "side", *operands),), style="dim")


def _unsent_notice(view: SessionView, report: StatusReport, failure: Failure) -> Notice:
    lead: Text = tr("A change is recorded here, and has not been sent.")
    if view.unsent_turns:
        lead = tr_plural(
            "{count} turn is only on this computer.", "{count} turns are only on this computer.", view.unsent_turns
        )
    if not report.is_offline:
        return Notice(tuple(diagnostic_rows(failure, lead, SYNC_NOW)))
    return Notice(
        (Row(lead, (tr("You are offline. Sending is tried again by itself while this page is open."),), (SYNC_NOW,)),)
    )


def _split_notices(view: SessionView, split: Split, report: StatusReport) -> list[Notice]:
    """Say why a session was split, whose turns it has, and where the others are."""
    if clock.now_ms() - split.at > _SPLIT_SHOWN_FOR_MS:
        return []
    causes = {
        SplitReason.RESOLVED: tr("The conflict is resolved."),
        SplitReason.TAKEOVER: tr("You went on at one computer while the other was at work."),
        SplitReason.INTERRUPTED: tr(
            "A turn was cut off on {host}, and the conversation went on without it.", host=split.moved_host
        ),
    }
    other_id, here, there = split.new, split.other_host, split.moved_host
    if view.id == split.new:
        other_id, here, there = split.original, there, here
    choices: tuple[Button, ...] = (DISMISS,)
    if any(other.id == other_id for other in report.sessions):
        outcome = tr(
            "This session has {here}'s turns. Those from {there} are in a separate session.", here=here, there=there
        )
        choices = (Button(tr("Open the other session"), opens_session=other_id), DISMISS)
    else:
        outcome = tr(
            "This session has {here}'s turns. Those from {there} are in an archived session.", here=here, there=there
        )
    return [Notice((Row(sentences(causes[split.reason], outcome), buttons=choices),), key=split.new, is_warning=False)]


def _file_notices(view: SessionView, report: StatusReport) -> Iterator[Notice]:
    """Say what the project here lacks, that files were brought, or that work here is not carried."""
    lines = tuple(view.differences)
    key = fingerprint(view.id, *map(str, lines))[:16]
    bring = runs(tr("Bring the files here"), "continue", "--yes", "--", view.id, is_quiet=True)
    undo = runs(tr("Undo"), "continue", "--undo", "--", view.id, is_quiet=True)
    if carried := carried_difference(view.checkouts):
        text = tr("The files from {host} are not here yet.", host=carried.host)
        yield Notice((Row(text, lines, (bring, undo if carried.is_half_done else DISMISS)),), key=key)
    elif view.brought:
        done = tr_plural(
            "This checkout now matches {host}'s: {count} file was changed.",
            "This checkout now matches {host}'s: {count} files were changed.",
            view.brought.files,
            host=view.brought.host,
        )
        yield Notice((Row(done, lines, (undo, DISMISS)),), key=str(view.brought.at), is_warning=False)
    elif any(each.differs for each in view.checkouts) or (lines and not view.checkouts):
        remedies = rows_of(*(line for each in view.checkouts for line in remedy_lines(each, view.id)))
        heading = Row(tr("The project here differs from the one that this session has worked in."), lines, (DISMISS,))
        yield Notice(
            (heading, Row(tr("How to put it right"), folded=tuple(remedies))) if remedies else (heading,), key=key
        )
    if folder := report.uncarried.get(view.id):
        offer = tr("This project has unfinished work, which does not go to your other computers.")
        yield Notice((Row(offer, buttons=(buttons.carry(folder), DISMISS)),), key=f"carry {folder}", is_warning=False)
