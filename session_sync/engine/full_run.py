"""A cycle, then a cleanup if one is due, then a note that lets the next run be an idle one."""

import time

from msgspec.structs import replace

from session_sync.engine.cleanup import clean_up, next_cleanup
from session_sync.engine.cycle import Cycle, Options
from session_sync.engine.idle import Rest, end_rest
from session_sync.engine.machine import Machine
from session_sync.engine.overview import unfinished_purges
from session_sync.engine.purge import is_due, purge
from session_sync.engine.report import Report, Trouble
from session_sync.errors import Problem
from session_sync.files import stamp
from session_sync.git.branch import Branch
from session_sync.git.faults import PushRejected
from session_sync.harness.patches import patch_files
from session_sync.harness.registry import registry_path
from session_sync.local.environment import overrides
from session_sync.local.selection import Selection


def full_run(machine: Machine, branch: Branch, options: Options, *, is_fetched: bool = False) -> Report:
    folders, home = machine.folders, machine.home
    end_rest(folders)
    # Taken before they are read, so that a change during the cycle cannot be missed.
    inputs = [registry_path(home), home.database_folder, *patch_files(home.path)]
    stamps = {str(path): stamp(path) for path in inputs} | {str(folders.settings_file): machine.settings_stamp}
    cycle = Cycle(machine, branch, options)
    report = cycle.run(is_fetched=is_fetched)
    if report.error:
        return report
    due = next_cleanup(machine, cycle.state)
    is_purging = machine.target in cycle.selection.purges
    is_cutting = not options.pull_only and (is_purging or (due is not None and due <= time.time()))
    if options.dry_run:
        report.cleaned_up = is_cutting
        return report
    if is_cutting:
        _cut_history(cycle, machine, branch, report)
    if not report.error:
        report.warnings += unfinished_purges(Selection.load(folders.selection_file), machine.target)
    if cycle.resting_stamps is not None and not (is_cutting or is_purging):
        stamps |= {str(path): stamp(path) for path in (folders.state_file, folders.selection_file)}
        if Selection.load(folders.selection_file) == cycle.selection:
            standing = [each for each in report.warnings if each.code not in ("registry-replaced", "add-left-behind")]
            resting = replace(report, events=[], warnings=standing)
            Rest(machine.connection, overrides(), cycle.tip, stamps | cycle.resting_stamps, due, resting).save(folders)
    return report


def _cut_history(cycle: Cycle, machine: Machine, branch: Branch, report: Report) -> None:
    try:
        if is_due(cycle.selection, machine.target):
            report.cleaned_up = purge(machine, branch, cycle.state)
        elif machine.target not in cycle.selection.purges:
            report.cleaned_up = clean_up(machine, branch, cycle.state, machine.settings.cleanup.keep_commits)
    except PushRejected as refusal:
        message = f"Synced, but the history was not cut. {refusal.message}"
        remedy = "Allow force pushes to the branch, or run: session-sync config set cleanup.enabled false"
        report.warnings.append(Trouble(refusal.code, message, remedy))
    except Problem as problem:
        report.error = Trouble(problem.code, f"Synced, but the history was not cut. {problem.message}", problem.remedy)
