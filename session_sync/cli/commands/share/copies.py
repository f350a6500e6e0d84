"""Defines `share export`, `share read` and `share import`. The last two take a share file or a live share."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import replace

from session_sync.actions.share.copies import open_to_copy, prepare_export, read_live
from session_sync.cli.command import Yes, command, confirm, resolve_output_file
from session_sync.cli.commands.share.viewer import ForkOption
from session_sync.cli.completion import OneSession
from session_sync.cli.execution import CommandContext, with_error
from session_sync.cli.output.disclosure import disclosure_of_file, indented
from session_sync.cli.output.render import Block, Passage, Result
from session_sync.cli.questions import ask
from session_sync.cli.transcripts import Full, Html, Last, Markdown, transcript_result
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UsageError, UserError
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import Text, sentences, tr
from session_sync.machine.machine import Machine
from session_sync.share.viewer.importing import import_copy
from session_sync.share.viewer.lookup import find_link
from session_sync.share.viewer.reading import transcript_of
from session_sync.share.viewer.shared_session import SharedSession, from_share_file
from session_sync.share.viewer.watching import Follower, watch
from session_sync.share.wire.link import Link
from session_sync.share.wire.share_file import FileKey, is_share_file, open_share_file
from session_sync.system.files import real_path
from session_sync.system.native import shell
from session_sync.text import formatting
from session_sync.text.printable import line_by_line
from session_sync.transcript.text import terminal_pieces

ShareOrFile = Annotated[str, typer.Argument(metavar="SHARE|FILE")]
KeyOption = Annotated[str | None, typer.Option("--key", metavar="KEY", help="The key of a file from `share export`.")]


@command
def export(
    context: CommandContext,
    session: OneSession,
    file: Path,
    reveal: Annotated[bool, typer.Option("--reveal", help="Include what looks like a secret.")] = False,
    yes: Yes = False,
) -> Result:
    """Write one session into an encrypted file, and print its key."""
    target = resolve_output_file(file)
    prepared = prepare_export(Machine(context.folders, context.progress), session, target, reveal=reveal)
    disclosure = disclosure_of_file(prepared)
    if target.exists():
        disclosure.append(
            tr("This replaces the share file {file}. The old file's key will not open the new file.", file=file)
        )
    confirm(line_by_line(disclosure), yes=yes)
    key = prepared.write(target).text

    # A file name that starts with a dash would be parsed as an option.
    name = os.path.join(".", target.name) if target.name[0] == "-" else target.name
    size = formatting.size(target.stat().st_size)
    lines: list[Block] = []
    if yes:
        lines += disclosure  # No question has shown the disclosure, so the output does.
    lines += [
        tr(
            "Wrote {file} ({size}). Send the file. Send this command separately, because it contains the key:",
            file=file,
            size=size,
        ),
        indented(own_command("share", "read", name, "--key", key)),
    ]
    data = {
        "file": str(target),
        "key": key,
        "turns": prepared.turns,
        "subagents": prepared.subagents,
        "withheld": prepared.counts.withheld,
    }
    return Result(data, lines)


@command
def read(
    context: CommandContext,
    share: ShareOrFile,
    key: KeyOption = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="Keep running, and print each new turn as it comes.")
    ] = False,
    fork: ForkOption = None,
    last: Last = None,
    markdown: Markdown = False,
    html: Html = None,
    full: Full = False,
) -> Result:
    """Show a shared session, with your forks of it. What you have read stays when a share ends."""
    # A key belongs to a share file, which never gains turns. The other formats need the whole transcript at once.
    if follow and (key or markdown or html or context.wants_json):
        message = tr("--follow prints a live share as text.")
        raise UsageError(Code.TWO_FORMATS, message, tr("Leave out the other options."))

    def to_result(shared: SharedSession) -> Result:
        """Return the shared session's transcript, in the format that the command's options ask for."""
        return transcript_result(context, transcript_of(shared, fork, last), markdown=markdown, html=html, full=full)

    if _names_a_file(share, key):
        # Writing the page over a share file would destroy the shared session.
        if html and is_share_file(resolve_output_file(html)):
            message = tr("{file} is a share file.", file=html)
            raise UsageError(Code.BAD_FILE, message, tr("Name another file for the page."))
        with _open_shared_file(share, key) as shared:
            return to_result(shared)
    link = find_link(context.folders, share)
    if follow:
        return _follow(context, link, Follower(fork, last), full=full)
    # If the share cannot be read from the relay, the result comes from the copy that an earlier read saved.
    result, error, is_saved_copy = read_live(context.folders, link, to_result)
    if is_saved_copy:
        result = replace(result, errors=[tr("This is the share as you last read it.")])
    return with_error(result, error) if error else result


@command
def import_(
    context: CommandContext,
    share: ShareOrFile,
    workspace: Annotated[
        Path, typer.Option(metavar="PATH", exists=True, file_okay=False, help="The folder that the copy will work in.")
    ],
    key: KeyOption = None,
    fork: ForkOption = None,
) -> Result:
    """Make a copy that you can continue in your own harness."""
    machine = Machine(context.folders)
    folder = real_path(workspace)
    source = _open_shared_file(share, key) if _names_a_file(share, key) else open_to_copy(context.folders, share)
    with source as shared:
        summary = import_copy(machine, shared, fork, folder).summary
    name = formatting.named(summary.header.id, summary.tail.facts.title)
    lines = [
        tr(
            "Imported {session}: {turns}, into {folder}.",
            session=name,
            turns=formatting.turn_count(summary.end.turns),
            folder=formatting.path(folder),
        ),
        tr(
            "The copy is another person's content, and your model will read it. Its permissions are at most "
            "workspace-write."
        ),
    ]
    # This warning means that the copy could not be entered in the workspace list, because a web host is running.
    if Code.HOST_RUNNING in machine.warnings:
        lines += [
            tr("The harness is running, so it shows the copy under Ungrouped, and without a title until you open it."),
            tr(
                "To have later copies appear in their workspace: {command}", command=own_command("companion", "install")
            ),
        ]
    return Result({"id": summary.header.id, "turns": summary.end.turns, "folder": folder}, lines)


def _follow(context: CommandContext, link: Link, follower: Follower, *, full: bool) -> Result:
    """Print a live share's new turns as they arrive, until interrupted. An error that repeats is printed once.

    `follower` remembers which parts of the transcript were already printed, and returns only the new parts.
    """
    context.print_now(tr("Following share {share}. Press Ctrl+C to stop.", share=link.id[:8]))
    last_error: Text = ""
    for items_or_error in watch(context.folders, link, follower.take_new_items):
        if isinstance(items_or_error, UserError):
            if items_or_error.message != last_error:
                context.print_now(sentences(items_or_error.message, tr("Still trying.")))
            last_error = items_or_error.message
        else:
            context.print_now(*(Passage(text, style) for text, style in terminal_pieces(items_or_error, full=full)))
            last_error = ""
    return Result({})


def _names_a_file(argument: str, key: str | None) -> bool:
    """Tell whether the SHARE|FILE argument means a share file instead of a live share."""
    return key is not None or argument.endswith(".share") or is_share_file(Path(os.path.expanduser(argument)))


@contextmanager
def _open_shared_file(file: str, key: str | None) -> Iterator[SharedSession]:
    """Open a share file and yield the session in it. If `key` is None, ask for the key at the terminal."""
    if key is None:
        if not os.path.isfile(os.path.expanduser(file)):
            raise UsageError(Code.BAD_FILE, tr("{file} is not a file.", file=file), tr("Check its name."))
        if not shell.is_terminal(sys.stdin):
            message = tr("{file} is encrypted.", file=file)
            raise UsageError(Code.BAD_KEY, message, tr("Give the key that came with it, with --key."))
        key = ask(tr("The file's key (ssf1-...)"), is_secret=True)
    with open_share_file(Path(os.path.expanduser(file)), FileKey.parse(key, tr("The file's key"))) as share_file:
        yield from_share_file(share_file)
