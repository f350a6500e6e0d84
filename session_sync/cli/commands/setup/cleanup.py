"""`cleanup`."""

from pathlib import Path
from typing import Annotated

import typer

from session_sync.actions.setup.cleanup import DISPLACED_DAYS, ArchivedSession, clean
from session_sync.cli.command import Yes, command, confirm_at_a_terminal
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Result
from session_sync.engine.truncation import cancel_purges
from session_sync.machine.machine import Machine
from session_sync.text import formatting
from session_sync.text.printable import line_by_line


@command
def cleanup(
    run: CommandContext,
    keep: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Commits to keep [default: cleanup.keep_commits].")
    ] = None,
    cancel_purge: Annotated[
        bool, typer.Option("--cancel-purge", help="Cut nothing, and give up any purge that is unfinished.")
    ] = False,
    yes: Yes = False,
) -> Result:
    """Frees archived sessions, and drops old commits with their old versions and removed sessions.

    Without a terminal and without --yes, it frees only the archived sessions that this machine has whole.
    """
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
    commits = formatting.count(keep, "commit")

    def agree(archived: list[ArchivedSession], displaced: list[Path]) -> bool:
        lines = [f"This rewrites the repository's history, of which the newest {commits} will be left."]
        lines += [f"It takes the archived session {_named(each)} out of the repository." for each in archived]
        lines += [f"It deletes {_old_files(displaced)}."] if displaced else []
        run.clear_the_screen()
        return confirm_at_a_terminal(line_by_line(lines), yes=yes) or yes

    done = clean(machine, keep, agree)
    lines = [f"Freed the archived session {_named(each)}." for each in done.freed]
    lines += [f"Kept the archived session {_named(each)}. To free it, add --yes." for each in done.spared]
    lines += [f"Deleted {_old_files(done.displaced)}."] if done.displaced else []
    if not done.has_truncated:
        lines.append(f"Nothing to cut: the history has no more than {commits}.")
    else:
        lines.append(f"Cut the history to the newest {commits}. Every selected session is intact.")
        lines += ["The server frees the space when it next collects its garbage."] if done.is_on_a_server else []
    return Result({"cut": done.has_truncated, "keep": keep, "freed": [each.id for each in done.freed]}, lines)


def _named(session: ArchivedSession) -> str:
    return formatting.named(session.label, session.title) + (
        "" if session.is_whole_here else " (not whole on this machine)"
    )


def _old_files(displaced: list[Path]) -> str:
    folder = formatting.path(displaced[0].parents[1])
    return f"{formatting.count(len(displaced), 'file')} older than {DISPLACED_DAYS} days in {folder}"
