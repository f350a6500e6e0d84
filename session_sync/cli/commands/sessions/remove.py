"""`remove`."""

from typing import Annotated

import typer

from session_sync.actions.sessions.named import NamedSession, find_picked
from session_sync.actions.sessions.remove import PurgeLoss, preview_purge, record_removal
from session_sync.cli import completion
from session_sync.cli.command import NoSync, Yes, command, confirm
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Result
from session_sync.cli.syncing import then_sync
from session_sync.machine.machine import Machine
from session_sync.text import formatting
from session_sync.text.printable import line_by_line


@command
def remove(
    run: CommandContext,
    sessions: Annotated[list[str], typer.Argument(metavar="SESSION...", autocompletion=completion.sessions)],
    purge: Annotated[bool, typer.Option("--purge", help="Also erase the repository's history.")] = False,
    yes: Yes = False,
    no_sync: NoSync = False,
) -> Result:
    """Takes the sessions out of the repository, for every machine. Turns that are only there arrive here first."""
    machine = Machine(run.folders)
    picked = find_picked(machine, sessions)
    purge_preview = preview_purge(machine, {each.id for each in picked}) if purge else None
    warning = _purge_warning(machine, picked, purge_preview.losses) if purge_preview else []
    if purge:
        confirm(line_by_line(warning), yes=yes)
    record_removal(machine, picked, purge=purge)
    result, report = then_sync(
        run,
        [*warning] if yes else [],
        no_sync=no_sync,
        about=[each.id for each in picked],
        removed=[each.id for each in picked],
    )
    if not report or report.error or report.disabled:
        return result
    changed = {event.id for event in report.events} | {view.id for view in report.unsettled}
    blocks = [*result.blocks] if changed or purge else []
    for each in picked:
        if each.id not in changed and not machine.load_selection().record_of(each.id).state.is_stored:
            blocks.append(f"{formatting.named(each.label, each.title)} is not in the repository, and will not be sent.")
    if purge_preview:
        hosts = sorted({host for event in report.events for host in event.holders})
        relatives = purge_preview.relatives
        where = f", such as {formatting.listed(hosts)}" if hosts else ""
        blocks += [
            f"Your other sessions are intact. Copies remain on every machine that received it{where}.",
            *(
                [f"Still in the repository, with some of the same turns: {formatting.listed(relatives)}."]
                if relatives
                else []
            ),
            "The git server may keep old data. If the session held a key, revoke the key now.",
        ]
    result.blocks = blocks
    return result


def _purge_warning(machine: Machine, picked: list[NamedSession], losses: dict[str, PurgeLoss] | None) -> list[str]:
    from session_sync.share.authority import live_shares

    names = formatting.listed([formatting.named(each.label, each.title) for each in picked])
    lines = [f"This stops syncing {names} on every machine and erases the repository's history."]
    if losses is None:
        lines.append("The repository cannot be asked now. Whatever it has that this machine lacks is erased too.")
    for each in picked:
        if loss := (losses or {}).get(each.id):
            turns = (
                "all its turns" if loss.turns is None else formatting.count(loss.turns, "turn") if loss.turns else ""
            )
            parts = [*filter(None, [turns]), *(f"the conflict copy from {host}" for host in loss.copies)]
            lines += (
                [f"Of {each.label}, that erases what this machine lacks: {formatting.listed(parts)}."] if parts else []
            )
    for share in live_shares(machine.folders.shares):
        if share.session in {each.id for each in picked}:
            lines.append(
                f"Share {share.id[:8]} still publishes it. To end that: {formatting.run('share', 'stop', share.id[:8])}"
            )
    return lines
