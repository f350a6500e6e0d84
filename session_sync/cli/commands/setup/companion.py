"""The `companion` commands install, check and remove the companion, which is our part inside the harness."""

import typer
from msgspec.structs import asdict

from session_sync.actions.setup import companion as action
from session_sync.cli.command import command
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Block, Result, Styled
from session_sync.harness.companion.setup import companion_status, remove_companion
from session_sync.harness.home.patches import PATCH_NAME
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import sentences, tr, tr_plural
from session_sync.machine.machine import Machine
from session_sync.text import formatting

companion = typer.Typer(
    help="The companion runs inside the harness. It sends each turn when the turn ends, and fetches newer turns before "
    "your prompt runs."
)


@companion.command()
@command
def install(context: CommandContext) -> Result:
    """Copy the companion into the harness home, and add one entry to the patch file there."""
    return install_companion(Machine(context.folders))


def install_companion(machine: Machine) -> Result:
    """Install the companion in the machine's harness home, and return the result to print."""
    outcome = action.install(machine)
    home = machine.home.path
    installed = tr("Installed the companion, with one entry in {file}.", file=formatting.path(home / PATCH_NAME))
    if outcome.needs_restart:
        note = tr("Restart dsh web to load the new one.")
    else:
        note = tr("A running dsh web loads it within seconds.")
    blocks: list[Block] = [sentences(installed, note)]
    for warning in outcome.warnings:
        blocks += [Styled(warning.message, "yellow"), warning.remedy]
    json_data = asdict(companion_status(home)) | {"warnings": outcome.warnings}
    return Result(json_data, blocks, is_news=bool(outcome.warnings))


@companion.command()
@command
def status(context: CommandContext) -> Result:
    """Show whether the companion is installed and loaded."""
    state = companion_status(Machine(context.folders).home.path)
    install_command = own_command("companion", "install")
    if not state.installed:
        line = tr("Not installed. Run: {command}", command=install_command)
    elif not state.enabled:
        line = tr("Installed, but switched off. To switch it on, run: {command}", command=install_command)
    elif not state.current:
        # `current` says that the installed files are the files of this release of session-sync.
        line = tr("The companion's module is missing, or from another release. Run: {command}", command=install_command)
    else:
        # `hosts` is the number of running web hosts that have loaded the companion.
        line = tr_plural(
            "Installed, and loaded by {count} running harness.",
            "Installed, and loaded by {count} running harnesses.",
            state.hosts,
        )
    return Result(state, [line])


@companion.command()
@command
def remove(context: CommandContext) -> Result:
    """Remove the companion from the harness home."""
    removed = remove_companion(Machine(context.folders).home.path)
    # Also delete the file that told the companion which sessions are selected.
    context.folders.companion_view_file.unlink(missing_ok=True)
    line = tr("Removed the companion.") if removed else tr("The companion was not installed.")
    return Result({"removed": removed}, [line])
