"""Runs a sync for a command, and puts the outcome into words."""

import sys
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from session_sync.actions.sync import SyncResult, sync
from session_sync.cli.execution import CommandContext, error_result
from session_sync.cli.output.render import Block, Result, plain_text
from session_sync.cli.output.report import describe_sync
from session_sync.engine.report import SyncOptions, SyncReport
from session_sync.errors.exceptions import BusyError
from session_sync.i18n.messages import tr

_WAIT_FOR_OTHER_RUN_SECONDS = 3
_WAIT_FOR_THE_COMPANION_SECONDS = 30
CHANGE_IS_RECORDED = tr("The change is recorded, and goes with the next sync.")


def run_sync(
    context: CommandContext, options: SyncOptions, require: Sequence[str] = (), *, tells_differences: bool = True
) -> Result:
    """Run one sync and return its result. If `require` names sessions, only they decide the exit code.

    Without `tells_differences`, the result leaves out how checkouts differ, because the caller deals with that.
    """
    context.reports_health = True  # This turns off the general warning of a stalled sync.
    try:
        wait = _lock_wait_seconds(context, default=0)
        # `_problem_message` builds the text for the `on_problem` command. `is_watched` means a person sees the output.
        synced = sync(
            context.folders, context.progress, options, _problem_message, is_watched=not context.is_quiet, wait=wait
        )
    except BusyError as busy:
        # Another sync is running. That is normal when the timer fires during a long sync, so `is_news=False` keeps
        # `--quiet` from printing the error. With `--require`, the caller needs an answer, so the error is printed.
        return replace(error_result(busy), is_news=bool(require))
    result = describe_sync(synced, dry_run=options.dry_run, tells_differences=tells_differences)
    if not require or synced.report.error:
        # With `--require`, `--quiet` prints a failure even if an earlier sync has already reported it.
        return replace(result, is_news=result.is_news or bool(require))
    from session_sync.cli.require import check_required_sessions

    return check_required_sessions(context, synced.report, result, require)


def run_hook(context: CommandContext, when: str, *operands: str) -> Result:
    """Run a command that the companion has started.

    If `when` is "before", a prompt is about to run, and the sync only receives. If it is "after", a session has
    changed, and a full sync runs. "go-on" only records a takeover. Its `operands` are a session id and the takeover.
    "files" compares a session's checkout again. Its `operands` are a session id, and "take" before a prompt.
    "page" prints the page model, and "act" carries out the button whose request is on standard input.
    """
    from session_sync.actions.hook import after_a_change, before_a_prompt, record_takeover

    context.reports_health = True  # This turns off the general warning of a stalled sync.
    if when == "before":
        return Result(before_a_prompt(context.folders))
    if when == "page":
        from session_sync.cli.page.building import page_model

        return Result(page_model(context.folders))
    if when == "act":
        from session_sync.cli.page.acting import Request, act

        return Result(act(context.folders, msgspec.json.decode(sys.stdin.buffer.read(), type=Request)))
    if when == "go-on":
        record_takeover(context.folders, *operands)
    elif when == "files":
        from session_sync.actions.sessions.continuing import check_files

        check_files(context.folders, operands[0], may_take="take" in operands[1:])
    else:
        after_a_change(context.folders, _problem_message)
    return Result({})


def sync_after_change(
    context: CommandContext,
    lead: list[Block],
    *,
    no_sync: bool = False,
    about: Sequence[str] | None = None,
    **data: object,
) -> tuple[Result, SyncReport | None]:
    """Run a sync to send a change that a command, such as `add`, has just saved on this machine.

    Return the result to print and the sync's report, which is None if `no_sync` skipped the sync. `lead` is the
    command's own output, which is printed first, and `data` is added to the JSON. `about` has the ids of the sessions
    that the command acted on. If it is given, old problems of other sessions are only counted, not explained.
    """
    if no_sync:
        from session_sync.engine.companion_view import refresh_companion_view

        # A sync would update the file that tells the companion which sessions are selected. No sync runs, so the file
        # is updated here.
        refresh_companion_view(context.folders)
        return Result(data, [*lead, CHANGE_IS_RECORDED]), None
    try:
        wait = _lock_wait_seconds(context, _WAIT_FOR_OTHER_RUN_SECONDS)
        synced = sync(
            context.folders,
            context.progress,
            SyncOptions(),
            _problem_message,
            is_watched=not context.is_quiet,
            wait=wait,
        )
    except BusyError as busy:
        # Another sync is running, so ours is skipped. The companion still has to learn of the change, as above.
        sync_after_change(context, lead, no_sync=True)
        raise BusyError(busy.code, busy.message, CHANGE_IS_RECORDED) from None
    result = describe_sync(synced, dry_run=False, lead=lead, about=about, tells_differences=True, **data)
    errors = list(result.errors)
    if synced.report.error:
        errors.append(CHANGE_IS_RECORDED)
    return replace(result, errors=errors, is_news=True), synced.report


def _lock_wait_seconds(context: CommandContext, default: float) -> float:
    """Return how long to wait for a sync that is already running, before giving up.

    The companion starts a sync after each turn, so with the companion installed a command often finds a sync running.
    The wait is then longer than `default`, so that the command does not fail for such an ordinary reason.
    """
    has_companion = context.folders.companion_view_file.exists()
    return _WAIT_FOR_THE_COMPANION_SECONDS if has_companion else default


def _problem_message(synced: SyncResult) -> str:
    """Return the text for the user's `on_problem` command, or an empty string if nothing needs attention."""
    result = describe_sync(synced)
    if not (result.exit_code or result.errors):
        return ""
    return plain_text([*result.blocks, *result.errors]).strip()
