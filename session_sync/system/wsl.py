"""Windows drives, as the Windows Subsystem for Linux mounts them."""

import os
import re
from pathlib import Path

WINDOWS_PATH = re.compile(r"[A-Za-z]:[\\/]|\\\\")


def is_on_a_windows_drive(path: Path) -> bool:
    if "microsoft" not in os.uname().release.lower():
        return False
    import psutil

    mounts = [each for each in psutil.disk_partitions(all=True) if path.resolve().is_relative_to(each.mountpoint)]
    mount = max(mounts, key=lambda each: len(each.mountpoint))
    return "drvfs" in f"{mount.fstype} {mount.opts}" or bool(WINDOWS_PATH.match(mount.device))
