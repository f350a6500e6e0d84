"""Where a home keeps its logs, registry and attachments. A patch can move each, for one profile or for all."""

import os
import re
from functools import cached_property
from pathlib import Path
from typing import Any

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.harness.home.patches import patch_files, settings_of
from session_sync.system.files import names_in

_LOGS = "session-persistence-jsonl"
_IN_HOME = re.compile(r"""dshHomePath\(\s*(['"])([^'"]+)\1\s*\)""")
_WEB_PROFILES = ("web", "desktop")
_UNPATCHED = ""
"""Stands for the profiles that have no patch file of their own."""


class Stores:
    """One profile's stores are synced: the web interface's, unless only another has sessions."""

    def __init__(self, home: Path, chosen_root: Path | None) -> None:
        self._home = home
        self._chosen_root = chosen_root

    @cached_property
    def sessions(self) -> Path:
        if root := self._chosen_root or self._roots[self._profile]:
            return root
        raise UserError(
            Code.SESSIONS_ROOT_UNKNOWN,
            f"A patch file in {self._home} moves the harness's sessions to a place that only the harness can work out.",
            "Name that folder: session-sync config set sessions_root PATH",
        )

    @property
    def unsynced(self) -> dict[str, Path]:
        """The profiles that keep their sessions somewhere else."""
        return {name: root for name, root in self._roots.items() if name and root and root != self.sessions}

    @property
    def compresses(self) -> bool:
        return bool(self._setting(_LOGS, "compression", self._profile) != "none")

    @cached_property
    def storages(self) -> Path:
        """The registry and the titles, which only the web interface reads."""
        profile = next((name for name in _WEB_PROFILES if name in self._roots), self._profile)
        return self._folder(self._setting("storage-json", "root", profile)) or self._home / "storages"

    @property
    def registry(self) -> Path:
        return self.storages / "workspace.json"

    @cached_property
    def attachments(self) -> Path:
        home = self._folder(self._setting("attachment-local", "dshHome", self._profile)) or self._home
        return home / "attachments" / "v1"

    @cached_property
    def _roots(self) -> dict[str, Path | None]:
        """By profile, in order of preference."""
        names = [path.parent.name for path in patch_files(self._home)[:-1]]
        names = [*(name for name in _WEB_PROFILES if name in names), _UNPATCHED, *names]
        return {
            name: self._folder(self._setting(_LOGS, "root", name) or str(self._home / "sessions")) for name in names
        }

    @cached_property
    def _profile(self) -> str:
        def fits(name: str, root: Path | None) -> bool:
            if self._chosen_root:
                return root in (self._chosen_root, None)
            return bool(names_in(root)) if root else name in _WEB_PROFILES

        return next((name for name, root in self._roots.items() if fits(name, root)), next(iter(self._roots)))

    def _setting(self, row_id: str, key: str, profile: str) -> Any:
        applying = (self._home, self._home / "profiles" / profile)
        values = [config.get(key) for path, config in settings_of(self._home, row_id) if path.parent in applying]
        return next(filter(None, reversed(values)), None)

    def _folder(self, value: object) -> Path | None:
        """None for an expression, or a path that depends on where the harness is started."""
        if in_home := _IN_HOME.fullmatch(str(value).strip()):
            return self._home / in_home[2]
        return Path(value) if isinstance(value, str) and os.path.isabs(value) else None
