"""`doctor`: each thing that syncing depends on, with its remedy."""

import shlex
from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal

import typer
from msgspec import Struct

from session_sync.cli import words
from session_sync.cli.command import command
from session_sync.cli.execution import Run
from session_sync.cli.render import Result, Table
from session_sync.engine.decisions import Decisions
from session_sync.engine.exposure import refuse_public, refuse_relay
from session_sync.engine.machine import Machine
from session_sync.engine.run import exclusive_run, readable_errors
from session_sync.engine.same_home import meet_home
from session_sync.errors import Exit, Problem
from session_sync.git.tree import Tree
from session_sync.harness.companion_setup import companion_status
from session_sync.harness.host import web_host_is_running
from session_sync.harness.old_plugin import PACKAGE, profiles_with_old_plugin
from session_sync.harness.registry import read_registry
from session_sync.harness.rows import FORMATS
from session_sync.local.health import Health
from session_sync.local.selection import Selection
from session_sync.local.timer import Timer, stalled_for
from session_sync.repo.roster import read_roster
from session_sync.schedule.manage import timer_status

_WAIT_FOR_OTHER_RUN_SECONDS = 30


class Check(Struct, frozen=True):
    name: str
    status: Literal["ok", "note", "failed"]
    message: str
    remedy: str = ""


class _Note(Problem):
    """Worth knowing, and no failure."""


@command
def doctor(
    run: Run, remote_only: Annotated[bool, typer.Option("--remote-only", help="Check only the login.")] = False
) -> Result:
    """Changes nothing. Exits 1 if a check fails."""
    run.reports_health = True
    checks = [_checked("settings", lambda: _settings(run))]
    if checks[0].status == "ok":
        machine = Machine(run.folders, run.progress)
        names = ["remote read", "remote write"] if remote_only else list(_CHECKS)
        for name in names:
            if not (name == "remote write" and checks[-1].status == "failed"):
                checks.append(_checked(name, partial(_CHECKS[name], machine)))
    rows = []
    for check in checks:
        rows.append((check.status.upper() if check.status == "failed" else check.status, check.name, check.message))
        rows += [("", "", check.remedy)] if check.remedy else []
    failed = any(check.status == "failed" for check in checks)
    return Result({"checks": checks}, [Table(rows)], exit_code=Exit.FAILED if failed else Exit.DONE)


def _checked(name: str, check: Callable[[], str]) -> Check:
    try:
        with readable_errors():
            return Check(name, "ok", check())
    except Problem as problem:
        return Check(name, "note" if isinstance(problem, _Note) else "failed", problem.message, problem.remedy)


def _settings(run: Run) -> str:
    machine = Machine(run.folders)
    machine.load_state()
    Selection.load(run.folders.selection_file)
    with machine.open_branch() as branch:
        where = f"{words.path(branch.address.text)}, branch {branch.name}"
    machine.settings.require_enabled()
    Decisions.load(run.folders.decisions_file)
    return f'"{machine.settings.host}" syncs through {where}.'


def _harness(machine: Machine) -> str:
    home = machine.home
    meet_home(machine, machine.load_state())
    if not home.path.is_dir():
        remedy = "Start the harness once, or run: session-sync config set harness_home PATH"
        raise _Note("no-home", f"There is no harness home at {words.path(home.path)} yet.", remedy)
    read_registry(home)
    if home.format not in FORMATS:
        remedy = "Upgrade the harness." if home.format < FORMATS[0] else "Upgrade session-sync."
        raise Problem("format", f"The harness writes session format {home.format}, which cannot be synced.", remedy)
    if home.database_folder.exists():
        raise Problem("in-database", "The harness uses its SQLite store.", "Sessions in it cannot be synced.")
    for warning in machine.warnings.values():
        raise _Note(warning.code, warning.message, warning.remedy)
    return f"{words.count(len(home.ids()), 'session')} in {words.path(home.sessions_root)}, format {home.format}."


def _remote_read(machine: Machine) -> str:
    with exclusive_run(machine.folders, wait=_WAIT_FOR_OTHER_RUN_SECONDS), machine.open_branch() as branch:
        return f"It lists {words.count(len(read_roster(Tree(branch, branch.fetch())).selected_ids()), 'session')}."


def _remote_write(machine: Machine) -> str:
    with exclusive_run(machine.folders, wait=_WAIT_FOR_OTHER_RUN_SECONDS), machine.open_branch() as branch:
        branch.check_write_access()
        refuse_relay(branch.tips())
        refuse_public(machine, branch)
    return "This login may push."


def _timer(machine: Machine) -> str:
    status, install = timer_status(machine.folders), "Run: session-sync schedule install"
    if not status.scheduler:
        raise _Note("no-timer", "There is none, so nothing syncs by itself.", install)
    if status.fault:
        raise Problem("timer", f"The {status.scheduler} timer does not run: {status.fault}.", install)
    if seconds := stalled_for(Health.load(machine.folders.health_file), Timer.load(machine.folders)):
        raise Problem(
            "stalled", f"No run has succeeded for {words.duration(seconds)}.", f"{install} (it tests the login)"
        )
    return f"{status.scheduler} runs it {words.every(status.minutes)}."


def _companion(machine: Machine) -> str:
    status, install = companion_status(machine.home.path), "Run: session-sync companion install"
    if not status.installed:
        raise _Note("no-companion", "Not installed, so sessions that dsh web has open cannot receive turns.", install)
    if not status.current:
        raise Problem("companion", "Its module is missing, or from another release.", install)
    if not status.hosts and web_host_is_running(machine.home.path):
        raise Problem("companion", "dsh web is running without it.", "Restart dsh web.")
    return "Loaded by the running dsh web." if status.hosts else "Installed; dsh web is not running."


def _old_plugin(machine: Machine) -> str:
    if profiles := profiles_with_old_plugin(machine.home.path):
        removal = shlex.join(["dsh", "plugin", "--profile", profiles[0], "remove", PACKAGE])
        raise Problem(
            "old-plugin", f"dsh-session-sync is still enabled in {words.listed(profiles)}.", f"Run: {removal}"
        )
    return "dsh-session-sync is not enabled."


_CHECKS = {
    "harness": _harness,
    "remote read": _remote_read,
    "remote write": _remote_write,
    "timer": _timer,
    "companion": _companion,
    "old plugin": _old_plugin,
}
