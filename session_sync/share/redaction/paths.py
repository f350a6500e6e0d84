"""Decides whether a path that a tool was given lay inside the workspace, by what the log itself says."""

import os
import posixpath
import re
from bisect import bisect_left

from msgspec import Struct

from session_sync.harness.format.history import Summary, Whereabouts

_UNNAMED_WORKSPACE = "/\1"
"""Stands for a workspace that no row names. Relative paths can still be judged against it."""
_INSTRUCTIONS = re.compile(
    r"(?i)(^|/)((agents|claude|skill)([.~][^/]+)?\.md[. ]*($|:)|\.(dsh|agents|claude)[. ]*(/|$))"
)
_WORKTREE = re.compile(r"^\.(dsh|agents|claude)/worktrees/[^/]+/?")
# These lead to the home folder or to another drive's directory, or step back out of what may be a link.
_UNCERTAIN = re.compile(r"^~|^[A-Za-z]:(?!/)|\0|(^|/)(?!\.\.?/)[^/]+/(\./)*\.\.(/|$)")


class Location(Struct, frozen=True):
    """The workspace and the working directory during one step. Either is empty if we cannot tell."""

    workspace: str
    directory: str
    local_workspace: str
    """Where the session's project is on this machine now."""

    def is_shareable(self, path: object, *, follow_links: bool = False) -> bool:
        """Tell whether the path lay inside the workspace, and is no instruction file or skill.

        Some tools do not record where a link led. With `follow_links`, this machine's disk can forbid such a path.
        """
        if not isinstance(path, str) or _UNCERTAIN.search(named := path.replace("\\", "/")):
            return False
        full = normalized(named if named[1:3] == ":/" else posixpath.join(self.directory, named))
        if (inside := _shareable_part(full, self.workspace)) is None:
            return False
        if not (follow_links and self.local_workspace):
            return True
        real = normalized(os.path.realpath(os.path.join(self.local_workspace, inside)))
        return _shareable_part(real, normalized(self.local_workspace)) is not None


class Locations:
    """The location of each step of one log."""

    def __init__(self, log: Summary, local_workspace: str, parents_workspaces: list[str] | None = None) -> None:
        """A subagent starts wherever its parent happens to be, so its workspace has to be one of its parent's."""
        self._entries = [Whereabouts(), *log.history.mentions.folders, *log.tail.mentions.folders]
        self._inherited = log.history.facts.inherited
        self._parents_workspaces = parents_workspaces
        self.local_workspace = local_workspace

    def during(self, first_seq: int, last_seq: int) -> Location:
        before, after = self._before(first_seq), self._before(last_seq + 1)
        workspace, directory = normalized(before.workspace), normalized(before.directory)
        if self._parents_workspaces is not None and first_seq >= self._inherited:
            around = [each for each in self._parents_workspaces if _relative(directory, each) is not None]
            workspace = max(around, key=len, default="")
        elif after == Whereabouts():
            workspace = directory = _UNNAMED_WORKSPACE
        # Calls of one step can run at the same time, so it is not known which of them came before a change.
        return Location(workspace, "" if after.changed_at > first_seq else directory, self.local_workspace)

    def workspaces_from(self, seq: int) -> list[str]:
        """List the workspace at that row, and all later ones."""
        if self._parents_workspaces is not None:
            return self._parents_workspaces
        entries = [self._before(seq), *(each for each in self._entries if each.seq >= seq)]
        return list(dict.fromkeys(normalized(each.workspace) for each in entries if each.workspace))

    def _before(self, seq: int) -> Whereabouts:
        return self._entries[bisect_left(self._entries, seq, key=lambda each: each.seq) - 1]


def normalized(path: str) -> str:
    return posixpath.normpath(path.replace("\\", "/")) if path else ""


def _shareable_part(path: str, workspace: str) -> str | None:
    inside = _relative(path, workspace)
    return None if inside is None or _INSTRUCTIONS.search(_WORKTREE.sub("", inside)) else inside


def _relative(path: str, folder: str) -> str | None:
    """Return the part of the path below the folder, or None if it lies elsewhere."""
    prefix = folder.rstrip("/") + "/"
    start = f"{path}/"[: len(prefix)]
    is_below = start.lower() == prefix.lower() if folder[1:2] == ":" else start == prefix
    return path[len(prefix) :] if folder and is_below else None
