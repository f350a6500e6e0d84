"""Finds the dsh-session-sync plugin, which must not run beside us on one home."""

from pathlib import Path

from session_sync.harness.home.patches import rows_with_id
from session_sync.system.files import read_if_present

PACKAGE = "@linbin-mk/dsh-session-sync"


def profiles_with_old_plugin(home: Path) -> list[str]:
    """The profiles that have it installed and switched on. It is off until its settings say otherwise."""
    rows = list(rows_with_id(home, "session-sync"))
    found = []
    for profile in sorted((home / "profiles").glob("*/")):
        applying = [row for path, row in rows if path.parent in (profile, home)]
        listed = PACKAGE.encode() in (read_if_present(profile / "package.json") or b"")
        enabled = [row["config"].get("enabled") for row in applying if isinstance(row.get("config"), dict)]
        disabled = [row["disabled"] for row in applying if "disabled" in row]
        is_installed = listed or any(row.get("name") == PACKAGE for row in applying)
        if is_installed and enabled[-1:] == [True] and disabled[-1:] != [True]:
            found.append(profile.name)
    return found
