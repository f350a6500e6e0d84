"""Installs, inspects and removes this machine's one timer."""

import os
from contextlib import suppress
from xml.parsers.expat import ExpatError

from msgspec import Struct
from msgspec.structs import replace

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.git.configuration import GitSettings
from session_sync.local.folders import Folders
from session_sync.local.launch import AGENT, Launch
from session_sync.local.settings import Settings
from session_sync.local.timer import SchedulerName, Timer, timer_file
from session_sync.schedule.cron import Cron
from session_sync.schedule.job import Job, Scheduler, job_name, make_job
from session_sync.schedule.launchd import Launchd
from session_sync.schedule.systemd import Systemd
from session_sync.schedule.task_scheduler import TaskScheduler
from session_sync.schedule.trial import try_signing_in
from session_sync.system import clock

SCHEDULERS: dict[SchedulerName, type[Scheduler]] = {
    "taskscheduler": TaskScheduler,
    "launchd": Launchd,
    "systemd": Systemd,
    "cron": Cron,
}


class InstalledTimer(Struct, frozen=True):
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
) -> InstalledTimer:
    name = name or _best_available()
    scheduler = SCHEDULERS[name](job_name())
    job = make_job(minutes, [*settings.commands, *GitSettings().commands(settings.remote)])
    files = scheduler.files(job)
    if dry_run:
        return InstalledTimer(name, minutes, files)
    if not scheduler.is_available():
        raise UserError(
            Code.NO_SCHEDULER, f"{name} is not available to this user.", "Leave --with out, to get what is."
        )
    job = _that_can_sign_in(job, settings.remote)
    scheduler.install(job)
    for other in _installed():
        if other != name:
            SCHEDULERS[other](job.name).remove()
    timer_file(folders).save(Timer(name, minutes, job.program[0], clock.now()))
    if fault := scheduler.fault():
        raise UserError(
            Code.TIMER_NOT_RUNNING, f"The timer is installed, but {fault}.", f"Start {name}; then it will run."
        )
    return InstalledTimer(name, minutes, scheduler.files(job), job.environment.get(AGENT))


def remove(folders: Folders) -> list[SchedulerName]:
    found = _installed()
    for name in found:
        SCHEDULERS[name](job_name()).remove()
    folders.timer_file.unlink(missing_ok=True)
    folders.timer_variables_file.unlink(missing_ok=True)
    return found


def timer_status(folders: Folders) -> TimerStatus:
    timer, found = timer_file(folders).load(), _installed()
    if not found:
        return TimerStatus(timer.scheduler, timer.minutes, "its entry has been deleted") if timer else TimerStatus()
    fault = SCHEDULERS[found[0]](job_name()).fault()
    if timer and not os.path.exists(timer.program):
        fault = f"the program that it runs, {timer.program}, is gone"
    return TimerStatus(found[0], timer.minutes if timer else None, fault)


def timer_launch(name: SchedulerName) -> Launch | None:
    """Return how the installed timer starts us, or None if its files have been edited beyond recognition."""
    with suppress(ValueError, OSError, ExpatError):
        return SCHEDULERS[name](job_name()).installed_launch()
    return None


def closed_folders(name: SchedulerName, paths: list[str]) -> list[str]:
    """Return the folders that hold some of these paths, and that the timer may not be allowed to read."""
    return SCHEDULERS[name](job_name()).closed_folders(paths)


def _installed() -> list[SchedulerName]:
    return [name for name, kind in SCHEDULERS.items() if kind(job_name()).is_installed()]


def _best_available() -> SchedulerName:
    for name, kind in SCHEDULERS.items():
        if kind.is_available():
            return name
    raise UserError(
        Code.NO_SCHEDULER, "This user has neither systemd, cron nor launchd.", "Install cron, then try again."
    )


def _that_can_sign_in(job: Job, remote: str) -> Job:
    """Without the agent if that works, because its socket may be gone after the next login."""
    alone = {name: value for name, value in job.environment.items() if name != AGENT}
    if alone != job.environment and not try_signing_in(Launch(job.program, alone), remote):
        return replace(job, environment=alone)
    if failure := try_signing_in(Launch(job.program, job.environment), remote):
        message = f"No timer was installed, because its runs would fail. {failure.message}"
        raise UserError(Code.TIMER_CANNOT_SYNC, message, failure.remedy)
    return job
