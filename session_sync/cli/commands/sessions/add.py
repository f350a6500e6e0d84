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
from session_sync.git.worktrees import checkout_root, project_folder
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import Text, sentences, tr, tr_plural
from session_sync.machine.machine import Machine
from session_sync.machine.rule_scope import can_cover_project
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
    follow: Annotated[
        bool, typer.Option("--follow", help="With --workspace or --all, add later sessions too.")
    ] = False,
    no_sync: NoSync = False,
) -> Result:
    """If you name no session, you can pick from a list.

    A session's subagents and attachments are synced with it. The files in its folder are not, unless you
    switch that on with `workspace carry`.
    """
    machine = Machine(context.folders)
    if not (workspace or everything):
        if follow:
            raise _nothing_named_error(tr("--follow needs --workspace or --all."))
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
        result.blocks = [*result.blocks, *_caveats(picked[0], unsettled, machine.load_selection().carried)]
    return result


def _ask_for_sessions(context: CommandContext, machine: Machine) -> list[str]:
    """Return the ids of the sessions that the user picks. Raise `UsageError` if we cannot ask, or none is offered."""
    if can_ask(context):
        from session_sync.cli.picker import pick_sessions

        machine.require_remote()
        if session_ids := pick_sessions(machine):
            return session_ids
    raise _nothing_named_error(tr("Name a session, or use --last, --workspace or --all."))


def _nothing_named_error(message: Text) -> UsageError:
    """Return the usage error for an `add` that does not say which sessions to add."""
    return UsageError(Code.NOTHING_NAMED, message, tr("To see the sessions: {command}", command=own_command("list")))


def _announcement(picked: list[NamedSession], followed_folders: list[str]) -> list[Block]:
    """Return the lines that say which sessions were added, and which folders now have a rule that adds new sessions.

    An empty string in `followed_folders` stands for every workspace.
    """
    lines: list[Block] = []
    if len(picked) > _MAX_SESSIONS_NAMED:
        lines.append(tr_plural("Added {count} session.", "Added {count} sessions.", len(picked)))
    else:
        for session in picked:
            if session.is_change:  # The session was not selected before.
                lines.append(tr("Added {session}.", session=session.name))
            else:
                lines.append(tr("{session} is already selected.", session=session.name))
    if followed_folders:
        lines.append(_rule_announcement(followed_folders))
    left_out = tr("Blank, selected, removed and archived ones are left out, and so are those of another repository.")
    return lines or [sentences(tr("There is no session to add."), left_out)]


def _rule_announcement(folders: list[str]) -> Text:
    """Say that new sessions in these folders will be sent, and how to end that. An empty string means any workspace."""
    if folder_list := formatting.listed(map(formatting.path, folders)):
        rule = tr("New sessions in {folders} are sent once they have a turn.", folders=folder_list)
    else:
        rule = tr("New sessions in any workspace are sent once they have a turn.")
    scope = (
        tr("That includes subfolders, and the project's other worktrees.")
        if any(map(can_cover_project, folders))
        else ""
    )
    return sentences(rule, scope, tr("To end that: {command}", command=own_command("unfollow", folders[0] or "--all")))


def _caveats(session: NamedSession, unsettled: list[SessionView], carried: set[str]) -> Iterator[Text]:
    """Yield notes on what is not synced with a session that was just added.

    `unsettled` has the sessions that the sync after `add` left out of sync, and `carried` has the carried projects.
    """
    if any(view.id == session.id and view.state == SyncState.WAITING for view in unsettled):
        yield tr("The session has no finished turn yet. It is sent with the first sync after a turn ends.")
    root = checkout_root(session.folder)
    if not (root and project_folder(root) in carried):
        yield tr("Only the conversation travels, not the files in {folder}.", folder=formatting.path(session.folder))
    yield tr("A fork of it is a session of its own, and is not synced until you add it.")
