"""Gets a problem in front of a user who is not looking at the timer's output."""

import os
import sys

from session_sync.cli import words
from session_sync.cli.render import Result, plain_text
from session_sync.errors import Problem
from session_sync.local.folders import Folders
from session_sync.local.health import Health
from session_sync.local.timer import Timer, stalled_for

_COMMAND_SECONDS = 30


def run_problem_command(folders: Folders, result: Result) -> None:
    """The message goes in a variable and on standard input, never into the command itself."""
    import subprocess

    from session_sync.local.settings import Settings

    try:
        command = Settings.load(folders.settings_file).on_problem
    except Problem:
        return
    if not command:
        return
    message = plain_text([*result.blocks, *result.errors]).strip()[:4000]
    try:
        environment = os.environ | {"SESSION_SYNC_MESSAGE": message}
        status = subprocess.run(
            command, shell=True, input=message.encode(), env=environment, capture_output=True, timeout=_COMMAND_SECONDS
        ).returncode
    except subprocess.TimeoutExpired:
        status = None
    if status != 0:
        fault = f"failed with status {status}" if status else "did not finish"
        result.errors = [*result.errors, f"The on_problem command {fault}."]


def stall_warning(folders: Folders) -> list[str]:
    if sys.stderr.isatty() and (seconds := stalled_for(Health.load(folders.health_file), Timer.load(folders))):
        return [f"Warning: nothing has been synced for {words.duration(seconds)}. See: session-sync status"]
    return []
