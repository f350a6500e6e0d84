"""The `add` command selects sessions and syncs them."""

from collections.abc import Iterator
from typing import Annotated

import typer

from session_sync.actions.sessions.add import select_sessions
from session_sync.actions.sessions.named import NamedSession
from session_sync.cli import completion
from session_sync.cli.command import NoSync, can_ask, command
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Block, Result
from session_sync.cli.syncing import sync_after_change
from session_sync.engine.report import SessionView
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UsageError
from session_sync.i18n.commands import own_command
from session_sync.machine.machine import Machine
from session_sync.machine.workspace_lookup import find_workspace
from session_sync.model.sync_state import SyncState
from session_sync.text import formatting

_MAX_SESSIONS_NAMED = 20


@command
def add(
    context: CommandContext,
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
    machine = Machine(context.folders)
    if not (workspace or everything):
        if follow:
            raise _nothing_named_error("--follow needs --workspace or --all.")
        if not (sessions or last):
            sessions = _ask_for_sessions(context, machine)

    # An empty folder name stands for every workspace.
    folders = [""] if everything else [find_workspace(machine, name) for name in workspace or ()]
    picked = select_sessions(machine, sessions or [], last=last, folders=folders, follow=follow)
    lead = _announcement(picked, followed_folders=folders if follow else [])
    ids = [session.id for session in picked]
    result, report = sync_after_change(context, lead, no_sync=no_sync, about=ids, added=ids)
    # The caveats are for a single session that is new to syncing. `is_change` says that this command selected it, and
    # `folder` (its workspace) is set only if it has never been synced.
    if len(picked) == 1 and picked[0].is_change and picked[0].folder:
        unsettled = report.unsettled if report else []
        result.blocks = [*result.blocks, *_caveats(picked[0], unsettled)]
    return result


def _ask_for_sessions(context: CommandContext, machine: Machine) -> list[str]:
    """Return the ids of the sessions that the user picks. Raise `UsageError` if we cannot ask, or none is offered."""
    if can_ask(context):
        from session_sync.cli.picker import pick_sessions

        machine.require_remote()
        if session_ids := pick_sessions(machine):
            return session_ids
    raise _nothing_named_error("Name a session, or use --last, --workspace or --all.")


def _nothing_named_error(message: str) -> UsageError:
    """Return the usage error for an `add` that does not say which sessions to add."""
    return UsageError(Code.NOTHING_NAMED, message, "See them with: session-sync list")


def _announcement(picked: list[NamedSession], followed_folders: list[str]) -> list[Block]:
    """Return the lines that say which sessions were added, and which folders now have a rule that adds new sessions.

    An empty string in `followed_folders` stands for every workspace.
    """
    lines: list[Block] = []
    if len(picked) > _MAX_SESSIONS_NAMED:
        lines.append(f"Added {formatting.count(len(picked), 'session')}.")
    else:
        for session in picked:
            if session.is_change:  # The session was not selected before.
                lines.append(f"Added {formatting.named(session.label, session.title)}.")
            else:
                lines.append(f"{session.label} is already selected.")
    if followed_folders:
        folder_list = formatting.listed([formatting.path(folder) for folder in followed_folders]) or "any workspace"
        unfollow_command = own_command("unfollow", followed_folders[0] or "--all")
        lines.append(f"New sessions in {folder_list} are sent once they have a turn. To end that: {unfollow_command}")
    left_out = "Blank, selected, removed and archived ones are left out, and so are those of another repository."
    return lines or [f"There is no session to add. {left_out}"]


def _caveats(session: NamedSession, unsettled: list[SessionView]) -> Iterator[str]:
    """Yield notes on what is not synced with a session that was just added.

    `unsettled` has the sessions that the sync after `add` left out of sync.
    """
    if any(view.id == session.id and view.state == SyncState.WAITING for view in unsettled):
        yield "It has no closed turn yet; it goes with the first sync after one ends."
    yield f"Only the conversation travels, not the files in {formatting.path(session.folder)}."
    yield "A fork of it is a session of its own, and is not synced until you add it."
