"""The folders that the user has named for sessions to arrive in."""

import os
from pathlib import Path

from session_sync.errors import Code, Problem, UsageProblem
from session_sync.local.folders import Folders
from session_sync.local.settings import Settings
from session_sync.machine.workspaces import Workspace, comparable


def add_workspace(folders: Folders, path: Path, name: str | None) -> Workspace:
    folder = os.path.realpath(path.expanduser())
    if not os.path.isdir(folder):
        raise Problem(Code.NO_SUCH_FOLDER, f"There is no folder {folder}.", "Create it or check the project out first.")
    name = comparable(os.path.basename(folder) if name is None else name)
    if not name:
        raise UsageProblem(Code.BAD_NAME, "The workspace needs a name.", "Give one with --name.")
    settings = Settings.load(folders)
    settings.workspaces[name] = folder
    settings.save(folders)
    return Workspace(name, folder, "added")


def remove_workspace(folders: Folders, path: Path) -> str:
    """By path or name. Returns the folder."""
    folder, settings = os.path.realpath(path.expanduser()), Settings.load(folders)
    if folder not in settings.workspaces.values():
        folder = settings.workspaces.get(str(path), folder)
    if folder not in settings.workspaces.values():
        raise Problem(Code.UNKNOWN_WORKSPACE, f"{folder} was never added.", "See: session-sync workspace list")
    settings.workspaces = {name: each for name, each in settings.workspaces.items() if each != folder}
    settings.save(folders)
    return folder
