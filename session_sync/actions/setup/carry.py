"""Switches the carrying of a project's unfinished work on and off, and says what it would send."""

import os

from msgspec import Struct

from session_sync.checkout import limits
from session_sync.checkout.git import Git, shown
from session_sync.checkout.status import read_status
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.git.worktrees import checkout_root, project_folder, worktrees_of
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import tr
from session_sync.machine.machine import Machine
from session_sync.machine.workspace_lookup import find_workspace
from session_sync.model.checkout import NotCarriedBecause, StaysBecause
from session_sync.system.files import real_path
from session_sync.text import formatting


class Outgoing(Struct, frozen=True):
    """This is what carrying would send from one worktree, as things are now."""

    folder: str
    branch: str
    unpushed: int
    changed: int
    files: list[str]
    size: int
    stays: dict[str, StaysBecause]
    staying: int
    not_carried: NotCarriedBecause | None


def find_checkout(machine: Machine, text: str) -> str:
    """Return the root of the checkout that a path or a workspace's name stands for."""
    path = real_path(os.path.expanduser(text))
    if path in machine.load_selection().carried:
        return path  # The folder may be gone.
    folder = path if text and os.path.isdir(path) else find_workspace(machine, text)
    if not (root := checkout_root(folder)):
        message = tr("{folder} is not in a git checkout.", folder=formatting.path(folder))
        raise UserError(Code.CANNOT_CARRY, message, tr("Only the files of a git checkout can be carried."))
    return root


def outgoing_from(machine: Machine, root: str) -> list[Outgoing]:
    """Return what would leave each of the project's worktrees. Raise UserError if the project cannot be carried."""
    machine.require_remote()
    with machine.repository() as repository:
        if not repository.fetch().seal:
            message = tr("Files are carried only through an encrypted repository, and this one is not encrypted.")
            raise UserError(
                Code.CANNOT_CARRY, message, tr("To encrypt it, run: {command}", command=own_command("encrypt"))
            )
    return [_outgoing(worktree.folder) for worktree in worktrees_of(root)]


def set_carried(machine: Machine, root: str, *, is_carried: bool) -> None:
    """Record the user's choice. The next sync sends the files, or takes them out of the repository."""
    project = root if root in machine.load_selection().carried else project_folder(root)
    with machine.editing_selection() as selection:
        selection.carried = selection.carried | {project} if is_carried else selection.carried - {project}


def _outgoing(root: str) -> Outgoing:
    git = Git(root)
    status = read_status(git)
    survey = limits.survey(git, status)
    unpushed = limits.unpushed_commits(git, status.head)
    stays = dict.fromkeys(limits.unpushed_lfs_files(git, status.head, unpushed), StaysBecause.LFS) | survey.stays
    return Outgoing(
        folder=root,
        branch=status.branch,
        unpushed=unpushed.count,
        changed=len(survey.paths),
        files=sorted(map(shown, survey.paths))[: limits.MAX_FILES],
        size=survey.size,
        stays=limits.first_to_name(stays),
        staying=len(stays),
        not_carried=limits.obstacle_to_carrying(git, status.head, unpushed, survey),
    )
