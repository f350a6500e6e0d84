"""Puts a run's report into words."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import msgspec

from session_sync.actions.sync import SyncResult
from session_sync.cli.output.advice import advice_for, resolve_commands, sides_table
from session_sync.cli.output.other_machines import split_sentence
from session_sync.cli.output.render import Block, Result, Styled
from session_sync.engine.report import EventKind, SyncEvent, SyncReport
from session_sync.i18n.commands import own_command, own_command_for
from session_sync.i18n.messages import Text, joined, sentences, tr, tr_plural
from session_sync.model.sync_state import SyncState
from session_sync.text.formatting import listed, named, path, session_count, turn_count

if TYPE_CHECKING:
    from session_sync.share.owner.status import ServeResult

_MAX_SESSIONS_LISTED = 20


def describe_sync(
    synced: SyncResult,
    *,
    dry_run: bool = False,
    lead: list[Block] | None = None,
    about: Sequence[str] | None = None,
    tells_differences: bool = True,
    **data: object,
) -> Result:
    """Turn the outcome of a sync into a command's result.

    `lead` is the command's own output, which is printed first, and `data` is added to the JSON. `about` has the ids of
    the sessions that the command acted on. If it is given, old problems of other sessions are only counted.
    """
    report = synced.report
    blocks = [*(lead or []), *_report_blocks(report, about, dry_run=dry_run)]
    differing = [view for view in report.unsettled if view.checkouts and (about is None or view.id in about)]
    if differing and tells_differences:
        from session_sync.cli.output.checkouts import checkout_advice

        blocks += checkout_advice(differing)
    if not (blocks or report.error) and tells_differences:
        blocks.append(_idle_message(report))

    errors: list[Block] = [_event_warning(event) for event in report.events if event.is_warning]
    errors += [
        split_sentence(event.split, named(event.label, event.title), event.new_label)
        for event in report.events
        if event.split
    ]
    # An event with `again` set has repeated a change that the repository once had and then lost.
    errors += _lost_changes_warning([event for event in report.events if event.again], dry_run=dry_run)
    for warning in report.warnings:
        # Errors are printed even with `--quiet`, so a warning that only informs goes with the normal output.
        destination = blocks if warning.code.is_informational else errors
        destination.extend([warning.message, warning.remedy])
    if report.error:
        errors += [report.error.message, report.error.remedy]

    json_data = {**data, **msgspec.structs.asdict(report)}
    # These fields only decide what the text output mentions and what the companion does, so the JSON leaves them out.
    del json_data["is_news"], json_data["newly_unsettled"], json_data["has_unsent_announcement"]
    if synced.shares:
        json_data["shares"] = synced.shares
        # Errors are printed even with `--quiet`, so the lines about shares go there only if they say something new.
        destination = errors if synced.shares_have_news else blocks
        destination.extend(share_notices(synced.shares))
    if synced.command_fault:
        errors.append(synced.command_fault)
    return Result(json_data, blocks, errors, exit_code=report.exit_code, is_news=synced.is_news)


def _report_blocks(report: SyncReport, about: Sequence[str] | None, *, dry_run: bool) -> list[Block]:
    """Describe what a sync did, and which sessions it left out of sync.

    `about`, if given, has the ids of the sessions that the command acted on. It limits the advice on other sessions.
    """
    blocks = [*_event_blocks(report.events, dry_run=dry_run), *_unsettled_advice(report, about)]
    # `cleaned_up` says that this sync truncated the git history.
    if report.cleaned_up:
        blocks.append(
            tr("Would erase the repository's history.") if dry_run else tr("Erased the repository's history.")
        )
    if report.disabled:
        enable_command = own_command("config", "set", "enabled", "true")
        blocks.append(tr("Syncing is switched off. To switch it on: {command}", command=enable_command))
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
        blocks.append(
            tr_plural(
                "Not in sync: {count} other session. See: {command}",
                "Not in sync: {count} other sessions. See: {command}",
                other_count,
                command=own_command("status"),
            )
        )
    return blocks


def share_notices(served: "ServeResult") -> list[Block]:
    """Return lines on everything that needs the owner's attention after the shares were served.

    The lines cover join requests that await an answer, problems that only the owner can fix (`notices`), shares that
    could not be served, and relays that a stop or a revocation has not reached (`relay_behind`).
    """
    lines: list[Block] = []
    for join_request in served.waiting:
        label = join_request.share[:8]
        fingerprint = join_request.fingerprint
        approve_command = own_command("share", "approve", label, fingerprint)
        lines += [
            tr(
                '"{viewer}" asks to join share {share}.',
                viewer=join_request.name,
                share=named(label, join_request.title),
            ),
            tr("If {fingerprint} is their fingerprint: {command}", fingerprint=fingerprint, command=approve_command),
        ]
    for notice in served.notices:
        lines += filter(None, [notice.message, notice.remedy])
    for share_id, failure in served.failures.items():
        not_served = tr("Share {share} was not served.", share=share_id[:8])
        lines += [sentences(not_served, failure.message), failure.remedy]
    for share_id in served.relay_behind:
        lines += relay_behind_lines(share_id)
    return lines


def relay_behind_lines(share_id: str) -> list[Text]:
    """Return the warning that a stop or a revocation has not reached a share's relay yet."""
    label = share_id[:8]
    forget_command = own_command("share", "forget", label)
    return [
        tr(
            "The relay of share {share} has not been updated yet, so viewers can still fetch what it holds.",
            share=label,
        ),
        tr("Each sync tries again. If the relay is gone for good: {command}", command=forget_command),
    ]


def _idle_message(report: SyncReport) -> Text:
    """Return the line to print when a sync has nothing else to report."""
    # `selected` is the number of selected sessions, and `unsettled` lists the sessions that are not in sync.
    if not report.selected:
        return tr("No session is selected yet. Pick one: {command}", command=own_command("list"))
    # Turns can be left unsent by a sync that only receives.
    if unsent := sum(view.unsent_turns for view in report.unsettled):
        return tr_plural(
            "Nothing to receive. {count} turn here has not been sent.",
            "Nothing to receive. {count} turns here have not been sent.",
            unsent,
        )
    # A session that is ahead with all its turns sent has some other unsent change, such as a user action.
    if any(view.state == SyncState.AHEAD for view in report.unsettled):
        return tr("Nothing to receive. A change here has not been sent.")
    return tr_plural("Up to date ({count} session).", "Up to date ({count} sessions).", report.selected)


def _event_blocks(events: list[SyncEvent], *, dry_run: bool) -> Iterator[Block]:
    """Describe a sync's events: first what was received, then what was sent, then all others."""
    for kind in (EventKind.RECEIVED, EventKind.SENT):
        transfers = [event for event in events if event.kind == kind]
        if len(transfers) > _MAX_SESSIONS_LISTED:
            yield from _transfer_totals(transfers, kind, dry_run=dry_run)
        else:
            for event in transfers:
                yield from _transfer_lines(event, dry_run=dry_run)
    for event in events:
        if event.kind not in (EventKind.RECEIVED, EventKind.SENT):
            yield from _other_event_blocks(event, dry_run=dry_run)


def _transfer_totals(transfers: list[SyncEvent], kind: EventKind, *, dry_run: bool) -> Iterator[Text]:
    """Sum up sent or received sessions that are too many to list. `kind` is the kind of all the `transfers`."""
    sessions = session_count(len(transfers))
    if turns := sum(event.turns or 0 for event in transfers):
        yield _transfer_sentence(kind, sessions, turn_count(turns), dry_run=dry_run)
    elif kind == EventKind.SENT:
        yield tr("Would send {sessions}.", sessions=sessions) if dry_run else tr("Sent {sessions}.", sessions=sessions)
    elif dry_run:
        yield tr("Would receive {sessions}.", sessions=sessions)
    else:
        yield tr("Received {sessions}.", sessions=sessions)
    # `differences` lists how the project's checkout here differs from the checkout on the machine that sent the turns.
    if differing := sum(bool(event.differences) for event in transfers):
        yield tr_plural(
            "The project of {count} session differs here. See: {command}",
            "The projects of {count} sessions differ here. See: {command}",
            differing,
            command=own_command("status"),
        )


def _transfer_lines(event: SyncEvent, *, dry_run: bool) -> Iterator[Text]:
    """Describe one session that was sent or received."""
    name = named(event.label, event.title)
    yield _transfer_sentence(event.kind, name, _content_and_route(event), dry_run=dry_run)
    # These lines say how the project's checkout here differs from the checkout on the machine that sent the turns.
    yield from (joined("", ["  ", line]) for line in event.differences)
    if event.running:
        closed_turns = event.total or 0
        yield tr("Turn {turn} is still running; it goes with the first sync after it ends.", turn=closed_turns + 1)


def _transfer_sentence(kind: EventKind, sessions: Text, content: Text, *, dry_run: bool) -> Text:
    """Say that `content` was sent or received. `sessions` names one session, or counts several."""
    if kind == EventKind.SENT:
        if dry_run:
            return tr("Would send {sessions}: {content}.", sessions=sessions, content=content)
        return tr("Sent {sessions}: {content}.", sessions=sessions, content=content)
    if dry_run:
        return tr("Would receive {sessions}: {content}.", sessions=sessions, content=content)
    return tr("Received {sessions}: {content}.", sessions=sessions, content=content)


def _content_and_route(event: SyncEvent) -> Text:
    """Return what a transfer carried, with the machine that it came from and the folder that it arrived in."""
    content = _content(event)
    if event.host and event.path:
        return tr("{content} from {host}, into {folder}", content=content, host=event.host, folder=path(event.path))
    if event.host:
        return tr("{content} from {host}", content=content, host=event.host)
    if event.path:
        return tr("{content}, into {folder}", content=content, folder=path(event.path))
    return content


def _content(event: SyncEvent) -> Text:
    """Return what a transfer carried, such as "2 turns and 1 attachment"."""
    attachments = tr_plural("{count} attachment", "{count} attachments", event.files)
    if event.turns and event.files:
        return tr("{turns} and {attachments}", turns=turn_count(event.turns), attachments=attachments)
    if event.turns:
        return turn_count(event.turns)
    # A transfer without turns or attachments carried user actions, such as the choice of a model.
    return attachments if event.files else tr("what came after its last turn")


def _other_event_blocks(event: SyncEvent, *, dry_run: bool) -> Iterator[Block]:
    """Describe an event other than a send or a receive, such as a conflict, a removal or a renaming.

    An event that is only a warning yields nothing here, because `_event_warning` describes it.
    """
    name = named(event.label, event.title)
    if event.kind == EventKind.CONFLICT and event.sides:
        conflict = tr(
            "Conflict: {session} was continued on two machines after turn {turn}.", session=name, turn=event.total
        )
        saved = tr("Both would be saved.") if dry_run else tr("Both are saved.")
        if len(event.sides) > 2:
            conflict = tr("Conflict: {session} was continued on several machines.", session=name)
            saved = tr("Every side would be saved.") if dry_run else tr("Every side is saved.")
        elif event.sides[0].subagent:
            conflict = tr("Conflict: a subagent of {session} was continued on two machines.", session=name)
        yield Styled(sentences(conflict, saved), "red")
        yield sides_table(event.sides)
        yield from resolve_commands(event.label, event.sides)
    elif event.kind == EventKind.DROPPED and not event.unasked:
        # Somebody removed the session from the selection. (`unasked` means that it vanished without a removal.)
        yield tr("{session} is no longer in the repository's selection. The copy here stays.", session=name)
    elif event.kind not in (EventKind.CONFLICT, EventKind.DISPLACED, EventKind.DROPPED, EventKind.SPLIT):
        yield _change_sentence(event.kind, name, dry_run=dry_run)


def _change_sentence(kind: EventKind, name: Text, *, dry_run: bool) -> Text:
    """Say that the session `name` was removed, archived, unarchived or renamed."""
    if dry_run:
        return {
            EventKind.REMOVED: tr("Would remove {session}. Local copies stay.", session=name),
            EventKind.ARCHIVED: tr("Would archive {session}.", session=name),
            EventKind.UNARCHIVED: tr("Would unarchive {session}.", session=name),
            EventKind.RENAMED: tr("Would rename {session}.", session=name),
        }[kind]
    return {
        EventKind.REMOVED: tr("Removed {session}. Local copies stay.", session=name),
        EventKind.ARCHIVED: tr("Archived {session}.", session=name),
        EventKind.UNARCHIVED: tr("Unarchived {session}.", session=name),
        EventKind.RENAMED: tr("Renamed {session}.", session=name),
    }[kind]


def _lost_changes_warning(events: list[SyncEvent], *, dry_run: bool) -> list[Block]:
    """Return a warning that the repository had lost earlier changes, as after a restore from a backup.

    `events` are the sends, removals and archivings that this sync had to repeat. If there are none, return [].
    """
    if not events:
        return []
    parts = [tr("The repository lacked what it once had: it has been rolled back, moved or emptied.")]
    if sent := _labels_or_count(events, EventKind.SENT):
        if dry_run:
            parts.append(tr("Would be sent again: {sessions}.", sessions=sent))
        else:
            parts.append(tr("Sent again: {sessions}.", sessions=sent))
    if taken_out := _labels_or_count(events, EventKind.REMOVED, EventKind.ARCHIVED):
        if dry_run:
            parts.append(tr("Would be taken out again: {sessions}.", sessions=taken_out))
        else:
            parts.append(tr("Taken out again: {sessions}.", sessions=taken_out))
    return [Styled(sentences(*parts), "yellow")]


def _labels_or_count(events: list[SyncEvent], *kinds: EventKind) -> Text:
    """List the short ids of the events of these kinds, or count them if they are many. With none, return ""."""
    labels = [event.label for event in events if event.kind in kinds]
    return listed(labels) if len(labels) <= _MAX_SESSIONS_LISTED else session_count(len(labels))


def _event_warning(event: SyncEvent) -> Styled:
    """Return the warning for an event after which some rows or turns are not synced.

    Either rows were displaced, or the session has stopped syncing. In the second case, `event.behind` names the
    machines that never received the last turns, and `event.turns` counts the turns that this machine never sent.
    """
    name = named(event.label, event.title)
    add_command = own_command_for("add", event.label)
    if event.kind == EventKind.ARCHIVED:
        remedy = tr("Unarchive it to send them.")
    else:
        remedy = tr("To send them: {command}", command=add_command)
    text: Text
    if event.kind == EventKind.DISPLACED:
        text = tr(
            "Changes made here after the last turn of {session} made way for new turns. They are saved in {file}.",
            session=name,
            file=path(event.path),
        )
    elif event.behind:
        loss = tr("The last turns of {session} never reached {hosts}.", session=name, hosts=listed(event.behind))
        text = sentences(loss, remedy)
    elif not event.turns:
        text = tr(
            "{session} is not in this repository, and no longer syncs. To send it: {command}",
            session=name,
            command=add_command,
        )
    else:
        loss = tr_plural(
            "{session} no longer syncs. Never sent, and only on this machine: {count} turn.",
            "{session} no longer syncs. Never sent, and only on this machine: {count} turns.",
            event.turns,
            session=name,
        )
        text = sentences(loss, remedy)
    return Styled(text, "yellow")
