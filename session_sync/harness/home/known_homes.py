"""This module knows where the harness and its desktop apps keep their homes when `DSH_HOME` is not set."""

import os
from pathlib import Path


def usual_home() -> Path:
    """Return the home of the `dsh` command, which DeepSeek's own app and most others share."""
    return Path(os.path.abspath(os.path.expanduser("~/.dsh")))


def app_homes() -> list[Path]:
    """Return the private harness homes of desktop apps that do not use `~/.dsh`, whether or not the homes exist."""
    from platformdirs import user_config_path

    # This is the folder that Electron calls appData.
    return [user_config_path(roaming=True) / "dsh-desktop" / "harness"]


def existing_homes() -> list[Path]:
    """Return the default harness homes that exist here, `~/.dsh` first. Links to the same folder count once."""
    by_real_path: dict[Path, Path] = {}
    for home in [usual_home(), *app_homes()]:
        if home.is_dir():
            by_real_path.setdefault(home.resolve(), home)
    return list(by_real_path.values())
