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
from session_sync.i18n.messages import Text, tr, tr_plural
from session_sync.machine.labels import Labels
from session_sync.machine.machine import Machine
from session_sync.model.sync_state import KeptSide
from session_sync.share.authority import live_shares
from session_sync.text import formatting

_RESOLVED_ELSEWHERE = tr("Another machine has resolved this conflict first, and its choice stands.")


@command
def resolve(
    context: CommandContext,
    session: OneSession,
    keep: Annotated[
        KeptSide | None,
        typer.Option(metavar="mine|theirs", help="That side keeps the title, and the other is archived."),
    ] = None,
) -> Result:
    """One side stays in the session, and the other side's turns become a new session.

    Run this once, on any machine that has the session; the others follow at their next sync. "mine" is the side that
    this machine has. A damaged log is rebuilt from the part that can still be read.
    """
    machine = Machine(context.folders, context.progress)
    outcome = resolve_session(machine, session, keep)
    if isinstance(outcome, KeptSide):
        # The log was edited without gaining turns, so there is nothing to split. One version replaces the other.
        if outcome is KeptSide.MINE:
            choice = tr("The log will be this machine's version on both sides.")
        else:
            choice = tr("The log will be the repository's version on both sides.")
        result, _ = sync_after_change(context, [choice], version=outcome)
    elif isinstance(outcome, RepairResult):
        result, _ = sync_after_change(context, _repair_lines(outcome), salvaged=outcome)
    elif not outcome:
        result, _ = sync_after_change(context, [_RESOLVED_ELSEWHERE], kept=[])
    else:
        result = _sync_kept_sides(context, machine, outcome, keep)
    return result


def _repair_lines(repair: RepairResult) -> list[Block]:
    """Return the lines that say how much of a damaged log was rebuilt, and where the original is."""
    lines: list[Block] = [
        tr_plural("Rebuilt the log, with {count} turn.", "Rebuilt the log, with {count} turns.", repair.turns)
    ]
    if repair.lost_turns:
        lines.append(
            tr_plural(
                "{count} later turn could not be kept in it.",
                "{count} later turns could not be kept in it.",
                repair.lost_turns,
            )
        )
    lines.append(tr("The damaged file is kept whole, as {file}.", file=formatting.path(repair.original)))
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
    if any(machine.load_selection().record_of(side.id).state.is_archived for side in sides if side.goes_on):
        # The other machine has just archived the side that the user prefers here. One side has to stay.
        return replace(result, blocks=[*result.blocks, _RESOLVED_ELSEWHERE])
    other_side, is_archived = archive_losing_side(machine, sides)
    if is_archived:
        # Sync again, to send the archive mark to the other machines.
        result, _ = sync_after_change(context, lead, about=ids, kept=sides, archived=other_side.id)
        return result

    # The side could not be archived, so the user has to do that. Archive marks are stored in the harness's workspace
    # list (registry), which does not exist until dsh web has run.
    label = labels.of(other_side.id)
    if machine.registry():
        remedy = tr("Archive it in the harness.")
    else:
        remedy = tr(
            "The harness cannot archive sessions until dsh web has run once. To stop syncing this session: {command}",
            command=own_command_for("remove", label),
        )
    name = formatting.named(label, other_side.title)
    blocks = [*result.blocks, tr("{session} is not archived yet.", session=name), remedy]
    return replace(result, blocks=blocks, exit_code=result.exit_code or ExitCode.NEEDS_USER)


def _kept_sides_blocks(machine: Machine, sides: list[KeptSession], labels: Labels) -> list[Block]:
    """List the sessions that a conflict was split into, and say which of them each live share now shows."""
    rows = [(labels.of(side.id), _describe_side(side), side.title) for side in sides]
    # The last side is a newly made session. Other machines receive it only if it is selected.
    is_synced = machine.load_selection().is_selected(sides[-1].id)
    if len(sides) > 2 and is_synced:
        heading = tr("Kept every side. Other machines get them at their next sync.")
    elif len(sides) > 2:
        heading = tr("Kept every side, on this machine.")
    elif is_synced:
        heading = tr("Kept both. Other machines get them at their next sync.")
    else:
        heading = tr("Kept both, on this machine.")
    blocks: list[Block] = [heading, Table(rows, indent="  ")]
    side_ids = {side.id for side in sides}
    for share in live_shares(machine.folders.shares):
        if share.session in side_ids:
            blocks.append(
                tr("Share {share} now shows {session}.", share=share.id[:8], session=labels.of(share.session))
            )
    return blocks


def _describe_side(side: KeptSession) -> Text:
    """Say whose turns a kept session has, and how many, such as "desktop's 16 turns"."""
    if side.host:
        return tr_plural("{host}'s {count} turn", "{host}'s {count} turns", side.turns, host=side.host)
    return tr_plural("the repository's {count} turn", "the repository's {count} turns", side.turns)
