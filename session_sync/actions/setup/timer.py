"""Warns of folders that the timer needs and that the operating system may keep it from reading."""

import os

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import FULL_DISK_ACCESS, Diagnostic
from session_sync.i18n.messages import tr
from session_sync.local.launch import own_program
from session_sync.local.timer import SchedulerName
from session_sync.machine.machine import Machine
from session_sync.schedule.manage import inaccessible_folders
from session_sync.text import formatting


def protected_folder_warning(machine: Machine, scheduler: SchedulerName) -> Diagnostic | None:
    """Return a warning if the timer needs files in a folder that macOS protects, and otherwise None.

    macOS keeps scheduled jobs out of Documents and some other folders, unless the user grants them access.
    """
    settings = machine.settings
    synced_project_folders = machine.load_state().links.keys()
    projects = [*settings.workspaces.values(), *synced_project_folders]
    executable = own_program()[0]
    needed = [executable, str(machine.home.path), str(machine.folders.state), settings.remote, *projects]
    if not (folders := inaccessible_folders(scheduler, list(filter(os.path.isabs, needed)))):
        return None
    folder_list = formatting.listed([formatting.path(folder) for folder in folders])
    message = tr("The timer needs files in {folders}, but macOS may deny it access.", folders=folder_list)
    return Diagnostic(Code.TIMER, message, FULL_DISK_ACCESS)
