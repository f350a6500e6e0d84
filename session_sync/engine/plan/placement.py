"""Maps the repository's workspaces to local folders, and local folders to workspaces. The module is pure."""

import os
from collections.abc import Iterator
from functools import cached_property

from msgspec.structs import replace

from session_sync.engine.plan.actions import NoteOrigin
from session_sync.engine.plan.model import PlannerInput, SessionStatus
from session_sync.errors.codes import Code
from session_sync.local.state import FolderLink
from session_sync.machine.workspaces import normalized_name
from session_sync.model.sync_state import SyncState
from session_sync.repo.documents import CheckoutInfo
from session_sync.repo.layout import new_key


class Placement:
    """A placement decides which local folder belongs to which of the repository's workspaces, during one plan.

    A *link* remembers that a folder belongs to a workspace key. An *origin* is the git remote of a project. *Namesakes*
    are different projects whose workspaces have the same name. In `_workspaces`, `chosen` has the folders that the user
    assigned to workspaces, `added` has those from `workspace add`, and `absent` has those that do not exist now.
    """

    def __init__(self, planner_input: PlannerInput) -> None:
        """Take over the saved links that still hold, and collect in `renames` the workspaces that were renamed here."""
        self._workspaces = planner_input.workspaces
        self._names_by_key = dict(planner_input.repo_index.names)
        self._repo_index = planner_input.repo_index
        self._origins_by_key = dict(planner_input.repo_index.origins)
        self._aliases_by_key = dict(planner_input.repo_index.aliases)
        # A folder whose git remote no longer matches its workspace's may now hold another project, so its link is
        # dropped.
        self.links = {
            folder: link for folder, link in planner_input.links.items() if self._origins_agree(folder, link.key)
        }
        self.renames: dict[str, str] = {}
        for folder, link in list(self.links.items()):
            # `registered` maps folders to their titles in the harness's workspace list.
            title = planner_input.workspaces.registered.get(folder, "")
            # `title_seen` is the workspace's title in the harness when the link was last updated. Only a title that has
            # changed since then renames the workspace. Otherwise two machines with different titles would keep renaming
            # it.
            if (
                link.title_seen
                and title
                and title != link.title_seen
                and self._names_by_key.get(link.key, title) != title
            ):
                self.renames[link.key] = self._names_by_key[link.key] = title
            # The title is seen for the first time, or the repository needs no rename. Just remember the title.
            elif title and title != link.title_seen:
                self.links[folder] = replace(link, title_seen=title)

    def folder_for(self, key: str, name: str, sender: CheckoutInfo | None = None) -> str | SessionStatus:
        """Return the local folder for a new session of this workspace, or the status that says why there is none.

        `sender` is the checkout that the session comes from, which decides among the project's worktrees.
        """
        workspaces = self._workspaces
        name = normalized_name(name)
        namesakes = self._namesakes(key, name)
        for folders in self._candidate_folders(key, name, namesakes):
            # A bare clone without a worktree has no files to work on.
            present = [folder for folder in folders if folder not in workspaces.absent and self._worktrees_of(folder)]
            # Several projects fit equally well, so the user has to choose.
            if len({self._worktrees_of(folder)[0] for folder in present}) > 1:
                return SessionStatus(SyncState.PENDING, Code.SEVERAL_WORKSPACES, ", ".join(sorted(present)))
            if present:
                return self._worktree_for(present[0], sender)
        # No existing folder fits. The rest finds the most helpful reason to give.
        same_name = workspaces.by_name.get(name, [])
        for folder in [*self._linked_folders(key), *same_name, workspaces.chosen.get(key)]:
            if folder in workspaces.absent:
                return SessionStatus(SyncState.PENDING, Code.FOLDER_MISSING, folder)
        if namesakes:
            code = Code.SAME_NAME
        elif same_name:
            code = Code.OTHER_PROJECT
        else:
            code = Code.NO_WORKSPACE
        return SessionStatus(SyncState.PENDING, code, self._origins_by_key.get(key) or "")

    def _worktrees_of(self, folder: str) -> list[str]:
        """Return the folder's counterparts in all worktrees of its project, the main one first."""
        worktrees = self._workspaces.worktrees.get(folder)
        return [folder] if worktrees is None else [worktree.folder for worktree in worktrees]

    def _worktree_for(self, folder: str, sender: CheckoutInfo | None) -> str:
        """Return the worktree of `folder`'s project that is on the sender's branch, or else the main one."""
        for worktree in self._workspaces.worktrees.get(folder, ()):
            if sender and sender.branch and worktree.branch == sender.branch:
                return worktree.folder
        folders = self._worktrees_of(folder)
        # The user's own choice of a worktree holds, except for a session that is known to belong in the main one.
        is_from_main = sender and sender.commit and not sender.is_worktree
        is_chosen = folder in folders and folder in {*self._workspaces.chosen.values(), *self._workspaces.added}
        return folder if is_chosen and not is_from_main else folders[0]

    def _link_of(self, folder: str) -> FolderLink | None:
        """Return the link of the folder, or else that of another worktree of its project."""
        return next(filter(None, map(self.links.get, [folder, *self._worktrees_of(folder)])), None)

    def _candidate_folders(self, key: str, name: str, namesakes: set[str]) -> Iterator[list[str]]:
        """Yield groups of folders that may be this workspace, with the strongest evidence first.

        The order is: chosen by the user, added under this name, linked before, same git remote, and same name.
        """
        workspaces = self._workspaces
        origin = self._origins_by_key.get(key)
        same_name = workspaces.by_name.get(name, [])
        matched_by_name = self._folders_by_name(key, name, namesakes)
        if key in workspaces.chosen:
            yield [workspaces.chosen[key]]
        # A choice by name is clear only if this is the one project with that name. `namesakes` has the others.
        elif name in workspaces.chosen and not namesakes:
            yield [workspaces.chosen[name]]
        yield [folder for folder in matched_by_name if folder in workspaces.added]
        same_origin = [folder for folder, folder_origin in workspaces.origins.items() if folder_origin == origin]
        for folders in (self._linked_folders(key), same_origin):
            # Within a group, the folders that also have the right name are preferred.
            yield [folder for folder in folders if folder in same_name] or folders
        yield matched_by_name

    def _folders_by_name(self, key: str, name: str, namesakes: set[str]) -> list[str]:
        """Return the local folders that can be matched to the workspace `key` by their name alone.

        `namesakes` has the keys of other projects with the same name, and their folders are left out. If one of those
        projects has no folder yet, a folder of this name could be that project's, so the result is empty.
        """
        if not all(map(self._has_folder, namesakes)):
            return []
        origin = self._origins_by_key.get(key)
        taken = {*self._linked_folders(*namesakes), *map(self._workspaces.chosen.get, namesakes)}
        same_name = self._workspaces.by_name.get(name, [])
        return [folder for folder in same_name if folder not in taken and self._may_be_same_project(folder, origin)]

    def _linked_folders(self, *keys: str) -> list[str]:
        """Return the local folders that are linked to any of these workspace keys."""
        return [folder for folder, link in self.links.items() if link.key in keys]

    def update_origin(self, folder: str, key: str) -> NoteOrigin | None:
        """Adopt the folder's git remote as the workspace's origin, and return the action that sends it, if it is news.

        An origin is the git remote of the project's own checkout. An empty one says that the project has none.
        """
        origin = self._workspaces.origins.get(folder, "")
        remotes, link = self._workspaces.remotes.get(folder), self._link_of(folder)
        aliases = remotes.aliases_of(origin) if remotes else ()
        known_origin = self._origins_by_key.get(key)
        # Only a folder that is linked to the workspace may supply its origin. A workspace keeps its first origin and
        # its first aliases.
        is_news = (aliases and key not in self._aliases_by_key) if known_origin == origin else not known_origin
        if not (link and link.key == key and is_news):
            return None
        # The folder has no origin, but a workspace that is in the repository already may have one on other machines, as
        # when the old plugin made it. So its origin stays unknown.
        if not origin and (key in self._repo_index.names or key in self._stored_workspace_names):
            return None
        self._origins_by_key[key] = origin
        if aliases:
            self._aliases_by_key[key] = aliases
        return NoteOrigin(origin, aliases)

    def _origins_agree(self, folder: str, key: str) -> bool:
        """Return whether the git remotes of the folder and the workspace allow a link between them.

        A link is ruled out only if both have a git remote and the two differ. A folder that the user chose is always
        allowed.
        """
        folder_origin, origin = self._workspaces.origins.get(folder), self._origins_by_key.get(key)
        return not (folder_origin and origin) or folder_origin == origin or folder in self._workspaces.chosen.values()

    def _may_be_same_project(self, folder: str, origin: str | None) -> bool:
        """Return whether the folder may hold the project that has this origin.

        `origin` is None if it is unknown, and then any folder may fit. It is empty if the project has none. Two
        different origins mean two projects. If just one side has an origin, the match is doubtful, and counts only if
        the user named the folder with `workspace add`.
        """
        folder_origin = self._workspaces.origins.get(folder, "")
        if origin is None or origin == folder_origin:
            return True
        return not (folder_origin and origin) and folder in self._workspaces.added

    def _namesakes(self, key: str, name: str) -> set[str]:
        """Return the keys of the repository's other workspaces that have this name and are different projects."""
        origin = self._origins_by_key.get(key)
        namesakes = {
            other for other, other_name in self._stored_workspace_names.items() if other != key and other_name == name
        }
        if namesakes:
            # The old plugin can give one project two keys. If a session is stored under both this key and another, the
            # other key is the same project, and so is no namesake. `stored_under` maps each session id to its keys.
            for keys in self._repo_index.stored_under.values():
                if key in keys:
                    namesakes.difference_update(keys)
        # A workspace with the same origin is the same project too.
        return {other for other in namesakes if not origin or self._origins_by_key.get(other) != origin}

    def _has_folder(self, key: str) -> bool:
        """Return whether a local folder is linked to this workspace, was chosen for it, or has its git remote."""
        workspaces = self._workspaces
        return (
            bool(self._linked_folders(key))
            or key in workspaces.chosen
            or self._origins_by_key.get(key) in workspaces.origins.values()
        )

    @cached_property
    def _stored_workspace_names(self) -> dict[str, str]:
        """Map the key of each workspace that has sessions in the repository to its normalized name."""
        return {key: normalized_name(name) for key, name in self._repo_index.workspaces().items()}

    def link(self, folder: str, key: str) -> None:
        """Link the folder to the workspace key, if the folder is still unlinked and the two origins agree.

        A workspace that already has a folder here gets a second one only by the user's choice. Otherwise a single
        session that was moved to another folder would take the whole workspace along. `title_seen` keeps the folder's
        current title in the harness, so that a rename can be noticed later.
        """
        linked_folders = set(self._linked_folders(key)) - self._workspaces.absent
        may_link = not linked_folders or folder in self._workspaces.chosen.values()
        if folder and folder not in self.links and may_link and self._origins_agree(folder, key):
            self.links[folder] = FolderLink(key=key, title_seen=self._workspaces.registered.get(folder, ""))

    def key_for(self, folder: str) -> tuple[str, str]:
        """Return the workspace key and name under which this folder's sessions are sent.

        A folder without a link is matched to one of the repository's workspaces, or else gets a new key. It is then
        linked to that key, if `link` allows it.
        """
        title = self.title_of(next(iter(self._worktrees_of(folder)), folder))
        if link := self._link_of(folder):
            key = link.key
        else:
            linked_keys = {link.key for link in self.links.values()}
            in_use = {*self._names_by_key, *self._stored_workspace_names, *linked_keys}
            key = self._existing_key_for(folder, title, linked_keys) or new_key(title, in_use)
            self.link(folder, key)
        return key, self._names_by_key.setdefault(key, title)

    def _existing_key_for(self, folder: str, title: str, linked_keys: set[str]) -> str | None:
        """Return the key of the repository's workspace that the folder belongs to, or None if there is no clear match.

        The user's choice counts first, then the same git remote, and then a unique name. The last two skip
        `linked_keys`, which are the workspaces that already have a folder here.
        """
        for key, chosen_folder in self._workspaces.chosen.items():
            if chosen_folder in (folder, *self._worktrees_of(folder)) and key in self._names_by_key:
                return key
        folder_origin = self._workspaces.origins.get(folder)
        for key, origin in self._origins_by_key.items():
            if origin == folder_origin and key not in linked_keys:
                return key
        same_name = [key for key, name in self._names_by_key.items() if normalized_name(name) == normalized_name(title)]
        matches = [
            key
            for key in same_name
            if key not in linked_keys and self._may_be_same_project(folder, self._origins_by_key.get(key))
        ]
        return matches[0] if len(matches) == 1 else None

    def find_case_clash(self, session_id: str) -> str | None:
        """Return the id of a stored or planned session that differs from this id only in case, or None.

        Call this for a session that is about to be sent for the first time: its id is remembered for later calls.
        """
        first_id = self._ids_by_lowercase_id.setdefault(session_id.lower(), session_id)
        return None if first_id == session_id else first_id

    @cached_property
    def _ids_by_lowercase_id(self) -> dict[str, str]:
        """Map the lowercase form of each stored session's id to the id, for finding ids that differ only in case."""
        return {session_id.lower(): session_id for session_id in self._repo_index.stored_ids()}

    def title_of(self, folder: str) -> str:
        """Return the folder's workspace title, which defaults to the last component of its path."""
        return self._workspaces.titles.get(folder) or normalized_name(os.path.basename(folder)) or "root"
