"""`resolve`."""

from typing import Annotated

import typer
from msgspec.structs import replace

from session_sync.actions.sessions.resolve import archive_the_other
from session_sync.actions.sessions.resolve import resolve as keep_both
from session_sync.cli.command import command
from session_sync.cli.completion import OneSession
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Block, Result, Table
from session_sync.cli.syncing import then_sync
from session_sync.engine.apply.repair import RepairResult
from session_sync.errors.exceptions import ExitCode
from session_sync.machine.machine import Machine
from session_sync.model.sync_state import KeptSide
from session_sync.share.authority import live_shares
from session_sync.text import formatting


@command
def resolve(
    run: CommandContext,
    session: OneSession,
    keep: Annotated[
        KeptSide | None,
        typer.Option(metavar="mine|theirs", help="That side keeps the title, and the other is archived."),
    ] = None,
) -> Result:
    """The session follows the repository, and this machine's turns become a new session.

    On another machine it makes the new session out of the uploaded conflict copy, for when the
    machine that made the copy is gone. A damaged log is rebuilt from what can be read of it.
    """
    machine = Machine(run.folders, run.progress)
    kept = keep_both(machine, session, keep)
    if isinstance(kept, KeptSide):
        whose = "this machine's" if kept is KeptSide.MINE else "the repository's"
        return then_sync(run, [f"The log will be {whose} version on both sides."], version=kept)[0]
    if isinstance(kept, RepairResult):
        lost = (
            [f"{formatting.count(kept.lost_turns, 'later turn')} could not be kept in it."] if kept.lost_turns else []
        )
        repaired = f"Rebuilt the log, with {formatting.count(kept.turns, 'turn')}."
        saved = f"The damaged file is kept whole, as {formatting.path(kept.original)}."
        return then_sync(run, [repaired, *lost, saved], salvaged=kept)[0]
    labels = machine.labels(machine.load_state())
    rows = [
        (labels.of(each.id), f"{each.host or 'the repository'}'s {formatting.count(each.turns, 'turn')}", each.title)
        for each in kept
    ]
    is_selected = machine.load_selection().has(kept[-1].id)
    others = ". Other machines get them at their next sync." if is_selected else ", on this machine."
    lead: list[Block] = [f"Kept both{others}", Table(rows, indent="  ")]
    for share in live_shares(run.folders.shares):
        if share.session in {each.id for each in kept}:
            lead.append(f"Share {share.id[:8]} goes on with {labels.of(share.session)}.")
    # An archived session stays in the repository, but one that is archived before it is sent stays here.
    result, report = then_sync(run, lead, about=[each.id for each in kept], kept=kept)
    if not (keep and report and not report.error):
        return result
    loser, is_archived = archive_the_other(machine, kept, keep)
    if is_archived:
        return then_sync(run, lead, about=[each.id for each in kept], kept=kept, archived=loser.id)[0]
    label = labels.of(loser.id)
    advice = [
        f"{formatting.named(label, loser.title)} is not archived yet.",
        "Archive it in the harness."
        if machine.registry()
        else f"A harness has no archive until dsh web has run. To stop syncing it: {formatting.run_on('remove', label)}",
    ]
    return replace(result, blocks=[*result.blocks, *advice], exit_code=result.exit_code or ExitCode.NEEDS_USER)
