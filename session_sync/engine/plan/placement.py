"""Which local folder a workspace of the repository means, and the other way round. Pure."""

import os
from collections.abc import Iterator
from functools import cached_property

from msgspec.structs import replace

from session_sync.engine.plan.model import PlannerInput, SessionStatus
from session_sync.errors.codes import Code
from session_sync.local.state import FolderLink
from session_sync.machine.workspaces import normalized_name
from session_sync.model.sync_state import SyncState
from session_sync.repo.layout import new_key


class Placement:
    def __init__(self, planner_input: PlannerInput) -> None:
        self._workspaces = planner_input.workspaces
        self._names = dict(planner_input.repo_index.names)
        self._repo_index = planner_input.repo_index
        self._origins = dict(planner_input.repo_index.origins)
        # A folder that now has another remote may hold another project.
        self.links = {folder: link for folder, link in planner_input.links.items() if self._fits(folder, link.key)}
        self.renames: dict[str, str] = {}
        for folder, link in list(self.links.items()):
            title = planner_input.workspaces.registered.get(folder, "")
            # Only the machine where the title changed rewrites the manifest, so names never flip.
            if link.title_seen and title and title != link.title_seen and self._names.get(link.key, title) != title:
                self.renames[link.key] = self._names[link.key] = title
            elif title and title != link.title_seen:
                self.links[folder] = replace(link, title_seen=title)

    def folder_for(self, key: str, name: str) -> str | SessionStatus:
        """Where a new session goes, or why it has to wait."""
        spaces, name = self._workspaces, normalized_name(name)
        rivals, named = self._namesakes(key, name), spaces.by_name.get(name, [])
        for folders in self._candidates(key, name, rivals):
            if len(present := [folder for folder in folders if folder not in spaces.absent]) > 1:
                return SessionStatus(SyncState.PENDING, Code.SEVERAL_WORKSPACES, ", ".join(sorted(present)))
            if present:
                return present[0]
        if gone := [
            folder for folder in [*self._linked(key), *named, spaces.chosen.get(key)] if folder in spaces.absent
        ]:
            return SessionStatus(SyncState.PENDING, Code.FOLDER_MISSING, gone[0])
        code = Code.SAME_NAME if rivals else Code.OTHER_PROJECT if named else Code.NO_WORKSPACE
        return SessionStatus(SyncState.PENDING, code, self._origins.get(key) or "")

    def _candidates(self, key: str, name: str, rivals: set[str]) -> Iterator[list[str]]:
        """Yield groups of folders, with the strongest evidence first."""
        spaces, origin = self._workspaces, self._origins.get(key)
        named, by_name = spaces.by_name.get(name, []), self._by_name_alone(key, name, rivals)
        yield [spaces.chosen[each] for each in (key, *([] if rivals else [name])) if each in spaces.chosen][:1]
        yield [each for each in by_name if each in spaces.added]
        for folders in (self._linked(key), [folder for folder, its in spaces.origins.items() if its == origin]):
            yield [each for each in folders if each in named] or folders
        yield by_name

    def _by_name_alone(self, key: str, name: str, rivals: set[str]) -> list[str]:
        """A name says nothing while another project of that name has no folder yet."""
        spaces, origin = self._workspaces, self._origins.get(key)
        taken = {*self._linked(*rivals), *map(spaces.chosen.get, rivals)}
        named = spaces.by_name.get(name, []) if all(map(self._is_placed, rivals)) else []
        return [each for each in named if each not in taken and self._may_be(each, origin)]

    def _linked(self, *keys: str) -> list[str]:
        return [folder for folder, link in self.links.items() if link.key in keys]

    def update_origin(self, folder: str, key: str) -> str | None:
        """A project's first remote is its remote for good. Empty says that it is known to have none."""
        origin, link = self._workspaces.origins.get(folder, ""), self.links.get(folder)
        if not (link and link.key == key) or self._origins.get(key) or self._origins.get(key) == origin:
            return None
        # Where another program made the workspace, one folder without a remote says nothing about the others.
        if not origin and (key in self._repo_index.names or key in self._listed):
            return None
        self._origins[key] = origin
        return origin

    def _fits(self, folder: str, key: str) -> bool:
        its, origin = self._workspaces.origins.get(folder), self._origins.get(key)
        return not (its and origin) or its == origin or folder in self._workspaces.chosen.values()

    def _may_be(self, folder: str, origin: str | None) -> bool:
        """If only one of the two has a remote, they pass for one project only in a folder that the user added."""
        its = self._workspaces.origins.get(folder, "")
        return origin in (None, its) or (not (its and origin) and folder in self._workspaces.added)

    def _namesakes(self, key: str, name: str) -> set[str]:
        origin = self._origins.get(key)
        alike = {each for each, its in self._listed.items() if each != key and its == name}
        # The plugin can give one project two keys, which shows in a session that is stored under both.
        alike -= {each for keys in self._repo_index.stored_under.values() if alike and key in keys for each in keys}
        return {each for each in alike if not origin or self._origins.get(each) != origin}

    def _is_placed(self, key: str) -> bool:
        spaces = self._workspaces
        return bool(self._linked(key)) or key in spaces.chosen or self._origins.get(key) in spaces.origins.values()

    @cached_property
    def _listed(self) -> dict[str, str]:
        return {key: normalized_name(name) for key, name in self._repo_index.workspaces().items()}

    def link(self, folder: str, key: str) -> None:
        """A single session that was moved out of its project's folder does not take the project along."""
        others = set(self._linked(key)) - self._workspaces.absent
        is_its_place = not others or folder in self._workspaces.chosen.values()
        if folder and folder not in self.links and is_its_place and self._fits(folder, key):
            self.links[folder] = FolderLink(key=key, title_seen=self._workspaces.registered.get(folder, ""))

    def key_for(self, folder: str) -> tuple[str, str]:
        """The key and the name under which this folder's sessions are published."""
        title = self.title_of(folder)
        if folder not in self.links:
            taken = {link.key for link in self.links.values()}
            origin, in_use = self._workspaces.origins.get(folder), {*self._names, *self._listed, *taken}
            chosen = [key for key, each in self._workspaces.chosen.items() if each == folder and key in self._names]
            same = [key for key, its in self._origins.items() if its == origin and key not in taken]
            alike = [key for key, name in self._names.items() if normalized_name(name) == normalized_name(title)]
            alike = [key for key in alike if key not in taken and self._may_be(folder, self._origins.get(key))]
            key = next(iter(chosen + same + (alike if len(alike) == 1 else [])), None) or new_key(title, in_use)
            self.link(folder, key)
        key = self.links[folder].key
        return key, self._names.setdefault(key, title)

    def twin_of(self, session_id: str) -> str | None:
        """For a session that is about to be listed: one that is, or will be, with that id in another case."""
        twin = self._ids_in_any_case.setdefault(session_id.lower(), session_id)
        return None if twin == session_id else twin

    @cached_property
    def _ids_in_any_case(self) -> dict[str, str]:
        return {each.lower(): each for each in self._repo_index.stored_ids()}

    def title_of(self, folder: str) -> str:
        return self._workspaces.titles.get(folder) or normalized_name(os.path.basename(folder)) or "root"
