"""From arguments to an exit code."""

# Typer loads pydantic to parse any option, which would double the cost of a timer's idle run.
_PLAIN_SYNCS = (["sync"], ["sync", "--quiet"], ["sync", "-q"])
# For the companion alone.
_HOOKS = (["hook", "before"], ["hook", "after"])
_INTERRUPTED = 130


def run(arguments: list[str]) -> int:
    try:
        if arguments in _PLAIN_SYNCS:
            from session_sync.cli.execution import execute
            from session_sync.cli.syncing import run_sync
            from session_sync.engine.report import Options

            return execute(lambda run: run_sync(run, Options()), as_json=False, quiet=len(arguments) > 1)
        if arguments in _HOOKS:
            from session_sync.cli.execution import execute
            from session_sync.cli.syncing import run_hook

            return execute(lambda run: run_hook(run, arguments[1]), as_json=True, quiet=True)
        from session_sync.cli.app import app

        app(arguments, prog_name="session-sync")
    except SystemExit as finished:
        return int(finished.code or 0)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        return 1
    return 0
