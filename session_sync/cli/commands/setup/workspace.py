"""`workspace`."""

from pathlib import Path
from typing import Annotated

import typer

from session_sync.actions.setup.workspace import add_workspace, remove_workspace
from session_sync.cli import completion
from session_sync.cli.command import Yes, command, confirm
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Block, Result, Table, plain_text
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import ExitCode, UsageError
from session_sync.machine.machine import Machine
from session_sync.machine.workspaces import local_workspaces
from session_sync.text import formatting

workspace = typer.Typer(help="The harness's own workspaces count without being added.")


@workspace.command("add")
@command
def workspace_add(
    run: CommandContext,
    path: Path,
    name: Annotated[str | None, typer.Option(help="Its name on other machines [default: the folder's].")] = None,
    project: Annotated[
        str | None, typer.Option(metavar="KEY", help="Which of several with one name; `pending` says.")
    ] = None,
) -> Result:
    """Make a folder the place for a workspace's sessions, even if others have the same name."""
    added = add_workspace(run.folders, path, name, project)
    line = f'Sessions of workspace "{added.name}" will arrive in {formatting.path(added.path)}.'
    return Result({"name": added.name, "path": added.path}, [line])


@workspace.command("scan")
@command
def workspace_scan(
    run: CommandContext, folder: Annotated[Path, typer.Argument(exists=True, file_okay=False)], yes: Yes = False
) -> Result:
    """Look under FOLDER for the projects of all waiting sessions, and add them."""
    from session_sync.actions.setup.scan import adopt, scan_for_projects

    found = scan_for_projects(Machine(run.folders, run.progress), folder)
    sure, blocks = [each for each in found if each.is_sure], list[Block]()
    if sure:
        pairs = Table([(formatting.path(each.folders[0]), each.origin or each.name) for each in sure], indent="  ")
        confirm(f"Sessions will arrive in these folders:\n{plain_text([pairs]).rstrip()}", yes=yes)
        adopt(run.folders, sure)
        blocks += [
            *([pairs] if yes else []),
            f"Added {formatting.count(len(sure), 'workspace')}. Now run: session-sync sync",
        ]
    for each in [each for each in found if each.folders and not each.is_sure]:
        choice = formatting.run("workspace", "add", each.folders[0], "--project", each.project)
        blocks.append(
            f"{each.origin or each.name} may be {' or '.join(map(formatting.path, each.folders))}. To choose: {choice}"
        )
    if missing := [each.origin or each.name for each in found if not each.folders]:
        blocks.append(f"Not found: {formatting.listed(missing)}.")
    return Result({"found": found}, blocks or ["No session is waiting for a folder."])


@workspace.command("move")
@command
def workspace_move(
    run: CommandContext,
    places: Annotated[
        list[str],
        typer.Argument(
            metavar="[FROM] TO", help="FROM is a workspace's name or folder.", autocompletion=completion.workspaces
        ),
    ],
    session: Annotated[
        list[str] | None,
        typer.Option(help="Only this one, in place of FROM. May be repeated.", autocompletion=completion.sessions),
    ] = None,
) -> Result:
    """Take sessions to a folder that was renamed, or that is the right one. The project's files are not moved."""
    from session_sync.actions.setup.move import move_sessions

    if len(places) != (1 if session else 2):
        raise UsageError(
            Code.NOTHING_NAMED, "Give FROM and TO, or --session and TO.", "See: session-sync workspace list"
        )
    moved = move_sessions(run.folders, None if session else places[0], session or [], Path(places[-1]))
    left = [f"{each} stays, because {why}." for each, why in moved.left.items()]
    left += ["Once that is put right, run the same command again."] if left else []
    line = f"Moved {formatting.count(len(moved.sessions), 'session')} to {formatting.path(moved.folder)}."
    followed = [
        f"Share {each[:8]} has moved too. If it allows prompts, they work in that folder." for each in moved.shares
    ]
    return Result(moved, [line, *followed], left, ExitCode.NEEDS_USER if left else ExitCode.DONE)


@workspace.command("list")
@command
def workspace_list(run: CommandContext) -> Result:
    """List the folders that sessions can arrive in."""
    machine = Machine(run.folders)
    found = local_workspaces(machine.settings, machine.registry(), machine.load_state().links)
    table = Table([(each.source, formatting.path(each.path), each.name) for each in found], ("FROM", "FOLDER", "NAME"))
    return Result({"workspaces": found}, [table if found else "None yet. Add one: session-sync workspace add PATH"])


@workspace.command("remove")
@command
def workspace_remove(run: CommandContext, path: Path) -> Result:
    """Forget a folder that was added, by path or name. Sessions that are in it stay, and go on syncing."""
    folder = remove_workspace(run.folders, path)
    return Result({"removed": folder}, [f"Forgot {formatting.path(folder)}. Nothing in it was touched."])
