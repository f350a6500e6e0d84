"""Defines `share audit` and `share undo`, with which an owner reviews and reverts what viewers did."""

import difflib
from contextlib import suppress
from typing import Annotated

import typer

from session_sync.cli.command import Yes, command, confirm_if_terminal
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Block, Passage, Result, Styled, Table
from session_sync.errors.exceptions import BusyError, ExitCode
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import Text, sentences, tr
from session_sync.machine.machine import Machine
from session_sync.share.authority import ShareFolder
from session_sync.share.owner.lookup import find_share, find_viewer
from session_sync.share.sandbox.changes import UNKNOWN_CONTENT, ViewerWrites
from session_sync.text import formatting
from session_sync.text.formatting import local_time
from session_sync.text.printable import line_by_line, one_line

# In English, an action is shown as its code, which is also what `--json` prints.
_ACTION_WORDING = {
    "share-created": tr("share-created"),
    "share-updated": tr("share-updated"),
    "share-moved": tr("share-moved"),
    "share-stopped": tr("share-stopped"),
    "folder-changed": tr("folder-changed"),
    "access-requested": tr("access-requested"),
    "access-granted": tr("access-granted"),
    "access-approved": tr("access-approved"),
    "access-denied": tr("access-denied"),
    "access-revoked": tr("access-revoked"),
    "fork-created": tr("fork-created"),
    "fork-refused": tr("fork-refused"),
    "ask-refused": tr("ask-refused"),
    "cancel-refused": tr("cancel-refused"),
    "prompt-queued": tr("prompt-queued"),
    "prompt-started": tr("prompt-started"),
    "prompt-answered": tr("prompt-answered"),
    "prompt-ended": tr("prompt-ended"),
    "call-refused": tr("call-refused"),
    "write-permitted": tr("write-permitted"),
    "file-written": tr("file-written"),
    "file-undone": tr("file-undone"),
    "finding-allowed": tr("finding-allowed"),
    "messages-refused": tr("messages-refused"),
    "relay-restored": tr("relay-restored"),
}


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
    rows = []
    for entry in entries:
        action = _ACTION_WORDING.get(entry.action, entry.action)
        viewer = f"{entry.viewer[:8]} {entry.name}".strip() or "-"
        rows.append((local_time(entry.time), action, viewer, entry.detail))
    header = tr("TIME"), tr("ACTION"), tr("VIEWER"), tr("DETAIL")
    return Result({"entries": entries}, [Table(rows, header)])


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
        confirm_if_terminal(line_by_line([tr("This undoes viewers' changes to these files:"), *paths]), yes=yes)

    undone = writes.undo(fingerprint, confirm_paths)
    lines = [tr("Put back {file}.", file=formatting.path(path)) for path in undone.restored]
    lines += [tr("Deleted {file}, which a viewer made.", file=formatting.path(path)) for path in undone.deleted]
    errors = [_changed_since_line(path, backup) for path, backup in undone.changed_since.items()]
    for path in dict.fromkeys(undone.not_found):
        errors.append(
            tr(
                "Did not find {file}, because its folder is gone. If the folder was renamed, first run: {command}",
                file=formatting.path(path),
                command=own_command("workspace", "move", "OLD-FOLDER", "NEW-FOLDER"),
            )
        )
    errors += _unrecorded_write_lines(writes)
    if not (lines or errors):
        lines.append(tr("There is no change to take back."))
    return Result(undone, lines, errors, ExitCode.NEEDS_USER if errors else ExitCode.DONE)


def _changed_since_line(path: str, backup: str) -> Text:
    """Say that a file was not put back, and where its earlier content is, if it had any."""
    line = tr("Left {file} alone, because it has changed since the viewer wrote it.", file=formatting.path(path))
    if not backup:
        return line
    return sentences(
        line, tr("Its content from before the viewer's change is in: {backup}", backup=formatting.path(backup))
    )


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
            blocks.append(
                tr("A viewer's turn was interrupted while it wrote {file}. Check the file yourself.", file=display_path)
            )
            continue
        old_lines = _lines_for_diff(writes.content(change.before or "").decode(errors="replace"))
        new_lines = _lines_for_diff(writes.content(change.after or "").decode(errors="replace"))
        new_path = one_line(change.path)
        # `before` is empty if the viewer made the file. A diff names the old side of a new file "/dev/null".
        old_path = new_path if change.before else "/dev/null"
        diff = "\n".join(difflib.unified_diff(old_lines, new_lines, old_path, new_path, lineterm=""))
        name = viewers[change.viewer].name
        changes_json.append({"path": change.path, "viewer": change.viewer, "name": name, "diff": diff})
        heading = tr(
            '"{name}" ({fingerprint}) wrote {file}', name=name, fingerprint=change.viewer[:8], file=display_path
        )
        blocks += [Styled(heading, "bold"), Passage(diff)]
    blocks += _unrecorded_write_lines(writes)
    return Result({"changes": changes_json}, blocks or [tr("No viewer's change is in your files.")])


def _lines_for_diff(text: str) -> list[str]:
    """Split text into lines. A last line without a line break gets the marker that diffs use for that."""
    *lines, unterminated = text.split("\n")
    return [*lines, f"{unterminated}\n\\ No newline at end of file"] if unterminated else lines


def _unrecorded_write_lines(writes: ViewerWrites) -> list[Text]:
    """Return a line for each file that a viewer wrote without a backup. Such a change cannot be shown or undone."""
    return [
        tr(
            "A viewer wrote {file} before session-sync kept backups, so that change cannot be shown or undone.",
            file=formatting.path(path),
        )
        for path in writes.unrecorded()
    ]
