"""Gathers this machine's workspaces: the user's own, the registry's, and folders of synced sessions."""

import os
import unicodedata
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from session_sync.harness.home.registry import Registry
from session_sync.local.settings import Settings

_LONGEST_NAME = 1000


class Workspace(Struct, frozen=True):
    name: str
    path: str
    source: Literal["added", "harness", "sessions"]


class Workspaces(Struct, frozen=True):
    by_name: dict[str, list[str]]
    """The local folders that answer to each name."""
    titles: dict[str, str]
    """What each folder is called, where that is not simply its last component."""
    registered: dict[str, str]
    """The titles in the harness's registry, which are the ones that users rename."""
    absent: frozenset[str] = frozenset()


def comparable(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip()[:_LONGEST_NAME]


def local_workspaces(settings: Settings, registry: Registry | None, linked: Iterable[str]) -> list[Workspace]:
    found = [Workspace(comparable(name), path, "added") for name, path in settings.workspaces.items()]
    found += (
        [Workspace(comparable(each.title), each.path, "harness") for each in registry.workspaces] if registry else []
    )
    named = {workspace.path for workspace in found}
    found += [Workspace(comparable(os.path.basename(path)), path, "sessions") for path in linked if path not in named]
    return found


def index_workspaces(found: list[Workspace]) -> Workspaces:
    settled = {workspace.name for workspace in found if workspace.source == "added"}
    by_name: dict[str, list[str]] = {}
    for workspace in found:
        if workspace.source == "added" or workspace.name not in settled:
            by_name.setdefault(workspace.name, []).append(workspace.path)
    return Workspaces(
        by_name,
        titles={workspace.path: workspace.name for workspace in reversed(found)},
        registered={workspace.path: workspace.name for workspace in found if workspace.source == "harness"},
        absent=frozenset(workspace.path for workspace in found if not os.path.isdir(workspace.path)),
    )
