"""`companion`."""

import typer

from session_sync import words
from session_sync.cli.command import command
from session_sync.cli.execution import Run
from session_sync.cli.output.render import Result
from session_sync.engine.board import keep_companion_informed
from session_sync.harness.companion.setup import companion_status, install_companion, remove_companion
from session_sync.harness.home.patches import PATCH_NAME
from session_sync.harness.logs.windows_home import refuse_windows_home
from session_sync.machine.machine import Machine

companion = typer.Typer(
    help="A small harness plugin. It sends a turn when it ends, and looks for newer ones before a prompt."
)


@companion.command()
@command
def install(run: Run) -> Result:
    """Copy it into the harness home, and add one entry to the patch file there."""
    return install_for(Machine(run.folders))


def install_for(machine: Machine) -> Result:
    refuse_windows_home(machine.home)
    home = machine.home.path
    before = companion_status(home)
    install_companion(home, machine.folders)
    keep_companion_informed(machine)
    is_upgrade = before.hosts and not before.current
    when = "Restart dsh web to load the new one." if is_upgrade else "A running dsh web loads it within seconds."
    return Result(
        companion_status(home), [f"Installed the companion, with one entry in {words.path(home / PATCH_NAME)}. {when}"]
    )


@companion.command()
@command
def status(run: Run) -> Result:
    """Show whether it is installed and loaded."""
    found = companion_status(Machine(run.folders).home.path)
    if not (found.installed and found.current):
        fault = "Its module is missing, or from another release" if found.installed else "Not installed"
        return Result(found, [f"{fault}. Run: session-sync companion install"])
    return Result(found, [f"Installed, and loaded by {words.count(found.hosts, 'running host')}."])


@companion.command()
@command
def remove(run: Run) -> Result:
    """Take it out of the harness home."""
    removed = remove_companion(Machine(run.folders).home.path)
    run.folders.board_file.unlink(missing_ok=True)
    return Result({"removed": removed}, ["Removed." if removed else "It was not installed."])
