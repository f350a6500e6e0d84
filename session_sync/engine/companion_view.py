"""What the companion is told: which sessions it acts for, and how each stands. It decides nothing itself."""

from contextlib import suppress

import msgspec
from msgspec import Struct

from session_sync.engine.report import SessionView
from session_sync.engine.views import sessions_shown, unsettled_views
from session_sync.errors.exceptions import UserError
from session_sync.harness.companion.hosts import is_installed_in
from session_sync.harness.companion.setup import repair_companion
from session_sync.local.folders import Folders
from session_sync.machine.machine import Machine
from session_sync.model.records import RecordState
from session_sync.model.sync_state import MachineDifferences
from session_sync.system.files import read_if_present, write_file


class CompanionView(Struct, frozen=True):
    selected: list[str]
    archived: list[str]
    pinned: list[str]
    """The harness's marks on recorded sessions, as the last run saw them."""
    unsettled: dict[str, SessionView]
    arrivals: dict[str, MachineDifferences]
    follows: list[str]
    unfollowed: list[str]
    """Those that no rule picks."""


def update_companion_view(machine: Machine) -> None:
    """After any run that may have changed something. Its failure must not hide the run's own."""
    with suppress(UserError, OSError):
        selection = machine.load_selection()
        sessions, selected = sessions_shown(selection, machine.load_state()), selection.ids(RecordState.SELECTED)
        board = CompanionView(
            sorted(selected),
            sorted(selection.archived_here),
            sorted(selection.pinned_here),
            {view.id: view for view in unsettled_views(machine, sessions)},
            {key: each.arrival for key, each in sessions.items() if each.arrival and each.arrival.differences},
            selection.rules,
            sorted(selection.records.keys() - selected),
        )
        if (data := msgspec.json.encode(board)) != read_if_present(machine.folders.companion_view_file):
            write_file(machine.folders.companion_view_file, data, durable=False)


def repair_companion_quietly(machine: Machine) -> None:
    """Repair the companion after an upgrade. `doctor` reports a failure to do so, which must not stop a sync."""
    with suppress(UserError, OSError):
        repair_companion(machine.home.path, machine.folders, machine.settings)


def refresh_companion_view(folders: Folders) -> None:
    """For a change that no run has followed."""
    if is_installed_in((machine := Machine(folders)).home.path):
        update_companion_view(machine)
