"""Puts the companion into a home, keeps it current, and takes it out."""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from session_sync.harness.companion.hosts import FOLDER_NAME, ROW_ID, listening_hosts, missing_features
from session_sync.harness.format.event_types import ACTS
from session_sync.harness.home.patches import PATCH_NAME, rows_with_id
from session_sync.local.folders import Folders
from session_sync.local.launch import Launch, own_program, variables_to_carry
from session_sync.local.settings import Settings
from session_sync.system import cache
from session_sync.system.files import file_stamp, make_private_folder, names_in, read_if_present, write_file
from session_sync.system.native import disk

if TYPE_CHECKING:
    from session_sync.harness.companion.patch_entry import PatchFile

_PLUGIN = Path(__file__).with_name("plugin")
_CONFIG = "config.json"
# A manifest without its script, like an entry without its module, stops the harness from starting.
_MANIFEST = "package.json"


class CompanionStatus(Struct, frozen=True):
    installed: bool
    enabled: bool
    """False if the patch file switches it off, as a plugin manager does."""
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
    from session_sync.harness.companion.patch_entry import says_off

    rows = [row for _, row in rows_with_id(home, ROW_ID)]
    installed = any("name" in row for row in rows)
    switches = [row["disabled"] for row in rows if "disabled" in row]
    enabled = installed and not (switches and says_off(switches[-1]))
    return CompanionStatus(installed, enabled, _is_current(home), len(listening_hosts(home)), missing_features(home))


def companion_launch(home: Path) -> Launch | None:
    """Return the program and the variables that the installed companion starts us with."""
    config = _config_of(home)
    return Launch(config.program, config.environment) if config else None


def new_launch(home: Path, settings: Settings) -> Launch:
    """Return how a companion that is installed now would start us."""
    from session_sync.git.configuration import GitSettings

    variables = variables_to_carry([*settings.commands, *GitSettings().commands(settings.remote)])
    return Launch(own_program(), variables | {"DSH_HOME": str(home)})


def install_companion(home: Path, folders: Folders, launch: Launch) -> None:
    from session_sync.harness.companion.patch_entry import PatchFile

    patch = PatchFile(home / PATCH_NAME)
    patch.update_entry(switch_on=True)
    if not companion_status(home).installed:
        patch.add_entry()
    _write_files(home, folders, launch)
    patch.save()


def repair_companion(home: Path, folders: Folders, settings: Settings) -> None:
    """Bring an installed companion up to this release, unless it works for another set-up that shares this home."""
    config = _config_of(home)
    if config and os.path.realpath(config.board) != os.path.realpath(folders.companion_view_file):
        return
    if not _has_current_files(home):
        # The variables stay those of `companion install`, because this run may be the timer's.
        launch = Launch(own_program(), config.environment) if config else new_launch(home, settings)
        _write_files(home, folders, launch)
    # Parsing YAML would slow every run, so it is done only after the file has changed.
    record = folders.cache / "patch-stamp"
    if cache.load(record, str) != file_stamp(home / PATCH_NAME):
        _patch_with_current_entry(home).save()
        cache.save(record, file_stamp(home / PATCH_NAME))


def remove_companion(home: Path) -> bool:
    """Tells whether there was one."""
    from session_sync.harness.companion.patch_entry import PatchFile

    was_there = (home / FOLDER_NAME).exists()
    for path in {path for path, _ in rows_with_id(home, ROW_ID)}:
        patch = PatchFile(path)
        patch.remove_entry()
        patch.save()
        was_there = True
    (home / FOLDER_NAME / _MANIFEST).unlink(missing_ok=True)
    shutil.rmtree(home / FOLDER_NAME, ignore_errors=True)
    return was_there


def _write_files(home: Path, folders: Folders, launch: Launch) -> None:
    make_private_folder(folders.state)
    config = _Config(
        launch.program,
        launch.environment,
        disk.path_for_others(folders.companion_view_file),
        disk.path_for_others(folders.health_file),
        sorted({"session/title", "command/done", "user/message", *ACTS}),
        disk.path_for_others(folders.sharing_file),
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


def _patch_with_current_entry(home: Path) -> "PatchFile":
    from session_sync.harness.companion.patch_entry import PatchFile

    patch = PatchFile(home / PATCH_NAME)
    patch.update_entry(switch_on=False)
    return patch


def _is_current(home: Path) -> bool:
    return _has_current_files(home) and not _patch_with_current_entry(home).is_edited


def _has_current_files(home: Path) -> bool:
    config = _config_of(home)
    is_whole = all(read_if_present(home / FOLDER_NAME / name) == content for name, content in _plugin_files().items())
    return bool(is_whole and config and config.program and os.path.exists(config.program[0]))
