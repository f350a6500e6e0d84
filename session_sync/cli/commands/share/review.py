"""`share audit` and `share undo`."""

import difflib
from contextlib import suppress
from typing import Annotated

import typer

from session_sync.cli.command import Yes, command, confirm_at_a_terminal
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Block, Passage, Result, Styled, Table
from session_sync.errors.exceptions import BusyError, ExitCode
from session_sync.machine.machine import Machine
from session_sync.share.authority import ShareFolder
from session_sync.share.owner.lookup import find_share, find_viewer
from session_sync.share.sandbox.changes import UNSEEN, ViewerWrites
from session_sync.system import clock
from session_sync.text import formatting
from session_sync.text.printable import line_by_line, one_line


@command
def audit(
    run: CommandContext,
    share: str,
    diff: Annotated[bool, typer.Option("--diff", help="Show what viewers changed in your files.")] = False,
) -> Result:
    """Show who did what, and when."""
    file = find_share(Machine(run.folders), share)
    if diff:
        return _diffs(file)
    entries = file.audit_trail()
    rows = [
        (clock.local_time(each.time), each.action, f"{each.viewer[:8]} {each.name}".strip() or "-", each.detail)
        for each in entries
    ]
    return Result({"entries": entries}, [Table(rows, ("TIME", "ACTION", "VIEWER", "DETAIL"))])


@command
def undo(
    run: CommandContext,
    share: str,
    viewer: Annotated[str | None, typer.Argument(help="Only this viewer's changes.")] = None,
    yes: Yes = False,
) -> Result:
    """Put back the files that viewers changed. A file that you have changed since is left alone."""
    file = find_share(Machine(run.folders), share)
    who, changes = find_viewer(file.load(), viewer) if viewer else None, ViewerWrites(file)

    def ask(paths: list[str]) -> None:
        confirm_at_a_terminal(line_by_line(["This takes back their changes to:", *paths]), yes=yes)

    undone = changes.undo(who, ask)
    lines = [f"Put back {formatting.path(path)}." for path in undone.restored]
    lines += [f"Deleted {formatting.path(path)}, which a viewer made." for path in undone.deleted]
    left = [
        f"Left {formatting.path(path)} alone, because it has changed since."
        + (f" From before the viewer's change: {formatting.path(kept)}" if kept else "")
        for path, kept in undone.changed_since.items()
    ]
    left += [
        f"Did not find {formatting.path(path)}, because its folder is gone. If it was renamed, run `workspace move` first."
        for path in dict.fromkeys(undone.not_found)
    ]
    left += _uncopied(changes)
    lines = lines or ([] if left else ["There is no change to take back."])
    return Result(undone, lines, left, ExitCode.NEEDS_USER if left else ExitCode.DONE)


def _diffs(file: ShareFolder) -> Result:
    changes, viewers = ViewerWrites(file), file.load().viewers
    with suppress(BusyError), changes.at_rest():
        pass
    data: list[dict[str, str]] = []
    blocks: list[Block] = []
    for change in changes.standing():
        if change.after == UNSEEN:
            blocks.append(
                f"A viewer's turn was cut off while it wrote {formatting.path(change.path)}. Check it yourself."
            )
            continue
        old, new = (changes.content(each or "").decode(errors="replace") for each in (change.before, change.after))
        path = one_line(change.path)
        lines = difflib.unified_diff(
            _lines(old), _lines(new), path if change.before else "/dev/null", path, lineterm=""
        )
        name, text = viewers[change.viewer].name, "\n".join(lines)
        data.append({"path": change.path, "viewer": change.viewer, "name": name, "diff": text})
        blocks += [
            Styled(f'"{name}" ({change.viewer[:8]}) wrote {formatting.path(change.path)}', "bold"),
            Passage(text),
        ]
    blocks += _uncopied(changes)
    return Result({"changes": data}, blocks or ["No viewer's change is in your files."])


def _lines(text: str) -> list[str]:
    *whole, rest = text.split("\n")
    return [*whole, f"{rest}\n\\ No newline at end of file"] if rest else whole


def _uncopied(changes: ViewerWrites) -> list[str]:
    return [f"A viewer wrote {formatting.path(path)} before copies were kept." for path in changes.unrecorded()]
