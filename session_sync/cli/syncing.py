"""Syncs for a command, and words what came of it."""

from collections.abc import Sequence

from msgspec.structs import replace

from session_sync.actions.sync import SyncResult, sync
from session_sync.cli.execution import CommandContext, failure
from session_sync.cli.output.render import Block, Result, plain_text
from session_sync.cli.output.report import synced_result
from session_sync.engine.report import SyncOptions, SyncReport
from session_sync.errors.exceptions import BusyError

_WAIT_FOR_OTHER_RUN_SECONDS = 3
_WAIT_FOR_THE_COMPANION_SECONDS = 30
_RECORDED = "The change is recorded, and goes with the next sync."


def run_sync(run: CommandContext, options: SyncOptions, require: Sequence[str] = ()) -> Result:
    run.reports_health = True
    try:
        wait = _patience(run, 0)
        synced = sync(run.folders, run.progress, options, _alarm, is_watched=not run.is_quiet, wait=wait)
    except BusyError as busy:
        # A timer that fires during a long run has nothing to report.
        return replace(failure(busy), is_news=bool(require))
    result = synced_result(synced, dry_run=options.dry_run)
    if not require or synced.report.error:
        return replace(result, is_news=result.is_news or bool(require))
    from session_sync.cli.require import with_requirements

    return with_requirements(run, synced.report, result, require)


def run_hook(run: CommandContext, when: str) -> Result:
    from session_sync.actions.hook import after_a_change, before_a_prompt

    run.reports_health = True
    if when == "before":
        return Result(before_a_prompt(run.folders))
    after_a_change(run.folders, _alarm)
    return Result({})


def then_sync(
    run: CommandContext, lead: list[Block], *, no_sync: bool = False, about: Sequence[str] | None = None, **data: object
) -> tuple[Result, SyncReport | None]:
    """For a command that has recorded a change. With `about`, standing problems of other sessions get one line."""
    if no_sync:
        from session_sync.engine.companion_view import refresh_companion_view

        refresh_companion_view(run.folders)
        return Result(data, [*lead, _RECORDED]), None
    try:
        wait = _patience(run, _WAIT_FOR_OTHER_RUN_SECONDS)
        synced = sync(run.folders, run.progress, SyncOptions(), _alarm, is_watched=not run.is_quiet, wait=wait)
    except BusyError as busy:
        then_sync(run, lead, no_sync=True)
        raise BusyError(busy.code, busy.message, _RECORDED) from None
    result = synced_result(synced, dry_run=False, lead=lead, about=about, **data)
    errors = [*result.errors, *([_RECORDED] if synced.report.error else [])]
    return replace(result, errors=errors, is_news=True), synced.report


def _patience(run: CommandContext, usual: float) -> float:
    """With the companion a run follows each turn, so meeting one is no reason to give up."""
    return _WAIT_FOR_THE_COMPANION_SECONDS if run.folders.companion_view_file.exists() else usual


def _alarm(synced: SyncResult) -> str:
    result = synced_result(synced)
    return plain_text([*result.blocks, *result.errors]).strip() if result.exit_code or result.errors else ""
