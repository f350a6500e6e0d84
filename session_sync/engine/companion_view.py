"""Writes the file that tells the companion which sessions to act for, and their states.

The companion decides nothing itself.
"""

from contextlib import suppress

import msgspec
from msgspec import Struct

from session_sync.engine.awaited_files import needs_check
from session_sync.engine.refusals import Refusal, refusal_for
from session_sync.engine.report import SessionView
from session_sync.engine.views import sessions_shown, unsettled_views
from session_sync.errors.exceptions import UserError
from session_sync.harness.companion.hosts import is_installed_in
from session_sync.harness.companion.setup import repair_companion
from session_sync.local.folders import Folders
from session_sync.machine.machine import Machine
from session_sync.model.records import RecordState
from session_sync.system.files import read_if_present, write_file


class CompanionView(Struct, frozen=True):
    """This is the content of the file that the companion reads."""

    selected: list[str]
    archived: list[str]
    """The recorded sessions that the harness marked as archived when the last run looked."""
    pinned: list[str]
    """The recorded sessions that the harness marked as pinned when the last run looked."""
    unsettled: dict[str, SessionView]
    """Maps the id of each selected session that is not simply in sync to its view."""
    checks_files: list[str]
    """The sessions for which `hook files` has to run before a prompt."""
    follows: list[str]
    """The folders that have a follow rule."""
    follows_projects: bool
    """Whether a rule also covers subfolders and worktrees, which only a sync can tell from other folders."""
    unfollowed: list[str]
    """The ids of the removed or archived sessions, which no follow rule selects."""
    refusals: dict[str, Refusal]
    """By session id, why the next prompt is to be refused."""


def update_companion_view(machine: Machine) -> None:
    """Write the file that tells the companion which sessions are selected and their states, if that has changed.

    This is called after any run that may have changed something. An error in writing the file is ignored, so that it
    cannot hide an error of the run itself.
    """
    with suppress(UserError, OSError):
        selection = machine.load_selection()
        state = machine.load_state()
        sessions = sessions_shown(selection, state)
        unsettled = unsettled_views(machine, sessions)
        selected = selection.ids(RecordState.SELECTED)
        companion_view = CompanionView(
            selected=sorted(selected),
            archived=sorted(selection.archived_here),
            pinned=sorted(selection.pinned_here),
            unsettled={view.id: view for view in unsettled},
            checks_files=[session_id for session_id, base in sessions.items() if needs_check(base, selection)],
            follows=selection.rules,
            follows_projects=bool(selection.project_rules),
            # These are the removed and the archived sessions, which no rule may select.
            unfollowed=sorted(selection.records.keys() - selected),
            refusals={view.id: refusal for view in unsettled if (refusal := refusal_for(view, selection))},
        )
        data = msgspec.json.encode(companion_view)
        if data != read_if_present(machine.folders.companion_view_file):
            # The file is not flushed to disk, because it can be made again from the selection and the state.
            write_file(machine.folders.companion_view_file, data, durable=False)


def repair_companion_quietly(machine: Machine) -> None:
    """Bring the companion's installed files up to date, as is needed after an upgrade of session-sync.

    Errors are ignored, because they must not stop a sync. `doctor` reports them instead.
    """
    with suppress(UserError, OSError):
        repair_companion(machine.home.path, machine.folders, machine.settings)


def refresh_companion_view(folders: Folders) -> None:
    """Update the companion's file, if the companion is installed, after a change that no sync follows."""
    machine = Machine(folders)
    if is_installed_in(machine.home.path):
        update_companion_view(machine)
