"""This module installs, inspects and removes this machine's one timer."""

import os
from contextlib import suppress
from xml.parsers.expat import ExpatError

from msgspec import Struct
from msgspec.structs import replace

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.git.configuration import GitSettings
from session_sync.i18n.messages import Text, sentences, tr
from session_sync.local.folders import Folders
from session_sync.local.launch import AGENT, Launch
from session_sync.local.settings import Settings
from session_sync.local.timer import SchedulerName, Timer, timer_file
from session_sync.schedule.cron import Cron
from session_sync.schedule.job import Job, job_name, make_job
from session_sync.schedule.launchd import Launchd
from session_sync.schedule.scheduler import Scheduler
from session_sync.schedule.systemd import Systemd
from session_sync.schedule.task_scheduler import TaskScheduler
from session_sync.schedule.trial import find_sign_in_failure
from session_sync.system import clock

SCHEDULERS: dict[SchedulerName, type[Scheduler]] = {
    "taskscheduler": TaskScheduler,
    "launchd": Launchd,
    "systemd": Systemd,
    "cron": Cron,
}


class InstalledTimer(Struct, frozen=True):
    """This result describes a timer that was installed, or that a dry run would install."""

    scheduler: SchedulerName
    minutes: int
    files: dict[str, str]
    """Maps the path of each of the timer's files to its text."""
    agent: str | None = None
    """The ssh-agent socket that the job depends on, or None if it needs none."""


class TimerStatus(Struct, frozen=True):
    """The status of this machine's timer. All fields are None if no timer was installed."""

    scheduler: SchedulerName | None = None
    minutes: int | None = None
    fault: Text | None = None
    """The reason why the timer will not run, or None if it will."""


def install(
    folders: Folders, settings: Settings, minutes: int, name: SchedulerName | None, *, dry_run: bool
) -> InstalledTimer:
    """Install the timer with the scheduler `name`, or the best available scheduler, and remove it from all others.

    The timer is installed only after a trial shows that the job can sign in to the remote without this shell. A dry run
    only returns the files that would be written.
    """
    name = name or _best_available()
    scheduler = SCHEDULERS[name](job_name())
    # The job has to find the programs that the user has configured, in our settings and in git's.
    job = make_job(minutes, [*settings.commands, *GitSettings().commands(settings.remote)])
    files = scheduler.files(job)
    if dry_run:
        return InstalledTimer(name, minutes, files)
    if not scheduler.is_available():
        message = tr("{scheduler} is not available to this user.", scheduler=name)
        raise UserError(Code.NO_SCHEDULER, message, tr("Leave --with out, to use a scheduler that is available."))
    job = _job_that_can_sign_in(job, settings.remote)
    scheduler.install(job)
    for other in _schedulers_with_timer():
        if other != name:
            SCHEDULERS[other](job.name).remove()
    timer_file(folders).save(Timer(name, minutes, job.program[0], clock.now()))
    if reason := scheduler.why_not_running():
        message = tr("The timer is installed, but {cause}.", cause=reason)
        raise UserError(Code.TIMER_NOT_RUNNING, message, tr("Start {scheduler}; then it will run.", scheduler=name))
    # `AGENT` names the variable with the ssh-agent's socket. The job has it only if it needs the agent to sign in.
    return InstalledTimer(name, minutes, scheduler.files(job), job.environment.get(AGENT))


def remove(folders: Folders) -> list[SchedulerName]:
    """Remove the timer and its files, and return the names of the schedulers that had it."""
    installed = _schedulers_with_timer()
    for name in installed:
        SCHEDULERS[name](job_name()).remove()
    folders.timer_file.unlink(missing_ok=True)
    folders.timer_variables_file.unlink(missing_ok=True)
    return installed


def timer_status(folders: Folders) -> TimerStatus:
    """Return the timer's status, by comparing what we saved at installation with what the schedulers have now."""
    saved_timer = timer_file(folders).load()
    installed = _schedulers_with_timer()
    if not installed:
        # We installed a timer, but somebody has since deleted it from the scheduler. `fault` says why it will not run.
        if saved_timer:
            return TimerStatus(saved_timer.scheduler, saved_timer.minutes, fault=tr("its entry has been deleted"))
        return TimerStatus()
    # `install` removes the timer from all other schedulers, so there is normally just one.
    name = installed[0]
    reason = SCHEDULERS[name](job_name()).why_not_running()
    if saved_timer and not os.path.exists(saved_timer.program):
        reason = tr("the program that it runs, {program}, is gone", program=saved_timer.program)
    minutes = saved_timer.minutes if saved_timer else None
    return TimerStatus(name, minutes, fault=reason)


def timer_launch(name: SchedulerName) -> Launch | None:
    """Return the program and variables with which the installed timer starts session-sync.

    The result is None if the timer's files cannot be read, or were edited so that they no longer run a sync.
    """
    with suppress(ValueError, OSError, ExpatError):
        return SCHEDULERS[name](job_name()).installed_launch()
    return None


def inaccessible_folders(name: SchedulerName, paths: list[str]) -> list[str]:
    """Return the folders that hold some of these paths, and that the timer may not be allowed to read."""
    return SCHEDULERS[name](job_name()).inaccessible_folders(paths)


def _schedulers_with_timer() -> list[SchedulerName]:
    return [name for name, scheduler_class in SCHEDULERS.items() if scheduler_class(job_name()).is_installed()]


def _best_available() -> SchedulerName:
    """Return the first scheduler in `SCHEDULERS` that this user can use, or raise `UserError`."""
    for name, scheduler_class in SCHEDULERS.items():
        if scheduler_class.is_available():
            return name
    raise UserError(
        Code.NO_SCHEDULER, tr("This user has neither systemd, cron nor launchd."), tr("Install cron, then try again.")
    )


def _job_that_can_sign_in(job: Job, remote: str) -> Job:
    """Return the job after checking that it can sign in to the remote, or raise `UserError`.

    The ssh-agent's socket may be gone after the user's next login, which would break the job. So if the job can sign in
    without the agent, it is returned without the agent's variable.
    """
    without_agent = {name: value for name, value in job.environment.items() if name != AGENT}
    if without_agent != job.environment:
        failure = find_sign_in_failure(Launch(job.program, without_agent), remote)
        if not failure:
            return replace(job, environment=without_agent)
    if failure := find_sign_in_failure(Launch(job.program, job.environment), remote):
        message = sentences(tr("No timer was installed, because its runs would fail."), failure.message)
        raise UserError(Code.TIMER_CANNOT_SYNC, message, failure.remedy)
    return job
