"""The `workspace` commands manage the folders that sessions arrive in."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from session_sync.actions.setup.workspace import add_workspace, remove_workspace
from session_sync.cli import completion
from session_sync.cli.command import NoSync, Yes, command, confirm
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Block, Result, Table, plain_text
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import ExitCode, UsageError
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import Text, joined, tr, tr_plural
from session_sync.machine.machine import Machine
from session_sync.machine.workspaces import local_workspaces
from session_sync.text import formatting

if TYPE_CHECKING:
    from session_sync.actions.setup.scan import ProjectMatch

workspace = typer.Typer(help="You need not add the workspaces that the harness already has.")

_SOURCE_WORDS = {"harness": tr("harness"), "added": tr("added by you"), "sessions": tr("synced sessions")}


@workspace.command("add")
@command
def workspace_add(
    context: CommandContext,
    path: Path,
    name: Annotated[
        str | None, typer.Option(help="The workspace's name on other machines [default: the folder's name].")
    ] = None,
    project: Annotated[
        str | None,
        typer.Option(
            metavar="KEY", help="Which project is meant, if several have the same name. `pending` shows the KEY."
        ),
    ] = None,
) -> Result:
    """Receive a workspace's sessions in this folder, even if other folders have the same name."""
    added = add_workspace(context.folders, path, name, project)
    line = tr(
        'Sessions of workspace "{workspace}" will arrive in {folder}.',
        workspace=added.name,
        folder=formatting.path(added.path),
    )
    return Result({"name": added.name, "path": added.path}, [line])


@workspace.command("scan")
@command
def workspace_scan(
    context: CommandContext, folder: Annotated[Path, typer.Argument(exists=True, file_okay=False)], yes: Yes = False
) -> Result:
    """Look under FOLDER for the projects of all waiting sessions, and add them."""
    from session_sync.actions.setup.scan import save_project_folders, scan_for_projects

    matches = scan_for_projects(Machine(context.folders, context.progress), folder)
    # A match `is_sure` if it has just one folder, whose origin or unique name leaves no doubt.
    certain = [match for match in matches if match.is_sure]
    blocks: list[Block] = []
    if certain:
        rows = [(formatting.path(match.folders[0]), match.origin or match.name) for match in certain]
        table = Table(rows, indent="  ")
        heading = tr("Sessions will arrive in these folders:")
        confirm(joined("\n", [heading, plain_text([table]).rstrip()]), yes=yes)
        save_project_folders(context.folders, certain)
        if yes:
            blocks.append(table)  # No question has shown the table, so the output does.
        blocks.append(
            tr_plural(
                "Added {count} workspace. Now run: {command}",
                "Added {count} workspaces. Now run: {command}",
                len(certain),
                command=own_command("sync"),
            )
        )
    blocks += _unresolved_project_lines(matches)
    return Result({"found": matches}, blocks or [tr("No session is waiting for a folder.")])


def _unresolved_project_lines(matches: "list[ProjectMatch]") -> list[Text]:
    """Return lines on the projects whose folder a scan was not sure of, or did not find.

    A project is named by its origin if it has one. `match.project` is its workspace key.
    """
    lines: list[Text] = []
    for match in matches:
        if match.folders and not match.is_sure:
            candidates = joined(tr(" or "), map(formatting.path, match.folders))
            add_command = own_command("workspace", "add", match.folders[0], "--project", match.project)
            lines.append(
                tr(
                    "{project} may be {folders}. To choose: {command}",
                    project=match.origin or match.name,
                    folders=candidates,
                    command=add_command,
                )
            )
    if missing := [match.origin or match.name for match in matches if not match.folders]:
        lines.append(tr("Not found: {projects}.", projects=formatting.listed(missing)))
    return lines


@workspace.command("move")
@command
def workspace_move(
    context: CommandContext,
    places: Annotated[
        list[str],
        typer.Argument(
            metavar="[FROM] TO", help="FROM is a workspace's name or folder.", autocompletion=completion.workspaces
        ),
    ],
    session: Annotated[
        list[str] | None,
        typer.Option(
            help="Move only this session, in place of FROM. May be repeated.", autocompletion=completion.sessions
        ),
    ] = None,
) -> Result:
    """Move sessions to another folder, such as one that was renamed. The project's files are not moved."""
    from session_sync.actions.setup.move import move_sessions

    if len(places) != (1 if session else 2):
        remedy = tr("See: {command}", command=own_command("workspace", "list"))
        raise UsageError(Code.NOTHING_NAMED, tr("Give FROM and TO, or --session and TO."), remedy)
    source = None if session else places[0]
    moved = move_sessions(context.folders, source, session or [], Path(places[-1]))
    lines = [
        tr_plural(
            "Moved {count} session to {folder}.",
            "Moved {count} sessions to {folder}.",
            len(moved.sessions),
            folder=formatting.path(moved.folder),
        )
    ]
    for share_id in moved.shares:
        lines.append(
            tr("Share {share} has moved too. If it allows prompts, they work in that folder.", share=share_id[:8])
        )
    # `moved.left` has the sessions that could not be moved, each with the reason.
    errors = [
        tr("{session} was not moved: {cause}.", session=moved.names[session_id], cause=reason)
        for session_id, reason in moved.left.items()
    ]
    if errors:
        errors.append(tr("Once that is put right, run the same command again."))
    data = {"folder": moved.folder, "sessions": moved.sessions, "left": moved.left, "shares": moved.shares}
    return Result(data, lines, errors, ExitCode.NEEDS_USER if errors else ExitCode.DONE)


@workspace.command("carry")
@command
def workspace_carry(
    context: CommandContext,
    folder: Annotated[str, typer.Argument(help="A folder of the project, or its workspace's name.")],
    off: Annotated[bool, typer.Option("--off", help="Stop, and take the files out of the repository.")] = False,
    yes: Yes = False,
    no_sync: NoSync = False,
) -> Result:
    """Send a project's unpushed commits and changed files along with its sessions, from this machine."""
    from session_sync.actions.setup.carry import find_checkout, outgoing_from, set_carried
    from session_sync.cli.output.checkouts import outgoing_blocks
    from session_sync.cli.syncing import sync_after_change

    machine = Machine(context.folders, context.progress)
    root = find_checkout(machine, folder)
    if off:
        set_carried(machine, root, is_carried=False)
        lead: list[Block] = [
            tr(
                "This machine no longer carries {folder}, and takes its files out of the repository.",
                folder=formatting.path(root),
            ),
            tr(
                "Other machines decide for themselves. Old commits keep the files until you run: {command}",
                command=own_command("cleanup", "--keep", "1"),
            ),
        ]
        return sync_after_change(context, lead, no_sync=no_sync, about=[], folder=root, carried=False)[0]
    outgoing = outgoing_from(machine, root)
    preview = outgoing_blocks(outgoing, machine.settings.host)
    confirm(plain_text(preview).rstrip(), yes=yes)
    set_carried(machine, root, is_carried=True)
    lead = [
        *(preview if yes else []),
        tr("This machine now carries the unfinished work of {folder}.", folder=formatting.path(root)),
        tr("Do the same on your other computers, so that they take the files by themselves and send theirs back."),
    ]
    return sync_after_change(context, lead, no_sync=no_sync, about=[], folder=root, carried=True, outgoing=outgoing)[0]


@workspace.command("list")
@command
def workspace_list(context: CommandContext) -> Result:
    """List the folders that sessions can arrive in."""
    machine = Machine(context.folders)
    # The folders come from the settings, from the harness's workspace list, and from the links between workspace keys
    # and folders that earlier syncs saved.
    workspaces = local_workspaces(machine.settings, machine.registry(), machine.load_state().links)
    rows = [(_SOURCE_WORDS[entry.source], formatting.path(entry.path), entry.name) for entry in workspaces]
    block: Block
    if rows:
        block = Table(rows, (tr("SOURCE"), tr("FOLDER"), tr("NAME")))
    else:
        block = tr("There is no workspace yet. Add one: {command}", command=own_command("workspace", "add", "PATH"))
    return Result({"workspaces": workspaces}, [block])


@workspace.command("remove")
@command
def workspace_remove(context: CommandContext, path: Path) -> Result:
    """Forget a folder that was added, by path or name. Sessions that are in it stay, and go on syncing."""
    folder = remove_workspace(context.folders, path)
    line = tr("Forgot {folder}. Nothing in it was touched.", folder=formatting.path(folder))
    return Result({"removed": folder}, [line])
