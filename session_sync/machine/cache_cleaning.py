"""Deletes what the caches hold of sessions that are gone. Even a log's summary has text, such as the title."""

from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from session_sync.errors.exceptions import UserError
from session_sync.harness.format.rows import FORMATS
from session_sync.harness.home.home import LogFile
from session_sync.local.folders import Folders
from session_sync.machine.machine import Machine
from session_sync.system import cache
from session_sync.system.files import file_stamp, names_in


def clean_caches(folders: Folders) -> None:
    """Clean the caches, and save the stamps of the files and folders whose change makes that necessary again."""
    with suppress(UserError, OSError):
        stamps = {str(folders.settings_file): file_stamp(folders.settings_file)}
        machine = Machine(folders)
        home = machine.home
        paths = {
            LogFile(folder, log_format, is_compressed).path
            for session_id in home.ids()
            for folder in home.folders_of(session_id)
            for log_format in FORMATS
            for is_compressed in (True, False)
        }
        records = machine.load_selection().records
        stored_ids = [session_id for session_id, record in records.items() if record.state.is_stored]
        in_use = set(map(cache.fingerprint, [*paths, *stored_ids]))
        for folder in (folders.log_cache, folders.artifact_cache, folders.search_cache):
            keep_only(folder, in_use)
        with machine.catalog() as catalog:
            catalog.keep_only(paths)
        # A session is a folder in its project's folder, whose stamp changes when the session is deleted.
        cache.save(
            folders.cleaning_stamps_file, stamps | home.listed_stamps | {str(home.sessions_root): home.root_stamp}
        )


def keep_only(folder: Path, fingerprints: Container[str]) -> None:
    """Delete a cache's other files. Each name begins with the fingerprint of a log's path, or of a session's id."""
    for name in names_in(folder):
        if name.partition(".")[0] not in fingerprints:
            (folder / name).unlink(missing_ok=True)
