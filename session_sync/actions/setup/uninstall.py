"""Removes this machine's own files, timer and companion."""

from contextlib import suppress

from session_sync.actions.sessions.status import StatusReport, status_report
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.harness.companion.setup import remove_companion
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import sentences, tr
from session_sync.local.folders import Folders
from session_sync.local.settings import Settings
from session_sync.machine.machine import Machine
from session_sync.schedule import manage
from session_sync.share.authority import live_shares
from session_sync.share.owner.serve import serve
from session_sync.text import formatting

_WAIT_FOR_OTHER_RUN_SECONDS = 30


def prepare_uninstall(folders: Folders) -> tuple[Machine, StatusReport | None]:
    """Take ended shares off their relays, and return the machine and its status, which is None if it is unreadable.

    Raise `UserError` while a share is still on its relay. Uninstalling deletes the share's key and authority, and
    without those its branch could never be removed from the relay.
    """
    machine = Machine(folders, settings=Settings())
    status = None
    # Uninstalling has to work even if our own files are unreadable. The default settings above are used then.
    with suppress(UserError):
        machine = Machine(folders)
        status = status_report(machine, machine.load_state())
    if active_ids := [share.id[:8] for share in live_shares(folders.shares)]:
        raise UserError(
            Code.SHARES_ACTIVE,
            tr("You still share {shares}.", shares=formatting.listed(active_ids)),
            tr("First run: {command}", command=own_command("share", "stop", active_ids[0])),
        )
    # Serving deletes the branches of ended shares from their relays. A share whose authority cannot be read does not
    # stop the uninstall.
    for share_id, failure in serve(folders, wait=_WAIT_FOR_OTHER_RUN_SECONDS).failures.items():
        if failure.code != Code.AUTHORITY_UNREADABLE:
            message = tr("Share {share} has ended, but can still be read on its relay.", share=share_id[:8])
            forget = own_command("share", "forget", share_id[:8])
            remedy = tr("Try again later. If the relay is gone for good, run: {command}", command=forget)
            raise UserError(Code.SHARES_ACTIVE, sentences(message, failure.message), remedy)
    return machine, status


def erase_everything(machine: Machine) -> list[str]:
    """Remove the timer, the companion and session-sync's own files. Return the names of what was removed."""
    folders = machine.folders
    removed = []
    with folders.run_lock(wait=_WAIT_FOR_OTHER_RUN_SECONDS):
        if manage.remove(folders):
            removed.append("timer")
        if remove_companion(machine.home.path):
            removed.append("companion")
    folders.erase(wait=_WAIT_FOR_OTHER_RUN_SECONDS)
    return [*removed, "settings", "state"]
