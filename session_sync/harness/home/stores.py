"""This module finds where a harness home keeps its logs, registry and attachments.

A patch file can move each of them, for one profile or for all.
"""

import os
import re
from functools import cached_property
from pathlib import Path
from typing import Any

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.harness.home.patches import patch_files, settings_of
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import tr
from session_sync.system.files import names_in

_LOG_STORE_ROW_ID = "session-persistence-jsonl"
_HOME_PATH_EXPRESSION = re.compile(r"""dshHomePath\(\s*(['"])([^'"]+)\1\s*\)""")
_WEB_PROFILES = ("web", "desktop")
_UNPATCHED = ""
"""This profile name stands for the profiles that have no patch file of their own."""


class Stores:
    """This class finds the folders in which the harness keeps its logs, its workspace list and its attachments.

    Patch files can move these folders for each profile, and only one profile is synced. That is the web interface's
    profile, unless only another profile has sessions. A *sessions root* is the folder that holds all of a profile's
    logs. `chosen_root` is the user's `sessions_root` setting, or None if that is not set.
    """

    def __init__(self, home: Path, chosen_root: Path | None) -> None:
        self._home = home
        self._chosen_root = chosen_root

    @cached_property
    def sessions(self) -> Path:
        """Return the sessions root, or raise a `UserError` if a patch file moves it to a folder that we cannot tell."""
        if root := self._chosen_root or self._roots_by_profile[self._synced_profile]:
            return root
        raise UserError(
            Code.SESSIONS_ROOT_UNKNOWN,
            tr(
                "A patch file in {home} moves the harness's sessions to a place that only the harness can work out.",
                home=self._home,
            ),
            tr("Name that folder: {command}", command=own_command("config", "set", "sessions_root", "PATH")),
        )

    @property
    def unsynced(self) -> dict[str, Path]:
        """Map the name of each profile whose sessions are not synced to the folder that holds those sessions.

        Only the folder `self.sessions` is synced. The result skips unknown folders (None), and skips the empty name,
        which is a stand-in for any profile without a patch file.
        """
        return {name: root for name, root in self._roots_by_profile.items() if name and root and root != self.sessions}

    @property
    def compresses(self) -> bool:
        """Return whether the synced profile is configured to compress its logs, which is the default."""
        return bool(self._setting(_LOG_STORE_ROW_ID, "compression", self._synced_profile) != "none")

    @cached_property
    def storages(self) -> Path:
        """Return the folder that holds the workspace list and the harness's cache of session titles.

        Only the web interface reads those files, so a web profile's settings decide, even if another profile is synced.
        """
        profile = next((name for name in _WEB_PROFILES if name in self._roots_by_profile), self._synced_profile)
        return self._resolve_folder(self._setting("storage-json", "root", profile)) or self._home / "storages"

    @property
    def registry(self) -> Path:
        """Return the path of the workspace list."""
        return self.storages / "workspace.json"

    @cached_property
    def attachments(self) -> Path:
        """Return the folder of the attachments. A patch file can put it under another home than the harness's own."""
        home = self._resolve_folder(self._setting("attachment-local", "dshHome", self._synced_profile)) or self._home
        return home / "attachments" / "v1"

    @cached_property
    def _roots_by_profile(self) -> dict[str, Path | None]:
        """Map each profile's name to its sessions root, or to None if we cannot evaluate the root's setting.

        The order is that of preference for syncing: the web profiles, then `_UNPATCHED`, which stands for any profile
        without a patch file of its own, then the other profiles.
        """
        # The last patch file is the home's own, and belongs to no profile.
        profiles = [path.parent.name for path in patch_files(self._home)[:-1]]
        web_profiles = [name for name in _WEB_PROFILES if name in profiles]
        default_root = str(self._home / "sessions")
        return {
            name: self._resolve_folder(self._setting(_LOG_STORE_ROW_ID, "root", name) or default_root)
            for name in [*web_profiles, _UNPATCHED, *profiles]
        }

    @cached_property
    def _synced_profile(self) -> str:
        """Return the name of the profile to sync: the first that fits, or else the most preferred one.

        If the user chose a root, a profile fits if it has that root, or if its root is unknown (None). Otherwise a
        profile fits if its root folder has any content, or if it is a web profile whose root is unknown.
        """

        def fits(name: str, root: Path | None) -> bool:
            if self._chosen_root:
                return root in (self._chosen_root, None)
            if root:
                return bool(names_in(root))
            return name in _WEB_PROFILES

        for name, root in self._roots_by_profile.items():
            if fits(name, root):
                return name
        return next(iter(self._roots_by_profile))

    def _setting(self, row_id: str, key: str, profile: str) -> Any:
        """Return the last non-empty value that the profile's or the home's patch file sets for `key`, or None.

        `row_id` is the id of the harness plugin whose configuration holds the key.
        """
        patch_folders = (self._home, self._home / "profiles" / profile)
        values = [config.get(key) for path, config in settings_of(self._home, row_id) if path.parent in patch_folders]
        return next(filter(None, reversed(values)), None)

    def _resolve_folder(self, value: object) -> Path | None:
        """Return the folder that a setting names as an absolute path or as `dshHomePath("...")`.

        Return None for any other expression, and for a path that depends on where the harness is started.
        """
        if match := _HOME_PATH_EXPRESSION.fullmatch(str(value).strip()):
            return self._home / match[2]
        return Path(value) if isinstance(value, str) and os.path.isabs(value) else None
