"""A cycle, then a cleanup if one is due, then a note that lets the next run be an idle one."""

import time

from msgspec.structs import replace

from session_sync.engine.cleanup import clean_up, next_cleanup
from session_sync.engine.cycle import Cycle, Options
from session_sync.engine.idle import Rest, end_rest
from session_sync.engine.machine import Machine
from session_sync.engine.report import Report, Trouble
from session_sync.errors import Problem
from session_sync.files import stamp
from session_sync.git.branch import Branch
from session_sync.harness.patches import patch_files
from session_sync.harness.registry import registry_path
from session_sync.local.environment import overrides
from session_sync.local.selection import Selection, editing_selection


def full_run(machine: Machine, branch: Branch, options: Options, *, is_fetched: bool = False) -> Report:
    folders, home = machine.folders, machine.home
    end_rest(folders)
    # Taken before they are read, so that a change during the cycle cannot be missed.
    inputs = [registry_path(home.path), home.database_folder, *patch_files(home.path)]
    stamps = {str(path): stamp(path) for path in inputs} | {str(folders.settings_file): machine.settings_stamp}
    cycle = Cycle(machine, branch, options)
    report = cycle.run(is_fetched=is_fetched)
    if report.error or options.dry_run:
        return report
    due = next_cleanup(machine, cycle.state)
    if not options.pull_only and (cycle.selection.purge or (due is not None and due <= time.time())):
        _clean_up_after(cycle, machine, branch, report)
    elif cycle.resting_stamps is not None and not cycle.selection.purge:
        stamps |= {str(path): stamp(path) for path in (folders.state_file, folders.selection_file)}
        if Selection.load(folders.selection_file) == cycle.selection:
            resting = replace(report, events=[])
            Rest(machine.connection, overrides(), cycle.tip, stamps | cycle.resting_stamps, due, resting).save(folders)
    return report


def _clean_up_after(cycle: Cycle, machine: Machine, branch: Branch, report: Report) -> None:
    purges = cycle.selection.purge
    try:
        keep = 1 if purges else machine.settings.cleanup.keep_commits
        report.cleaned_up = clean_up(machine, branch, cycle.state, keep)
    except Problem as problem:
        report.error = Trouble(problem.code, f"Synced, but the history was not cut. {problem.message}", problem.remedy)
        return
    with editing_selection(machine.folders) as selection:
        if purges and not any(edit.action == "remove" for edit in selection.edits.values()):
            selection.purge = False
