"""`sync --require`: the exit code speaks for the named sessions alone."""

from collections.abc import Sequence

from session_sync.cli.execution import CommandContext, with_problem
from session_sync.cli.output.advice import summary_of
from session_sync.cli.output.render import Result
from session_sync.engine.report import SyncReport
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.machine.lookup import find_session
from session_sync.machine.machine import Machine
from session_sync.model.sync_state import SyncState
from session_sync.text.formatting import count, run_on


def with_requirements(run: CommandContext, report: SyncReport, result: Result, texts: Sequence[str]) -> Result:
    try:
        lines = [_confirm(Machine(run.folders), report, text) for text in texts]
    except UserError as problem:
        return with_problem(result, problem)
    return Result(result.data, [*result.blocks, *lines], result.errors)


def _confirm(machine: Machine, report: SyncReport, text: str) -> str:
    if report.disabled:
        raise _unmet(text, "syncing is switched off", "Run: session-sync config set enabled true")
    state = machine.load_state()
    try:
        session_id = find_session(machine, state, text)
    except UserError as problem:
        if problem.code != Code.UNKNOWN_SESSION:
            raise
        raise _unmet(text, "the repository has no such session", "Add it on the machine that has it.") from None
    label, sync_base = machine.labels(state).of(session_id), state.sessions.get(session_id)
    view = next((view for view in report.unsettled if view.id == session_id), None)
    if view and (view.state != SyncState.SYNCED or view.missing_files or view.code == Code.FOLDER_MISSING):
        why = summary_of(view) if not view.missing_files else f"it lacks {count(view.missing_files, 'attachment')}"
        raise _unmet(label, why, f"For the cause and the remedy: {run_on('status', label)}")
    if not (sync_base and sync_base.state == SyncState.SYNCED and machine.load_selection().has(session_id)):
        raise _unmet(label, "it is not selected", f"Run: {run_on('add', label)}")
    return f"{label} is current here and in the repository, with {count(sync_base.turns_there, 'turn')}."


def _unmet(label: str, why: str, remedy: str) -> UserError:
    return UserError(Code.REQUIRED_SESSION, f"Required session {label} is not in sync: {why}.", remedy)
