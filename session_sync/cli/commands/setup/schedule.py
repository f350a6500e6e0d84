"""The `schedule` commands install, check and remove the timer."""

from typing import Annotated, Literal

import typer

from session_sync.actions.setup.timer import protected_folder_warning
from session_sync.cli.command import command
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Block, Passage, Result, Styled
from session_sync.errors.exceptions import ExitCode
from session_sync.i18n.commands import own_command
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
    every: Annotated[str, typer.Option(metavar="INTERVAL", help="From 1m to 24h.")] = "5m",
    scheduler: Annotated[
        Literal["systemd", "cron", "launchd", "taskscheduler"] | None,
        typer.Option("--with", help="[default: what the machine has]"),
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
    blocks: list[Block] = [f"{timer.scheduler} now syncs {formatting.every(minutes)}. The login works from there."]
    # `timer.agent` is the socket of the ssh-agent that the timer logs in with. A socket under /tmp belongs to the
    # current login session, so the timer would start to fail after a logout.
    if timer.agent and timer.agent.startswith("/tmp/"):
        agent_warning = f"It depends on the ssh-agent at {timer.agent}, which ends when you log out."
        blocks += [
            Styled(agent_warning, "yellow"),
            "Run this again after the next login, or give the remote a key of its own.",
        ]
    # macOS keeps scheduled jobs out of some folders, such as Documents.
    if folder_warning := protected_folder_warning(machine, timer.scheduler):
        blocks += [Styled(folder_warning.message, "yellow"), folder_warning.remedy]
    if not machine.settings.on_problem:
        example = shell.PROBLEM_COMMAND_EXAMPLE
        blocks.append(f"To hear of problems: {own_command('config', 'set', 'on_problem', example)}")
    return Result(timer, blocks)


@schedule.command()
@command
def status(context: CommandContext) -> Result:
    """Show whether the timer is there and able to run."""
    timer = manage.timer_status(context.folders)
    health = health_file(context.folders).load() or Health()
    if not timer.scheduler:
        return Result(timer, ["There is no timer. Install one: session-sync schedule install"])
    # `fault` is the reason why the installed timer cannot run.
    if timer.fault:
        lines = [f"The {timer.scheduler} timer does not run: {timer.fault}.", "Run: session-sync schedule install"]
        return Result(timer, lines, exit_code=ExitCode.FAILED)
    last = f"Last synced {formatting.ago(health.last_success)}." if health.last_success else "It has not synced yet."
    return Result(timer, [f"{timer.scheduler} syncs {formatting.every(timer.minutes)}. {last}"])


@schedule.command()
@command
def remove(context: CommandContext) -> Result:
    """Remove the timer."""
    # The result lists the schedulers, such as cron, from which a timer was removed.
    removed = manage.remove(context.folders)
    return Result({"removed": removed}, [f"Removed the {removed[0]} timer." if removed else "There was no timer."])
