"""Which local folder a workspace of the repository means, and the other way round. Pure."""

import os

from session_sync.engine.plan.model import Verdict, World
from session_sync.errors import Code
from session_sync.local.state import FolderLink
from session_sync.machine.workspaces import comparable
from session_sync.repo.layout import new_key
from session_sync.standing import Standing


class Placement:
    def __init__(self, world: World) -> None:
        self._workspaces = world.workspaces
        self._names = dict(world.roster.names)
        self._in_use = {*world.roster.names, *(entry.key for entry in world.roster.entries.values())}
        self.links = dict(world.links)
        self.renames: dict[str, str] = {}
        for folder, link in world.links.items():
            title = world.workspaces.registered.get(folder, "")
            # Only the machine where the title changed rewrites the manifest, so names never flip.
            if link.title_seen and title and title != link.title_seen and self._names.get(link.key, title) != title:
                self.renames[link.key] = self._names[link.key] = title
            elif title and title != link.title_seen:
                self.links[folder] = FolderLink(key=link.key, title_seen=title)

    def folder_for(self, key: str, name: str) -> str | Verdict:
        """Where a new session goes, or why it has to wait."""
        linked = [folder for folder, link in self.links.items() if link.key == key]
        folders = self._workspaces.by_name.get(comparable(name)) or linked
        present = [folder for folder in folders if folder not in self._workspaces.absent]
        if len(present) == 1:
            return present[0]
        if present:
            return Verdict(Standing.PENDING, Code.SEVERAL_WORKSPACES, ", ".join(sorted(present)))
        return (
            Verdict(Standing.PENDING, Code.FOLDER_MISSING, folders[0])
            if folders
            else Verdict(Standing.PENDING, Code.NO_WORKSPACE)
        )

    def link(self, folder: str, key: str) -> None:
        if folder and folder not in self.links:
            self.links[folder] = FolderLink(key=key, title_seen=self._workspaces.registered.get(folder, ""))

    def key_for(self, folder: str) -> tuple[str, str]:
        """The key and the name under which this folder's sessions are published."""
        title = self.title_of(folder)
        if folder not in self.links:
            taken = {link.key for link in self.links.values()}
            alike = (key for key, name in self._names.items() if comparable(name) == comparable(title))
            key = next((key for key in alike if key not in taken), None) or new_key(title, self._in_use | taken)
            self.link(folder, key)
        key = self.links[folder].key
        return key, self._names.setdefault(key, title)

    def title_of(self, folder: str) -> str:
        return self._workspaces.titles.get(folder) or comparable(os.path.basename(folder)) or "root"
