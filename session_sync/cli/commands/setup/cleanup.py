"""`cleanup`."""

from typing import Annotated

import typer

from session_sync import words
from session_sync.cli.command import command
from session_sync.cli.execution import Run
from session_sync.cli.output.render import Result
from session_sync.engine.cuts import cancel_purges, clean_up
from session_sync.machine.machine import Machine


@command
def cleanup(
    run: Run,
    keep: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Commits to keep [default: cleanup.keep_commits].")
    ] = None,
    cancel_purge: Annotated[
        bool, typer.Option("--cancel-purge", help="Cut nothing, and give up any purge that is unfinished.")
    ] = False,
) -> Result:
    """Drops old commits, and with them old versions and removed sessions. Current files all stay."""
    machine = Machine(run.folders, run.progress)
    if cancel_purge:
        cancelled = cancel_purges(machine)
        line = (
            "Gave up the purge. The session stays removed, and stays in the history."
            if cancelled
            else "No purge is waiting."
        )
        return Result({"cut": False, "cancelled": cancelled}, [line])
    keep = keep or machine.settings.cleanup.keep_commits
    with machine.repository(wait=0) as repository:
        dropped = clean_up(machine, repository, machine.load_state(), keep)
    commits = words.count(keep, "commit")
    if not dropped:
        return Result({"cut": False, "keep": keep}, [f"Nothing to cut: the history has no more than {commits}."])
    lines = [f"Cut the history to the newest {commits}. Every session is intact."]
    if repository.branch.is_on_a_server:
        lines.append("The server frees the space when it next collects its garbage.")
    return Result({"cut": True, "keep": keep}, lines)
