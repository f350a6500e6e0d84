"""`add`, `remove` and `allow`: record an edit, then run a cycle."""

from typing import Annotated

import typer

from session_sync.cli import words
from session_sync.cli.command import Yes, command, confirm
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
    """Takes the sessions out of the repository, for every machine."""
    machine = Machine(run.folders)
    picked = edits.find_picked(machine, sessions)
    names = words.listed([words.named(each.label, each.title) for each in picked])
    if purge:
        confirm(f"This stops syncing {one_line(names)} on every machine and erases the repository's history.", yes=yes)
    edits.remove(machine, picked, purge=purge)
    result, report = then_sync(run, [], no_sync=no_sync, removed=[each.id for each in picked])
    if not report or report.error or report.disabled:
        return result
    changed = {event.id for event in report.events}
    blocks = [*result.blocks] if changed or purge else []
    for each in picked:
        if each.id not in changed:
            blocks.append(f"{words.named(each.label, each.title)} is not in the repository, and will not be sent.")
    if purge:
        hosts = sorted({host for event in report.events for host in event.holders})
        relatives = edits.selected_relatives(machine, picked)
        where = words.listed(hosts) or "every machine that received it"
        blocks += [
            f"Your other sessions are intact. Copies remain on {where}.",
            *([f"Still selected, with some of the same turns: {words.listed(relatives)}."] if relatives else []),
            "The git server may keep old data. If the session held a key, revoke the key now.",
        ]
    result.blocks = blocks
    return result


@command
def allow(run: Run, session: str, no_sync: NoSync = False) -> Result:
    """Applies to what the session holds now, on every machine. A new finding holds it again."""
    machine = Machine(run.folders)
    [picked] = edits.find_picked(machine, [session])
    if not picked.is_change:
        raise Problem(
            "not-selected", f"{picked.label} is not being synced.", f"First run: {words.run_on('add', picked.label)}"
        )
    found = edits.allow(machine, picked.id)
    if not found:
        return Result({"allowed": []}, [f"Nothing in {words.named(picked.label, picked.title)} is being held back."])
    lead: list[Block] = [f"Allowed in {picked.label}: {words.listed([each.described for each in found])}."]
    return then_sync(run, lead, no_sync=no_sync, allowed=[each.described for each in found])[0]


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
