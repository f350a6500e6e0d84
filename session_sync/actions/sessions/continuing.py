"""Carries out `continue`, which makes a session's checkout match the one that the session last worked in."""

import os
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from session_sync.actions.setup.move import move_sessions
from session_sync.checkout.comparing import Comparer
from session_sync.checkout.notices import digest_of, tell_model
from session_sync.checkout.replacing.taking import Preview, Taker
from session_sync.checkout.wording import all_lines
from session_sync.engine.awaited_files import awaited_difference, carried_difference
from session_sync.engine.checkouts import load_states, update_differences
from session_sync.engine.companion_view import refresh_companion_view
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import MalformedError, RecoverableError, UserError
from session_sync.git.worktrees import checkout_root, worktrees_of
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import tr
from session_sync.local.folders import Folders
from session_sync.machine.lookup import local_sessions
from session_sync.machine.machine import Machine
from session_sync.model.checkout import Brought
from session_sync.system import clock
from session_sync.system.files import real_path
from session_sync.text import formatting

_WAIT_FOR_OTHER_RUN_SECONDS = 30
_FETCH_SECONDS = 600
_FETCH_BEFORE_A_PROMPT_SECONDS = 15
_SESSIONS_CHECKED_FOR_WORK = 30
_BROUGHT = "The other computer's branch, commits and uncommitted changes have now been brought into this checkout."
_UNDONE = "The user has put this checkout back to how it was before the other computer's files were brought."
_CHANGED = "The project on this computer, or on the other one, has changed since the last message about it."


class Continuation(Struct, frozen=True):
    """A continuation is what `continue` has done, or would do."""

    preview: Preview | None = None
    """The change to the checkout, or None if no carried files are waiting."""
    moves_to: str = ""
    """The folder that the session goes on in, if that is not the one that it was in."""
    may_be_unintended: bool = False
    """Whether the other machine's state arose from stashing, or without a turn. It may then lack work by accident."""
    is_unknown: bool = False
    """Whether the repository has no state of the checkout in which the session's last turn ran."""


def take_files(
    machine: Machine,
    session_id: str,
    approve: Callable[[Continuation], bool],
    *,
    in_new_worktree: bool = False,
    fetch_seconds: float = _FETCH_SECONDS,
) -> Continuation:
    """Bring the session's carried files into its checkout, if nothing is in the way and `approve` agrees."""
    with machine.repository(wait=_WAIT_FOR_OTHER_RUN_SECONDS) as repository:
        # A sync has just run, or has failed because the machine is offline.
        snapshot = repository.at(repository.branch.known_tip() or repository.branch.fetch())
        state = machine.load_state()
        if newer_ids := load_states(state.checkouts, snapshot):
            update_differences(state, Comparer(machine, state.checkouts.states), newer_ids)
            machine.save_state(state)
        sync_base, comparer = state.sessions[session_id], Comparer(machine, state.checkouts.states)
        folder = sync_base.folder
        if not (difference := carried_difference(comparer.differences_of(session_id, sync_base))):
            _record(machine, session_id, None)
            has_state = comparer.has_last_turn(session_id, sync_base.turns_there)
            return Continuation(is_unknown=bool(sync_base.arrival) and not has_state)
        taker = Taker(machine, difference.folder)
        carried_state = state.checkouts.states[difference.key]
        if in_new_worktree and not difference.is_half_done:
            taker.fetch(carried_state, snapshot.checkouts.read_pack, fetch_seconds)
            taker = taker.add_worktree(carried_state)
        root = taker.history.root
        moves_to = _counterpart(folder, root) if root != checkout_root(folder) else ""
        _refuse_while_at_work(machine, root)

        has_no_new_turn = carried_state.sessions[session_id] <= comparer.last_turn_here(session_id)
        planned = Continuation(None, moves_to, may_be_unintended=bool(carried_state.stashed or has_no_new_turn))

        def approve_change(preview: Preview) -> bool:
            return approve(replace(planned, preview=preview))

        if difference.is_half_done:
            preview = taker.finish(approve_change)
        else:
            taker.fetch(carried_state, snapshot.checkouts.read_pack, fetch_seconds)
            preview = taker.take(carried_state, session_id, approve_change, session_was_in=folder if moves_to else "")
        if not (preview.is_done and moves_to):
            _record(machine, session_id, _BROUGHT if preview.is_done else None, preview)
            return replace(planned, preview=preview)
    _move(machine, session_id, moves_to, _BROUGHT, preview)
    return replace(planned, preview=preview)


def undo(machine: Machine, session_id: str) -> Continuation:
    """Put back what the last `continue` has changed in the session's checkout, unless something is in the way."""
    with machine.folders.run_lock(wait=_WAIT_FOR_OTHER_RUN_SECONDS):
        sync_base = machine.load_state().sessions[session_id]
        # A `continue` that was cut off may have changed another worktree, before it could move the session there.
        roots = [
            checkout_root(sync_base.folder),
            *(each.folder for each in worktrees_of(checkout_root(sync_base.folder))),
        ]
        takers = [Taker(machine, root) for root in dict.fromkeys(roots) if root]
        taker = next((taker for taker in takers if _is_undoable(taker, session_id, is_own=taker is takers[0])), None)
        if not (taker and (replacement := taker.history.replacement)):
            message = tr(
                "`continue` has changed nothing in {folder} that could be undone.",
                folder=formatting.path(sync_base.folder),
            )
            raise UserError(Code.NOTHING_TO_UNDO, message)
        _refuse_while_at_work(machine, taker.history.root)
        preview = taker.undo(lambda _: True)
        if preview.is_done and replacement.session in machine.load_state().sessions.keys() - {session_id}:
            _record(machine, replacement.session, _UNDONE)
        moves_to = replacement.session_was_in if replacement.session == session_id else ""
        if not (preview.is_done and os.path.isdir(moves_to)):
            _record(machine, session_id, _UNDONE if preview.is_done else None)
            return Continuation(preview)
    _move(machine, session_id, moves_to, _UNDONE, None)
    taker.remove_worktree_if_unused()
    return Continuation(preview, moves_to)


def check_files(folders: Folders, session_id: str, *, may_take: bool) -> None:
    """Compare the session's checkout again, for the companion. `may_take` says that a prompt is about to run.

    Carried files are then taken if nothing could be lost and the user need not decide anything. Any failure leaves the
    difference in place, so the page shows it, and its button gives the reason.
    """
    machine = Machine(folders)
    state = machine.load_state()
    if session_id not in state.sessions:
        return
    if may_take and awaited_difference(state.sessions[session_id].checkouts, machine.load_selection()):
        with suppress(UserError, RecoverableError):
            take_files(machine, session_id, _is_safe_unasked, fetch_seconds=_FETCH_BEFORE_A_PROMPT_SECONDS)
            return
    with folders.run_lock(wait=_WAIT_FOR_OTHER_RUN_SECONDS):
        _record(machine, session_id, None, tells_model=may_take)


def _is_safe_unasked(continuation: Continuation) -> bool:
    preview = continuation.preview
    assert preview
    loses_work = preview.drops_commits or (preview.discards_changes and continuation.may_be_unintended)
    return preview.branch == preview.branch_before and not (loses_work or continuation.moves_to)


def _is_undoable(taker: Taker, session_id: str, *, is_own: bool) -> bool:
    replacement = taker.history.replacement
    return bool(replacement and (is_own or replacement.session == session_id))


def _counterpart(folder: str, root: str) -> str:
    """Return the folder that is to the worktree at `root` what `folder` is to its own."""
    return os.path.normpath(os.path.join(root, os.path.relpath(folder, checkout_root(folder))))


def _refuse_while_at_work(machine: Machine, root: str) -> None:
    """Raise UserError if an agent is in the middle of a turn in the checkout, whether its session is synced or not."""
    for session in islice(local_sessions(machine), _SESSIONS_CHECKED_FOR_WORK):
        if checkout_root(real_path(session.description.cwd or "/")) == root:
            with suppress(MalformedError):
                file = session.listing.file
                if machine.logs.read(file).summary.tail.open_turn and file.is_locked():
                    message = tr("A turn is running in {folder}. Nothing was changed.", folder=formatting.path(root))
                    raise UserError(
                        Code.CHECKOUT_IN_USE, message, tr("Wait for it to end, or stop it, and then try again.")
                    )


def _move(machine: Machine, session_id: str, folder: str, event: str, preview: Preview | None) -> None:
    moved = move_sessions(machine.folders, None, [session_id], Path(folder))
    with machine.folders.run_lock(wait=_WAIT_FOR_OTHER_RUN_SECONDS):
        _record(machine.reloaded(), session_id, event, preview)
    if cause := moved.left.get(session_id):
        message = tr(
            "The files are in {folder}, but the session was not moved there: {cause}.",
            folder=formatting.path(folder),
            cause=cause,
        )
        move = own_command("workspace", "move", f"--session={session_id}", folder)
        raise UserError(Code.SESSION_OPEN, message, tr("Once that is put right, run: {command}", command=move))


def _record(
    machine: Machine, session_id: str, event: str | None, preview: Preview | None = None, *, tells_model: bool = True
) -> None:
    """Compare the checkouts again, save the result, and tell the model of `event` or of any other change.

    `preview` is given if files may have been brought. The caller holds the run lock.
    """
    state = machine.load_state()
    # Every session in the checkout is affected, and they are those that differed, or that have run elsewhere.
    affected = {session_id, *(name for each in state.checkouts.states.values() for name in each.sessions)}
    root = checkout_root(state.sessions[session_id].folder)
    in_checkout = {
        name for name in affected & state.sessions.keys() if checkout_root(state.sessions[name].folder) == root
    }
    update_differences(state, Comparer(machine, state.checkouts.states), in_checkout)
    sync_base = state.sessions[session_id]
    if event:
        brought = Brought(preview.host, len(preview.files), sync_base.turns_here, clock.now_ms()) if preview else None
        sync_base = replace(sync_base, brought=brought)
        # No status has this stamp, so the next sync looks at the checkout, and goes on watching it.
        state.checkouts.described[root] = "changed"
    lines = all_lines(sync_base.arrival, sync_base.checkouts)
    is_outdated = tells_model and sync_base.arrival and sync_base.arrival.told != digest_of(lines)
    if (event or is_outdated) and tell_model(machine, session_id, event or _CHANGED, lines) and sync_base.arrival:
        sync_base = replace(sync_base, arrived=replace(sync_base.arrival, told=digest_of(lines)))
    state.sessions[session_id] = sync_base
    machine.save_state(state)
    refresh_companion_view(machine.folders)
