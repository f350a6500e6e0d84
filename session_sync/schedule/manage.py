"""Installs, inspects and removes this machine's one timer."""

import json
import os
import subprocess
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from session_sync import clock
from session_sync.codes import Code
from session_sync.errors import Problem, Trouble
from session_sync.git.address import parse_address
from session_sync.git.configuration import GitSettings
from session_sync.local.folders import Folders
from session_sync.local.launch import AGENT
from session_sync.local.settings import Settings
from session_sync.local.timer import SchedulerName, Timer, timer_file
from session_sync.schedule.cron import Cron
from session_sync.schedule.job import Job, Scheduler, job_name, make_job
from session_sync.schedule.launchd import Launchd
from session_sync.schedule.systemd import Systemd
from session_sync.schedule.task_scheduler import TaskScheduler
from session_sync.system.native import shell

SCHEDULERS: dict[SchedulerName, type[Scheduler]] = {
    "taskscheduler": TaskScheduler,
    "launchd": Launchd,
    "systemd": Systemd,
    "cron": Cron,
}


class Installed(Struct, frozen=True):
    scheduler: SchedulerName
    minutes: int
    files: dict[str, str]
    agent: str | None = None
    """The ssh-agent socket that the job depends on."""


class TimerStatus(Struct, frozen=True):
    scheduler: SchedulerName | None = None
    minutes: int | None = None
    fault: str | None = None


def install(
    folders: Folders, settings: Settings, minutes: int, name: SchedulerName | None, *, dry_run: bool
) -> Installed:
    name = name or _best_available()
    scheduler = SCHEDULERS[name](job_name())
    job = make_job(minutes, [*settings.commands, *GitSettings().commands(settings.remote)])
    files = scheduler.files(job)
    if dry_run:
        return Installed(name, minutes, files)
    if not scheduler.is_available():
        raise Problem(Code.NO_SCHEDULER, f"{name} is not available to this user.", "Leave --with out, to get what is.")
    job = _that_can_sign_in(job, takes_a_token=parse_address(settings.remote).scheme == "http")
    scheduler.install(job)
    for other in _installed():
        if other != name:
            SCHEDULERS[other](job.name).remove()
    timer_file(folders).save(Timer(name, minutes, job.program[0], clock.now()))
    if fault := scheduler.fault():
        raise Problem(
            Code.TIMER_NOT_RUNNING, f"The timer is installed, but {fault}.", f"Start {name}; then it will run."
        )
    return Installed(name, minutes, scheduler.files(job), job.environment.get(AGENT))


def remove(folders: Folders) -> list[SchedulerName]:
    found = _installed()
    for name in found:
        SCHEDULERS[name](job_name()).remove()
    folders.timer_file.unlink(missing_ok=True)
    return found


def timer_status(folders: Folders) -> TimerStatus:
    timer, found = timer_file(folders).load(), _installed()
    if not found:
        return TimerStatus(timer.scheduler, timer.minutes, "its entry has been deleted") if timer else TimerStatus()
    fault = SCHEDULERS[found[0]](job_name()).fault()
    if timer and not os.path.exists(timer.program):
        fault = f"the program that it runs, {timer.program}, is gone"
    return TimerStatus(found[0], timer.minutes if timer else None, fault)


def _installed() -> list[SchedulerName]:
    return [name for name, kind in SCHEDULERS.items() if kind(job_name()).is_installed()]


def _best_available() -> SchedulerName:
    for name, kind in SCHEDULERS.items():
        if kind.is_available():
            return name
    raise Problem(
        Code.NO_SCHEDULER, "This user has neither systemd, cron nor launchd.", "Install cron, then try again."
    )


def _that_can_sign_in(job: Job, *, takes_a_token: bool) -> Job:
    """Without the agent if that works, because its socket may be gone after the next login."""
    alone = replace(job, environment={name: value for name, value in job.environment.items() if name != AGENT})
    if alone != job and not _try_signing_in(alone):
        return alone
    if not (failure := _try_signing_in(job)):
        return job
    message, remedy = failure.message, failure.remedy
    if failure.code == Code.SIGN_IN_FAILED and takes_a_token and "SESSION_SYNC_TOKEN" in os.environ:
        remedy = "A timer does not get this shell's token. Run: session-sync config set token_command COMMAND"
    raise Problem(Code.TIMER_CANNOT_SYNC, f"No timer was installed, because its runs would fail. {message}", remedy)


def _try_signing_in(job: Job) -> Trouble | None:
    """As the scheduler would run it: no terminal, and none of this shell's variables."""
    finished = subprocess.run(
        [*job.program, "doctor", "--remote-only", "--json"],
        env=shell.login_variables() | job.environment,
        cwd=Path.home().anchor,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        **shell.UNSEEN,
    )
    if finished.returncode == 0:
        return None
    try:
        failed = next(check for check in json.loads(finished.stdout)["checks"] if check["code"])
    except (ValueError, KeyError, StopIteration):
        said = finished.stderr.decode(errors="replace").strip().splitlines()[-1:]
        message = f"The program does not start on its own: {''.join(said)}"
        return Trouble(Code.TIMER_CANNOT_SYNC, message, "Install it with pipx or uv tool.")
    return msgspec.convert(failed, Trouble)
