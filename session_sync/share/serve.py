"""One pass over all of the owner's shares: one connection to each relay, and more only for news."""

import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct, field

from session_sync import cache
from session_sync.deadline import time_limit
from session_sync.engine.machine import Machine
from session_sync.engine.report import Trouble
from session_sync.engine.run import readable_errors
from session_sync.errors import Busy, Problem
from session_sync.files import LockHeld, locked
from session_sync.share.authority import ShareFile, share_files
from session_sync.share.owner import owners_branch, refuse_sync_remote
from session_sync.share.relay import branch_name, relay_errors
from session_sync.share.serving import Serving

_SECONDS_PER_SHARE = 900


class Knock(Struct, frozen=True):
    share: str
    title: str
    fingerprint: str
    name: str


class Pass(Struct):
    shares: int = 0
    published: list[str] = field(default_factory=list)
    waiting: list[Knock] = field(default_factory=list)
    failures: dict[str, Trouble] = field(default_factory=dict)
    notices: list[Trouble] = field(default_factory=list)
    """What only the owner can put right."""
    with_prompts: list[str] = field(default_factory=list)


def serve(machine: Machine, only: ShareFile | None = None, *, wait: float = 0) -> Pass:
    done, by_relay = Pass(), defaultdict(list)
    files = [only] if only else share_files(machine.folders.shares)
    if not files:
        return done
    try:
        with locked(machine.folders.shares / "serve.lock", wait=wait):
            for file in files:
                with _noting(done, file.id):
                    if not (serving := Serving(machine, file)).is_over:
                        _check_this_machine(machine, serving)
                        by_relay[serving.share.relay].append(serving)
            for relay, servings in by_relay.items():
                _serve_relay(machine, relay, servings, done)
    except LockHeld:
        raise Busy("busy", "Another run is serving the shares.", "The next one publishes this.") from None
    for file in files:
        with _noting(done, file.id):
            _take_stock(Serving(machine, file), file, done)
    return done


def mark_reported(machine: Machine, done: Pass) -> bool:
    """Tells whether there is anything that a quiet run has not said before. Being offline is never news."""
    failures = [f"{share} {each.code}" for share, each in done.failures.items() if each.code != "relay-unreachable"]
    standing = {
        *failures,
        *(each.message for each in done.notices),
        *(each.share + each.fingerprint for each in done.waiting),
    }
    for path in machine.folders.shares.glob("*/trouble"):
        # Only another prompt could show whether its cause is still there.
        if cache.recall(path, Trouble) in done.notices:
            path.unlink(missing_ok=True)
    record = machine.folders.share_cache / "reported"
    reported = cache.recall(record, set[str]) or set()
    if standing != reported:
        cache.remember(record, standing)
    return not standing <= reported


def mark_shown(machine: Machine, knocks: list[Knock]) -> None:
    for knock in knocks:
        ShareFile(machine.folders.shares / knock.share).mark_shown(knock.fingerprint)


def forget(machine: Machine, file: ShareFile) -> None:
    """For a share whose link was never handed out."""
    shutil.rmtree(file.folder)
    shutil.rmtree(machine.folders.share_cache / f"owner-{file.id}", ignore_errors=True)


def _check_this_machine(machine: Machine, serving: Serving) -> None:
    """Ending a share is never held up."""
    share, home = serving.share, machine.home
    if not share.ended:
        machine.settings.require_enabled()
    is_elsewhere = not home.has(share.session) and (
        share.sessions_root != str(home.sessions_root) or not home.listed_stamps
    )
    if is_elsewhere and share.sessions_root and not serving.has_news_from_the_owner:
        message = f"Its session was in {share.sessions_root}, which is missing or not this run's. Nothing was changed."
        raise Problem("home-missing", message, "Check DSH_HOME, and that the folder is mounted.")


def _serve_relay(machine: Machine, relay: str, servings: list[Serving], done: Pass) -> None:
    with _noting(done, *(serving.share.id for serving in servings)):
        with owners_branch(machine, relay, "check") as branch:
            tips = branch.tips()
        for serving in servings:
            share, tip = serving.share, tips.get(branch_name(serving.share.id))
            too_long = Problem("deadline", "Serving it took too long.", "The next run tries again.")
            with _noting(done, share.id), time_limit(_SECONDS_PER_SHARE, too_long):
                if not share.stopped:
                    refuse_sync_remote(machine, relay)
                if not serving.is_current(tip):
                    serving.run(tip)
                    done.published.append(share.id)


def _take_stock(serving: Serving, file: ShareFile, done: Pass) -> None:
    share = serving.share
    if serving.served.keeps_history:
        message = f"Share {share.id[:8]} has ended and its branch is emptied, but the relay keeps the branch's history."
        remedy = f"Those who were admitted can still open that. Delete the branch {branch_name(share.id)} on the host."
        done.notices.append(Trouble("history-kept", message, remedy))
    if share.ended:
        return
    done.shares += 1
    viewers = share.viewers.items()
    done.waiting += [
        Knock(share.id, share.title, key, each.name) for key, each in viewers if each.admission == "waiting"
    ]
    for log_id, held in serving.served.held.items():
        what = f'Share {share.id[:8]} "{share.title}"' + ("" if log_id == share.session else f", fork {log_id},")
        remedy = f"If it is no secret: session-sync share allow {share.id[:8]}" if held.finding else ""
        done.notices.append(Trouble("held", f"{what} is not published in full: {held.why}.", remedy))
    if serving.served.is_full:
        message = f"Share {share.id[:8]} has turned a request to join away, because too many are waiting or admitted."
        done.notices.append(Trouble("share-full", message, "Approve or deny those who wait; the request comes again."))
    done.notices += filter(None, [cache.recall(file.folder / "trouble", Trouble)])
    if any(outcome.is_open for _, viewer in viewers for outcome in viewer.outcomes):
        done.with_prompts.append(share.id)


@contextmanager
def _noting(done: Pass, *share_ids: str) -> Iterator[None]:
    """One share's failure never stops the others."""
    try:
        with relay_errors(), readable_errors():
            yield
    except Problem as problem:
        done.failures |= dict.fromkeys(share_ids, Trouble.of(problem))
