"""The `resolve` command ends a conflict, or repairs a damaged log."""

from typing import Annotated

import typer
from msgspec.structs import replace

from session_sync.actions.sessions.resolve import archive_losing_side
from session_sync.actions.sessions.resolve import resolve as resolve_session
from session_sync.cli.command import command
from session_sync.cli.completion import OneSession
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Block, Result, Table
from session_sync.cli.syncing import sync_after_change
from session_sync.engine.apply.keep_both import KeptSession
from session_sync.engine.apply.repair import RepairResult
from session_sync.errors.exceptions import ExitCode
from session_sync.i18n.commands import own_command_for
from session_sync.machine.labels import Labels
from session_sync.machine.machine import Machine
from session_sync.model.sync_state import KeptSide
from session_sync.share.authority import live_shares
from session_sync.text import formatting


@command
def resolve(
    context: CommandContext,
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
    machine = Machine(context.folders, context.progress)
    outcome = resolve_session(machine, session, keep)
    if isinstance(outcome, KeptSide):
        # The log was edited without gaining turns, so there is nothing to split. One version replaces the other.
        whose = "this machine's" if outcome is KeptSide.MINE else "the repository's"
        result, _ = sync_after_change(context, [f"The log will be {whose} version on both sides."], version=outcome)
    elif isinstance(outcome, RepairResult):
        result, _ = sync_after_change(context, _repair_lines(outcome), salvaged=outcome)
    else:
        result = _sync_kept_sides(context, machine, outcome, keep)
    return result


def _repair_lines(repair: RepairResult) -> list[Block]:
    """Return the lines that say how much of a damaged log was rebuilt, and where the original is."""
    lines: list[Block] = [f"Rebuilt the log, with {formatting.count(repair.turns, 'turn')}."]
    if repair.lost_turns:
        lines.append(f"{formatting.count(repair.lost_turns, 'later turn')} could not be kept in it.")
    lines.append(f"The damaged file is kept whole, as {formatting.path(repair.original)}.")
    return lines


def _sync_kept_sides(
    context: CommandContext, machine: Machine, sides: list[KeptSession], preferred_side: KeptSide | None
) -> Result:
    """Sync the sessions that a conflict was split into, which are the repository's side and each other side.

    `preferred_side` is the value of `--keep`. If it is given, the opposite side is archived after the sync.
    """
    labels = machine.labels(machine.load_state())
    ids = [side.id for side in sides]
    lead = _kept_sides_blocks(machine, sides, labels)
    # Sync before archiving. A session that is archived before it is sent is never sent, so the archived side would
    # exist only on this machine. A session that is archived after it is sent stays in the repository.
    result, report = sync_after_change(context, lead, about=ids, kept=sides)
    # After a failed sync both sides stay unarchived, because one of them may still be unsent.
    if not preferred_side or not report or report.error:
        return result
    other_side, is_archived = archive_losing_side(machine, sides, preferred_side)
    if is_archived:
        # Sync again, to send the archive mark to the other machines.
        result, _ = sync_after_change(context, lead, about=ids, kept=sides, archived=other_side.id)
        return result

    # The side could not be archived, so the user has to do that. Archive marks are stored in the harness's workspace
    # list (registry), which does not exist until dsh web has run.
    label = labels.of(other_side.id)
    if machine.registry():
        remedy = "Archive it in the harness."
    else:
        remove_command = own_command_for("remove", label)
        remedy = f"A harness has no archive until dsh web has run. To stop syncing it: {remove_command}"
    blocks = [*result.blocks, f"{formatting.named(label, other_side.title)} is not archived yet.", remedy]
    return replace(result, blocks=blocks, exit_code=result.exit_code or ExitCode.NEEDS_USER)


def _kept_sides_blocks(machine: Machine, sides: list[KeptSession], labels: Labels) -> list[Block]:
    """List the sessions that a conflict was split into, and say which of them each live share goes on with."""
    rows = [
        (labels.of(side.id), f"{side.host or 'the repository'}'s {formatting.count(side.turns, 'turn')}", side.title)
        for side in sides
    ]
    # The last side is a newly made session. Other machines receive it only if it is selected.
    is_selected = machine.load_selection().is_selected(sides[-1].id)
    ending = ". Other machines get them at their next sync." if is_selected else ", on this machine."
    blocks: list[Block] = [f"Kept both{ending}", Table(rows, indent="  ")]
    side_ids = {side.id for side in sides}
    for share in live_shares(machine.folders.shares):
        if share.session in side_ids:
            blocks.append(f"Share {share.id[:8]} goes on with {labels.of(share.session)}.")
    return blocks
