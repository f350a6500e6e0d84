"""This module reads and edits the registry: the web interface's list of workspaces, archived sessions and pins.

Only the harness creates that file.
"""

import json
import os
import uuid
from typing import Any, Literal

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import MalformedError, UserError
from session_sync.harness.format.rows import decode, parse
from session_sync.harness.home.home import Home
from session_sync.i18n.messages import tr
from session_sync.system import clock
from session_sync.system.files import write_file


class RegisteredWorkspace(Struct, frozen=True, rename="camel"):
    """A registered workspace is a project folder in the harness's sidebar, with the sessions listed under it."""

    path: str
    title: str
    session_ids: list[str]
    updated_at: str = ""


class Registry(Struct, frozen=True):
    """A registry holds the workspaces of the web interface, and the ids of its archived and pinned sessions."""

    workspaces: list[RegisteredWorkspace]
    archived: frozenset[str]
    updates: dict[str, str]
    """Maps each workspace's random id to the time of its last change. The ids tell one registry from another."""
    modified: int
    """The modification time of the registry's file, in nanoseconds."""
    pinned: frozenset[str] | None = None
    """The ids of the pinned sessions, or None if the file has no such list, as with harness 0.1.5, which has no pins.
    """


class HostRequest(Struct, frozen=True):
    """A host request is one change to what the web interface shows. Applying it twice does no harm."""

    op: Literal[
        "create", "attach", "detach", "archive", "unarchive", "pin", "unpin", "succeed", "refresh", "release", "check"
    ]
    id: str
    """The id of a session or, for "create", the title of the new workspace."""
    to: str = ""
    """The workspace's folder or, for "succeed", the id of the session whose position `id` takes."""


class _Unit(Struct):
    version: Literal[2]


class _Globals(Struct, rename="camel"):
    initialized: bool
    workspace_ids: list[str]
    archived_session_ids: frozenset[str] = frozenset()
    pinned_session_ids: frozenset[str] | None = None


class _Tables(Struct):
    workspaces: dict[str, RegisteredWorkspace] = {}


class _RegistryFile(Struct, rename={"globals": "global"}):
    unit: _Unit
    globals: _Globals | None
    tables: _Tables


def read_registry(home: Home) -> Registry | None:
    """Return the home's registry, or None if no web host has finished its first start in this home.

    Raise a `UserError` if the file is damaged or has an unknown version.
    """
    try:
        with home.stores.registry.open("rb") as file:
            text = file.read()
            modified = os.fstat(file.fileno()).st_mtime_ns
    except FileNotFoundError:
        return None
    try:
        document = decode(text, _RegistryFile)
        if not (document.globals and document.globals.initialized):
            return None
        workspaces = [document.tables.workspaces[key] for key in document.globals.workspace_ids]
    except (MalformedError, KeyError):
        raise UserError(
            Code.REGISTRY_UNREADABLE,
            tr("The harness's workspace list, {path}, is damaged or from a newer release.", path=home.stores.registry),
            tr("Until it is restored or session-sync is upgraded, its workspaces and archive marks are ignored."),
        ) from None
    # `updates` maps each workspace's id to the time of its last change, which later reveals a replaced list.
    updates = {key: document.tables.workspaces[key].updated_at for key in document.globals.workspace_ids}
    return Registry(
        workspaces=workspaces,
        archived=document.globals.archived_session_ids,
        updates=updates,
        modified=modified,
        pinned=document.globals.pinned_session_ids,
    )


def edit_registry(home: Home, requests: list[HostRequest]) -> bool:
    """Apply the requests to the registry's file, keeping the fields that we do not know.

    Return False, and change nothing, if the harness has left a change of its own unfinished. Call this only while no
    web host runs, because a running one would overwrite the changes.
    """
    document = parse(home.stores.registry.read_bytes())
    if document["global"].get("pendingMutation"):
        return False
    editor = _RegistryEditor(document)
    for request in requests:
        editor.apply(request)
    document["global"]["archivedSessionIds"] = list(editor.archived)
    write_file(home.stores.registry, (json.dumps(document, indent=2, ensure_ascii=False) + "\n").encode())
    return True


class _RegistryEditor:
    """An editor changes the harness's workspace list, given as parsed JSON, in the way that a web host would.

    It edits `document` in place. The one exception is the list of archived sessions, which the caller must copy from
    `archived` into the document afterwards.
    """

    def __init__(self, document: dict[str, Any]) -> None:
        self._document = document
        lists = document["global"]
        self._workspaces = [document["tables"]["workspaces"][key] for key in lists["workspaceIds"]]
        self._by_path = {workspace["path"]: workspace for workspace in self._workspaces}
        self._listed_ids = {session_id for workspace in self._workspaces for session_id in workspace["sessionIds"]}
        self.archived = dict.fromkeys(lists.get("archivedSessionIds", []))
        """The ids of the archived sessions, as an ordered set."""
        self._pinned = lists.get("pinnedSessionIds", [])

    def apply(self, request: HostRequest) -> None:
        """Apply one request. Those that only a running web host can serve, such as "refresh", do nothing.

        `request.id` is a session's id, or for "create" the new workspace's title.
        """
        if request.op == "create":
            self._create_workspace(title=request.id, folder=request.to)
        elif request.op == "detach":
            self._detach(request.id)
        elif request.op == "attach":
            self._attach(request.id, folder=request.to)
        elif request.op == "succeed":  # The session `id` takes over the position of the session `to`.
            self._insert_before(request.id, predecessor_id=request.to)
        elif request.op == "archive":
            self.archived[request.id] = None
            self._unpin(request.id)
        elif request.op == "unarchive":
            self.archived.pop(request.id, None)
        elif request.op == "pin" and request.id not in self._pinned:
            self._pinned.insert(0, request.id)
        elif request.op == "unpin":
            self._unpin(request.id)

    def _create_workspace(self, title: str, folder: str) -> None:
        """Add an empty workspace for `folder`, unless the folder has a workspace already."""
        if folder in self._by_path:
            return
        now = clock.now()
        workspace = {"path": folder, "title": title, "sessionIds": [], "createdAt": now, "updatedAt": now}
        workspace_id = str(uuid.uuid4())
        self._workspaces.append(workspace)
        self._by_path[folder] = workspace
        self._document["global"]["workspaceIds"].append(workspace_id)
        self._document["tables"]["workspaces"][workspace_id] = workspace

    def _detach(self, session_id: str) -> None:
        """Remove the session from every workspace."""
        self._listed_ids.discard(session_id)
        for workspace in self._workspaces:
            workspace["sessionIds"] = [other for other in workspace["sessionIds"] if other != session_id]

    def _attach(self, session_id: str, folder: str) -> None:
        """Put the session at the top of the workspace of `folder`, if there is such a workspace."""
        # The harness refuses to start if an id is listed twice, so a session that any workspace lists is left alone.
        if session_id in self._listed_ids or folder not in self._by_path:
            return
        self._listed_ids.add(session_id)
        self._by_path[folder]["sessionIds"].insert(0, session_id)
        self._by_path[folder]["updatedAt"] = clock.now()

    def _insert_before(self, session_id: str, predecessor_id: str) -> None:
        """Give a session the sidebar position of the session that it replaces, by putting it just before that session.

        In a workspace, the session moves only if the workspace lists both. If the predecessor is pinned, the session is
        put before it among the pins too, even if the session was not pinned.
        """
        workspace_lists = [workspace["sessionIds"] for workspace in self._workspaces]
        for ids in [*workspace_lists, self._pinned]:
            if predecessor_id in ids and (session_id in ids or ids is self._pinned):
                ids[:] = [other for other in ids if other != session_id]
                ids.insert(ids.index(predecessor_id), session_id)

    def _unpin(self, session_id: str) -> None:
        if session_id in self._pinned:
            self._pinned.remove(session_id)
