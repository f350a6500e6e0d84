"""Gathers this machine's workspaces: the user's own, the registry's, and folders of synced sessions."""

import os
import unicodedata
from collections.abc import Iterable

from msgspec import Struct

from session_sync.git.project import origins_of, remote_file
from session_sync.harness.home.registry import Registry
from session_sync.local.settings import Settings
from session_sync.system.files import file_stamp
from session_sync.text.printable import one_line

_LONGEST_NAME = 1000


class Workspace(Struct, frozen=True):
    name: str
    path: str
    source: str
    """`added`, `harness` or `sessions`."""


class Workspaces(Struct, frozen=True):
    by_name: dict[str, list[str]]
    """The local folders that answer to each name."""
    titles: dict[str, str]
    """What each folder is called, where that is not simply its last component."""
    registered: dict[str, str]
    """The titles in the harness's registry, which are the ones that users rename."""
    absent: frozenset[str] = frozenset()
    added: frozenset[str] = frozenset()
    chosen: dict[str, str] = {}
    origins: dict[str, str] = {}
    """Of the folders that have a git remote, among those that were looked at."""
    watched: dict[str, str] = {}
    """The stamps of the files that those remotes were read from."""


def normalized_name(name: str) -> str:
    return unicodedata.normalize("NFC", one_line(name)).strip()[:_LONGEST_NAME]


def local_workspaces(settings: Settings, registry: Registry | None, linked: Iterable[str]) -> list[Workspace]:
    found = [Workspace(normalized_name(name), path, "added") for name, path in settings.workspaces.items()]
    found += (
        [Workspace(normalized_name(each.title), each.path, "harness") for each in registry.workspaces]
        if registry
        else []
    )
    named = {workspace.path for workspace in found}
    others = dict.fromkeys(linked, "sessions") | dict.fromkeys(settings.projects.values(), "added")
    found += [
        Workspace(normalized_name(os.path.basename(path)), path, others[path]) for path in others if path not in named
    ]
    return found


def index_workspaces(found: list[Workspace], settings: Settings, looked_at: list[str]) -> Workspaces:
    settled = set(map(normalized_name, settings.workspaces))
    by_name: dict[str, list[str]] = {}
    for workspace in found:
        if workspace.name not in settled or (
            workspace.source == "added" and workspace.path in settings.workspaces.values()
        ):
            by_name.setdefault(workspace.name, []).append(workspace.path)
    return Workspaces(
        by_name,
        titles={workspace.path: workspace.name for workspace in reversed(found)},
        registered={workspace.path: workspace.name for workspace in found if workspace.source == "harness"},
        absent=frozenset(workspace.path for workspace in found if not os.path.isdir(workspace.path)),
        added=frozenset(settings.workspaces.values()),
        chosen=settings.projects,
        watched={path: file_stamp(path) for path in map(remote_file, set(looked_at) - {""})},
        origins=origins_of(set(looked_at) - {""}),
    )
