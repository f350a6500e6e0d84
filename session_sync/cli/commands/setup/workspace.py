"""`workspace`."""

from pathlib import Path
from typing import Annotated

import typer

from session_sync import words
from session_sync.actions.setup.workspace import add_workspace, remove_workspace
from session_sync.cli.command import command
from session_sync.cli.execution import Run
from session_sync.cli.output.render import Result, Table
from session_sync.machine.machine import Machine
from session_sync.machine.workspaces import local_workspaces

workspace = typer.Typer(help="The harness's own workspaces count without being added.")


@workspace.command("add")
@command
def workspace_add(
    run: Run,
    path: Path,
    name: Annotated[str | None, typer.Option(help="Its name on other machines [default: the folder's].")] = None,
) -> Result:
    """Make a folder the place for a workspace's sessions, even if others have the same name."""
    added = add_workspace(run.folders, path, name)
    line = f'Sessions of workspace "{added.name}" will arrive in {words.path(added.path)}.'
    return Result({"name": added.name, "path": added.path}, [line])


@workspace.command("list")
@command
def workspace_list(run: Run) -> Result:
    """List the folders that sessions can arrive in."""
    machine = Machine(run.folders)
    found = local_workspaces(machine.settings, machine.registry(), machine.load_state().links)
    table = Table([(each.source, words.path(each.path), each.name) for each in found], ("FROM", "FOLDER", "NAME"))
    return Result({"workspaces": found}, [table if found else "None yet. Add one: session-sync workspace add PATH"])


@workspace.command("remove")
@command
def workspace_remove(run: Run, path: Path) -> Result:
    """Forget a folder that was added, by path or name. Sessions that are in it stay, and go on syncing."""
    folder = remove_workspace(run.folders, path)
    return Result({"removed": folder}, [f"Forgot {words.path(folder)}. Nothing in it was touched."])
