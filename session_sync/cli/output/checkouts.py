"""Words what differs between checkouts, what `continue` changes, and what carrying sends."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from session_sync.checkout import wording
from session_sync.cli.output.render import Block, Row, Styled, Table
from session_sync.engine.report import SessionView
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import ExitCode, UserError
from session_sync.i18n.commands import other_command, own_command_for
from session_sync.i18n.messages import Text, joined, sentences, tr, tr_plural
from session_sync.model.checkout import CheckoutDifference
from session_sync.text import formatting

if TYPE_CHECKING:
    from session_sync.actions.sessions.continuing import Continuation
    from session_sync.actions.setup.carry import Outgoing
    from session_sync.checkout.replacing.taking import Preview

_MAX_CHECKOUTS_EXPLAINED = 3
_MAX_FILES_LISTED = 30
_KINDS_OF_CHANGE = {"added": tr("added"), "changed": tr("changed"), "deleted": tr("deleted")}


def checkout_advice(views: list[SessionView]) -> list[Block]:
    """Explain each checkout that differs from another machine's once, however many sessions it has."""
    groups: dict[tuple[str, str], list[tuple[SessionView, CheckoutDifference]]] = defaultdict(list)
    for view in views:
        for difference in view.checkouts:
            if difference.differs:
                groups[difference.key, view.folder].append((view, difference))
    ordered = sorted(groups.values(), key=lambda group: (group[0][1].lacks_work, group[0][1].state[1]), reverse=True)
    blocks: list[Block] = []
    for group in ordered[:_MAX_CHECKOUTS_EXPLAINED]:
        view, difference = group[0]
        sessions = formatting.named(view.label, view.title) if len(group) == 1 else formatting.session_count(len(group))
        heading = tr(
            "The project of {sessions} differs in {folder}:", sessions=sessions, folder=formatting.path(view.folder)
        )
        blocks += [Styled(heading, "yellow"), *indented(wording.difference_lines(difference))]
        blocks += wording.remedy_lines(difference, view.label)
    if others := ordered[_MAX_CHECKOUTS_EXPLAINED:]:
        blocks.append(
            tr_plural(
                "{count} more checkout differs. To see how: {command}",
                "{count} more checkouts differ. To see one of them: {command}",
                len(others),
                command=own_command_for("status", others[0][0][0].label),
            )
        )
    return blocks


def indented(lines: list[Text]) -> list[Block]:
    return [joined("", ["  ", line]) for line in lines if line]


def preview_blocks(continuation: "Continuation") -> list[Block]:
    """List what `continue` changes."""
    preview = continuation.preview
    assert preview
    lines: list[Text] = []
    if continuation.moves_to:
        lines.append(tr("The session moves to this worktree."))
    if preview.branch != preview.branch_before:
        old, new = wording.branch_name(preview.branch_before), wording.branch_name(preview.branch)
        lines.append(tr("It switches from {old} to {new}.", old=old, new=new))
    if preview.commit != preview.commit_before:
        lines.append(tr("It goes to commit {commit}.", commit=preview.commit[:7]))
    if preview.drops_commits:
        lines.append(
            tr("The branch leaves newer commits behind. They stay on the project's remote, or on another branch.")
        )
    heading = tr(
        "{host}'s work changes {folder} as follows:", host=preview.host, folder=formatting.path(preview.folder)
    )
    rows = [(_KINDS_OF_CHANGE[kind], path) for path, kind in preview.files.items()]
    return [heading, *indented(lines), *_first_rows(rows)]


def done_sentence(preview: "Preview") -> Text:
    return tr("{folder} now has {host}'s work.", folder=formatting.path(preview.folder), host=preview.host)


def obstacle_error(preview: "Preview", label: str | None) -> UserError:
    """Return the error for a checkout that cannot be changed. `label` is the session's, or None for an undo."""
    obstacles, folder = preview.obstacles, formatting.path(preview.folder)
    parts: list[Text] = [tr("Nothing was changed in {folder}.", folder=folder)]
    if obstacles.files:
        parts.append(
            tr("These files have changes that exist only there: {files}.", files=wording.file_list(obstacles.files))
        )
    if obstacles.commits:
        parts.append(
            tr_plural("{count} commit exists only there.", "{count} commits exist only there.", obstacles.commits)
        )
    if obstacles.other:
        parts.append(tr("The checkout cannot be changed now: {cause}.", cause=obstacles.other))
    if obstacles.unwatched:
        parts.append(
            tr(
                "{host} has changed files that git does not look at there: {files}.",
                host=preview.host,
                files=wording.file_list(obstacles.unwatched),
            )
        )
    if obstacles.unwatched and obstacles.is_sparse:
        folders = sorted({posixpath.dirname(path) or path for path in obstacles.unwatched})
        widen = other_command("git", "-C", preview.folder, "sparse-checkout", "add", "--", *folders)
        remedy = tr("Add them to the sparse checkout, and then try again: {command}", command=widen)
    elif label and not preview.is_recovery:
        remedy = tr("To go on in a new worktree: {command}", command=own_command_for("continue", label, "--worktree"))
    else:
        remedy = tr("Move what you want to keep out of the checkout, and then run the same command again.")
    error = UserError(Code.ONLY_HERE, sentences(*parts), remedy)
    error.exit_code = ExitCode.NEEDS_USER
    return error


def outgoing_blocks(outgoing: "list[Outgoing]", host: str) -> list[Block]:
    """Say what carrying sends, and list what each worktree would send now."""
    blocks: list[Block] = [
        tr(
            "With each turn of a synced session, the checkout's branch, unpushed commits and changed files "
            "go to the repository, encrypted."
        )
    ]
    for each in outgoing:
        heading = tr(
            "{folder}, on {branch}: {commits} and {files} ({size}).",
            folder=formatting.path(each.folder),
            branch=wording.branch_name(each.branch),
            commits=tr_plural("{count} unpushed commit", "{count} unpushed commits", each.unpushed),
            files=tr_plural("{count} changed file", "{count} changed files", each.changed),
            size=formatting.size(each.size),
        )
        blocks += [heading, *_first_rows([(name,) for name in each.files], each.changed)]
        if each.not_carried:
            blocks += indented(
                [tr("Nothing of it is carried for now: {cause}.", cause=wording.WHY_NOT_CARRIED[each.not_carried])]
            )
        blocks += indented([wording.staying_line(host, each.stays, each.staying)])
    return blocks


def _first_rows(rows: Sequence[Row], total: int = 0) -> list[Block]:
    blocks: list[Block] = [Table(rows[:_MAX_FILES_LISTED], indent="  ")] if rows else []
    if (others := max(total, len(rows)) - _MAX_FILES_LISTED) > 0:
        blocks += indented([tr("{number} more", number=others)])
    return blocks
