"""Implements `sync --require`, whose exit code depends only on the named sessions."""

from collections.abc import Sequence

from session_sync.cli.execution import CommandContext, with_error
from session_sync.cli.output.advice import summary_of
from session_sync.cli.output.render import Result
from session_sync.engine.report import SyncReport
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.i18n.commands import own_command_for
from session_sync.machine.lookup import find_session
from session_sync.machine.machine import Machine
from session_sync.model.sync_state import SyncState
from session_sync.text.formatting import count


def check_required_sessions(
    context: CommandContext, report: SyncReport, result: Result, names: Sequence[str]
) -> Result:
    """Carry out `sync --require`: return the sync's `result` with an exit code that depends only on the named sessions.

    If all sessions in `names` are in sync, the result succeeds and gains a line for each session. Otherwise the result
    gains an error about the first session that is not in sync.
    """
    try:
        lines = [_require_in_sync(Machine(context.folders), report, name) for name in names]
    except UserError as error:
        return with_error(result, error)
    return Result(result.data, [*result.blocks, *lines], result.errors)


def _require_in_sync(machine: Machine, report: SyncReport, name: str) -> str:
    """Return a line that confirms that the named session is in sync, or raise a `UserError` that says why it is not."""
    if report.disabled:
        raise _not_in_sync_error(name, "syncing is switched off", "Run: session-sync config set enabled true")
    state = machine.load_state()
    try:
        session_id = find_session(machine, state, name)
    except UserError as error:
        if error.code != Code.UNKNOWN_SESSION:
            raise
        raise _not_in_sync_error(
            name, "the repository has no such session", "Add it on the machine that has it."
        ) from None
    label = machine.labels(state).of(session_id)
    sync_base = state.sessions.get(session_id)
    # `report.unsettled` lists the sessions that have any problem. A session whose turns are all synced still fails the
    # check if it lacks attachments or its workspace folder.
    view = next((view for view in report.unsettled if view.id == session_id), None)
    if view and (view.state != SyncState.SYNCED or view.missing_files or view.code == Code.FOLDER_MISSING):
        reason = f"it lacks {count(view.missing_files, 'attachment')}" if view.missing_files else summary_of(view)
        raise _not_in_sync_error(label, reason, f"For the cause and the remedy: {own_command_for('status', label)}")
    if not (sync_base and sync_base.state == SyncState.SYNCED and machine.load_selection().is_selected(session_id)):
        raise _not_in_sync_error(label, "it is not selected", f"Run: {own_command_for('add', label)}")
    return f"{label} is current here and in the repository, with {count(sync_base.turns_there, 'turn')}."


def _not_in_sync_error(label: str, reason: str, remedy: str) -> UserError:
    """Return the error with which `sync --require` fails for the session `label`."""
    return UserError(Code.REQUIRED_SESSION, f"Required session {label} is not in sync: {reason}.", remedy)
