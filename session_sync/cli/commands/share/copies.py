"""`share export`, and reading or importing what is shared by a file or a relay."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import replace

from session_sync.actions.share.copies import open_to_copy, prepare_export, read_live
from session_sync.cli.command import Yes, command, confirm, file_to_write
from session_sync.cli.commands.share.viewer import ForkOption
from session_sync.cli.completion import OneSession
from session_sync.cli.execution import CommandContext, with_problem
from session_sync.cli.output.disclosure import disclosure_of_file
from session_sync.cli.output.render import Block, Passage, Result
from session_sync.cli.transcripts import Full, Html, Last, Markdown, transcript_result
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UsageError, UserError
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
    run: CommandContext,
    session: OneSession,
    file: Path,
    reveal: Annotated[bool, typer.Option("--reveal", help="Include what looks like a credential.")] = False,
    yes: Yes = False,
) -> Result:
    """Write one session into an encrypted file, and print its key."""
    target = file_to_write(file)
    leaving = prepare_export(Machine(run.folders, run.progress), session, target, reveal=reveal)
    disclosure = disclosure_of_file(leaving)
    if target.exists():
        disclosure.append(f"This replaces the share file {file}, and the key of that one will not open the new one.")
    confirm(line_by_line(disclosure), yes=yes)
    key, name = leaving.write(target).text, os.path.join(".", target.name) if target.name[0] == "-" else target.name
    lines: list[Block] = [
        *(disclosure if yes else []),
        f"Wrote {file} ({formatting.size(target.stat().st_size)}). Send it, and by another way this, which has its key:",
        f"  {formatting.run('share', 'read', name, '--key', key)}",
    ]
    return Result(
        {
            "file": str(target),
            "key": key,
            "turns": leaving.turns,
            "subagents": leaving.subagents,
            "withheld": leaving.counts.withheld,
        },
        lines,
    )


@command
def read(
    run: CommandContext,
    share: ShareOrFile,
    key: KeyOption = None,
    follow: Annotated[bool, typer.Option("--follow", help="Go on, and print each new turn as it comes.")] = False,
    fork: ForkOption = None,
    last: Last = None,
    markdown: Markdown = False,
    html: Html = None,
    full: Full = False,
) -> Result:
    """Show a shared session, with your forks of it. What you have read stays when a share ends."""
    if follow and (key or markdown or html or run.wants_json):
        raise UsageError(Code.TWO_FORMATS, "--follow prints a live share as text.", "Leave out the other options.")

    def shown(shared: SharedSession) -> Result:
        return transcript_result(run, transcript_of(shared, fork, last), markdown=markdown, html=html, full=full)

    if _names_a_file(share, key):
        if html and is_share_file(file_to_write(html)):
            raise UsageError(Code.BAD_FILE, f"{html} is a share file.", "Name another file for the page.")
        with _opened(share, key) as shared:
            return shown(shared)
    link = find_link(run.folders, share)
    if follow:
        return _follow(run, link, Follower(fork, last), full=full)
    result, problem, is_from_before = read_live(run.folders, link, shown)
    if is_from_before:
        result = replace(result, errors=["This is the share as you last read it."])
    return with_problem(result, problem) if problem else result


@command
def import_(
    run: CommandContext,
    share: ShareOrFile,
    workspace: Annotated[
        Path, typer.Option(metavar="PATH", exists=True, file_okay=False, help="The folder that it will work in.")
    ],
    key: KeyOption = None,
    fork: ForkOption = None,
) -> Result:
    """Make a copy that resumes in your own harness."""
    machine, folder = Machine(run.folders), real_path(workspace)
    with _opened(share, key) if _names_a_file(share, key) else open_to_copy(run.folders, share) as shared:
        summary = import_copy(machine, shared, fork, folder).summary
    name = formatting.named(summary.header.id, summary.tail.facts.title)
    lines = [
        f"Imported {name}: {formatting.count(summary.end.turns, 'turn')}, into {formatting.path(folder)}.",
        "It is another person's content, and your model will read it. It has at most workspace-write.",
    ]
    if Code.HOST_RUNNING in machine.warnings:
        lines += [
            "The harness is running, so it shows the copy under Ungrouped, and without a title until you open it.",
            "To have later copies appear in their workspace: session-sync companion install",
        ]
    return Result({"id": summary.header.id, "turns": summary.end.turns, "folder": folder}, lines)


def _follow(run: CommandContext, link: Link, follower: Follower, *, full: bool) -> Result:
    run.say(f"Following share {link.id[:8]}. Ctrl+C ends that.")
    trouble = ""
    for news in watch(run.folders, link, follower.news):
        if not isinstance(news, UserError):
            run.say(*(Passage(*piece) for piece in terminal_pieces(news, full=full)))
        elif news.message != trouble:
            run.say(f"{news.message} Still trying.")
        trouble = news.message if isinstance(news, UserError) else ""
    return Result({})


def _names_a_file(text: str, key: str | None) -> bool:
    return key is not None or text.endswith(".share") or is_share_file(Path(os.path.expanduser(text)))


@contextmanager
def _opened(file: str, key: str | None) -> Iterator[SharedSession]:
    if key is None:
        if not os.path.isfile(os.path.expanduser(file)):
            raise UsageError(Code.BAD_FILE, f"{file} is not a file.", "Check its name.")
        if not shell.is_terminal(sys.stdin):
            raise UsageError(Code.BAD_KEY, f"{file} is encrypted.", "Give the key that came with it, with --key.")
        key = typer.prompt("The file's key (ssf1-...)", hide_input=True, err=True)
    with open_share_file(Path(os.path.expanduser(file)), FileKey.parse(key, "The key")) as share_file:
        yield from_share_file(share_file)
