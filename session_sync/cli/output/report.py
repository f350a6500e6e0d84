"""Puts a run's report into words."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import msgspec

from session_sync.actions.sync import SyncResult
from session_sync.cli.output.advice import advice_for, resolve_commands, sides_table
from session_sync.cli.output.render import Block, Result, Styled
from session_sync.engine.report import EventKind, SyncEvent, SyncReport
from session_sync.model.sync_state import SyncState
from session_sync.text import formatting
from session_sync.text.formatting import count, listed, named, path, run_on

if TYPE_CHECKING:
    from session_sync.share.owner.status import ServeResult

_MOST_LINES = 20
_TRANSFERS = ((EventKind.RECEIVED, "Received", "Would receive"), (EventKind.SENT, "Sent", "Would send"))


def synced_result(
    synced: SyncResult,
    *,
    dry_run: bool = False,
    lead: list[Block] | None = None,
    about: Sequence[str] | None = None,
    **data: object,
) -> Result:
    report = synced.report
    blocks = [*(lead or []), *_event_blocks(report.events, dry_run=dry_run)]
    explained = {event.id for event in report.events if event.sides}
    views = [view for view in report.unsettled if view.id not in explained]
    eventful = {*report.newly_unsettled, *(event.id for event in report.events)}
    told = {view.id for view in views} if about is None else {*about, *eventful}
    blocks += advice_for([view for view in views if view.id in told])
    if others := sum(bool(advice_for([view])) for view in views if view.id not in told):
        blocks.append(f"Not in sync: {count(others, 'other session')}. See: session-sync status")
    if report.cleaned_up:
        blocks.append(f"{'Would cut' if dry_run else 'Cut'} the repository's history.")
    if report.disabled:
        blocks.append("Syncing is switched off. To switch it on: session-sync config set enabled true")
    if not (blocks or report.error):
        blocks.append(_at_rest(report))
    errors: list[Block] = [_warning(event) for event in report.events if event.is_warning]
    errors += _repairs([event for event in report.events if event.again], dry_run=dry_run)
    for warning in report.warnings:
        (blocks if warning.code.is_mere_note else errors).extend([warning.message, warning.remedy])
    errors += [report.error.message, report.error.remedy] if report.error else []
    content = {**data, **msgspec.structs.asdict(report)}
    del content["is_news"], content["newly_unsettled"]
    if synced.shares:
        content["shares"] = synced.shares
        (errors if synced.shares_have_news else blocks).extend(share_notices(synced.shares))
    errors += [f"The on_problem command {synced.command_fault}."] if synced.command_fault else []
    return Result(content, blocks, errors, report.exit_code, synced.is_news)


def share_notices(done: "ServeResult") -> list[Block]:
    lines: list[Block] = []
    for join_request in done.waiting:
        lines += [
            f'"{join_request.name}" asks to join share {join_request.share[:8]} "{join_request.title}".',
            f"If {join_request.fingerprint} is their key: {formatting.run('share', 'approve', join_request.share[:8], join_request.fingerprint)}",
        ]
    for notice in done.notices:
        lines += filter(None, [notice.message, notice.remedy])
    for share_id, failure in done.failures.items():
        lines += [f"Share {share_id[:8]} was not served. {failure.message}", failure.remedy]
    return [*lines, *(line for share_id in done.relay_behind for line in relay_is_behind(share_id))]


def relay_is_behind(share_id: str) -> list[str]:
    return [
        f"The relay of share {share_id[:8]} has not been told yet, so viewers can still fetch what it holds.",
        f"Each sync tries again. If the relay is gone for good: {formatting.run('share', 'forget', share_id[:8])}",
    ]


def _at_rest(report: SyncReport) -> str:
    if not report.selected:
        return "No session is selected yet. Pick one: session-sync list"
    if unsent := sum(view.unsent_turns for view in report.unsettled):
        return f"Nothing to receive. {count(unsent, 'turn')} here {'has' if unsent == 1 else 'have'} not been sent."
    if any(view.state == SyncState.AHEAD for view in report.unsettled):
        return "Nothing to receive. A change here has not been sent."
    return f"Up to date ({count(report.selected, 'session')})."


def _event_blocks(events: list[SyncEvent], *, dry_run: bool) -> Iterator[Block]:
    for kind, past, future in _TRANSFERS:
        moved = [event for event in events if event.kind == kind]
        verb = future if dry_run else past
        if len(moved) > _MOST_LINES:
            turns = sum(event.turns or 0 for event in moved)
            yield f"{verb} {count(len(moved), 'session')}" + (f": {count(turns, 'turn')}." if turns else ".")
            if differing := sum(bool(event.differences) for event in moved):
                yield f"The projects of {differing} differ here. See: session-sync status"
        else:
            yield from (line for event in moved for line in _transfer(event, verb))
    for event in events:
        if event.kind not in (EventKind.RECEIVED, EventKind.SENT):
            yield from _other(event, dry_run=dry_run)


def _transfer(event: SyncEvent, verb: str) -> Iterator[str]:
    parts = [count(event.turns, "turn")] if event.turns else []
    parts += [count(event.files, "attachment")] if event.files else []
    what = " and ".join(parts) or "what came after its last turn"
    origin = f" from {event.host}" if event.host else ""
    place = f", into {path(event.path)}" if event.path else ""
    yield f"{verb} {named(event.label, event.title)}: {what}{origin}{place}."
    yield from (f"  {line}" for line in event.differences)
    if event.running:
        yield f"Turn {(event.total or 0) + 1} is still running; it goes with the first sync after it ends."


def _other(event: SyncEvent, *, dry_run: bool) -> Iterator[Block]:
    name = named(event.label, event.title)
    if event.kind == EventKind.CONFLICT and event.sides:
        saved = "Both would be saved." if dry_run else "Both are saved."
        yield Styled(f"Conflict: {name} was continued on two machines after turn {event.total}. {saved}", "red")
        yield sides_table(event.sides)
        yield from resolve_commands(event.label)
    elif event.kind == EventKind.DROPPED and not event.unasked:
        yield f"{name} is no longer in the repository's selection. The copy here stays."
    elif event.kind not in (EventKind.CONFLICT, EventKind.DISPLACED, EventKind.DROPPED):
        verb = f"Would {event.kind.removesuffix('d')}" if dry_run else event.kind.capitalize()
        yield f"{verb} {name}." + (" Local copies stay." if event.kind == EventKind.REMOVED else "")


def _repairs(events: list[SyncEvent], *, dry_run: bool) -> list[Block]:
    parts = []
    for what, kinds in (("sent", [EventKind.SENT]), ("taken out", [EventKind.REMOVED, EventKind.ARCHIVED])):
        labels = [event.label for event in events if event.kind in kinds]
        names = listed(labels) if len(labels) <= _MOST_LINES else count(len(labels), "session")
        parts += [f"{'Would be ' + what if dry_run else what.capitalize()} again: {names}."] if labels else []
    lead = "The repository lacked what it once had: it has gone back, moved or been emptied."
    return [Styled(" ".join([lead, *parts]), "yellow")] if events else []


def _warning(event: SyncEvent) -> Styled:
    name = named(event.label, event.title)
    again = (
        "Unarchive it to send them."
        if event.kind == EventKind.ARCHIVED
        else f"To send them: {run_on('add', event.label)}"
    )
    if event.kind == EventKind.DISPLACED:
        text = f"Rows after the last turn of {name} made way for new turns. They are saved in {path(event.path)}."
    elif event.behind:
        text = f"The last turns of {name} never reached {listed(list(event.behind))}. {again}"
    elif not event.turns:
        text = f"{name} is not in this repository, and no longer syncs. To send it: {run_on('add', event.label)}"
    else:
        text = (
            f"{name} no longer syncs. Never sent, and only on this machine: {count(event.turns or 0, 'turn')}. {again}"
        )
    return Styled(text, "yellow")
