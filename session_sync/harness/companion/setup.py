"""Installs the companion in a harness home, keeps it up to date, and removes it."""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from session_sync.harness.companion.hosts import ENTRY_MODULE, FOLDER_NAME, ROW_ID, listening_hosts, missing_features
from session_sync.harness.format.event_types import USER_ACTION_TYPES
from session_sync.harness.home.patches import PATCH_NAME, rows_with_id
from session_sync.i18n.catalogue import PAGE_WORDS_FILE, TEMPLATES_FILE
from session_sync.local.folders import Folders
from session_sync.local.launch import Launch, own_program, variables_to_carry
from session_sync.local.settings import Settings
from session_sync.system import cache
from session_sync.system.files import file_stamp, make_private_folder, names_in, read_if_present, write_file
from session_sync.system.native import disk

if TYPE_CHECKING:
    from session_sync.harness.companion.patch_entry import PatchFile

_PLUGIN_FOLDER = Path(__file__).with_name("plugin")
_PAGE_FOLDER = _PLUGIN_FOLDER / "page"
_PAGE_SCRIPT = "client.js"
_CONFIG = "config.json"
# The harness does not start if this manifest exists without the page script, just as when a module in its patch file
# is missing. The manifest is therefore written last and removed first.
_MANIFEST = "package.json"


class CompanionStatus(Struct, frozen=True):
    """The state of the companion in one harness home."""

    installed: bool
    """Whether a patch file has an entry that loads the companion."""
    enabled: bool
    """False if the companion is not installed, or if a patch file switches it off, as a plugin manager does."""
    current: bool
    """Whether the files in the home are the ones that this release ships."""
    hosts: int
    """The number of running web hosts that have loaded the companion."""
    missing: list[str]
    """The features that those web hosts have had to switch off."""


class CompanionConfig(Struct, frozen=True, rename="camel"):
    """The content of `config.json`, which tells the companion how to run session-sync and where to read its status."""

    program: list[str]
    """The command that starts session-sync."""
    environment: dict[str, str]
    """The environment variables for that command."""
    board: str
    """The path of the file that holds the `CompanionView`."""
    health: str
    """The path of the file that holds the `Health`."""
    push_after: list[str]
    """The types of event that start a push when they occur between turns."""
    sharing: str = ""
    """The path of the file that holds the `SharingStatus`."""
    page_inputs: list[str] = []
    """The paths of the files, apart from `health`, whose change makes the page model out of date."""


def companion_status(home: Path) -> CompanionStatus:
    """Return whether the companion is installed, switched on and up to date, and how many web hosts run it."""
    from session_sync.harness.companion.patch_entry import is_switched_off

    # These rows are the mappings in the patch files that have the companion's id. A row with a `name` loads the
    # companion, and the other rows only change its settings.
    rows = [row for _, row in rows_with_id(home, ROW_ID)]
    installed = any("name" in row for row in rows)
    # Of several rows that set `disabled`, the last one counts.
    disabled_values = [row["disabled"] for row in rows if "disabled" in row]
    is_disabled = bool(disabled_values) and is_switched_off(disabled_values[-1])
    return CompanionStatus(
        installed=installed,
        enabled=installed and not is_disabled,
        current=_is_current(home),
        hosts=len(listening_hosts(home)),
        missing=missing_features(home),
    )


def companion_launch(home: Path) -> Launch | None:
    """Return how the installed companion starts session-sync, or None if it has no readable configuration."""
    config = _read_config(home)
    return Launch(config.program, config.environment) if config else None


def new_launch(home: Path, settings: Settings) -> Launch:
    """Return the command and the variables with which a companion installed now would start session-sync."""
    from session_sync.git.configuration import GitSettings

    # The companion does not inherit this shell's environment. So it is given the variables that a sync needs, including
    # those that find the programs named in our settings and in git's.
    # Both `commands` are the shell commands that a sync may run, such as one that prints an access token.
    variables = variables_to_carry([*settings.commands, *GitSettings().commands(settings.remote)])
    return Launch(own_program(), variables | {"DSH_HOME": str(home)})


def install_companion(home: Path, folders: Folders, launch: Launch) -> None:
    """Write the companion's files into the home, and add its entry to the patch file or switch that entry on.

    `launch` has the command and the environment variables with which the companion will start session-sync.
    """
    from session_sync.harness.companion.patch_entry import PatchFile

    patch = PatchFile(home / PATCH_NAME)
    patch.update_entry(switch_on=True)
    if not companion_status(home).installed:
        patch.add_entry()
    _write_files(home, folders, launch)
    patch.save()


def repair_companion(home: Path, folders: Folders, settings: Settings) -> None:
    """Bring an installed companion's files and patch file entry up to this release."""
    config = _read_config(home)
    # Two set-ups of session-sync, each with its own `folders`, may share a harness home. `config.board` is the status
    # file that the companion reads. If that file is not ours, the companion belongs to the other set-up.
    if config and os.path.realpath(config.board) != os.path.realpath(folders.companion_view_file):
        return
    if not _has_current_files(home):
        # Keep the environment variables that `companion install` saved. This run may have been started by the timer,
        # whose environment is not the user's.
        launch = Launch(own_program(), config.environment) if config else new_launch(home, settings)
        _write_files(home, folders, launch)
    # Parsing YAML would slow every run, so it is done only after the patch file has changed.
    stamp_cache = folders.cache / "patch-stamp"
    if cache.load(stamp_cache, str) != file_stamp(home / PATCH_NAME):
        _patch_with_current_entry(home).save()
        cache.save(stamp_cache, file_stamp(home / PATCH_NAME))


def remove_companion(home: Path) -> bool:
    """Remove the companion's entries and its folder from the home, and return whether there was any to remove."""
    from session_sync.harness.companion.patch_entry import PatchFile

    was_installed = (home / FOLDER_NAME).exists()
    for path in {path for path, _ in rows_with_id(home, ROW_ID)}:
        patch = PatchFile(path)
        patch.remove_entry()
        patch.save()
        was_installed = True
    # The harness does not start if it finds `package.json` without the other files, so that file is removed first.
    (home / FOLDER_NAME / _MANIFEST).unlink(missing_ok=True)
    shutil.rmtree(home / FOLDER_NAME, ignore_errors=True)
    return was_installed


def _write_files(home: Path, folders: Folders, launch: Launch) -> None:
    """Write the companion's configuration and code into its folder in the home."""
    make_private_folder(folders.state)
    page_inputs = [
        folders.state_file,
        folders.selection_file,
        folders.settings_file,
        folders.timer_file,
        folders.keys_file,
        folders.sharing_file,
    ]
    # `path_for_others` gives a path in the form in which another program, here the harness, can open it.
    config = CompanionConfig(
        program=launch.program,
        environment=launch.environment,
        # The companion reads which sessions are selected from `board`, and starts a sync when an event of a type in
        # `push_after` occurs between turns.
        board=disk.path_for_others(folders.companion_view_file),
        health=disk.path_for_others(folders.health_file),
        push_after=sorted({"session/title", "command/done", "user/message", *USER_ACTION_TYPES}),
        sharing=disk.path_for_others(folders.sharing_file),
        page_inputs=[disk.path_for_others(file) for file in page_inputs],
    )
    write_file(home / FOLDER_NAME / _CONFIG, msgspec.json.encode(config))
    for name, content in _plugin_files().items():
        write_file(home / FOLDER_NAME / name, content)


def _plugin_files() -> dict[str, bytes]:
    """Map the name of each of the companion's files to its content, in the order in which they must be written.

    The companion's main module and its `package.json` come last. They make a running web host load the other files,
    which must be in place by then.
    """
    names = [name for name in names_in(_PLUGIN_FOLDER) if name != _PAGE_FOLDER.name]
    names.sort(key=lambda name: (name == _MANIFEST, name == ENTRY_MODULE))
    generated = {_PAGE_SCRIPT: _page_script(), TEMPLATES_FILE.name: TEMPLATES_FILE.read_bytes()}
    return generated | {name: (_PLUGIN_FOLDER / name).read_bytes() for name in names}


def _page_script() -> bytes:
    """Join the companion's JavaScript files for the web interface into the one script that the harness serves.

    `main.js` comes last, because it runs the code that the other files define. The function around the files keeps
    their names out of the web page's global scope. `WORDS` has the page's texts from the message catalogue, and
    `STYLES` has its style sheet.
    """
    paths = sorted(_PAGE_FOLDER.glob("*.js"), key=lambda path: (path.name == "main.js", path.name))
    words = b"const WORDS = " + PAGE_WORDS_FILE.read_bytes()
    styles = b"const STYLES = " + msgspec.json.encode((_PAGE_FOLDER / "style.css").read_text("utf-8"))
    return b"\n".join([b";(() => {", words, styles, *(path.read_bytes() for path in paths), b"})()\n"])


def _read_config(home: Path) -> CompanionConfig | None:
    """Return the installed companion's configuration, or None if it is missing or malformed."""
    with suppress(ValueError):
        return msgspec.json.decode(read_if_present(home / FOLDER_NAME / _CONFIG) or b"", type=CompanionConfig)
    return None


def _patch_with_current_entry(home: Path) -> "PatchFile":
    """Return the home's patch file with our entry brought up to this release. The change is not saved yet."""
    from session_sync.harness.companion.patch_entry import PatchFile

    patch = PatchFile(home / PATCH_NAME)
    patch.update_entry(switch_on=False)
    return patch


def _is_current(home: Path) -> bool:
    """Return whether both the companion's files and its entry in the patch file are what this release would write."""
    return _has_current_files(home) and not _patch_with_current_entry(home).is_edited


def _has_current_files(home: Path) -> bool:
    """Return whether the installed files are this release's, and the program in their configuration still exists."""
    config = _read_config(home)
    for name, content in _plugin_files().items():
        if read_if_present(home / FOLDER_NAME / name) != content:
            return False
    # `config.program` is the command by which the companion starts session-sync. Its first word is the executable.
    return bool(config and config.program and os.path.exists(config.program[0]))
