"""Defines `share audit` and `share undo`, with which an owner reviews and reverts what viewers did."""

import difflib
from contextlib import suppress
from typing import Annotated

import typer

from session_sync.cli.command import Yes, command, confirm_if_terminal
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Block, Passage, Result, Styled, Table
from session_sync.errors.exceptions import BusyError, ExitCode
from session_sync.machine.machine import Machine
from session_sync.share.authority import ShareFolder
from session_sync.share.owner.lookup import find_share, find_viewer
from session_sync.share.sandbox.changes import UNKNOWN_CONTENT, ViewerWrites
from session_sync.text import formatting
from session_sync.text.formatting import local_time
from session_sync.text.printable import line_by_line, one_line


@command
def audit(
    context: CommandContext,
    share: str,
    diff: Annotated[bool, typer.Option("--diff", help="Show what viewers changed in your files.")] = False,
) -> Result:
    """Show who did what, and when."""
    share_folder = find_share(Machine(context.folders), share)
    if diff:
        return _diff_result(share_folder)
    entries = share_folder.audit_trail()
    rows = [
        (local_time(entry.time), entry.action, f"{entry.viewer[:8]} {entry.name}".strip() or "-", entry.detail)
        for entry in entries
    ]
    return Result({"entries": entries}, [Table(rows, ("TIME", "ACTION", "VIEWER", "DETAIL"))])


@command
def undo(
    context: CommandContext,
    share: str,
    viewer: Annotated[str | None, typer.Argument(help="Only this viewer's changes.")] = None,
    yes: Yes = False,
) -> Result:
    """Put back the files that viewers changed. A file that you have changed since is left alone."""
    share_folder = find_share(Machine(context.folders), share)
    fingerprint = find_viewer(share_folder.load(), viewer) if viewer else None
    writes = ViewerWrites(share_folder)

    def confirm_paths(paths: list[str]) -> None:
        """Ask the owner, if there is a terminal, to confirm that the changes to these files are to be undone."""
        confirm_if_terminal(line_by_line(["This takes back their changes to:", *paths]), yes=yes)

    undone = writes.undo(fingerprint, confirm_paths)
    lines = [f"Put back {formatting.path(path)}." for path in undone.restored]
    lines += [f"Deleted {formatting.path(path)}, which a viewer made." for path in undone.deleted]
    errors = []
    for path, backup in undone.changed_since.items():
        backup_note = f" From before the viewer's change: {formatting.path(backup)}" if backup else ""
        errors.append(f"Left {formatting.path(path)} alone, because it has changed since.{backup_note}")
    for path in dict.fromkeys(undone.not_found):
        errors.append(
            f"Did not find {formatting.path(path)}, because its folder is gone. "
            "If it was renamed, run `workspace move` first."
        )
    errors += _unrecorded_write_lines(writes)
    if not (lines or errors):
        lines.append("There is no change to take back.")
    return Result(undone, lines, errors, ExitCode.NEEDS_USER if errors else ExitCode.DONE)


def _diff_result(share_folder: ShareFolder) -> Result:
    """Return a unified diff of each change that a viewer made to the owner's files and that was not undone."""
    writes = ViewerWrites(share_folder)
    viewers = share_folder.load().viewers
    # A viewer's turn that was interrupted may have left a write unfinished in the list of changes. Entering
    # `between_turns` completes the list. While a turn is running it raises `BusyError`, and the list is used as it is.
    with suppress(BusyError), writes.between_turns():
        pass
    changes_json: list[dict[str, str]] = []
    blocks: list[Block] = []
    for change in writes.in_effect():
        display_path = formatting.path(change.path)
        # `before` and `after` are hashes of the file's content around the write. UNKNOWN_CONTENT means that the turn
        # was cut off, so the content after the write is not known to be the viewer's.
        if change.after == UNKNOWN_CONTENT:
            blocks.append(f"A viewer's turn was cut off while it wrote {display_path}. Check it yourself.")
            continue
        old_lines = _lines_for_diff(writes.content(change.before or "").decode(errors="replace"))
        new_lines = _lines_for_diff(writes.content(change.after or "").decode(errors="replace"))
        new_path = one_line(change.path)
        # `before` is empty if the viewer made the file. A diff names the old side of a new file "/dev/null".
        old_path = new_path if change.before else "/dev/null"
        diff = "\n".join(difflib.unified_diff(old_lines, new_lines, old_path, new_path, lineterm=""))
        name = viewers[change.viewer].name
        changes_json.append({"path": change.path, "viewer": change.viewer, "name": name, "diff": diff})
        blocks += [Styled(f'"{name}" ({change.viewer[:8]}) wrote {display_path}', "bold"), Passage(diff)]
    blocks += _unrecorded_write_lines(writes)
    return Result({"changes": changes_json}, blocks or ["No viewer's change is in your files."])


def _lines_for_diff(text: str) -> list[str]:
    """Split text into lines. A last line without a line break gets the marker that diffs use for that."""
    *lines, unterminated = text.split("\n")
    return [*lines, f"{unterminated}\n\\ No newline at end of file"] if unterminated else lines


def _unrecorded_write_lines(writes: ViewerWrites) -> list[str]:
    """Return a line for each file that a viewer wrote without a backup. Such a change cannot be shown or undone."""
    return [f"A viewer wrote {formatting.path(path)} before copies were kept." for path in writes.unrecorded()]
