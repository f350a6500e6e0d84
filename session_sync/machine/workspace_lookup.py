"""Finds the workspace that a user means, by its name or its path."""

import os

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import tr
from session_sync.machine.lookup import local_sessions
from session_sync.machine.machine import Machine
from session_sync.machine.workspaces import Workspace, local_workspaces, normalized_name
from session_sync.system.files import real_path
from session_sync.text.formatting import comma_separated


def known_workspaces(machine: Machine) -> list[Workspace]:
    """Return all of this machine's workspaces, counting every folder in which a local session has run."""
    cwds = {session.description.cwd for session in local_sessions(machine)}
    session_folders = {real_path(cwd) for cwd in cwds if cwd}
    registry = machine.registry()
    folders_with_a_workspace_key = machine.load_state().links.keys()
    return local_workspaces(machine.settings, registry, {*session_folders, *folders_with_a_workspace_key})


def find_workspace(machine: Machine, text: str) -> str:
    """Return the folder of the workspace whose name or path is `text`. Raise `UserError` if none or several match.

    The folder need not exist any more.
    """
    workspaces = known_workspaces(machine)
    name = normalized_name(text)
    folders = {workspace.path for workspace in workspaces if workspace.name == name}
    path = real_path(os.path.expanduser(text))
    if not folders:
        # No workspace has this name, so try it as a path. An empty text would resolve to the current folder.
        if text and (os.path.isdir(path) or path in {workspace.path for workspace in workspaces}):
            return path
        # The user may have copied the name from `status`, which shows the workspace's name in the repository. That name
        # can differ from the local one, so look for it among the synced sessions too.
        folders = {
            sync_base.folder
            for sync_base in machine.load_state().sessions.values()
            if sync_base.folder and normalized_name(sync_base.workspace) == name
        }
    if len(folders) > 1:
        message = tr(
            'Several folders are called "{name}": {folders}.', name=text, folders=comma_separated(sorted(folders))
        )
        raise UserError(Code.AMBIGUOUS_WORKSPACE, message, tr("Give the path of one."))
    if not folders:
        message = tr('No workspace here is called "{name}".', name=text)
        raise UserError(Code.UNKNOWN_WORKSPACE, message, tr("See them with: {command}", command=own_command("list")))
    return folders.pop()
