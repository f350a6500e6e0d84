"""Looks under a folder for the projects whose sessions wait."""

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
from session_sync.local.folders import Folders
from session_sync.local.settings import Settings
from session_sync.machine.machine import Machine
from session_sync.machine.workspaces import normalized_name

_DEEPEST = 6
_MOST_FOLDERS = 200_000
_NEVER_PROJECTS = {"node_modules", "__pycache__", "site-packages", "venv", "Library", "AppData"}


class ProjectMatch(Struct, frozen=True):
    project: str
    name: str
    origin: str
    folders: list[str]
    is_sure: bool


def scan_for_projects(machine: Machine, top: Path) -> list[ProjectMatch]:
    machine.settings.require_enabled()
    with machine.repository() as repository:
        snapshot = repository.fetch()
        repo_index, observer = (
            snapshot.repo_index,
            Observer(machine, snapshot, machine.load_state(), machine.load_selection()),
        )
        placement = Placement(observer.planner_input(set(), is_placing=True))
    lacking = {repo_index.key_of(each) for each in repo_index.selected_ids() if not machine.home.has(each)}
    names = {key: normalized_name(name) for key, name in repo_index.workspaces().items()}
    waiting = [key for key in lacking if isinstance(placement.folder_for(key, names[key]), SessionStatus)]
    folders = dict.fromkeys(_folders_below(top) if waiting else (), "")
    folders |= origins_of(each for each in folders if os.path.exists(f"{each}/.git"))
    found = []
    for key in sorted(waiting, key=lambda key: (names[key], key)):
        origin = repo_index.origins.get(key, "")
        remote, _, inside = origin.partition("//")
        same = [os.path.realpath(f"{each}/{inside}") for each, its in folders.items() if remote and its == remote]
        same = [each for each, its in origins_of(filter(os.path.isdir, same)).items() if its == origin]
        named = [each for each in same or folders if normalized_name(os.path.basename(each)) == names[key]]
        has_its_name_alone = not origin and list(names.values()).count(names[key]) == 1
        has_its_name_alone &= key not in repo_index.origins or not any(folders.get(each) for each in named)
        likely = named or same
        found.append(
            ProjectMatch(key, names[key], origin, likely, len(likely) == 1 and (bool(same) or has_its_name_alone))
        )
    return found


def adopt(folders: Folders, found: list[ProjectMatch]) -> None:
    settings = Settings.load(folders)
    settings.projects |= {each.project: each.folders[0] for each in found}
    settings.save(folders)


def _folders_below(top: Path) -> Iterator[str]:
    """Not inside checkouts, where a folder's name says nothing about a project."""
    root = os.path.realpath(top)
    for number, (folder, below, files) in enumerate(os.walk(root)):
        if number > _MOST_FOLDERS:
            raise UserError(
                Code.TOO_MANY_FOLDERS, f"{root} has over {_MOST_FOLDERS:,} folders.", "Name one further in."
            )
        yield folder
        is_leaf = folder != root and (".git" in below or ".git" in files)
        is_leaf |= folder[len(root) :].count(os.sep) >= _DEEPEST
        below[:] = [] if is_leaf else sorted(name for name in below if name[0] != "." and name not in _NEVER_PROJECTS)
