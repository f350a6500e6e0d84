"""Implements `sync --require`, whose exit code depends only on the named sessions."""

from collections.abc import Sequence

from session_sync.cli.execution import CommandContext, with_error
from session_sync.cli.output.advice import summary_of
from session_sync.cli.output.render import Result
from session_sync.engine.report import SyncReport
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.i18n.commands import own_command, own_command_for
from session_sync.i18n.messages import Text, tr, tr_plural
from session_sync.machine.lookup import find_session
from session_sync.machine.machine import Machine
from session_sync.model.sync_state import SyncState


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


def _require_in_sync(machine: Machine, report: SyncReport, name: str) -> Text:
    """Return a line that confirms that the named session is in sync, or raise a `UserError` that says why it is not."""
    if report.disabled:
        remedy = tr("Run: {command}", command=own_command("config", "set", "enabled", "true"))
        raise _not_in_sync_error(name, tr("syncing is switched off"), remedy)
    state = machine.load_state()
    try:
        session_id = find_session(machine, state, name)
    except UserError as error:
        if error.code != Code.UNKNOWN_SESSION:
            raise
        raise _not_in_sync_error(
            name, tr("the repository has no such session"), tr("Add it on the machine that has it.")
        ) from None
    label = machine.labels(state).of(session_id)
    sync_base = state.sessions.get(session_id)
    # `report.unsettled` lists the sessions that have any problem. A session whose turns are all synced still fails the
    # check if it lacks attachments or its workspace folder.
    view = next((view for view in report.unsettled if view.id == session_id), None)
    if view and (view.state != SyncState.SYNCED or view.missing_files or view.code == Code.FOLDER_MISSING):
        cause = summary_of(view)
        if view.missing_files:
            cause = tr_plural("it lacks {count} attachment", "it lacks {count} attachments", view.missing_files)
        remedy = tr("For the cause and the remedy: {command}", command=own_command_for("status", label))
        raise _not_in_sync_error(label, cause, remedy)
    if not (sync_base and sync_base.state == SyncState.SYNCED and machine.load_selection().is_selected(session_id)):
        remedy = tr("Run: {command}", command=own_command_for("add", label))
        raise _not_in_sync_error(label, tr("it is not selected"), remedy)
    return tr_plural(
        "{session} is current here and in the repository, with {count} turn.",
        "{session} is current here and in the repository, with {count} turns.",
        sync_base.turns_there,
        session=label,
    )


def _not_in_sync_error(label: str, cause: Text, remedy: Text) -> UserError:
    """Return the error with which `sync --require` fails for the session `label`."""
    message = tr("Required session {session} is not in sync: {cause}.", session=label, cause=cause)
    return UserError(Code.REQUIRED_SESSION, message, remedy)
