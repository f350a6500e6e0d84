"""Finds what a timer needs to read and may be kept from reading."""

import os

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import FULL_DISK_ACCESS, Diagnostic
from session_sync.local.launch import own_program
from session_sync.local.timer import SchedulerName
from session_sync.machine.machine import Machine
from session_sync.schedule.manage import closed_folders
from session_sync.text import formatting


def closed_folder_warning(machine: Machine, scheduler: SchedulerName) -> Diagnostic | None:
    """macOS keeps launch agents out of Documents and some other folders, unless the user lets them in."""
    settings = machine.settings
    projects = [*settings.workspaces.values(), *machine.load_state().links]
    needed = [own_program()[0], str(machine.home.path), str(machine.folders.state), settings.remote, *projects]
    if not (folders := closed_folders(scheduler, list(filter(os.path.isabs, needed)))):
        return None
    message = f"The timer needs files in {formatting.listed(list(map(formatting.path, folders)))}, which macOS may keep it out of."
    return Diagnostic(Code.TIMER, message, FULL_DISK_ACCESS)
