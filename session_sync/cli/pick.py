"""`add`, `remove` and `allow`: record an edit, then run a cycle."""

from typing import Annotated

import typer

from session_sync.cli import words
from session_sync.cli.command import Everything, Yes, command, confirm, confirm_at_a_terminal
from session_sync.cli.execution import Run
from session_sync.cli.render import Block, Result
from session_sync.cli.reporting import report_result
from session_sync.engine import edits
from session_sync.engine.machine import Machine
from session_sync.engine.report import Report
from session_sync.engine.run import sync
from session_sync.errors import Busy, Problem, UsageProblem
from session_sync.printable import one_line

_WAIT_FOR_OTHER_RUN_SECONDS = 3
_MOST_NAMED = 20
_RECORDED = "The change is recorded, and goes with the next sync."

NoSync = Annotated[bool, typer.Option("--no-sync", help="Only record it; the next sync publishes it.")]


@command
def add(
    run: Run,
    sessions: Annotated[list[str] | None, typer.Argument(metavar="SESSION...")] = None,
    last: Annotated[bool, typer.Option("--last", help="The most recently active session.")] = False,
    workspace: Annotated[str | None, typer.Option(metavar="NAME", help="All sessions now in this workspace.")] = None,
    no_sync: NoSync = False,
) -> Result:
    """Subagents and attachments follow their session. The files in its folder do not."""
    if not (sessions or last or workspace is not None):
        raise UsageProblem(
            "nothing-named",
            "Name a session, or use --last or --workspace.",
            "See them with: session-sync list",
        )
    picked = edits.add(Machine(run.folders), sessions or [], last=last, workspace=workspace)
    lead: list[Block] = [
        f"Added {words.named(each.label, each.title)}." if each.is_change else f"{each.label} is already selected."
        for each in picked
    ]
    if len(picked) > _MOST_NAMED:
        lead = [f"Added {words.count(len(picked), 'session')}."]
    result, report = then_sync(run, lead, no_sync=no_sync, added=[each.id for each in picked])
    if len(picked) == 1 and picked[0].is_change and picked[0].folder:
        is_waiting = report and any(view.id == picked[0].id and view.state == "waiting" for view in report.unsettled)
        result.blocks = [
            *result.blocks,
            *(["It has no closed turn yet; it goes with the first sync after one ends."] if is_waiting else []),
            f"Only the conversation travels, not the files in {words.path(picked[0].folder)}.",
        ]
    return result


@command
def remove(
    run: Run,
    sessions: Annotated[list[str], typer.Argument(metavar="SESSION...")],
    purge: Annotated[bool, typer.Option("--purge", help="Also erase the repository's history.")] = False,
    yes: Yes = False,
    no_sync: NoSync = False,
) -> Result:
    """Takes the sessions out of the repository, for every machine. Turns that are only there arrive here first."""
    machine = Machine(run.folders)
    picked = edits.find_picked(machine, sessions)
    warning = _purge_warning(machine, picked) if purge else []
    if purge:
        confirm("\n".join(map(one_line, warning)), yes=yes)
    edits.remove(machine, picked, purge=purge)
    result, report = then_sync(run, [*warning] if yes else [], no_sync=no_sync, removed=[each.id for each in picked])
    if not report or report.error or report.disabled:
        return result
    changed = {event.id for event in report.events} | {view.id for view in report.unsettled}
    blocks = [*result.blocks] if changed or purge else []
    for each in picked:
        if each.id not in changed:
            blocks.append(f"{words.named(each.label, each.title)} is not in the repository, and will not be sent.")
    if purge:
        hosts = sorted({host for event in report.events for host in event.holders})
        relatives = edits.selected_relatives(machine, picked)
        where = f", such as {words.listed(hosts)}" if hosts else ""
        blocks += [
            f"Your other sessions are intact. Copies remain on every machine that received it{where}.",
            *([f"Still selected, with some of the same turns: {words.listed(relatives)}."] if relatives else []),
            "The git server may keep old data. If the session held a key, revoke the key now.",
        ]
    result.blocks = blocks
    return result


@command
def allow(run: Run, session: str, everything: Everything = False, yes: Yes = False, no_sync: NoSync = False) -> Result:
    """Applies to the finding that `status` shows, on every machine. Any other holds the session again."""
    machine = Machine(run.folders)
    [picked] = edits.find_picked(machine, [session])
    if not picked.is_change:
        raise Problem(
            "not-selected", f"{picked.label} is not being synced.", f"First run: {words.run_on('add', picked.label)}"
        )
    found, tracked = edits.findings_of(machine, picked.id), machine.load_state().sessions.get(picked.id)
    shown = [each for each in found if tracked and each.fingerprint == tracked.finding]
    if not found:
        return Result({"allowed": []}, [f"Nothing in {words.named(picked.label, picked.title)} is being held back."])
    if shown and not everything:
        found = shown
    else:
        question = f"This lets out of {picked.label}: {words.listed([each.described for each in found])}."
        (confirm if len(found) > 1 else confirm_at_a_terminal)(question, yes=yes)
    edits.allow(machine, picked.id, found)
    lead: list[Block] = [f"Allowed in {picked.label}: {words.listed([each.described for each in found])}."]
    return then_sync(run, lead, no_sync=no_sync, allowed=[each.described for each in found])[0]


def _purge_warning(machine: Machine, picked: list[edits.Picked]) -> list[str]:
    from session_sync.engine.purge import losses_of
    from session_sync.share.authority import live_shares

    names = words.listed([words.named(each.label, each.title) for each in picked])
    lines = [f"This stops syncing {names} on every machine and erases the repository's history."]
    losses = losses_of(machine, [each.id for each in picked])
    if losses is None:
        lines.append("The repository cannot be asked now. Whatever it has that this machine lacks is erased too.")
    for each in picked:
        if loss := (losses or {}).get(each.id):
            turns = "all its turns" if loss.turns is None else words.count(loss.turns, "turn") if loss.turns else ""
            parts = [*filter(None, [turns]), *(f"the conflict copy from {host}" for host in loss.copies)]
            lines += [f"Of {each.label}, that erases what this machine lacks: {words.listed(parts)}."] if parts else []
    for share in live_shares(machine.folders.shares):
        if share.session in {each.id for each in picked}:
            lines.append(
                f"Share {share.id[:8]} still publishes it. To end that: {words.run('share', 'stop', share.id[:8])}"
            )
    return lines


def then_sync(run: Run, lead: list[Block], *, no_sync: bool, **data: object) -> tuple[Result, Report | None]:
    if no_sync:
        return Result(data, [*lead, _RECORDED]), None
    try:
        report = sync(run.folders, run.progress, wait=_WAIT_FOR_OTHER_RUN_SECONDS)
    except Busy as busy:
        raise Busy(busy.code, busy.message, _RECORDED) from None
    result = report_result(report, lead=lead, dry_run=False, **data)
    result.is_news = True
    if report.error:
        result.errors = [*result.errors, _RECORDED]
    return result, report
