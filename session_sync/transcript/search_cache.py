"""Keeps track of which sessions the search cache has text of, so that any run can delete the text of those that go."""

import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from session_sync.errors.exceptions import UserError
from session_sync.local.folders import Folders
from session_sync.system import cache
from session_sync.system.files import changed_paths, file_stamp, names_in


class Sources(Struct, frozen=True):
    """These are the logs that may have an index in the cache."""

    paths: list[str]
    """The paths of the local logs."""
    stored: list[str]
    """The ids of the sessions whose log in the repository was searched."""


def index_file(folders: Folders, source: str, category: str) -> Path:
    """Return the path of a cached index. `source` is the path of a local log, or the session id of a stored log."""
    return folders.search_cache / f"{cache.fingerprint(source)}.{category}"


def keep_only(folders: Folders, sources: Sources) -> None:
    """Delete the indexes of all other logs, and note what to watch. A search calls this before it writes any index."""
    # A session is a folder in its project's folder, whose time changes when the session is deleted.
    watched = {os.path.dirname(os.path.dirname(path)) for path in sources.paths}
    if sources.stored:
        watched.add(str(folders.state_file))
    stamps = {path: file_stamp(path) for path in watched}
    in_use = set(map(cache.fingerprint, [*filter(os.path.exists, sources.paths), *sources.stored]))
    for name in names_in(folders.search_cache):
        if name.lstrip(".").partition(".")[0] not in in_use:
            (folders.search_cache / name).unlink(missing_ok=True)
    cache.save(folders.search_sources_file, sources)
    cache.save(folders.search_stamps_file, stamps)


def forget_what_is_gone(folders: Folders) -> None:
    """Delete the cached text of the sessions that have been deleted, or have left the repository."""
    stamps = cache.load(folders.search_stamps_file, dict[str, str])
    if stamps is not None and not changed_paths(stamps):
        return
    with suppress(UserError, OSError):
        if stamps is not None and (sources := cache.load(folders.search_sources_file, Sources)):
            keep_only(folders, Sources(sources.paths, _still_stored(folders, sources.stored)))
            return
    shutil.rmtree(folders.search_cache, ignore_errors=True)


def _still_stored(folders: Folders, session_ids: Collection[str]) -> list[str]:
    from session_sync.local.state import State, state_file

    sessions = (state_file(folders).load() or State()).sessions if session_ids else {}
    return [session_id for session_id in session_ids if session_id in sessions and sessions[session_id].turns_there]
