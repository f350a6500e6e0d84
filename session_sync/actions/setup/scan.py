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
from session_sync.git.project import origins_of
from session_sync.i18n.messages import tr
from session_sync.local.folders import Folders
from session_sync.local.settings import Settings
from session_sync.machine.machine import Machine
from session_sync.machine.workspaces import normalized_name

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
    origin_by_folder |= origins_of(folder for folder in origin_by_folder if os.path.exists(f"{folder}/.git"))
    return [
        _match_project(key, names, repo_index.origins, origin_by_folder)
        for key in sorted(unplaced_keys, key=lambda key: (names[key], key))
    ]


def _match_project(
    key: str, name_by_key: dict[str, str], origin_by_key: dict[str, str], origin_by_folder: dict[str, str]
) -> ProjectMatch:
    """Find the local folders that may be the workspace `key`: by its origin first, and then by its name.

    `name_by_key` and `origin_by_key` map the key of each workspace in the repository to its name and its origin.
    `origin_by_folder` maps every scanned folder to its origin, or to an empty string if it has none.
    """
    name = name_by_key[key]
    origin = origin_by_key.get(key, "")
    same_origin = _folders_with_origin(origin, origin_by_folder)
    # Among several folders with the right origin, the name decides. If none has the origin, all folders are tried.
    candidates = same_origin or list(origin_by_folder)
    same_name = [folder for folder in candidates if normalized_name(os.path.basename(folder)) == name]
    # If the workspace is known to have no origin, a folder that has an origin is probably another project with
    # the same name. The name alone is then not enough.
    has_unexpected_origin = key in origin_by_key and any(origin_by_folder.get(folder) for folder in same_name)
    is_name_unique = list(name_by_key.values()).count(name) == 1
    is_name_enough = not origin and is_name_unique and not has_unexpected_origin
    matches = same_name or same_origin
    is_sure = len(matches) == 1 and (bool(same_origin) or is_name_enough)
    return ProjectMatch(project=key, name=name, origin=origin, folders=matches, is_sure=is_sure)


def _folders_with_origin(origin: str, origin_by_folder: dict[str, str]) -> list[str]:
    """Return the local folders whose origin is `origin`. `origin_by_folder` maps each scanned folder to its origin.

    An origin is the address that a project was checked out from. For a project in a subfolder of its checkout, the
    address is followed by `//` and that subfolder.
    """
    remote, _, subfolder = origin.partition("//")
    checkouts = [folder for folder, folder_origin in origin_by_folder.items() if remote and folder_origin == remote]
    candidates = [os.path.realpath(f"{checkout}/{subfolder}") for checkout in checkouts]
    candidate_origins = origins_of(filter(os.path.isdir, candidates))
    return [folder for folder, folder_origin in candidate_origins.items() if folder_origin == origin]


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
