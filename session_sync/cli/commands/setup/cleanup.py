"""The `cleanup` command deletes archived sessions from the repository and truncates the git history."""

from pathlib import Path
from typing import Annotated

import typer

from session_sync.actions.setup.cleanup import DISPLACED_DAYS, ArchivedSession, CleanupResult, clean
from session_sync.cli.command import Yes, command, confirm_if_terminal
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Result
from session_sync.engine.truncation import cancel_purges
from session_sync.i18n.messages import Text, tr, tr_plural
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
        bool, typer.Option("--cancel-purge", help="Cancel any unfinished purge, and delete nothing.")
    ] = False,
    yes: Yes = False,
) -> Result:
    """Deletes archived sessions from the repository, and drops old commits, which hold old versions and removed
    sessions.

    Without a terminal and without --yes, an archived session is deleted only if this machine has a complete copy.
    """
    machine = Machine(context.folders, context.progress)
    if cancel_purge:
        cancelled = cancel_purges(machine)
        if cancelled:
            line = tr("Gave up the purge. The session stays removed, and stays in the history.")
        else:
            line = tr("No purge is waiting.")
        return Result({"cut": False, "cancelled": cancelled}, [line])
    keep = keep or machine.settings.cleanup.keep_commits

    def ask_for_consent(archived: list[ArchivedSession], displaced: list[Path]) -> bool:
        """Ask the user to confirm what will be deleted, and return whether there is explicit consent.

        Consent is a yes at the terminal, or `--yes`. A no ends the command. A script without `--yes` gets False, and
        the cleanup then deletes nothing that exists nowhere else.
        """
        context.hide_progress()
        return confirm_if_terminal(_cleanup_question(keep, archived, displaced), yes=yes) or yes

    outcome = clean(machine, keep, ask_for_consent)
    freed_ids = [session.id for session in outcome.freed]
    lines = [*_deletion_lines(outcome), *_history_lines(outcome, keep)]
    return Result({"cut": outcome.has_truncated, "keep": keep, "freed": freed_ids}, lines)


def _cleanup_question(keep: int, archived: list[ArchivedSession], displaced: list[Path]) -> Text:
    """Say what the cleanup is about to delete, one thing to a line."""
    lines = [
        tr_plural(
            "This rewrites the repository's history, of which the newest {count} commit will be left.",
            "This rewrites the repository's history, of which the newest {count} commits will be left.",
            keep,
        )
    ]
    for session in archived:
        lines.append(
            tr("It takes the archived session {session} out of the repository.", session=_describe_archived(session))
        )
    if displaced:
        lines.append(tr("It deletes {files}.", files=_describe_displaced(displaced)))
    return line_by_line(lines)


def _deletion_lines(outcome: CleanupResult) -> list[Text]:
    """Report which archived sessions and displaced files were deleted, and which sessions were kept."""
    lines: list[Text] = [
        tr("Freed the archived session {session}.", session=_describe_archived(session)) for session in outcome.freed
    ]
    # `spared` has the archived sessions that were left in the repository, usually for lack of consent.
    for session in outcome.spared:
        lines.append(
            tr("Kept the archived session {session}. To free it, add --yes.", session=_describe_archived(session))
        )
    if outcome.displaced:
        lines.append(tr("Deleted {files}.", files=_describe_displaced(outcome.displaced)))
    return lines


def _history_lines(outcome: CleanupResult, keep: int) -> list[Text]:
    """Report whether the history was truncated to `keep` commits."""
    if not outcome.has_truncated:
        return [
            tr_plural(
                "Nothing to cut: the history has no more than {count} commit.",
                "Nothing to cut: the history has no more than {count} commits.",
                keep,
            )
        ]
    lines: list[Text] = [
        tr_plural(
            "Cut the history to the newest {count} commit. Every selected session is intact.",
            "Cut the history to the newest {count} commits. Every selected session is intact.",
            keep,
        )
    ]
    if outcome.is_on_a_server:
        lines.append(tr("The server frees the space when it next collects its garbage."))
    return lines


def _describe_archived(session: ArchivedSession) -> Text:
    """Return an archived session's short id and title, with a note if part of it exists only in the repository."""
    name = formatting.named(session.label, session.title)
    return name if session.is_whole_here else tr("{session} (this machine has no complete copy)", session=name)


def _describe_displaced(displaced: list[Path]) -> Text:
    """Return a phrase with the number, age and folder of old displaced files. The list must not be empty."""
    # Each file lies in a subfolder of `displaced/`, so `parents[1]` is the `displaced/` folder itself.
    return tr_plural(
        "{count} file older than {days} days in {folder}",
        "{count} files older than {days} days in {folder}",
        len(displaced),
        days=DISPLACED_DAYS,
        folder=formatting.path(displaced[0].parents[1]),
    )
