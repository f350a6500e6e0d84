"""Decides whether a path that a tool was given lay inside the workspace, by what the log itself says."""

import functools
import os
import posixpath
import re
from bisect import bisect_left

from msgspec import Struct

from session_sync.harness.format.history import Summary, WorkingLocation
from session_sync.system.files import file_stamp

_UNNAMED_WORKSPACE = "/\1"
"""A stand-in for a workspace that no row names. Relative paths can still be judged against it."""
_INSTRUCTIONS = re.compile(
    r"(?i)(^|/)((agents|claude|skill)([.~][^/]+)?\.md[. ]*($|:)|\.(dsh|agents|claude)[. ]*(/|$))"
)
_USUAL_INSTRUCTIONS = (
    *("AGENTS.md", "CLAUDE.md", "AGENTS.local.md", "CLAUDE.local.md"),
    *(".dsh", ".agents", ".claude", ".dsh/skills", ".agents/skills", ".claude/skills"),
)
_WORKTREE = re.compile(r"^(.*/)?\.(dsh|agents|claude)/worktrees/[^/]+/?")
# These paths lead to the home folder or to another drive's directory, or step back out of what may be a link.
_UNCERTAIN = re.compile(r"^~|^[A-Za-z]:(?!/)|\0|(^|/)(?!\.\.?/)[^/]+/(\./)*\.\.(/|$)")


class Location(Struct, frozen=True):
    """The workspace and the working directory during one step. Either is empty if we cannot tell."""

    workspace: str
    directory: str
    local_workspace: str
    """Where the session's project is on this machine now."""

    def is_shareable(self, path: object, *, follow_links: bool = False) -> bool:
        """Tell whether the path lay inside the workspace, and is no instruction file or skill.

        The log does not record all links, so this machine's disk can forbid a path, though never allow one.
        `follow_links` is for the tools that do not say which file they really opened.
        """
        if not isinstance(path, str):
            return False
        given = path.replace("\\", "/")
        if _UNCERTAIN.search(given):
            return False
        has_drive_letter = given[1:3] == ":/"
        absolute = normalized(given if has_drive_letter else posixpath.join(self.directory, given))
        inside = _shareable_part(absolute, self.workspace)
        if inside is None:
            return False
        # The turn's workspace may still be on this machine, beside the folder that the session has now.
        for folder in filter(_is_a_local_folder, {self.workspace, normalized(self.local_workspace)}):
            if any(_relative(inside, target) is not None for target in _linked_instructions(folder)):
                return False
            if follow_links and _shareable_part(_real_path(f"{folder}/{inside}"), _real_path(folder)) is None:
                return False
        return True


class Locations:
    """Tells in which workspace and working directory each step of one log ran."""

    def __init__(self, summary: Summary, local_workspace: str, parents_workspaces: list[str] | None = None) -> None:
        """Collect the log's changes of location. `parents_workspaces` is given only for a subagent's log.

        A subagent starts wherever its parent happens to be, so its workspace has to be one of its parent's.
        """
        self._entries = [WorkingLocation(), *summary.history.references.folders, *summary.tail.references.folders]
        self._inherited_rows = summary.history.facts.inherited
        self._parents_workspaces = parents_workspaces
        self.local_workspace = local_workspace

    def during(self, first_seq: int, last_seq: int) -> Location:
        """Return the location of the step that runs from row `first_seq` through row `last_seq`."""
        before, after = self._location_before(first_seq), self._location_before(last_seq + 1)
        workspace, directory = normalized(before.workspace), normalized(before.directory)
        if self._parents_workspaces is not None and first_seq >= self._inherited_rows:
            enclosing = [folder for folder in self._parents_workspaces if _relative(directory, folder) is not None]
            workspace = max(enclosing, key=len, default="")
        elif after == WorkingLocation():
            workspace = directory = _UNNAMED_WORKSPACE
        # Calls of one step can run at the same time, so it is not known which of them came before a change.
        if after.changed_at > first_seq:
            directory = ""
        return Location(workspace, directory, self.local_workspace)

    def workspaces_from(self, seq: int) -> list[str]:
        """List the workspace at row `seq` and all later ones. For a subagent, list its parent's workspaces."""
        if self._parents_workspaces is not None:
            return self._parents_workspaces
        entries = [self._location_before(seq), *(entry for entry in self._entries if entry.seq >= seq)]
        return list(dict.fromkeys(normalized(entry.workspace) for entry in entries if entry.workspace))

    def _location_before(self, seq: int) -> WorkingLocation:
        """Return the location that was in force just before row `seq`."""
        return self._entries[bisect_left(self._entries, seq, key=lambda entry: entry.seq) - 1]


def normalized(path: str) -> str:
    """Return the path with forward slashes and without `.` and `..` parts. An empty path stays empty."""
    return posixpath.normpath(path.replace("\\", "/")) if path else ""


def _shareable_part(path: str, workspace: str) -> str | None:
    """Return the path relative to the workspace, or None if it lies elsewhere or is an instruction file."""
    inside = _relative(path, workspace)
    return None if inside is None or is_instruction_file(inside) else inside


def is_instruction_file(path: str) -> bool:
    """Tell whether the path is an instruction file, a skill, or anything else in a harness's hidden folder.

    A git worktree that a harness keeps in that folder does not count.
    """
    return bool(_INSTRUCTIONS.search(_WORKTREE.sub("", normalized(path))))


def _is_a_local_folder(folder: str) -> bool:
    """Tell whether the path is absolute and safe to look up on this machine's disk."""
    # Windows would log in to the server in a network path just to look at it.
    return os.path.isabs(folder) and not folder.startswith("//") and "\0" not in folder


def _linked_instructions(workspace: str) -> list[str]:
    """List what the workspace's own instruction files and skill folders link to, relative to the workspace."""
    return _link_targets(workspace, file_stamp(workspace))


@functools.cache
def _link_targets(workspace: str, _stamp: str) -> list[str]:
    """Do the work of `_linked_instructions`. The folder's file stamp is an argument only to key the cache."""
    links = filter(os.path.islink, (f"{workspace}/{name}" for name in _USUAL_INSTRUCTIONS))
    return list(filter(None, (_relative(_real_path(link), _real_path(workspace)) for link in links)))


def _real_path(path: str) -> str:
    return normalized(os.path.realpath(path))


def _relative(path: str, folder: str) -> str | None:
    """Return the part of the path below the folder, or None if it lies elsewhere."""
    prefix = folder.rstrip("/") + "/"
    start = f"{path}/"[: len(prefix)]
    # A path with a drive letter is from Windows, where case does not matter.
    is_below = start.lower() == prefix.lower() if folder[1:2] == ":" else start == prefix
    return path[len(prefix) :] if folder and is_below else None
