"""The entry point of the `session-sync` command."""

import gc
import os
import sys
from contextlib import suppress


def main() -> None:
    """Run the command line, then end the process at once, without Python's usual shutdown."""
    # Collecting garbage during imports, and tearing modules down at exit, take a fifth of a short run.
    gc.set_threshold(2_000_000)
    from session_sync.cli.main import run
    from session_sync.system.native import shell

    shell.prepare_process()
    exit_code = run(sys.argv[1:])
    with suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(exit_code)


if __name__ == "__main__":
    main()
