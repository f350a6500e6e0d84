"""`companion`."""

import typer
from msgspec.structs import asdict

from session_sync.actions.setup import companion as action
from session_sync.cli.command import command
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Block, Result, Styled
from session_sync.harness.companion.setup import companion_status, remove_companion
from session_sync.harness.home.patches import PATCH_NAME
from session_sync.machine.machine import Machine
from session_sync.text import formatting

companion = typer.Typer(
    help="A small harness plugin. It sends a turn when it ends, and looks for newer ones before a prompt."
)


@companion.command()
@command
def install(run: CommandContext) -> Result:
    """Copy it into the harness home, and add one entry to the patch file there."""
    return install_for(Machine(run.folders))


def install_for(machine: Machine) -> Result:
    done, home = action.install(machine), machine.home.path
    when = (
        "Restart dsh web to load the new one." if done.needs_restart else "A running dsh web loads it within seconds."
    )
    blocks: list[Block] = [f"Installed the companion, with one entry in {formatting.path(home / PATCH_NAME)}. {when}"]
    for warning in done.warnings:
        blocks += [Styled(warning.message, "yellow"), warning.remedy]
    return Result(asdict(companion_status(home)) | {"warnings": done.warnings}, blocks, is_news=bool(done.warnings))


@companion.command()
@command
def status(run: CommandContext) -> Result:
    """Show whether it is installed and loaded."""
    found = companion_status(Machine(run.folders).home.path)
    if found.installed and not found.enabled:
        return Result(found, ["Installed, but switched off. To switch it on, run: session-sync companion install"])
    if not (found.installed and found.current):
        fault = "Its module is missing, or from another release" if found.installed else "Not installed"
        return Result(found, [f"{fault}. Run: session-sync companion install"])
    return Result(found, [f"Installed, and loaded by {formatting.count(found.hosts, 'running host')}."])


@companion.command()
@command
def remove(run: CommandContext) -> Result:
    """Take it out of the harness home."""
    removed = remove_companion(Machine(run.folders).home.path)
    run.folders.companion_view_file.unlink(missing_ok=True)
    return Result({"removed": removed}, ["Removed." if removed else "It was not installed."])
