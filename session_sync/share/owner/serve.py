"""One pass over all of the owner's shares: one connection to each relay, and more only for news."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import BusyError, Diagnostic, UserError, catching_bugs
from session_sync.local.folders import Folders
from session_sync.local.settings import Settings
from session_sync.share.authority import Share, ShareFolder, share_folders
from session_sync.share.owner.published_state import PublishedState
from session_sync.share.owner.status import ServeResult, join_requests_of, save_serve_result
from session_sync.share.wire.connection import branch_name, owners_branch, relay_errors
from session_sync.system import cache
from session_sync.system.locks import exclusive_lock
from session_sync.system.time_limits import time_limit

WAIT_FOR_OTHER_RUN_SECONDS = 10
_SECONDS_PER_SHARE = 900


def serve(
    folders: Folders, only: ShareFolder | None = None, *, wait: float = 0, only_ended: bool = False
) -> ServeResult:
    done, by_relay = ServeResult(), defaultdict(list)
    if not (files := [only] if only else share_folders(folders.shares)):
        return done
    busy = BusyError(Code.BUSY, "Another run is serving the shares.", "The next one publishes this.")
    with exclusive_lock(folders.shares / "serve.lock", busy, wait=wait):
        for file in files:
            with _noting(done, file.id):
                share = file.load()
                if not (share.ended or only_ended):
                    Settings.load(folders).require_enabled()
                if share.takedown != "complete" and (share.ended or not only_ended):
                    by_relay[share.relay].append(file)
        for relay, on_it in by_relay.items():
            _serve_relay(folders, relay, on_it, done)
    for file in files:
        with _noting(done, file.id):
            _take_stock(file.load(), PublishedState.load(folders, file.id), file, done)
    save_serve_result(folders, done, only.id if only else None)
    return done


def _serve_relay(folders: Folders, relay: str, files: list[ShareFolder], done: ServeResult) -> None:
    with _noting(done, *(file.id for file in files)):
        with owners_branch(folders, Settings.load(folders), relay) as branch:
            tips = branch.tips()
        for file in files:
            too_long = UserError(Code.DEADLINE, "Serving it took too long.", "The next run tries again.")
            with _noting(done, file.id), time_limit(_SECONDS_PER_SHARE, too_long):
                share, published, tip = (
                    file.load(),
                    PublishedState.load(folders, file.id),
                    tips.get(branch_name(file.id)),
                )
                if published.is_current(share, tip):
                    continue
                # These are imported only now, because they cost more than a whole idle run.
                from session_sync.machine.machine import Machine
                from session_sync.share.owner.publisher import Publisher

                Publisher(Machine(folders), file, published).run(tip)
                done.published.append(file.id)
                if not share.ended and file.load().stopped:
                    message = f"Share {file.id[:8]} was stopped elsewhere, or its branch was deleted. It has ended."
                    done.notices.append(
                        Diagnostic(Code.SHARE_STOPPED, message, "To share the session again, make a new one.")
                    )


def _take_stock(share: Share, published: PublishedState, file: ShareFolder, done: ServeResult) -> None:
    if share.is_relay_behind:
        done.relay_behind.append(share.id)
    if share.takedown == "history-kept":
        message = f"Share {share.id[:8]} has ended and its branch is emptied, but the relay keeps the branch's history."
        remedy = f"Those who were admitted can still open that. Delete the branch {branch_name(share.id)} on the host."
        done.notices.append(Diagnostic(Code.HISTORY_KEPT, message, remedy))
    if share.ended:
        return
    done.shares += 1
    done.waiting += join_requests_of(share)
    for log_id, held in published.held.items():
        what = f'Share {share.id[:8]} "{share.title}"' + ("" if log_id == share.session else f", fork {log_id},")
        remedy = f"If it is no secret: session-sync share allow {share.id[:8]}" if held.finding else ""
        done.notices.append(Diagnostic(Code.HELD, f"{what} is not published in full: {held.why}.", remedy))
    if published.is_full:
        message = f"Share {share.id[:8]} has turned a request to join away, because too many are waiting or admitted."
        done.notices.append(
            Diagnostic(Code.SHARE_FULL, message, "Approve or deny those who wait; the request comes again.")
        )
    done.notices += filter(None, [cache.load(file.folder / "trouble", Diagnostic)])
    is_served_elsewhere = share.id in done.failures and done.failures[share.id].code == Code.SERVED_ELSEWHERE
    has_prompts = any(outcome.is_open for viewer in share.viewers.values() for outcome in viewer.outcomes)
    if has_prompts and not is_served_elsewhere:
        done.with_prompts.append(share.id)


@contextmanager
def _noting(done: ServeResult, *share_ids: str) -> Iterator[None]:
    """One share's failure never stops the others."""
    try:
        with relay_errors(), catching_bugs():
            yield
    except UserError as problem:
        done.failures |= dict.fromkeys(share_ids, Diagnostic.of(problem))
