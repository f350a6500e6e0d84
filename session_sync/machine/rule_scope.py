"""Decides which folders the follow rules cover."""

from functools import cached_property
from pathlib import Path

from session_sync.git.worktrees import checkout_root, worktrees_of
from session_sync.local.selection import Selection


class RuleScope:
    """This is the scope of the rules for `folders`, in which an empty string stands for all folders.

    The rules in `projects` also cover subfolders, and the same folders in the project's other worktrees. They do not
    cover another checkout that merely lies in a subfolder.
    """

    def __init__(self, folders: list[str], projects: set[str]) -> None:
        self._folders = set(folders)
        self._projects = projects & self._folders
        self._answers: dict[str, bool] = {}

    @classmethod
    def of(cls, selection: Selection) -> "RuleScope":
        return cls(selection.rules, selection.project_rules)

    def covers(self, folder: str) -> bool:
        """Tell whether a rule covers `folder`, which is a real path or, for a session without a folder, empty."""
        if "" in self._folders or folder in self._folders:
            return True
        if folder not in self._answers:
            self._answers[folder] = any(
                Path(folder).is_relative_to(top) and checkout_root(folder) == checkout_root(top) for top in self._tops
            )
        return self._answers[folder]

    @cached_property
    def _tops(self) -> set[str]:
        return self._projects | {worktree.folder for project in self._projects for worktree in worktrees_of(project)}


def can_cover_project(folder: str) -> bool:
    """Tell whether a new rule for `folder` covers more than that folder. One for the home folder would cover all."""
    return bool(folder) and not Path.home().resolve().is_relative_to(folder)
