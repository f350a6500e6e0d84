"""The `remove` command stops syncing sessions, and can purge them from the git history."""

from typing import Annotated

import typer

from session_sync.actions.sessions.named import NamedSession, find_named_sessions
from session_sync.actions.sessions.remove import PurgeLoss, preview_purge, record_removal
from session_sync.cli import completion
from session_sync.cli.command import NoSync, Yes, command, confirm
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Block, Result
from session_sync.cli.syncing import sync_after_change
from session_sync.engine.report import SyncReport
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import Text, sentences, tr
from session_sync.machine.machine import Machine
from session_sync.text import formatting
from session_sync.text.printable import line_by_line


@command
def remove(
    context: CommandContext,
    sessions: Annotated[list[str], typer.Argument(metavar="SESSION...", autocompletion=completion.sessions)],
    purge: Annotated[bool, typer.Option("--purge", help="Also erase the repository's history.")] = False,
    yes: Yes = False,
    no_sync: NoSync = False,
) -> Result:
    """Takes the sessions out of the repository, for every machine.

    Turns that only the repository has are received first.
    """
    machine = Machine(context.folders)
    picked = find_named_sessions(machine, sessions)
    ids = [session.id for session in picked]
    purge_preview = None
    lead: list[Block] = []
    if purge:
        purge_preview = preview_purge(machine, set(ids))
        warning = _purge_warning(machine, picked, purge_preview.losses)
        confirm(line_by_line(warning), yes=yes)
        if yes:
            lead += warning  # No question has shown the warning, so the output does.
    record_removal(machine, picked, purge=purge)
    result, report = sync_after_change(context, lead, no_sync=no_sync, about=ids, removed=ids)
    # The lines below describe a finished sync, so they are left out if the sync was skipped or has failed.
    if not report or report.error or report.disabled:
        return result

    # The sync says nothing about a session that was not in the repository, so such a session gets a line here. If the
    # sync reported no session at all, its output is only a general line such as "Up to date", which is dropped.
    reported_ids = {event.id for event in report.events} | {view.id for view in report.unsettled}
    blocks = [*result.blocks] if reported_ids or purge else []
    for session in picked:
        if session.id not in reported_ids and not machine.load_selection().record_of(session.id).state.is_stored:
            blocks.append(tr("{session} is not in the repository, and will not be sent.", session=session.name))
    if purge_preview:
        blocks += _remaining_copies(report, purge_preview.relatives)
    result.blocks = blocks
    return result


def _remaining_copies(report: SyncReport, relatives: list[str]) -> list[Text]:
    """Return the lines that say where a purged session's turns may still exist.

    `relatives` has the short ids of the sessions, such as forks, that stay in the repository and contain some of the
    same turns. An event's `holders` are the machines that are known to have the purged session.
    """
    hosts = sorted({host for event in report.events for host in event.holders})
    if hosts:
        copies = tr("Copies remain on every machine that received it, such as {hosts}.", hosts=formatting.listed(hosts))
    else:
        copies = tr("Copies remain on every machine that received it.")
    lines = [sentences(tr("Your other sessions are intact."), copies)]
    if relatives:
        lines.append(
            tr(
                "Still in the repository, with some of the same turns: {sessions}.",
                sessions=formatting.listed(relatives),
            )
        )
    lines.append(tr("The git server may keep old data. If the session held a secret, revoke the secret now."))
    return lines


def _purge_warning(machine: Machine, picked: list[NamedSession], losses: dict[str, PurgeLoss] | None) -> list[Text]:
    """Return the lines that say what a purge erases, and which shares go on publishing the sessions.

    `losses` maps each session id to what only the repository has of it. It is None if the repository could not be read.
    """
    from session_sync.share.authority import live_shares

    names = formatting.listed(session.name for session in picked)
    lines: list[Text] = [
        tr("This stops syncing {sessions} on every machine and erases the repository's history.", sessions=names)
    ]
    if losses is None:
        lines.append(tr("The repository cannot be read now. Whatever it has that this machine lacks is erased too."))
    else:
        for session in picked:
            if session.id in losses and (lost := _describe_loss(losses[session.id])):
                lines.append(
                    tr(
                        "That also erases what this machine lacks of {session}: {lost}.",
                        session=session.name,
                        lost=lost,
                    )
                )
    picked_ids = {session.id for session in picked}
    for share in live_shares(machine.folders.shares):
        if share.session in picked_ids:
            stop_command = own_command("share", "stop", share.id[:8])
            lines.append(
                tr("Share {share} still publishes it. To end that: {command}", share=share.id[:8], command=stop_command)
            )
    return lines


def _describe_loss(loss: PurgeLoss) -> Text:
    """List the turns and conflict copies that a purge would lose. Return an empty string if there are none."""
    parts: list[Text] = []
    # None means that the turns could not be counted. `loss.copies` has the host name of each conflict copy.
    if loss.turns is None:
        parts.append(tr("all its turns"))
    elif loss.turns:
        parts.append(formatting.turn_count(loss.turns))
    parts += [tr("the conflict copy from {host}", host=host) for host in loss.copies]
    return formatting.listed(parts)
