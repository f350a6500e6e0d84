"""This package holds the code that is written once for each operating system, as the modules `disk` and `shell`.

The POSIX and the Windows module of each pair have the same public names.
"""

import sys

if sys.platform == "win32":
    from session_sync.system.native import windows_disk as disk
    from session_sync.system.native import windows_shell as shell
else:
    from session_sync.system.native import posix_disk as disk
    from session_sync.system.native import posix_shell as shell

IS_WINDOWS = sys.platform == "win32"

__all__ = ["IS_WINDOWS", "disk", "shell"]
