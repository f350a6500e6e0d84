"""`resolve` and `cleanup`."""

from typing import Annotated

import typer

from session_sync.cli import words
from session_sync.cli.command import command
from session_sync.cli.execution import Run
from session_sync.cli.pick import then_sync
from session_sync.cli.render import Block, Result, Table
from session_sync.engine.cleanup import clean_up
from session_sync.engine.lookup import find_session
from session_sync.engine.machine import Machine
from session_sync.engine.purge import cancel_purges
from session_sync.engine.resolve import resolve as keep_both
from session_sync.engine.run import exclusive_run, readable_errors
from session_sync.engine.salvage import Salvaged
from session_sync.local.selection import Selection

_WAIT_FOR_OTHER_RUN_SECONDS = 3


@command
def resolve(run: Run, session: str) -> Result:
    """The session follows the repository, and this machine's turns become a new session.

    On another machine it makes the new session out of the uploaded conflict copy, for when the
    machine that made the copy is gone. A damaged log is rebuilt from what can be read of it.
    """
    machine = Machine(run.folders, run.progress)
    with exclusive_run(run.folders, wait=_WAIT_FOR_OTHER_RUN_SECONDS), readable_errors():
        state = machine.load_state()
        kept = keep_both(machine, find_session(machine, state, session))
    if isinstance(kept, Salvaged):
        lost = [f"{words.count(kept.lost_turns, 'later turn')} could not be kept in it."] if kept.lost_turns else []
        repaired = f"Rebuilt the log, with {words.count(kept.turns, 'turn')}."
        saved = f"The damaged file is kept whole, as {words.path(kept.original)}."
        return then_sync(run, [repaired, *lost, saved], no_sync=False, salvaged=kept)[0]
    labels = machine.labels(state)
    rows = [
        (
            labels.of(each.id),
            f"{each.host or 'the repository'}'s {words.count(each.turns, 'turn')}",
            each.title,
        )
        for each in kept
    ]
    is_selected = Selection.load(run.folders.selection_file).has(kept[-1].id)
    others = ". Other machines get them at their next sync." if is_selected else ", on this machine."
    lead: list[Block] = [f"Kept both{others}", Table(rows, indent="  ")]
    return then_sync(run, lead, no_sync=False, kept=kept)[0]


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
    with exclusive_run(run.folders), readable_errors(), machine.open_branch() as branch:
        dropped = clean_up(machine, branch, machine.load_state(), keep)
    commits = words.count(keep, "commit")
    if not dropped:
        return Result({"cut": False, "keep": keep}, [f"Nothing to cut: the history has no more than {commits}."])
    lines = [f"Cut the history to the newest {commits}. Every session is intact."]
    if branch.address.scheme != "path":
        lines.append("The server frees the space when it next collects its garbage.")
    return Result({"cut": True, "keep": keep}, lines)
