"""The `continue` command makes a session's checkout match the one that the session last worked in."""

from typing import Annotated

import typer
from msgspec.structs import replace

from session_sync.actions.sessions.continuing import Continuation, take_files
from session_sync.actions.sessions.continuing import undo as undo_continue
from session_sync.actions.sessions.named import describe_session, not_synced_error
from session_sync.actions.sessions.status import session_views
from session_sync.checkout.wording import remedy_lines
from session_sync.cli.command import Yes, can_ask, command, confirm
from session_sync.cli.completion import OneSession
from session_sync.cli.execution import CommandContext, with_error
from session_sync.cli.output.checkouts import done_sentence, obstacle_error, preview_blocks
from session_sync.cli.output.render import Block, Result, plain_text
from session_sync.cli.questions import ask_yes_or_no
from session_sync.cli.syncing import run_sync
from session_sync.engine.awaited_files import carried_difference
from session_sync.engine.report import SessionView, SyncOptions
from session_sync.errors.exceptions import ExitCode, UserError
from session_sync.git.worktrees import checkout_root
from session_sync.i18n.commands import own_command_for
from session_sync.i18n.messages import joined, tr
from session_sync.local.health import health_file
from session_sync.machine.lookup import find_session
from session_sync.machine.machine import Machine
from session_sync.text import formatting


@command
def continue_(
    context: CommandContext,
    session: OneSession,
    undo: Annotated[bool, typer.Option("--undo", help="Put back what the last `continue` has changed.")] = False,
    worktree: Annotated[
        bool, typer.Option("--worktree", help="Put the files into a new worktree, and move the session there.")
    ] = False,
    yes: Yes = False,
) -> Result:
    """Syncs the session, and brings its branch, commits and changed files from the computer that carries them.

    Nothing that exists only here is replaced. Without carried files, this says what differs and how to get it.
    """
    if undo:
        return _undo(context, _view_of(context, session))
    synced = run_sync(context, SyncOptions(only=(session,), pull_only=True), tells_differences=False)
    health = health_file(context.folders).load()
    if synced.exit_code == ExitCode.FAILED and health and health.is_offline:
        synced = replace(synced, errors=[*synced.errors, tr("Only what has been received before can be brought.")])
    elif synced.exit_code in (ExitCode.FAILED, ExitCode.BUSY, ExitCode.USAGE):
        return synced
    view = _view_of(context, session)
    if not view.turns_here:
        return replace(synced, exit_code=ExitCode.NEEDS_USER)
    context.print_now(*synced.blocks)
    try:
        continuation = _take(context, view, worktree=worktree, yes=yes)
    except UserError as error:
        return with_error(Result({"id": view.id}, [], synced.errors), error)
    result = _outcome(_view_of(context, view.id), continuation)
    return replace(result, errors=[*synced.errors, *result.errors], exit_code=result.exit_code or synced.exit_code)


def _take(context: CommandContext, view: SessionView, *, worktree: bool, yes: bool) -> Continuation:
    """Show what will change and ask, unless the user has agreed. Offer a worktree if something is in the way."""
    machine = Machine(context.folders, context.progress)
    if worktree:
        if carried := carried_difference(view.checkouts):
            question = tr(
                "{host}'s work goes into a new worktree next to {folder}, and the session moves there.",
                host=carried.host,
                folder=formatting.path(carried.folder),
            )
            confirm(joined("\n", [*view.differences, question]), yes=yes)
        return take_files(machine, view.id, lambda _: True, in_new_worktree=True)
    planned = take_files(machine, view.id, lambda _: yes)
    while planned.preview and not (planned.preview.is_done or planned.preview.obstacles):
        confirm(plain_text(preview_blocks(planned)).rstrip(), yes=False)
        # The checkout may have changed while the question was open. The user is then asked again.
        planned = take_files(machine.reloaded(), view.id, planned.__eq__)
    if planned.preview and planned.preview.obstacles and can_ask(context) and not yes:
        problem = obstacle_error(planned.preview, view.label).message
        if ask_yes_or_no(joined("\n", [problem, tr("Go on in a new worktree?")])):
            return take_files(machine.reloaded(), view.id, lambda _: True, in_new_worktree=True)
    if yes and planned.preview and planned.preview.is_done:
        context.print_now(*preview_blocks(planned))
    return planned


def _outcome(view: SessionView, continuation: Continuation) -> Result:
    """Say what was done, what still differs, and how to open the session."""
    preview = continuation.preview
    data = {"id": view.id, "folder": view.folder, "change": preview, "differences": view.differences}
    if preview and preview.obstacles:
        return with_error(Result(data), obstacle_error(preview, view.label))
    blocks: list[Block] = []
    if preview:
        blocks += [
            done_sentence(preview),
            tr("To undo that: {command}", command=own_command_for("continue", view.label, "--undo")),
        ]
    elif not checkout_root(view.folder):
        blocks.append(
            tr(
                "{folder} is not a git checkout, so it is not known whether all its files match.",
                folder=formatting.path(view.folder),
            )
        )
    elif continuation.is_unknown:
        blocks.append(
            tr(
                "The repository has no record of the checkout in which the last turn ran, "
                "so it is not known whether {folder} matches it.",
                folder=formatting.path(view.folder),
            )
        )
    elif not view.differences:
        blocks.append(
            tr("Nothing that this session has worked on is missing in {folder}.", folder=formatting.path(view.folder))
        )
    blocks += view.differences
    blocks += [line for difference in view.checkouts for line in remedy_lines(difference, view.label)]
    blocks.append(
        tr(
            "To go on, open {session} in dsh web. Its workspace is {folder}.",
            session=formatting.named(view.label, view.title),
            folder=formatting.path(view.folder),
        )
    )
    lacks_work = any(difference.lacks_work for difference in view.checkouts if not difference.is_side_work)
    return Result(data, blocks, exit_code=ExitCode.NEEDS_USER if lacks_work else ExitCode.DONE)


def _undo(context: CommandContext, view: SessionView) -> Result:
    continuation = undo_continue(Machine(context.folders), view.id)
    preview = continuation.preview
    assert preview
    data = {"id": view.id, "folder": continuation.moves_to or view.folder, "change": preview}
    if preview.obstacles:
        return with_error(Result(data), obstacle_error(preview, None))
    blocks = [tr("{folder} is back in its earlier state.", folder=formatting.path(preview.folder))]
    if continuation.moves_to:
        blocks = [tr("The session is back in {folder}.", folder=formatting.path(continuation.moves_to))]
    return Result(data, blocks)


def _view_of(context: CommandContext, text: str) -> SessionView:
    machine = Machine(context.folders)
    state = machine.load_state()
    session_id = find_session(machine, state, text)
    views = session_views(machine, state, machine.load_selection(), session_id, compares=False)
    if not (views and session_id in state.sessions):
        with machine.catalog() as catalog:
            raise not_synced_error(describe_session(machine, state, catalog, session_id))
    return views[0]
