"""`add`."""

from collections.abc import Iterator
from typing import Annotated

import typer

from session_sync.actions.sessions.add import record_picks
from session_sync.actions.sessions.named import NamedSession
from session_sync.cli import completion
from session_sync.cli.command import NoSync, can_ask, command
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Block, Result
from session_sync.cli.syncing import then_sync
from session_sync.engine.report import SessionView
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UsageError
from session_sync.machine.lookup import find_workspace
from session_sync.machine.machine import Machine
from session_sync.model.sync_state import SyncState
from session_sync.text import formatting

_MOST_NAMED = 20


@command
def add(
    run: CommandContext,
    sessions: Annotated[
        list[str] | None, typer.Argument(metavar="SESSION...", autocompletion=completion.sessions)
    ] = None,
    last: Annotated[bool, typer.Option("--last", help="The most recently active session.")] = False,
    workspace: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="All sessions in this workspace. May be repeated.",
            autocompletion=completion.workspaces,
        ),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="All sessions on this machine.")] = False,
    follow: Annotated[bool, typer.Option("--follow", help="With either of those: later sessions too.")] = False,
    no_sync: NoSync = False,
) -> Result:
    """With nothing named, it lets you pick. Subagents and attachments follow their session; its folder does not."""
    machine = Machine(run.folders)
    if not (sessions or last or workspace or everything or follow) and can_ask(run):
        from session_sync.cli.picker import pick_sessions

        machine.require_remote()
        sessions = pick_sessions(machine)
    if not (workspace or everything) and (follow or not (sessions or last)):
        message = (
            "--follow needs --workspace or --all." if follow else "Name a session, or use --last, --workspace or --all."
        )
        raise UsageError(Code.NOTHING_NAMED, message, "See them with: session-sync list")
    folders = [""] if everything else [find_workspace(machine, each) for each in workspace or ()]
    picked = record_picks(machine, sessions or [], last=last, folders=folders, follow=follow)
    lead, ids = _announcement(picked, folders if follow else []), [each.id for each in picked]
    result, report = then_sync(run, lead, no_sync=no_sync, about=ids, added=ids)
    if len(picked) == 1 and picked[0].is_change and picked[0].folder:
        result.blocks = [*result.blocks, *_caveats(picked[0], report.unsettled if report else [])]
    return result


def _announcement(picked: list[NamedSession], followed: list[str]) -> list[Block]:
    lines: list[Block] = [
        f"Added {formatting.named(each.label, each.title)}." if each.is_change else f"{each.label} is already selected."
        for each in picked
    ]
    if len(picked) > _MOST_NAMED:
        lines = [f"Added {formatting.count(len(picked), 'session')}."]
    if followed:
        places = formatting.listed([*map(formatting.path, followed)]) or "any workspace"
        ending = formatting.run("unfollow", followed[0] or "--all")
        lines.append(f"New sessions in {places} are sent once they have a turn. To end that: {ending}")
    left_out = "Blank, selected, removed and archived ones are left out, and so are those of another repository."
    return lines or [f"There is no session to add. {left_out}"]


def _caveats(picked: NamedSession, unsettled: list[SessionView]) -> Iterator[str]:
    if any(view.id == picked.id and view.state == SyncState.WAITING for view in unsettled):
        yield "It has no closed turn yet; it goes with the first sync after one ends."
    yield f"Only the conversation travels, not the files in {formatting.path(picked.folder)}."
    yield "A fork of it is a session of its own, and is not synced until you add it."
