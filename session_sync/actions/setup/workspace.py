"""Adds and removes the folders that the user has named for sessions to arrive in."""

import os
from contextlib import suppress
from pathlib import Path

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UsageError, UserError
from session_sync.harness.logs.windows_home import refuse_home_of_other_system
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import tr
from session_sync.local.folders import Folders
from session_sync.local.settings import Settings
from session_sync.machine.machine import Machine
from session_sync.machine.sidebar import update_sidebar, workspaces_to_create
from session_sync.machine.workspaces import Workspace, normalized_name
from session_sync.system.files import real_path


def add_workspace(folders: Folders, path: Path, given_name: str | None, project: str | None) -> Workspace:
    """Save `path` as a folder for sessions to arrive in, show it in the harness, and return it as a workspace.

    `project` is the key of a workspace in the repository, whose sessions the folder will get. Without `project`, the
    folder gets the sessions of the workspace that is called `given_name`, or by default has the folder's own name.
    """
    folder = real_path(os.path.expanduser(path))
    if not os.path.isdir(folder):
        message = tr("There is no folder {folder}.", folder=folder)
        raise UserError(Code.NO_SUCH_FOLDER, message, tr("Create it or check the project out first."))
    name = normalized_name(os.path.basename(folder) if given_name is None else given_name)
    if not name:
        raise UsageError(Code.BAD_NAME, tr("The workspace needs a name."), tr("Give one with --name."))
    settings = Settings.load(folders)
    # `settings.workspaces` gives a local folder a name. `settings.projects` assigns a workspace of the repository to a
    # folder, by the workspace's key or by a name that the user typed.
    if given_name or not project:
        settings.workspaces[name] = folder
        # An earlier assignment under this name would win over the new folder, so it is dropped.
        settings.projects.pop(name, None)
    if given_name or project:
        # The user has named the workspace explicitly. An assignment wins over a match by origin or folder name.
        settings.projects[project or name] = folder
    settings.save(folders)
    show_added_folders(folders)
    return Workspace(name, folder, "added")


def show_added_folders(folders: Folders) -> None:
    """Create a workspace in the harness for each folder that the user has added.

    Errors are ignored, because the next sync does what cannot be done now.
    """
    with suppress(UserError), folders.run_lock(wait=3):
        machine = Machine(folders)
        refuse_home_of_other_system(machine.home)
        # The empty dict says that no sessions are to be listed. Only the workspaces are created.
        update_sidebar(machine, {}, workspaces_to_create(machine, machine.load_state()))


def remove_workspace(folders: Folders, path: Path) -> str:
    """Remove an added folder from the settings, and return that folder. `path` is its path or its workspace name."""
    folder = real_path(os.path.expanduser(path))
    settings = Settings.load(folders)
    # `settings.workspaces` maps names to folders, and `settings.projects` maps workspace keys or names to folders.
    added_folders = {*settings.workspaces.values(), *settings.projects.values()}
    if folder not in added_folders:
        # As a path, the argument names no added folder, so try it as a workspace name.
        folder = settings.workspaces.get(str(path), folder)
    if folder not in added_folders:
        remedy = tr("See: {command}", command=own_command("workspace", "list"))
        raise UserError(Code.UNKNOWN_WORKSPACE, tr("{folder} was never added.", folder=folder), remedy)
    settings.workspaces = {
        name: saved_folder for name, saved_folder in settings.workspaces.items() if saved_folder != folder
    }
    settings.projects = {key: saved_folder for key, saved_folder in settings.projects.items() if saved_folder != folder}
    settings.save(folders)
    return folder
