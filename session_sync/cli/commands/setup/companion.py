"""The `companion` commands install, check and remove our plugin inside the harness."""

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
def install(context: CommandContext) -> Result:
    """Copy it into the harness home, and add one entry to the patch file there."""
    return install_companion(Machine(context.folders))


def install_companion(machine: Machine) -> Result:
    """Install the companion in the machine's harness home, and return the result to print."""
    outcome = action.install(machine)
    home = machine.home.path
    note = (
        "Restart dsh web to load the new one."
        if outcome.needs_restart
        else "A running dsh web loads it within seconds."
    )
    blocks: list[Block] = [f"Installed the companion, with one entry in {formatting.path(home / PATCH_NAME)}. {note}"]
    for warning in outcome.warnings:
        blocks += [Styled(warning.message, "yellow"), warning.remedy]
    json_data = asdict(companion_status(home)) | {"warnings": outcome.warnings}
    return Result(json_data, blocks, is_news=bool(outcome.warnings))


@companion.command()
@command
def status(context: CommandContext) -> Result:
    """Show whether it is installed and loaded."""
    state = companion_status(Machine(context.folders).home.path)
    if state.installed and not state.enabled:
        return Result(state, ["Installed, but switched off. To switch it on, run: session-sync companion install"])
    # `current` says that the installed files are the files of this release of session-sync.
    if not (state.installed and state.current):
        reason = "Its module is missing, or from another release" if state.installed else "Not installed"
        return Result(state, [f"{reason}. Run: session-sync companion install"])
    # `hosts` is the number of running web hosts that have loaded the companion.
    return Result(state, [f"Installed, and loaded by {formatting.count(state.hosts, 'running host')}."])


@companion.command()
@command
def remove(context: CommandContext) -> Result:
    """Take it out of the harness home."""
    removed = remove_companion(Machine(context.folders).home.path)
    # Also delete the file that told the companion which sessions are selected.
    context.folders.companion_view_file.unlink(missing_ok=True)
    return Result({"removed": removed}, ["Removed." if removed else "It was not installed."])
