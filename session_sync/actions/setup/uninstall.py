"""Removes this machine's own files, timer and companion."""

from contextlib import suppress

from session_sync.actions.sessions.status import StatusReport, status_report
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.harness.companion.setup import remove_companion
from session_sync.local.folders import Folders
from session_sync.local.settings import Settings
from session_sync.machine.machine import Machine
from session_sync.schedule import manage
from session_sync.share.authority import live_shares
from session_sync.share.owner.serve import serve
from session_sync.text import formatting

_WAIT_FOR_OTHER_RUN_SECONDS = 30


def prepare_uninstall(folders: Folders) -> tuple[Machine, StatusReport | None]:
    """Refuses while a share is up: without its key and authority, its branch could never be taken down."""
    machine, seen = Machine(folders, settings=Settings()), None
    # Files that cannot be read are one more reason to uninstall.
    with suppress(UserError):
        machine = Machine(folders)
        seen = status_report(machine, machine.load_state())
    if active := [share.id[:8] for share in live_shares(folders.shares)]:
        raise UserError(
            Code.SHARES_ACTIVE,
            f"You still share {formatting.listed(active)}.",
            f"First run: {formatting.run('share', 'stop', active[0])}",
        )
    for share_id, failure in serve(folders, wait=_WAIT_FOR_OTHER_RUN_SECONDS).failures.items():
        if failure.code != Code.AUTHORITY_UNREADABLE:
            raise UserError(
                Code.SHARES_ACTIVE,
                f"Share {share_id[:8]} has ended, but can still be read on its relay. {failure.message}",
                f"Try again later. If the relay is gone for good: {formatting.run('share', 'forget', share_id[:8])}",
            )
    return machine, seen


def erase_everything(machine: Machine) -> list[str]:
    """Returns what there was."""
    folders = machine.folders
    with folders.run_lock(wait=_WAIT_FOR_OTHER_RUN_SECONDS):
        timers, had_companion = manage.remove(folders), remove_companion(machine.home.path)
    folders.erase(wait=_WAIT_FOR_OTHER_RUN_SECONDS)
    return [*(["timer"] if timers else []), *(["companion"] if had_companion else []), "settings", "state"]
