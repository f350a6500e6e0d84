"""`init`."""

from pathlib import Path
from typing import Annotated

import typer

from session_sync import words
from session_sync.actions.setup.init import initialize
from session_sync.cli.command import command
from session_sync.cli.execution import Run
from session_sync.cli.output.render import Block, Result, Table
from session_sync.cli.syncing import then_sync
from session_sync.harness.companion.hosts import FOLDER_NAME


@command
def init(
    run: Run,
    remote: Annotated[str | None, typer.Argument(help="An SSH or HTTPS address, or a folder.")] = None,
    branch: Annotated[str | None, typer.Option(help="The branch to sync through [default: main].")] = None,
    host: Annotated[str | None, typer.Option(metavar="NAME", help="What other machines call this one.")] = None,
    create: Annotated[bool, typer.Option("--create", help="Make a bare repository in that folder.")] = False,
    public: Annotated[bool, typer.Option("--public", help="Use it although anybody can read it.")] = False,
) -> Result:
    """Checks the remote and saves the settings. With no REMOTE yet, it makes a local repository.

    Run again, it fills a branch that was emptied, and rebuilds a sync.json that cannot be read.
    """
    found = initialize(run.folders, run.progress, remote, branch, host, create=create, public=public)
    here = f"{words.count(found.sessions_here, 'session')} in {words.path(found.harness_home)}"
    content = f"has {words.count(found.sessions_there, 'session')}" if found.sessions_there else "is empty"
    access = "but you cannot push to it" if found.read_only else "and you can push to it"
    blocks: list[Block] = [
        f"Connected to {words.path(found.remote)}. The repository {content}, {access}.",
        *([found.read_only.message, found.read_only.remedy] if found.read_only else []),
        *(["Its list of sessions could not be read, and was rebuilt from those it stores."] if found.rebuilt else []),
        f'This machine is "{found.host}", with {here}.',
        *(line for each in found.warnings for line in (each.message, each.remedy)),
    ]
    if found.to_refill:
        lead = [*blocks, f"Filling it with the {words.count(found.to_refill, 'session')} that you had selected."]
        return then_sync(run, lead, connected=found)[0]
    steps = [("Receive its sessions:", "session-sync sync")] if found.sessions_there else []
    steps += [("Pick a session:", "session-sync list"), ("Sync every 5 minutes:", "session-sync schedule install")]
    if not (Path(found.harness_home) / FOLDER_NAME).exists():
        steps.append(("Receive turns while dsh web runs:", "session-sync companion install"))
    blocks += ["Nothing is uploaded until you add it. Whoever can read the repository can read what you add."]
    return Result({"connected": found}, [*blocks, Table(steps, indent="  ")])
