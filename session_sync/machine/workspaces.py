"""Gathers this machine's workspaces: those that the user added, the harness's, and the folders of synced sessions."""

import os
import unicodedata
from collections.abc import Iterable

from msgspec import Struct

from session_sync.git.project import origin_config_file, remotes_of
from session_sync.git.worktrees import Worktree, checkout_root, worktrees_of
from session_sync.harness.home.registry import Registry
from session_sync.local.settings import Settings
from session_sync.model.projects import Remotes
from session_sync.repo.index import RepositoryIndex
from session_sync.system.files import file_stamp
from session_sync.text.printable import one_line

_MAX_NAME_LENGTH = 1000


class Workspace(Struct, frozen=True):
    name: str
    path: str
    source: str
    """Where the workspace is known from: `added`, `harness` or `sessions`."""


class Workspaces(Struct, frozen=True):
    """This machine's workspaces, indexed so that the planner can choose a folder for each session."""

    by_name: dict[str, list[str]]
    """Maps each workspace name to the local folders that have that name."""
    titles: dict[str, str]
    """Maps each workspace's folder to its name."""
    registered: dict[str, str]
    """Maps each folder in the harness's workspace list to its title there, which the user can change."""
    absent: frozenset[str] = frozenset()
    """The workspace folders that do not exist now."""
    added: frozenset[str] = frozenset()
    """The folders that the user has named with `workspace add`."""
    chosen: dict[str, str] = {}
    """Maps the key or name of a workspace in the repository to the local folder that was chosen for it."""
    origins: dict[str, str] = {}
    """Maps each inspected folder that has an origin to that origin."""
    remotes: dict[str, Remotes] = {}
    worktrees: dict[str, list[Worktree]] = {}
    """Maps each inspected folder in a checkout, and each of its counterparts in other worktrees, to all of them."""
    watched: dict[str, str] = {}
    """Maps each file that `origins` was read from to its file stamp."""


def normalized_name(name: str) -> str:
    """Return a workspace name in the form in which names are compared: one trimmed line of NFC text."""
    return unicodedata.normalize("NFC", one_line(name)).strip()[:_MAX_NAME_LENGTH]


def local_workspaces(settings: Settings, registry: Registry | None, linked: Iterable[str]) -> list[Workspace]:
    """List this machine's workspaces: first those that the user has named, then the harness's, then other folders.

    The other folders are `linked`, which are the folders that sessions are known to use, and the folders in
    `settings.projects`, which the user chose for the repository's workspaces. Each gets its folder's name, and is left
    out if it is listed already.
    """
    # A `Workspace`'s last field says where it is known from: the user ("added"), the harness, or the sessions.
    workspaces = [Workspace(normalized_name(name), path, "added") for name, path in settings.workspaces.items()]
    if registry:
        workspaces += [Workspace(normalized_name(entry.title), entry.path, "harness") for entry in registry.workspaces]
    named_paths = {workspace.path for workspace in workspaces}
    source_by_path = dict.fromkeys(linked, "sessions") | dict.fromkeys(settings.projects.values(), "added")
    for path, source in source_by_path.items():
        if path not in named_paths:
            workspaces.append(Workspace(normalized_name(os.path.basename(path)), path, source))
    return workspaces


def index_workspaces(
    workspaces: list[Workspace], settings: Settings, folders_to_inspect: list[str], repo_index: RepositoryIndex
) -> Workspaces:
    """Index `workspaces` for the planner, and read the origin of each of `folders_to_inspect`.

    If the user gave a name with `workspace add`, that name leads only to folders that were added in that way. Other
    folders that happen to have the same name are left out of `by_name`.
    """
    user_given_names = set(map(normalized_name, settings.workspaces))
    by_name: dict[str, list[str]] = {}
    for workspace in workspaces:
        is_named_by_user = workspace.source == "added" and workspace.path in settings.workspaces.values()
        if is_named_by_user or workspace.name not in user_given_names:
            by_name.setdefault(workspace.name, []).append(workspace.path)
    inspected = set(folders_to_inspect) - {""}
    # The stamps let a later sync notice that a folder's origin may have changed.
    watched = {path: file_stamp(path) for path in map(origin_config_file, inspected)}
    remotes = remotes_of(inspected)
    return Workspaces(
        by_name,
        # The order is reversed so that, of several names for one folder, the first in the list wins.
        titles={workspace.path: workspace.name for workspace in reversed(workspaces)},
        registered={workspace.path: workspace.name for workspace in workspaces if workspace.source == "harness"},
        absent=frozenset(workspace.path for workspace in workspaces if not os.path.isdir(workspace.path)),
        added=frozenset(settings.workspaces.values()),
        # This setting maps the repository's workspaces to the local folders that were chosen for them.
        chosen=settings.projects,
        origins=origins_in_repository(remotes, repo_index),
        remotes=remotes,
        worktrees=_worktrees_by_folder(inspected),
        watched=watched,
    )


def _worktrees_by_folder(folders: set[str]) -> dict[str, list[Worktree]]:
    found: dict[str, list[Worktree]] = {}
    for folder in folders:
        if folder not in found and checkout_root(folder):
            worktrees = worktrees_of(folder)
            found |= dict.fromkeys([folder, *(worktree.folder for worktree in worktrees)], worktrees)
    return found


def origins_in_repository(remotes: dict[str, Remotes], repo_index: RepositoryIndex) -> dict[str, str]:
    """Map each folder to its origin, in the repository's spelling if the repository knows the project."""
    origins = {folder: each.origin_among(repo_index.origins, repo_index.aliases) for folder, each in remotes.items()}
    return {folder: origin for folder, origin in origins.items() if origin}
