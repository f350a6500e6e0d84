"""Runs one command's function, and prints its result or a plain message in place of a traceback."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from session_sync.cli.output.render import Block, Result, progress_display, render
from session_sync.errors.exceptions import ExitCode, UserError, as_user_errors
from session_sync.i18n.catalogue import ENGLISH
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import Text, tr
from session_sync.i18n.reader import reader_language
from session_sync.local.folders import Folders
from session_sync.local.timer import stalled_for
from session_sync.system import cache
from session_sync.system.files import changed_paths
from session_sync.system.native import shell
from session_sync.system.progress import Progress
from session_sync.text import formatting

_collected: ContextVar[list[Result] | None] = ContextVar("collected", default=None)


@contextmanager
def collecting_results() -> Iterator[list[Result]]:
    """Collect the results that commands would print. The web page shows them, and asks any question itself."""
    results: list[Result] = []
    token = _collected.set(results)
    try:
        yield results
    finally:
        _collected.reset(token)


def is_run_by_the_page() -> bool:
    return _collected.get() is not None


def _deliver(result: Result, *, as_json: bool, quiet: bool) -> None:
    if (collected := _collected.get()) is not None:
        collected.append(result)
    else:
        render(result, as_json=as_json, quiet=quiet)


class CommandContext:
    """The context is every command's first argument, and gives the command what all commands need.

    It holds session-sync's own folders, a callback that updates the progress bar, and whether `--json` or `--quiet` was
    given.
    """

    def __init__(self, progress: Progress, *, wants_json: bool, is_quiet: bool) -> None:
        self.folders = Folders()
        self.progress = progress
        self.wants_json = wants_json
        self.is_quiet = is_quiet
        self.language = ENGLISH if wants_json else reader_language()
        """The language of the result, for the few words that become part of a session's own text."""
        self.reports_health = False
        """A command sets this if it reports whether syncing works, which turns off the warning of a stalled sync."""

    def print_now(self, *blocks: Block) -> None:
        """Print blocks at once, while the command is still running. With `--json` or `--quiet`, print nothing."""
        self.hide_progress()
        if not self.wants_json:
            _deliver(Result(None, blocks), as_json=False, quiet=self.is_quiet)

    def hide_progress(self) -> None:
        """Remove the progress bar, which would otherwise draw over a question."""
        # An empty label tells the progress callback to remove the bar.
        self.progress("", 0, None)


def execute(function: Callable[[CommandContext], Result], *, as_json: bool, quiet: bool) -> ExitCode:
    """Run a command's function, print its result or its `UserError`, and return the exit code."""
    with progress_display(enabled=not (quiet or as_json)) as progress:
        context = CommandContext(progress, wants_json=as_json, is_quiet=quiet)
        try:
            with as_user_errors():
                result = function(context)
        except UserError as error:
            result = error_result(error)
    _clean_caches_if_due(context.folders)
    # Any command warns if nothing has synced for a long time, except a command such as `status`, which reports the
    # health of syncing itself.
    if not (quiet or context.reports_health):
        result.errors = [*result.errors, *_stall_warning(context.folders)]
    _deliver(result, as_json=as_json, quiet=quiet)
    return result.exit_code


def error_result(error: UserError) -> Result:
    """Return a result that reports only `error`."""
    return with_error(Result({}), error)


def with_error(result: Result, error: UserError) -> Result:
    """Add an error to a partial result, keeping its output. The exit code becomes the error's."""
    # The error becomes a key of the JSON object, so data of any other shape is dropped.
    data = result.data if isinstance(result.data, dict) else {}
    error_json = {"code": error.code, "message": error.message, "remedy": error.remedy}
    error_lines = [line for line in (error.message, error.remedy) if line]
    return Result(data | {"error": error_json}, result.blocks, [*result.errors, *error_lines], error.exit_code)


def _clean_caches_if_due(folders: Folders) -> None:
    """Clean the caches if a session may have gone. Finding out that none has takes only a few file stamps."""
    stamps = cache.load(folders.cleaning_stamps_file, dict[str, str])
    caches = (folders.log_cache, folders.artifact_cache, folders.search_cache, folders.catalog_file)
    if (not stamps or changed_paths(stamps)) and any(path.exists() for path in caches):
        from session_sync.machine.cache_cleaning import clean_caches

        clean_caches(folders)


def _stall_warning(folders: Folders) -> list[Text]:
    """Return a warning line if syncing has stalled and standard error is a terminal, or else no lines."""
    with suppress(UserError, OSError):  # If a file cannot be read, `status` reports that.
        if shell.is_terminal(sys.stderr) and (seconds := stalled_for(folders)):
            warning = tr(
                "Warning: nothing has been synced for {duration}. See: {command}",
                duration=formatting.duration(seconds),
                command=own_command("status"),
            )
            return [warning]
    return []
