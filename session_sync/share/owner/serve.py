"""One pass over all of the owner's shares: one connection to each relay, and more only for news."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from session_sync import cache
from session_sync.codes import Code
from session_sync.errors import Busy, Problem, Trouble, contained
from session_sync.local.environment import overrides
from session_sync.machine.machine import Machine
from session_sync.share.authority import ShareFile, share_files
from session_sync.share.owner.publisher import Publisher
from session_sync.share.owner.relays import owners_branch, refuse_sync_remote
from session_sync.share.owner.rest import Pass, SharesAtRest
from session_sync.share.owner.standing import knocks_at, note_pass
from session_sync.share.wire.connection import branch_name, relay_errors
from session_sync.system.files import stamp
from session_sync.system.locks import alone
from session_sync.system.time_limits import time_limit

WAIT_FOR_OTHER_RUN_SECONDS = 10
_SECONDS_PER_SHARE = 900


def serve(machine: Machine, only: ShareFile | None = None, *, wait: float = 0) -> Pass:
    done, by_relay, folders, settings = Pass(), defaultdict(list), machine.folders, machine.settings
    watched = [folders.shares, *folders.shares.glob("*/")]
    stamps = {str(path): stamp(path) for path in watched} | {str(folders.settings_file): machine.settings_stamp}
    rest = SharesAtRest(overrides(), settings.timeout, settings.relay_token_command, stamps)
    files = [only] if only else share_files(machine.folders.shares)
    if not files:
        return done
    busy = Busy(Code.BUSY, "Another run is serving the shares.", "The next one publishes this.")
    with alone(machine.folders.shares / "serve.lock", busy, wait=wait):
        for file in files:
            with _noting(done, file.id):
                if not (publisher := Publisher(machine, file)).is_over:
                    _check_this_machine(machine, publisher)
                    by_relay[publisher.share.relay].append(publisher)
        for relay, publishers in by_relay.items():
            _serve_relay(machine, relay, publishers, done)
    for file in files:
        with _noting(done, file.id):
            _take_stock(publisher := Publisher(machine, file), file, done)
            publisher.describe(rest)
    note_pass(folders, done, only.id if only else None)
    if not only and done == Pass(done.shares, done.published):
        replace(rest, shares=done.shares).save(folders)
        folders.told_of_shares_file.unlink(missing_ok=True)
    else:
        (folders.share_cache / "rest").unlink(missing_ok=True)
    return done


def _check_this_machine(machine: Machine, publisher: Publisher) -> None:
    """Ending a share is never held up."""
    share, home = publisher.share, machine.home
    if not share.ended:
        machine.settings.require_enabled()
    is_elsewhere = not home.has(share.session) and (
        share.sessions_root != str(home.sessions_root) or not home.listed_stamps
    )
    if is_elsewhere and share.sessions_root and not publisher.has_news_from_the_owner:
        message = f"Its session was in {share.sessions_root}, which is missing or not this run's. Nothing was changed."
        raise Problem(Code.HOME_MISSING, message, "Check DSH_HOME, and that the folder is mounted.")


def _serve_relay(machine: Machine, relay: str, publishers: list[Publisher], done: Pass) -> None:
    with _noting(done, *(publisher.share.id for publisher in publishers)):
        with owners_branch(machine, relay, "check") as branch:
            tips = branch.tips()
        for publisher in publishers:
            share, tip = publisher.share, tips.get(branch_name(publisher.share.id))
            too_long = Problem(Code.DEADLINE, "Serving it took too long.", "The next run tries again.")
            with _noting(done, share.id), time_limit(_SECONDS_PER_SHARE, too_long):
                if not share.stopped:
                    refuse_sync_remote(machine, relay)
                if not publisher.is_current(tip):
                    publisher.run(tip)
                    done.published.append(share.id)


def _take_stock(publisher: Publisher, file: ShareFile, done: Pass) -> None:
    share = publisher.share
    if publisher.served.keeps_history:
        message = f"Share {share.id[:8]} has ended and its branch is emptied, but the relay keeps the branch's history."
        remedy = f"Those who were admitted can still open that. Delete the branch {branch_name(share.id)} on the host."
        done.notices.append(Trouble(Code.HISTORY_KEPT, message, remedy))
    if share.ended:
        return
    done.shares += 1
    done.waiting += knocks_at(share)
    for log_id, held in publisher.served.held.items():
        what = f'Share {share.id[:8]} "{share.title}"' + ("" if log_id == share.session else f", fork {log_id},")
        remedy = f"If it is no secret: session-sync share allow {share.id[:8]}" if held.finding else ""
        done.notices.append(Trouble(Code.HELD, f"{what} is not published in full: {held.why}.", remedy))
    if publisher.served.is_full:
        message = f"Share {share.id[:8]} has turned a request to join away, because too many are waiting or admitted."
        done.notices.append(
            Trouble(Code.SHARE_FULL, message, "Approve or deny those who wait; the request comes again.")
        )
    done.notices += filter(None, [cache.recall(file.folder / "trouble", Trouble)])
    if any(outcome.is_open for viewer in share.viewers.values() for outcome in viewer.outcomes):
        done.with_prompts.append(share.id)


@contextmanager
def _noting(done: Pass, *share_ids: str) -> Iterator[None]:
    """One share's failure never stops the others."""
    try:
        with relay_errors(), contained():
            yield
    except Problem as problem:
        done.failures |= dict.fromkeys(share_ids, Trouble.of(problem))
