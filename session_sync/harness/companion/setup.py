"""Puts the companion into a home, keeps it current, and takes it out."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from session_sync.harness.companion.hosts import FOLDER_NAME, ROW_ID, listening_hosts, missing_features
from session_sync.harness.format.event_types import ACTS
from session_sync.harness.home.patches import PATCH_NAME, rows_with_id
from session_sync.local.folders import Folders
from session_sync.local.settings import Settings
from session_sync.system.files import names_in, read_if_present, write_file

_PLUGIN = Path(__file__).with_name("plugin")
_CONFIG = "config.json"
# A manifest without its script, like an entry without its module, stops the harness from starting.
_MANIFEST = "package.json"


class CompanionStatus(Struct, frozen=True):
    installed: bool
    current: bool
    """Whether the files in the home are the ones that this release ships."""
    hosts: int
    missing: list[str]


class _Config(Struct, frozen=True, rename="camel"):
    program: list[str]
    environment: dict[str, str]
    board: str
    health: str
    push_after: list[str]
    sharing: str = ""


def companion_status(home: Path) -> CompanionStatus:
    installed = any(rows_with_id(home, ROW_ID))
    return CompanionStatus(installed, _is_current(home), len(listening_hosts(home)), missing_features(home))


def install_companion(home: Path, folders: Folders) -> None:
    from session_sync.harness.companion.patch_entry import PatchFile

    patch = PatchFile(home / PATCH_NAME)
    text = None if any(rows_with_id(home, ROW_ID)) else patch.with_entry()
    _write_files(home, folders)
    if text:
        patch.save(text)


def replace_if_outdated(home: Path, folders: Folders) -> None:
    """Unless it works for another set-up that shares this home."""
    config = _config_of(home)
    if not config or (config.board == str(folders.board_file) and not _is_current(home)):
        _write_files(home, folders)


def remove_companion(home: Path) -> bool:
    """Tells whether there was one."""
    from session_sync.harness.companion.patch_entry import PatchFile

    was_there = (home / FOLDER_NAME).exists()
    for path in {path for path, _ in rows_with_id(home, ROW_ID)}:
        patch = PatchFile(path)
        patch.save(patch.without_entry())
        was_there = True
    (home / FOLDER_NAME / _MANIFEST).unlink(missing_ok=True)
    shutil.rmtree(home / FOLDER_NAME, ignore_errors=True)
    return was_there


def _write_files(home: Path, folders: Folders) -> None:
    from session_sync.git.configuration import GitSettings
    from session_sync.local.launch import own_program, variables_to_carry

    settings = Settings.load(folders)
    environment = variables_to_carry([*settings.commands, *GitSettings().commands(settings.remote)]) | {
        "DSH_HOME": str(home)
    }
    push_after = sorted({"session/title", "command/done", "user/message", *ACTS})
    config = _Config(
        own_program(),
        environment,
        str(folders.board_file),
        str(folders.health_file),
        push_after,
        str(folders.sharing_file),
    )
    write_file(home / FOLDER_NAME / _CONFIG, msgspec.json.encode(config))
    for name, content in _plugin_files().items():
        write_file(home / FOLDER_NAME / name, content)


def _plugin_files() -> dict[str, bytes]:
    """Those that make a running host load the rest come last."""
    names = sorted(names_in(_PLUGIN), key=lambda name: (name == _MANIFEST, name == "companion.mjs"))
    files = {name: (_PLUGIN / name).read_bytes() for name in names}
    # The harness serves a plugin's page as one file.
    files["client.js"] = files.pop("words.js") + files["client.js"]
    return files


def _config_of(home: Path) -> _Config | None:
    with suppress(ValueError):
        return msgspec.json.decode(read_if_present(home / FOLDER_NAME / _CONFIG) or b"", type=_Config)
    return None


def _is_current(home: Path) -> bool:
    config = _config_of(home)
    is_whole = all(read_if_present(home / FOLDER_NAME / name) == content for name, content in _plugin_files().items())
    return bool(is_whole and config and os.path.exists(config.program[0]))
