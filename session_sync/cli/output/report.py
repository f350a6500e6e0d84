"""Puts a run's report into words."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import msgspec

from session_sync.actions.sync import SyncResult
from session_sync.cli.output.advice import advice_for, resolve_commands, sides_table
from session_sync.cli.output.render import Block, Result, Styled
from session_sync.engine.report import EventKind, SyncEvent, SyncReport
from session_sync.i18n.commands import own_command, own_command_for
from session_sync.model.sync_state import SyncState
from session_sync.text.formatting import count, listed, named, path

if TYPE_CHECKING:
    from session_sync.share.owner.status import ServeResult

_MAX_SESSIONS_LISTED = 20
_TRANSFER_VERBS = ((EventKind.RECEIVED, "Received", "Would receive"), (EventKind.SENT, "Sent", "Would send"))


def describe_sync(
    synced: SyncResult,
    *,
    dry_run: bool = False,
    lead: list[Block] | None = None,
    about: Sequence[str] | None = None,
    **data: object,
) -> Result:
    """Turn the outcome of a sync into a command's result.

    `lead` is the command's own output, which is printed first, and `data` is added to the JSON. `about` has the ids of
    the sessions that the command acted on. If it is given, old problems of other sessions are only counted.
    """
    report = synced.report
    blocks = [*(lead or []), *_report_blocks(report, about, dry_run=dry_run)]
    if not (blocks or report.error):
        blocks.append(_idle_message(report))

    errors: list[Block] = [_event_warning(event) for event in report.events if event.is_warning]
    # An event with `again` set has repeated a change that the repository once had and then lost.
    errors += _lost_changes_warning([event for event in report.events if event.again], dry_run=dry_run)
    for warning in report.warnings:
        # Errors are printed even with `--quiet`, so a warning that only informs goes with the normal output.
        destination = blocks if warning.code.is_informational else errors
        destination.extend([warning.message, warning.remedy])
    if report.error:
        errors += [report.error.message, report.error.remedy]

    json_data = {**data, **msgspec.structs.asdict(report)}
    # These two fields only decide what the text output mentions, so they are left out of the JSON.
    del json_data["is_news"], json_data["newly_unsettled"]
    if synced.shares:
        json_data["shares"] = synced.shares
        # Errors are printed even with `--quiet`, so the lines about shares go there only if they say something new.
        destination = errors if synced.shares_have_news else blocks
        destination.extend(share_notices(synced.shares))
    if synced.command_fault:
        errors.append(f"The on_problem command {synced.command_fault}.")
    return Result(json_data, blocks, errors, exit_code=report.exit_code, is_news=synced.is_news)


def _report_blocks(report: SyncReport, about: Sequence[str] | None, *, dry_run: bool) -> list[Block]:
    """Describe what a sync did, and which sessions it left out of sync.

    `about`, if given, has the ids of the sessions that the command acted on. It limits the advice on other sessions.
    """
    blocks = [*_event_blocks(report.events, dry_run=dry_run), *_unsettled_advice(report, about)]
    # `cleaned_up` says that this sync truncated the git history.
    if report.cleaned_up:
        blocks.append(f"{'Would cut' if dry_run else 'Cut'} the repository's history.")
    if report.disabled:
        blocks.append("Syncing is switched off. To switch it on: session-sync config set enabled true")
    return blocks


def _unsettled_advice(report: SyncReport, about: Sequence[str] | None) -> list[Block]:
    """Return advice for the sessions that are not in sync (`report.unsettled`).

    `about`, if given, has the ids of the sessions that the command acted on. Advice then goes only to those sessions,
    to sessions with a new problem, and to sessions that this sync changed. The other sessions are only counted.
    """
    # An event with `sides` reports a new conflict, and is printed with its own advice, which must not be repeated.
    explained_ids = {event.id for event in report.events if event.sides}
    views = [view for view in report.unsettled if view.id not in explained_ids]
    if about is None:
        return advice_for(views)
    relevant_ids = {*about, *report.newly_unsettled, *(event.id for event in report.events)}
    blocks = advice_for([view for view in views if view.id in relevant_ids])
    # Count only the sessions that have advice, because the others need nothing from the user.
    other_count = sum(bool(advice_for([view])) for view in views if view.id not in relevant_ids)
    if other_count:
        blocks.append(f"Not in sync: {count(other_count, 'other session')}. See: session-sync status")
    return blocks


def share_notices(served: "ServeResult") -> list[Block]:
    """Return lines on everything that needs the owner's attention after the shares were served.

    The lines cover join requests that await an answer, problems that only the owner can fix (`notices`), shares that
    could not be served, and relays that have not been told of a stop or a revocation (`relay_behind`).
    """
    lines: list[Block] = []
    for join_request in served.waiting:
        approve_command = own_command("share", "approve", join_request.share[:8], join_request.fingerprint)
        lines += [
            f'"{join_request.name}" asks to join share {join_request.share[:8]} "{join_request.title}".',
            f"If {join_request.fingerprint} is their key: {approve_command}",
        ]
    for notice in served.notices:
        lines += filter(None, [notice.message, notice.remedy])
    for share_id, failure in served.failures.items():
        lines += [f"Share {share_id[:8]} was not served. {failure.message}", failure.remedy]
    for share_id in served.relay_behind:
        lines += relay_behind_lines(share_id)
    return lines


def relay_behind_lines(share_id: str) -> list[str]:
    """Return the warning that a stop or a revocation has not reached a share's relay yet."""
    return [
        f"The relay of share {share_id[:8]} has not been told yet, so viewers can still fetch what it holds.",
        "Each sync tries again. If the relay is gone for good: " + own_command("share", "forget", share_id[:8]),
    ]


def _idle_message(report: SyncReport) -> str:
    """Return the line to print when a sync has nothing else to report."""
    # `selected` is the number of selected sessions, and `unsettled` lists the sessions that are not in sync.
    if not report.selected:
        return "No session is selected yet. Pick one: session-sync list"
    # Turns can be left unsent by a sync that only receives.
    if unsent := sum(view.unsent_turns for view in report.unsettled):
        return f"Nothing to receive. {count(unsent, 'turn')} here {'has' if unsent == 1 else 'have'} not been sent."
    # A session that is ahead with all its turns sent has some other unsent change, such as a user action.
    if any(view.state == SyncState.AHEAD for view in report.unsettled):
        return "Nothing to receive. A change here has not been sent."
    return f"Up to date ({count(report.selected, 'session')})."


def _event_blocks(events: list[SyncEvent], *, dry_run: bool) -> Iterator[Block]:
    """Describe a sync's events: first what was received, then what was sent, then all others."""
    for kind, past_verb, dry_run_verb in _TRANSFER_VERBS:
        transfers = [event for event in events if event.kind == kind]
        verb = dry_run_verb if dry_run else past_verb
        if len(transfers) > _MAX_SESSIONS_LISTED:
            yield from _transfer_totals(transfers, verb)
        else:
            for event in transfers:
                yield from _transfer_lines(event, verb)
    for event in events:
        if event.kind not in (EventKind.RECEIVED, EventKind.SENT):
            yield from _other_event_blocks(event, dry_run=dry_run)


def _transfer_totals(transfers: list[SyncEvent], verb: str) -> Iterator[str]:
    """Sum up sent or received sessions that are too many to list."""
    turns = sum(event.turns or 0 for event in transfers)
    ending = f": {count(turns, 'turn')}." if turns else "."
    yield f"{verb} {count(len(transfers), 'session')}{ending}"
    # `differences` lists how the project's checkout here differs from the checkout on the machine that sent the turns.
    if differing := sum(bool(event.differences) for event in transfers):
        yield f"The projects of {differing} differ here. See: session-sync status"


def _transfer_lines(event: SyncEvent, verb: str) -> Iterator[str]:
    """Describe one session that was sent or received. `verb` starts the first line, such as "Sent"."""
    parts = []
    if event.turns:
        parts.append(count(event.turns, "turn"))
    if event.files:
        parts.append(count(event.files, "attachment"))
    # A transfer without turns or attachments carried user actions, such as the choice of a model.
    content = " and ".join(parts) or "what came after its last turn"
    # `host` is the machine that the turns came from, and `path` is the local folder that they arrived in.
    origin = f" from {event.host}" if event.host else ""
    destination = f", into {path(event.path)}" if event.path else ""
    yield f"{verb} {named(event.label, event.title)}: {content}{origin}{destination}."
    # These lines say how the project's checkout here differs from the checkout on the machine that sent the turns.
    yield from (f"  {line}" for line in event.differences)
    if event.running:
        closed_turns = event.total or 0
        yield f"Turn {closed_turns + 1} is still running; it goes with the first sync after it ends."


def _other_event_blocks(event: SyncEvent, *, dry_run: bool) -> Iterator[Block]:
    """Describe an event other than a send or a receive, such as a conflict, a removal or a renaming.

    An event that is only a warning yields nothing here, because `_event_warning` describes it.
    """
    name = named(event.label, event.title)
    if event.kind == EventKind.CONFLICT and event.sides:
        saved = "Both would be saved." if dry_run else "Both are saved."
        yield Styled(f"Conflict: {name} was continued on two machines after turn {event.total}. {saved}", "red")
        yield sides_table(event.sides)
        yield from resolve_commands(event.label)
    elif event.kind == EventKind.DROPPED and not event.unasked:
        # Somebody removed the session from the selection. (`unasked` means that it vanished without a removal.)
        yield f"{name} is no longer in the repository's selection. The copy here stays."
    elif event.kind not in (EventKind.CONFLICT, EventKind.DISPLACED, EventKind.DROPPED):
        # The remaining kinds are past tenses. Without its final "d", "removed" gives "Would remove".
        verb = f"Would {event.kind.removesuffix('d')}" if dry_run else event.kind.capitalize()
        yield f"{verb} {name}." + (" Local copies stay." if event.kind == EventKind.REMOVED else "")


def _lost_changes_warning(events: list[SyncEvent], *, dry_run: bool) -> list[Block]:
    """Return a warning that the repository had lost earlier changes, as after a restore from a backup.

    `events` are the sends, removals and archivings that this sync had to repeat. If there are none, return [].
    """
    if not events:
        return []
    sentences = ["The repository lacked what it once had: it has gone back, moved or been emptied."]
    for action, kinds in (("sent", [EventKind.SENT]), ("taken out", [EventKind.REMOVED, EventKind.ARCHIVED])):
        labels = [event.label for event in events if event.kind in kinds]
        if not labels:
            continue
        names = listed(labels) if len(labels) <= _MAX_SESSIONS_LISTED else count(len(labels), "session")
        verb = f"Would be {action}" if dry_run else action.capitalize()
        sentences.append(f"{verb} again: {names}.")
    return [Styled(" ".join(sentences), "yellow")]


def _event_warning(event: SyncEvent) -> Styled:
    """Return the warning for an event after which some rows or turns are not synced.

    Either rows were displaced, or the session has stopped syncing. In the second case, `event.behind` names the
    machines that never received the last turns, and `event.turns` counts the turns that this machine never sent.
    """
    name = named(event.label, event.title)
    if event.kind == EventKind.ARCHIVED:
        remedy = "Unarchive it to send them."
    else:
        remedy = f"To send them: {own_command_for('add', event.label)}"
    if event.kind == EventKind.DISPLACED:
        text = f"Rows after the last turn of {name} made way for new turns. They are saved in {path(event.path)}."
    elif event.behind:
        text = f"The last turns of {name} never reached {listed(list(event.behind))}. {remedy}"
    elif not event.turns:
        text = (
            f"{name} is not in this repository, and no longer syncs. To send it: {own_command_for('add', event.label)}"
        )
    else:
        text = f"{name} no longer syncs. Never sent, and only on this machine: {count(event.turns, 'turn')}. {remedy}"
    return Styled(text, "yellow")
