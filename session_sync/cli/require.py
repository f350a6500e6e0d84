"""`sync --require`: the exit code speaks for the named sessions alone."""

from collections.abc import Sequence

from session_sync.cli.execution import Run, with_problem
from session_sync.cli.output.advice import summary_of
from session_sync.cli.output.render import Result
from session_sync.engine.report import Report
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Problem
from session_sync.machine.lookup import find_session
from session_sync.machine.machine import Machine
from session_sync.model.sync_state import Standing
from session_sync.text.formatting import count, run_on


def with_requirements(run: Run, report: Report, result: Result, texts: Sequence[str]) -> Result:
    try:
        lines = [_confirm(Machine(run.folders), report, text) for text in texts]
    except Problem as problem:
        return with_problem(result, problem)
    return Result(result.data, [*result.blocks, *lines], result.errors)


def _confirm(machine: Machine, report: Report, text: str) -> str:
    if report.disabled:
        raise _unmet(text, "syncing is switched off", "Run: session-sync config set enabled true")
    state = machine.load_state()
    try:
        session_id = find_session(machine, state, text)
    except Problem as problem:
        if problem.code != Code.UNKNOWN_SESSION:
            raise
        raise _unmet(text, "the repository has no such session", "Add it on the machine that has it.") from None
    label, tracked = machine.labels(state).of(session_id), state.sessions.get(session_id)
    view = next((view for view in report.unsettled if view.id == session_id), None)
    if view and (view.state != Standing.SYNCED or view.missing_files or view.code == Code.FOLDER_MISSING):
        why = summary_of(view) if not view.missing_files else f"it lacks {count(view.missing_files, 'attachment')}"
        raise _unmet(label, why, f"For the cause and the remedy: {run_on('status', label)}")
    if not (tracked and tracked.state == Standing.SYNCED and machine.load_selection().has(session_id)):
        raise _unmet(label, "it is not selected", f"Run: {run_on('add', label)}")
    return f"{label} is current here and in the repository, with {count(tracked.turns_there, 'turn')}."


def _unmet(label: str, why: str, remedy: str) -> Problem:
    return Problem(Code.REQUIRED_SESSION, f"Required session {label} is not in sync: {why}.", remedy)
