"""Serving with all that goes with it: running prompts, and telling the owner each thing once."""

from collections.abc import Iterator
from contextlib import suppress
from subprocess import Popen

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import BusyError, Diagnostic, UserError
from session_sync.local.folders import Folders
from session_sync.local.health import ReportedProblem, update_reported
from session_sync.local.saved import SavedFile
from session_sync.local.settings import Settings
from session_sync.share.authority import ShareFolder, live_shares
from session_sync.share.owner.serve import WAIT_FOR_OTHER_RUN_SECONDS, serve
from session_sync.share.owner.status import ServeResult
from session_sync.share.wire.poll_interval import PollInterval
from session_sync.system import cache
from session_sync.system.processes import OWN_COMMAND, start_detached


class ServeRound(Struct, frozen=True):
    done: ServeResult
    prompts: int
    is_news: bool


def serve_after_sync(
    folders: Folders, *, is_watched: bool, is_unread: bool, only_ended: bool
) -> tuple[ServeResult, bool]:
    """Serve the shares, and tell whether there is anything that a quiet run has not said before."""
    done = serve(folders, only_ended=only_ended)
    if done.with_prompts and not only_ended:
        _serve_in_background()  # A turn can take minutes, and this sync is over.
    return done, not is_unread and _tell(folders, done, is_watched=is_watched)


def serve_and_run_prompts(folders: Folders, *, runs_turns: bool, is_watched: bool, is_background: bool) -> ServeRound:
    done, prompts = serve(folders, wait=WAIT_FOR_OTHER_RUN_SECONDS), 0
    if done.with_prompts and runs_turns:
        from session_sync.share.owner.turns import run_prompts

        lookers: list[Popen[bytes]] = []

        def look_in() -> None:
            if not lookers or lookers[-1].poll() is not None:
                lookers.append(_serve_in_background("--no-turns"))

        for share_id in done.with_prompts:
            with suppress(UserError):  # Its authority has become unreadable, which the next pass reports.
                prompts += run_prompts(folders, ShareFolder(folders.shares / share_id), look_in)
        done = serve(folders, wait=Settings.load(folders).timeout)
    # Nobody reads a background run, so it must not use up the one time that a thing is said.
    return ServeRound(done, prompts, not is_background and _tell(folders, done, is_watched=is_watched))


def _tell(folders: Folders, done: ServeResult, *, is_watched: bool) -> bool:
    for join_request in done.waiting if is_watched else ():
        ShareFolder(folders.shares / join_request.share).mark_shown(join_request.fingerprint)
    for path in folders.shares.glob("*/trouble"):
        # Only another prompt could show whether its cause is still there.
        if cache.load(path, Diagnostic) in done.notices:
            path.unlink(missing_ok=True)
    standing = {f"{share} {each.code}": each.code for share, each in done.failures.items()}
    standing |= {each.message: each.code for each in done.notices}
    standing |= {each.share + each.fingerprint: Code.REQUEST_WAITING for each in done.waiting}
    file = SavedFile(folders.told_of_shares_file, dict[str, ReportedProblem], Code.HEALTH_UNREADABLE, "Delete it.")
    news = update_reported(reported := file.load() or {}, standing)
    file.save(reported)
    return bool(news)


def _serve_in_background(*options: str) -> Popen[bytes]:
    return start_detached([*OWN_COMMAND, "share", "serve", "--background", *options])


def serve_until_done(folders: Folders, *, runs_turns: bool) -> Iterator[ServeRound]:
    """Each pass, until no share is left. The last pass takes the last one down."""
    poll_interval = PollInterval()
    while True:
        relays, had_news = [share.relay for share in live_shares(folders.shares)], False
        with suppress(BusyError):
            yield (
                hosted := serve_and_run_prompts(folders, runs_turns=runs_turns, is_watched=True, is_background=False)
            )
            had_news = bool(hosted.done.published)
        if not relays:
            return
        poll_interval.pause(relays, had_news=had_news)
