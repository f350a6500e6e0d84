"""The web profile's list of workspaces and archive marks. We never create it."""

import json
import os
import uuid
from typing import Literal

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import MalformedError, UserError
from session_sync.harness.format.rows import decode, parse
from session_sync.harness.home.home import Home
from session_sync.system import clock
from session_sync.system.files import write_file


class RegisteredWorkspace(Struct, frozen=True, rename="camel"):
    path: str
    title: str
    session_ids: list[str]
    updated_at: str = ""


class Registry(Struct, frozen=True):
    workspaces: list[RegisteredWorkspace]
    archived: frozenset[str]
    updates: dict[str, str]
    """Each workspace's random id, and when it last changed. They tell one list from another."""
    modified: int
    pinned: frozenset[str] | None = None
    """Harness 0.1.5 has no pins, and so no list of them."""


class HostRequest(Struct, frozen=True):
    """One change to what the web interface shows. Making it twice does no harm."""

    op: Literal[
        "create", "attach", "detach", "archive", "unarchive", "pin", "unpin", "succeed", "refresh", "release", "check"
    ]
    id: str
    """Of a session; or the title of a new workspace."""
    to: str = ""
    """The workspace's folder, or the session whose place it takes."""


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
    """None where no web host has finished its first start."""
    try:
        with home.stores.registry.open("rb") as file:
            text, modified = file.read(), os.fstat(file.fileno()).st_mtime_ns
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
            f"The harness's workspace list, {home.stores.registry}, is damaged or from a newer release.",
            "Until it is restored or session-sync is upgraded, its workspaces and archive marks are ignored.",
        ) from None
    updates = {key: document.tables.workspaces[key].updated_at for key in document.globals.workspace_ids}
    return Registry(
        workspaces, document.globals.archived_session_ids, updates, modified, document.globals.pinned_session_ids
    )


def edit_registry(home: Home, requests: list[HostRequest]) -> bool:
    """Apply requests while no web host runs; one that did would erase them. Unknown fields stay."""
    document = parse(home.stores.registry.read_bytes())
    lists = document["global"]
    if lists.get("pendingMutation"):
        return False
    workspaces = [document["tables"]["workspaces"][key] for key in lists["workspaceIds"]]
    by_path = {workspace["path"]: workspace for workspace in workspaces}
    # The harness refuses to start on an id that is listed twice.
    listed = {session_id for workspace in workspaces for session_id in workspace["sessionIds"]}
    archived, pinned = dict.fromkeys(lists.get("archivedSessionIds", [])), lists.get("pinnedSessionIds", [])
    for request in requests:
        if request.op == "create" and request.to not in by_path:
            times = dict.fromkeys(("createdAt", "updatedAt"), clock.now())
            workspaces.append({"path": request.to, "title": request.id, "sessionIds": [], **times})
            lists["workspaceIds"].append(key := str(uuid.uuid4()))
            document["tables"]["workspaces"][key] = by_path[request.to] = workspaces[-1]
        elif request.op == "detach":
            listed.discard(request.id)
            for workspace in workspaces:
                workspace["sessionIds"] = [each for each in workspace["sessionIds"] if each != request.id]
        elif request.op == "attach" and request.id not in listed and request.to in by_path:
            listed.add(request.id)
            by_path[request.to]["sessionIds"].insert(0, request.id)
            by_path[request.to]["updatedAt"] = clock.now()
        elif request.op == "succeed":
            for ids in [*(each["sessionIds"] for each in workspaces), pinned]:
                if request.to in ids and (request.id in ids or ids is pinned):
                    ids[:] = [each for each in ids if each != request.id]
                    ids.insert(ids.index(request.to), request.id)
        elif request.op == "archive":
            archived[request.id] = None
        elif request.op == "unarchive":
            archived.pop(request.id, None)
        elif request.op == "pin" and request.id not in pinned:
            pinned.insert(0, request.id)
        if request.op in ("archive", "unpin") and request.id in pinned:
            pinned.remove(request.id)
    lists["archivedSessionIds"] = list(archived)
    write_file(home.stores.registry, (json.dumps(document, indent=2, ensure_ascii=False) + "\n").encode())
    return True
