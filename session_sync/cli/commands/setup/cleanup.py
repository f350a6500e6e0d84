"""The `cleanup` command frees archived sessions and truncates the git history."""

from pathlib import Path
from typing import Annotated

import typer

from session_sync.actions.setup.cleanup import DISPLACED_DAYS, ArchivedSession, clean
from session_sync.cli.command import Yes, command, confirm_if_terminal
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Result
from session_sync.engine.truncation import cancel_purges
from session_sync.machine.machine import Machine
from session_sync.text import formatting
from session_sync.text.printable import line_by_line


@command
def cleanup(
    context: CommandContext,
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
    machine = Machine(context.folders, context.progress)
    if cancel_purge:
        cancelled = cancel_purges(machine)
        if cancelled:
            line = "Gave up the purge. The session stays removed, and stays in the history."
        else:
            line = "No purge is waiting."
        return Result({"cut": False, "cancelled": cancelled}, [line])
    keep = keep or machine.settings.cleanup.keep_commits
    commits = formatting.count(keep, "commit")

    def ask_for_consent(archived: list[ArchivedSession], displaced: list[Path]) -> bool:
        """Ask the user to confirm what will be deleted, and return whether there is explicit consent.

        Consent is a yes at the terminal, or `--yes`. A no ends the command. A script without `--yes` gets False, and
        the cleanup then deletes nothing that exists nowhere else.
        """
        lines = [f"This rewrites the repository's history, of which the newest {commits} will be left."]
        for session in archived:
            lines.append(f"It takes the archived session {_describe_archived(session)} out of the repository.")
        if displaced:
            lines.append(f"It deletes {_describe_displaced(displaced)}.")
        context.hide_progress()
        return confirm_if_terminal(line_by_line(lines), yes=yes) or yes

    outcome = clean(machine, keep, ask_for_consent)
    lines = [f"Freed the archived session {_describe_archived(session)}." for session in outcome.freed]
    # `spared` has the archived sessions that were left in the repository, usually for lack of consent.
    for session in outcome.spared:
        lines.append(f"Kept the archived session {_describe_archived(session)}. To free it, add --yes.")
    if outcome.displaced:
        lines.append(f"Deleted {_describe_displaced(outcome.displaced)}.")
    if not outcome.has_truncated:
        lines.append(f"Nothing to cut: the history has no more than {commits}.")
    else:
        lines.append(f"Cut the history to the newest {commits}. Every selected session is intact.")
        if outcome.is_on_a_server:
            lines.append("The server frees the space when it next collects its garbage.")
    freed_ids = [session.id for session in outcome.freed]
    return Result({"cut": outcome.has_truncated, "keep": keep, "freed": freed_ids}, lines)


def _describe_archived(session: ArchivedSession) -> str:
    """Return an archived session's short id and title, with a note if part of it exists only in the repository."""
    name = formatting.named(session.label, session.title)
    return name if session.is_whole_here else f"{name} (not whole on this machine)"


def _describe_displaced(displaced: list[Path]) -> str:
    """Return a phrase with the number, age and folder of old displaced files. The list must not be empty."""
    # Each file lies in a subfolder of `displaced/`, so `parents[1]` is the `displaced/` folder itself.
    folder = formatting.path(displaced[0].parents[1])
    return f"{formatting.count(len(displaced), 'file')} older than {DISPLACED_DAYS} days in {folder}"
