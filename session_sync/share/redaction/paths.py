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
        """Tell whether viewers may see a tool's use of this path.

        The path must have been inside the workspace, and must not be an instruction file (such as AGENTS.md) or a
        skill. This is judged from the log first. The log does not record every symbolic link, so this machine's disk is
        checked too, and can only forbid more paths. With `follow_links`, the path itself is resolved on disk, which is
        needed for tools that do not log which file they really opened.
        """
        if not isinstance(path, str):
            return False
        given = path.replace("\\", "/")
        # `_UNCERTAIN` matches paths whose real location cannot be told from their text. They are withheld to be safe.
        if _UNCERTAIN.search(given):
            return False
        has_drive_letter = given[1:3] == ":/"
        absolute = normalized(given if has_drive_letter else posixpath.join(self.directory, given))
        inside = _shareable_part(absolute, self.workspace)
        if inside is None:
            return False
        # The session may have moved since the step ran. Check the disk in both its old and its current workspace.
        for folder in filter(_is_a_local_folder, {self.workspace, normalized(self.local_workspace)}):
            if any(_relative(inside, target) is not None for target in _linked_instructions(folder)):
                return False
            if follow_links and _shareable_part(_real_path(f"{folder}/{inside}"), _real_path(folder)) is None:
                return False
        return True


class Locations:
    """Tells in which workspace and working directory each step of one log ran."""

    def __init__(self, summary: Summary, local_workspace: str, parents_workspaces: list[str] | None = None) -> None:
        """Collect the log's changes of workspace and working directory.

        `local_workspace` is where the session's project is on this machine now. `parents_workspaces` is given only for
        a subagent's log. A subagent starts in whatever directory its parent is in, so the subagent's workspace is taken
        to be the one among its parent's workspaces that contains that directory.
        """
        # `references.folders` lists the rows that change either folder. The empty first entry stands for the time
        # before any such row.
        self._entries = [WorkingLocation(), *summary.history.references.folders, *summary.tail.references.folders]
        self._inherited_rows = summary.history.facts.inherited
        self._parents_workspaces = parents_workspaces
        self.local_workspace = local_workspace

    def during(self, first_seq: int, last_seq: int) -> Location:
        """Return the location of the step that runs from row `first_seq` through row `last_seq`."""
        before, after = self._location_before(first_seq), self._location_before(last_seq + 1)
        workspace, directory = normalized(before.workspace), normalized(before.directory)
        if self._parents_workspaces is not None and first_seq >= self._inherited_rows:
            # This step is a subagent's own. Its workspace is the innermost of the parent's that contains the directory.
            enclosing = [folder for folder in self._parents_workspaces if _relative(directory, folder) is not None]
            workspace = max(enclosing, key=len, default="")
        elif after == WorkingLocation():
            # No row so far names a workspace. A stand-in lets relative paths be judged all the same.
            workspace = directory = _UNNAMED_WORKSPACE
        # The calls of one step can run at the same time. If the directory changed during the step, we cannot tell which
        # directory a call ran in, so the directory counts as unknown.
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
        # `_entries` lists the changes of location in row order. Take the last change before `seq`.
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
    # Windows logs in to a server as soon as a network path (//server/...) is looked up, so such paths are excluded.
    return os.path.isabs(folder) and not folder.startswith("//") and "\0" not in folder


def _linked_instructions(workspace: str) -> list[str]:
    """List the targets of the workspace's instruction files and skill folders that are symbolic links.

    The targets hold instructions under other names, so they are withheld too. They are relative to the workspace.
    """
    return _link_targets(workspace, file_stamp(workspace))


@functools.cache
def _link_targets(workspace: str, _stamp: str) -> list[str]:
    """List the targets of the workspace's linked instruction files and skill folders, relative to the workspace.

    The result is cached. `_stamp`, the folder's file stamp, is only there to renew the cache when the folder changes.
    """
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
