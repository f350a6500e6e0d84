"""This module finds the old plugin, dsh-session-sync, which must not run beside session-sync in one harness home."""

from pathlib import Path
from typing import Any

from session_sync.harness.home.patches import rows_with_id
from session_sync.system.files import read_if_present

PACKAGE = "@linbin-mk/dsh-session-sync"


def profiles_with_old_plugin(home: Path) -> list[str]:
    """Return the names of the profiles in which the old plugin is installed and switched on."""
    # These rows are the mappings in the patch files that configure the old plugin, whose id is "session-sync".
    all_rows = list(rows_with_id(home, "session-sync"))
    names = []
    for profile in sorted((home / "profiles").glob("*/")):
        # A profile is configured by its own patch file and by the home's.
        rows = [row for path, row in all_rows if path.parent in (profile, home)]
        # The plugin is installed either as a package of the profile, or by a row that loads it by name.
        is_dependency = PACKAGE.encode() in (read_if_present(profile / "package.json") or b"")
        is_installed = is_dependency or any(row.get("name") == PACKAGE for row in rows)
        if is_installed and _is_switched_on(rows):
            names.append(profile.name)
    return names


def _is_switched_on(rows: list[dict[str, Any]]) -> bool:
    """Return whether the old plugin is switched on, given the mappings that configure it in the patch files.

    The plugin's own `enabled` setting switches it on, and the harness's `disabled` flag overrides that. For each, the
    last value wins.
    """
    enabled = None
    disabled = None
    for row in rows:
        if isinstance(row.get("config"), dict):
            enabled = row["config"].get("enabled")
        if "disabled" in row:
            disabled = row["disabled"]
    # The YAML parser returns an integer for a boolean that has an anchor (`&name true`), so `is True` would miss it.
    return enabled == True and disabled != True  # noqa: E712
