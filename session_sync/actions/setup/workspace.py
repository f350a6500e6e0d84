"""The folders that the user has named for sessions to arrive in."""

import os
from contextlib import suppress
from pathlib import Path

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UsageError, UserError
from session_sync.harness.logs.windows_home import refuse_windows_home
from session_sync.local.folders import Folders
from session_sync.local.settings import Settings
from session_sync.machine.machine import Machine
from session_sync.machine.sidebar import update_sidebar, workspaces_to_create
from session_sync.machine.workspaces import Workspace, normalized_name
from session_sync.system.files import real_path


def add_workspace(folders: Folders, path: Path, given: str | None, project: str | None) -> Workspace:
    folder = real_path(os.path.expanduser(path))
    if not os.path.isdir(folder):
        raise UserError(
            Code.NO_SUCH_FOLDER, f"There is no folder {folder}.", "Create it or check the project out first."
        )
    name = normalized_name(os.path.basename(folder) if given is None else given)
    if not name:
        raise UsageError(Code.BAD_NAME, "The workspace needs a name.", "Give one with --name.")
    settings = Settings.load(folders)
    if given or not project:
        settings.workspaces[name] = folder
        settings.projects.pop(name, None)
    if given or project:
        settings.projects[project or name] = folder
    settings.save(folders)
    show_added_folders(folders)
    return Workspace(name, folder, "added")


def show_added_folders(folders: Folders) -> None:
    """What cannot be done now, the next sync does."""
    with suppress(UserError), folders.run_lock(wait=3):
        machine = Machine(folders)
        refuse_windows_home(machine.home)
        update_sidebar(machine, {}, workspaces_to_create(machine, machine.load_state()))


def remove_workspace(folders: Folders, path: Path) -> str:
    """By path or name. Returns the folder."""
    folder, settings = real_path(os.path.expanduser(path)), Settings.load(folders)
    added = {*settings.workspaces.values(), *settings.projects.values()}
    if folder not in added:
        folder = settings.workspaces.get(str(path), folder)
    if folder not in added:
        raise UserError(Code.UNKNOWN_WORKSPACE, f"{folder} was never added.", "See: session-sync workspace list")
    settings.workspaces = {name: each for name, each in settings.workspaces.items() if each != folder}
    settings.projects = {key: each for key, each in settings.projects.items() if each != folder}
    settings.save(folders)
    return folder
