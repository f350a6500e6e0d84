"""Serving with all that goes with it: running prompts, and telling the owner each thing once."""

from collections.abc import Iterator
from contextlib import suppress
from subprocess import Popen

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Busy, Problem, Trouble
from session_sync.local.folders import Folders
from session_sync.local.health import Told, news_among
from session_sync.local.saved import SavedFile
from session_sync.local.settings import Settings
from session_sync.share.authority import ShareFile, live_shares
from session_sync.share.owner.serve import WAIT_FOR_OTHER_RUN_SECONDS, serve
from session_sync.share.owner.status import Pass
from session_sync.share.wire.poll_interval import Pace
from session_sync.system import cache
from session_sync.system.processes import OURSELVES, start_apart


class Hosted(Struct, frozen=True):
    done: Pass
    prompts: int
    is_news: bool


def serve_after_sync(folders: Folders, *, is_watched: bool, is_unread: bool, only_ended: bool) -> tuple[Pass, bool]:
    """Serve the shares, and tell whether there is anything that a quiet run has not said before."""
    done = serve(folders, only_ended=only_ended)
    if done.with_prompts and not only_ended:
        _serve_in_background()  # A turn can take minutes, and this sync is over.
    return done, not is_unread and _tell(folders, done, is_watched=is_watched)


def host(folders: Folders, *, runs_turns: bool, is_watched: bool, is_background: bool) -> Hosted:
    done, prompts = serve(folders, wait=WAIT_FOR_OTHER_RUN_SECONDS), 0
    if done.with_prompts and runs_turns:
        from session_sync.share.owner.turns import run_prompts

        lookers: list[Popen[bytes]] = []

        def look_in() -> None:
            if not lookers or lookers[-1].poll() is not None:
                lookers.append(_serve_in_background("--no-turns"))

        for share_id in done.with_prompts:
            with suppress(Problem):  # Its authority has become unreadable, which the next pass reports.
                prompts += run_prompts(folders, ShareFile(folders.shares / share_id), look_in)
        done = serve(folders, wait=Settings.load(folders).timeout)
    # Nobody reads a background run, so it must not use up the one time that a thing is said.
    return Hosted(done, prompts, not is_background and _tell(folders, done, is_watched=is_watched))


def _tell(folders: Folders, done: Pass, *, is_watched: bool) -> bool:
    for knock in done.waiting if is_watched else ():
        ShareFile(folders.shares / knock.share).mark_shown(knock.fingerprint)
    for path in folders.shares.glob("*/trouble"):
        # Only another prompt could show whether its cause is still there.
        if cache.recall(path, Trouble) in done.notices:
            path.unlink(missing_ok=True)
    standing = {f"{share} {each.code}": each.code for share, each in done.failures.items()}
    standing |= {each.message: each.code for each in done.notices}
    standing |= {each.share + each.fingerprint: Code.REQUEST_WAITING for each in done.waiting}
    file = SavedFile(folders.told_of_shares_file, dict[str, Told], Code.HEALTH_UNREADABLE, "Delete it.")
    news = news_among(told := file.load() or {}, standing)
    file.save(told)
    return bool(news)


def _serve_in_background(*options: str) -> Popen[bytes]:
    return start_apart([*OURSELVES, "share", "serve", "--background", *options])


def keep_hosting(folders: Folders, *, runs_turns: bool) -> Iterator[Hosted]:
    """Each pass, until no share is left. The last pass takes the last one down."""
    pace = Pace()
    while True:
        relays, had_news = [share.relay for share in live_shares(folders.shares)], False
        with suppress(Busy):
            yield (hosted := host(folders, runs_turns=runs_turns, is_watched=True, is_background=False))
            had_news = bool(hosted.done.published)
        if not relays:
            return
        pace.pause(relays, had_news=had_news)
