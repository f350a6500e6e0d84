"""Makes one pass over the owner's shares. It connects to each relay once, and again only if something has changed."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import BusyError, Diagnostic, UserError, catching_bugs
from session_sync.i18n.commands import own_command_for, with_option_for_the_page
from session_sync.i18n.messages import Text, tr
from session_sync.local.folders import Folders
from session_sync.local.settings import Settings
from session_sync.share.authority import Share, ShareFolder, share_folders
from session_sync.share.owner.published_state import HoldReason, PublishedState
from session_sync.share.owner.status import ServeResult, ShareNotice, join_requests_of, save_serve_result
from session_sync.share.wire.connection import branch_name, owners_branch, relay_errors
from session_sync.system import cache
from session_sync.system.locks import exclusive_lock
from session_sync.system.time_limits import time_limit
from session_sync.text.formatting import named

WAIT_FOR_OTHER_RUN_SECONDS = 10
_SECONDS_PER_SHARE = 900


def serve(
    folders: Folders, only: ShareFolder | None = None, *, wait: float = 0, only_ended: bool = False
) -> ServeResult:
    """Take in requests and publish what has changed, for all shares or `only` one. Save and return the result.

    No prompt is run. `wait` is how many seconds to wait for another run that is serving. With `only_ended`, the relay
    is updated only for shares that have ended.
    """
    result = ServeResult()
    to_serve = [only] if only else share_folders(folders.shares)
    if not to_serve:
        return result
    by_relay = defaultdict(list)
    busy = BusyError(Code.BUSY, tr("Another run is serving the shares."), tr("The next run publishes this change."))
    with serving_lock(folders, busy, wait=wait):
        for share_folder in to_serve:
            with _recording_failure(result, share_folder.id):
                share = share_folder.load()
                # Switching syncing off also pauses live shares. An ended share is still cleared from the relay.
                if not (share.ended or only_ended):
                    Settings.load(folders).require_enabled()
                is_gone_from_relay = share.takedown == "complete"
                if not is_gone_from_relay and (share.ended or not only_ended):
                    by_relay[share.relay].append(share_folder)
        for relay, relay_shares in by_relay.items():
            _serve_relay(folders, relay, relay_shares, result)
    for share_folder in to_serve:
        with _recording_failure(result, share_folder.id):
            _add_status(share_folder.load(), PublishedState.load(folders, share_folder.id), share_folder, result)
    save_serve_result(folders, result, only.id if only else None)
    return result


def serving_lock(folders: Folders, busy: BusyError, *, wait: float) -> AbstractContextManager[object]:
    """Return the lock that a run holds while it serves shares. It raises `busy` after waiting `wait` seconds."""
    return exclusive_lock(folders.shares / "serve.lock", busy, wait=wait)


def _serve_relay(folders: Folders, relay: str, relay_shares: list[ShareFolder], result: ServeResult) -> None:
    """Ask one relay for its branch tips, publish each of its shares that is out of date, and add that to `result`."""
    with _recording_failure(result, *(share_folder.id for share_folder in relay_shares)):
        with owners_branch(folders, Settings.load(folders), relay) as branch:
            tips = branch.tips()
        for share_folder in relay_shares:
            too_long = UserError(Code.DEADLINE, tr("Serving the share took too long."), tr("The next run tries again."))
            with _recording_failure(result, share_folder.id), time_limit(_SECONDS_PER_SHARE, too_long):
                share = share_folder.load()
                published = PublishedState.load(folders, share_folder.id)
                tip = tips.get(branch_name(share_folder.id))
                if published.is_current(share, tip):
                    continue
                # These are imported only now, because they cost more than a whole idle run.
                from session_sync.machine.machine import Machine
                from session_sync.share.owner.publisher import Publisher

                Publisher(Machine(folders), share_folder, published).run(tip)
                result.published.append(share_folder.id)
                # The publisher stops a live share if it finds the share gone from the relay. Warn the owner of that.
                if not share.ended and share_folder.load().stopped:
                    result.notices.append(_stopped_elsewhere_notice(share))


def _add_status(share: Share, published: PublishedState, share_folder: ShareFolder, result: ServeResult) -> None:
    """Add to `result` what the owner should know of one share after a serve.

    That is its waiting join requests, whether it has prompts to run, and warnings about problems that only the owner
    can put right (`result.notices`). `published` describes the share's last publication.
    """
    # The relay is behind if the share's end, or a viewer's revocation, has not been published yet.
    if share.is_relay_behind:
        result.relay_behind.append(share.id)
    if share.takedown == "history-kept":
        result.notices.append(_history_kept_notice(share))
    if share.ended:
        return
    result.shares += 1
    result.waiting += join_requests_of(share)
    for log_id, reason in published.hold_reasons.items():
        result.notices.append(_held_notice(share, log_id, reason))
    if published.turned_away_a_viewer:
        result.notices.append(_share_full_notice(share))
    # This file says why a viewer's prompt could not run on this machine.
    if prompt_diagnostic := cache.load(share_folder.folder / "trouble", Diagnostic):
        result.notices.append(ShareNotice.about(share.id, prompt_diagnostic))
    is_served_elsewhere = share.id in result.failures and result.failures[share.id].code == Code.SERVED_ELSEWHERE
    has_prompts = any(outcome.is_open for viewer in share.viewers.values() for outcome in viewer.outcomes)
    # If a copy of this machine serves the share, the prompts are left to that copy, so that each runs only once.
    if has_prompts and not is_served_elsewhere:
        result.with_prompts.append(share.id)


def _stopped_elsewhere_notice(share: Share) -> ShareNotice:
    message = tr(
        "Share {share} was stopped elsewhere, or its branch was deleted. It has ended.",
        share=named(share.id[:8], share.title),
    )
    remedy = tr("To share the session again: {command}", command=own_command_for("share create", share.session))
    return ShareNotice(Code.SHARE_STOPPED, message, remedy, share.id)


def _history_kept_notice(share: Share) -> ShareNotice:
    message = tr(
        "Share {share} has ended and its branch is emptied, but the relay keeps the branch's history.",
        share=named(share.id[:8], share.title),
    )
    remedy = tr(
        "Viewers who were admitted can still read that history. Delete the branch {branch} on the git server.",
        branch=branch_name(share.id),
    )
    return ShareNotice(Code.HISTORY_KEPT, message, remedy, share.id)


def _held_notice(share: Share, log_id: str, reason: HoldReason) -> ShareNotice:
    """Return the warning that the shared session, or a viewer's fork of it, is published only in part."""
    name = named(share.id[:8], share.title)
    if log_id == share.session:
        message = tr("Share {share} is not published in full: {cause}.", share=name, cause=reason.why)
    else:
        message = tr(
            "Fork {fork} of share {share} is not published in full: {cause}.", fork=log_id, share=name, cause=reason.why
        )
    remedy: Text = ""
    if reason.secret_fingerprint:
        allow = with_option_for_the_page(
            own_command_for("share allow", share.id[:8]), f"--finding={reason.secret_fingerprint}"
        )
        remedy = tr("If it is not a secret: {command}", command=allow)
    return ShareNotice(Code.HELD, message, remedy, share.id)


def _share_full_notice(share: Share) -> ShareNotice:
    message = tr(
        "Share {share} has turned a request to join away, because too many viewers are waiting or admitted.",
        share=named(share.id[:8], share.title),
    )
    remedy = tr("Approve or deny the viewers who are waiting. The request will then be sent again.")
    return ShareNotice(Code.SHARE_FULL, message, remedy, share.id)


@contextmanager
def _recording_failure(result: ServeResult, *share_ids: str) -> Iterator[None]:
    """Record an error in the block as the failure of these shares, so that it never stops the other shares."""
    try:
        with relay_errors(), catching_bugs():
            yield
    except UserError as error:
        result.failures |= dict.fromkeys(share_ids, Diagnostic.of(error))
