"""Carries out `workspace scan`, which looks under a folder for the projects whose sessions have no local folder yet."""

import os
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from session_sync.engine.observe.observer import Observer
from session_sync.engine.plan.model import SessionStatus
from session_sync.engine.plan.placement import Placement
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.git.project import remotes_of
from session_sync.git.worktrees import worktrees_of
from session_sync.i18n.messages import tr
from session_sync.local.folders import Folders
from session_sync.local.settings import Settings
from session_sync.machine.machine import Machine
from session_sync.machine.workspaces import normalized_name, origins_in_repository
from session_sync.repo.index import RepositoryIndex

_MAX_DEPTH = 6
_MAX_FOLDERS = 200_000
_NEVER_PROJECTS = {"node_modules", "__pycache__", "site-packages", "venv", "Library", "AppData"}


class ProjectMatch(Struct, frozen=True):
    """The local folders that may be the checkout of one of the repository's workspaces."""

    project: str
    """The workspace's key in the repository."""
    name: str
    origin: str
    folders: list[str]
    is_sure: bool
    """Whether there is exactly one folder, and its origin or its unique name leaves no doubt."""


def scan_for_projects(machine: Machine, top: Path) -> list[ProjectMatch]:
    """Return the matching folders under `top` for each workspace whose sessions wait for a folder on this machine."""
    machine.settings.require_enabled()
    with machine.repository() as repository:
        snapshot = repository.fetch()
        repo_index = snapshot.repo_index
        observer = Observer(machine, snapshot, machine.load_state(), machine.load_selection())
        # No session is observed. `is_placing` makes the observer read the origins of the local workspaces.
        placement = Placement(observer.planner_input(set(), is_placing=True))
    missing_ids = [session_id for session_id in repo_index.selected_ids() if not machine.home.has(session_id)]
    keys = {repo_index.key_of(session_id) for session_id in missing_ids}
    names = {key: normalized_name(name) for key, name in repo_index.workspaces().items()}
    # `folder_for` returns a `SessionStatus` in place of a folder if the workspace has no folder on this machine.
    unplaced_keys = [key for key in keys if isinstance(placement.folder_for(key, names[key]), SessionStatus)]
    if not unplaced_keys:
        return []
    # A folder that is no git checkout, or has no origin, gets an empty string.
    origin_by_folder = dict.fromkeys(_folders_below(top), "")
    remotes = remotes_of(folder for folder in origin_by_folder if os.path.exists(f"{folder}/.git"))
    origin_by_folder |= origins_in_repository(remotes, repo_index)
    return [
        _match_project(key, names, repo_index, origin_by_folder, _folders_with_origin(key, list(remotes), repo_index))
        for key in sorted(unplaced_keys, key=lambda key: (names[key], key))
    ]


def _match_project(
    key: str,
    name_by_key: dict[str, str],
    repo_index: RepositoryIndex,
    origin_by_folder: dict[str, str],
    same_origin: list[str],
) -> ProjectMatch:
    """Find the local folders that may be the workspace `key`: by its origin first, and then by its name.

    `origin_by_folder` maps every scanned folder to its origin, or to an empty string if it has none. `same_origin` are
    the folders that have the workspace's origin.
    """
    name = name_by_key[key]
    origin = repo_index.origins.get(key, "")
    # Among several folders with the right origin, the name decides. If none has the origin, all folders are tried.
    candidates = same_origin or list(origin_by_folder)
    same_name = [folder for folder in candidates if normalized_name(os.path.basename(folder)) == name]
    # If the workspace is known to have no origin, a folder that has an origin is probably another project with
    # the same name. The name alone is then not enough.
    has_unexpected_origin = key in repo_index.origins and any(origin_by_folder.get(folder) for folder in same_name)
    is_name_unique = list(name_by_key.values()).count(name) == 1
    is_name_enough = not origin and is_name_unique and not has_unexpected_origin
    matches = same_name or same_origin
    is_sure = len(matches) == 1 and (bool(same_origin) or is_name_enough)
    return ProjectMatch(project=key, name=name, origin=origin, folders=matches, is_sure=is_sure)


def _folders_with_origin(key: str, checkouts: list[str], repo_index: RepositoryIndex) -> list[str]:
    """Return the folder of the workspace `key` in each of the `checkouts` that has it. Worktrees count as one."""
    if not (origin := repo_index.origins.get(key)):
        return []
    # The origin of a project in a subfolder of its checkout ends with `//` and that subfolder.
    candidates = [os.path.realpath(f"{checkout}/{origin.partition('//')[2]}") for checkout in checkouts]
    origins = origins_in_repository(remotes_of(filter(os.path.isdir, candidates)), repo_index)
    worktrees = [worktrees_of(folder) for folder, folder_origin in origins.items() if folder_origin == origin]
    return list(dict.fromkeys(each[0].folder for each in worktrees if each))


def save_project_folders(folders: Folders, matches: list[ProjectMatch]) -> None:
    """Save the first folder of each match in the settings, as the folder where that project's sessions arrive."""
    settings = Settings.load(folders)
    # `settings.projects` maps workspace keys to local folders, and `match.project` is a workspace key.
    settings.projects |= {match.project: match.folders[0] for match in matches}
    settings.save(folders)


def _folders_below(top: Path) -> Iterator[str]:
    """Yield `top` and the folders under it, skipping hidden folders and those that are never projects.

    The walk does not enter git checkouts, inside which a folder's name says nothing about a project.
    """
    root = os.path.realpath(top)
    for number, (folder, subfolders, files) in enumerate(os.walk(root)):
        if number > _MAX_FOLDERS:
            message = tr("{folder} has over {limit} folders.", folder=root, limit=f"{_MAX_FOLDERS:,}")
            raise UserError(Code.TOO_MANY_FOLDERS, message, tr("Scan one of its subfolders instead."))
        yield folder
        # `top` is entered even if it is a checkout, because the user named it. In a worktree, `.git` is a file.
        is_checkout = folder != root and (".git" in subfolders or ".git" in files)
        depth = folder[len(root) :].count(os.sep)
        if is_checkout or depth >= _MAX_DEPTH:
            subfolders.clear()
        else:
            subfolders[:] = sorted(name for name in subfolders if name[0] != "." and name not in _NEVER_PROJECTS)
