"""Turns the command line's arguments into an exit code, bypassing typer for the most frequent runs."""

import errno

from session_sync.local.folders import Folders
from session_sync.local.language import choose_language

# Typer loads pydantic to parse any option, which would double the cost of a timer's idle run.
_PLAIN_SYNCS = (["sync"], ["sync", "--quiet"], ["sync", "-q"])
# Only the companion runs these commands.
_HOOKS = [["hook", name] for name in ("before", "after", "go-on", "files", "page", "act")]
_INTERRUPTED = 130


def run(arguments: list[str]) -> int:
    """Run the command that `arguments` name, and return its exit code.

    A leading `--variables FILE` loads environment variables first. A plain `sync` and the companion's hooks run without
    importing typer.
    """
    if arguments[:1] == ["--variables"] and len(arguments) > 1:
        from session_sync.local.launch import load_variables

        load_variables(arguments[1])
        arguments = arguments[2:]
    choose_language(Folders())
    try:
        if arguments in _PLAIN_SYNCS:
            from session_sync.cli.execution import execute
            from session_sync.cli.syncing import run_sync
            from session_sync.engine.report import SyncOptions

            # In `_PLAIN_SYNCS`, a second argument is always `--quiet` or `-q`.
            return execute(lambda context: run_sync(context, SyncOptions()), as_json=False, quiet=len(arguments) > 1)
        if arguments[:2] in _HOOKS:
            from session_sync.cli.execution import execute
            from session_sync.cli.syncing import run_hook

            return execute(lambda context: run_hook(context, *arguments[1:]), as_json=True, quiet=True)
        from session_sync.cli.app import run_app

        return run_app(arguments)
    except SystemExit as exit_request:
        return int(exit_request.code or 0)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except OSError as error:
        # When our output is piped into a program that exits early, such as `head`, the next write fails with EPIPE
        # (EINVAL on Windows). That is not a bug, so the command ends without a traceback.
        if error.errno not in (errno.EPIPE, errno.EINVAL):
            raise
        return 1
