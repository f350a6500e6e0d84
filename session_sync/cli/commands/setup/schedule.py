"""The `schedule` commands install, check and remove the timer."""

from typing import Annotated, Literal

import typer

from session_sync.actions.setup.timer import protected_folder_warning
from session_sync.cli.command import command
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Block, Passage, Result, Styled
from session_sync.errors.exceptions import ExitCode
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import sentences, tr
from session_sync.local.health import Health, health_file
from session_sync.local.timer import SchedulerName
from session_sync.machine.machine import Machine
from session_sync.schedule import manage
from session_sync.schedule.job import parse_interval
from session_sync.system.native import shell
from session_sync.text import formatting

schedule = typer.Typer(help="The timer runs `session-sync sync --quiet` as you.")


@schedule.command()
@command
def install(
    context: CommandContext,
    every: Annotated[str, typer.Option(metavar="INTERVAL", help="The time between syncs, from 1m to 24h.")] = "5m",
    scheduler: Annotated[
        Literal["systemd", "cron", "launchd", "taskscheduler"] | None,
        typer.Option("--with", help="One of systemd, cron, launchd and taskscheduler [default: what the machine has]."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the files, and install nothing.")] = False,
) -> Result:
    """Install the timer, or replace it. The login is tried first, the way the timer will use it."""
    return install_timer(Machine(context.folders), parse_interval(every), scheduler, dry_run=dry_run)


def install_timer(machine: Machine, minutes: int, scheduler: SchedulerName | None, *, dry_run: bool) -> Result:
    """Install a timer that syncs every `minutes`, and return the result to print.

    If `scheduler` is None, the one that the machine has is used. A dry run only returns the timer's files.
    """
    machine.require_remote()
    timer = manage.install(machine.folders, machine.settings, minutes, scheduler, dry_run=dry_run)
    if dry_run:
        return Result(timer, [Passage(f"# {path}\n{text}") for path, text in timer.files.items()])
    blocks: list[Block] = [
        tr(
            "{scheduler} now syncs {interval}. The login works from there.",
            scheduler=timer.scheduler,
            interval=formatting.every(minutes),
        )
    ]
    # `timer.agent` is the socket of the ssh-agent that the timer logs in with. A socket under /tmp belongs to the
    # current login session, so the timer would start to fail after a logout.
    if timer.agent and timer.agent.startswith("/tmp/"):
        agent_warning = tr(
            "The timer depends on the ssh-agent at {socket}, which ends when you log out.", socket=timer.agent
        )
        blocks += [
            Styled(agent_warning, "yellow"),
            tr("Run this again after the next login, or give the remote an SSH key of its own."),
        ]
    # macOS keeps scheduled jobs out of some folders, such as Documents.
    if folder_warning := protected_folder_warning(machine, timer.scheduler):
        blocks += [Styled(folder_warning.message, "yellow"), folder_warning.remedy]
    if not machine.settings.on_problem:
        example = own_command("config", "set", "on_problem", shell.PROBLEM_COMMAND_EXAMPLE)
        blocks.append(tr("To hear of problems: {command}", command=example))
    return Result(timer, blocks)


@schedule.command()
@command
def status(context: CommandContext) -> Result:
    """Show whether the timer is there and able to run."""
    timer = manage.timer_status(context.folders)
    health = health_file(context.folders).load() or Health()
    install_command = own_command("schedule", "install")
    if not timer.scheduler:
        return Result(timer, [tr("There is no timer. Install one: {command}", command=install_command)])
    # `fault` is the reason why the installed timer cannot run.
    if timer.fault:
        lines = [
            tr("The {scheduler} timer does not run: {cause}.", scheduler=timer.scheduler, cause=timer.fault),
            tr("Run: {command}", command=install_command),
        ]
        return Result(timer, lines, exit_code=ExitCode.FAILED)
    runs = tr("{scheduler} syncs {interval}.", scheduler=timer.scheduler, interval=formatting.every(timer.minutes))
    if health.last_success:
        last_sync = tr("Last synced {ago}.", ago=formatting.ago(health.last_success))
    else:
        last_sync = tr("It has not synced yet.")
    return Result(timer, [sentences(runs, last_sync)])


@schedule.command()
@command
def remove(context: CommandContext) -> Result:
    """Remove the timer."""
    # The result lists the schedulers, such as cron, from which a timer was removed.
    removed = manage.remove(context.folders)
    line = tr("Removed the {scheduler} timer.", scheduler=removed[0]) if removed else tr("There was no timer.")
    return Result({"removed": removed}, [line])
