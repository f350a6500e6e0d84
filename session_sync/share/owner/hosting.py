"""Serves the owner's shares, runs their prompts, and sees to it that the owner is told each thing once."""

from collections.abc import Iterator
from contextlib import suppress
from subprocess import Popen
from zlib import crc32

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import BusyError, Diagnostic, UserError
from session_sync.i18n.messages import tr
from session_sync.local.folders import Folders
from session_sync.local.health import ReportedProblem, update_reported
from session_sync.local.saved import SavedFile
from session_sync.local.settings import Settings
from session_sync.share.authority import ShareFolder, live_shares
from session_sync.share.owner.serve import WAIT_FOR_OTHER_RUN_SECONDS, serve
from session_sync.share.owner.status import ServeResult, ShareNotice
from session_sync.share.wire.poll_interval import PollInterval
from session_sync.system import cache
from session_sync.system.processes import OWN_COMMAND, start_detached


class ServeRound(Struct, frozen=True):
    """The result of serving all shares once and running their prompts."""

    done: ServeResult
    prompts: int
    """The number of prompts that were tried."""
    is_news: bool
    """Whether the result has anything that the owner has not been told before."""


def serve_after_sync(
    folders: Folders, *, is_watched: bool, is_unread: bool, only_ended: bool
) -> tuple[ServeResult, bool]:
    """Serve the shares at the end of a sync, and start their prompts in the background.

    Return the result, and whether it has a problem or a join request that the owner has not been told of yet.
    `is_watched` says that a person reads the output. `is_unread` says that not even a program reads it, so nothing
    counts as reported and the second value is False. With `only_ended`, only ended shares are served.
    """
    result = serve(folders, only_ended=only_ended)
    # `with_prompts` lists the shares in which viewers' prompts are waiting or running.
    if result.with_prompts and not only_ended:
        _serve_in_background()  # A turn can take minutes, and the sync must not wait for it.
    if is_unread:
        return result, False
    return result, _mark_reported(folders, result, is_watched=is_watched)


def serve_and_run_prompts(folders: Folders, *, runs_turns: bool, is_watched: bool, is_background: bool) -> ServeRound:
    """Serve the shares. With `runs_turns`, also run their waiting prompts and serve again to publish the answers.

    `is_watched` says that a person reads the output, and `is_background` that this is a detached process.
    """
    result = serve(folders, wait=WAIT_FOR_OTHER_RUN_SECONDS)
    prompts = 0
    # `with_prompts` lists the ids of the shares in which viewers' prompts are waiting or running.
    if result.with_prompts and runs_turns:
        from session_sync.share.owner.turns import run_prompts

        background_serves: list[Popen[bytes]] = []

        def serve_meanwhile() -> None:
            """Start a background serve that runs no turns, unless the previous one is still running."""
            if not background_serves or background_serves[-1].poll() is not None:
                background_serves.append(_serve_in_background("--no-turns"))

        for share_id in result.with_prompts:
            with suppress(UserError):  # The share's authority has become unreadable, which the next pass reports.
                prompts += run_prompts(folders, ShareFolder(folders.shares / share_id), serve_meanwhile)
        result = serve(folders, wait=Settings.load(folders).timeout)
    # Each problem is reported to the owner only once. Nobody reads the output of a background run, so such a run must
    # not mark anything as reported.
    if is_background:
        return ServeRound(result, prompts, is_news=False)
    return ServeRound(result, prompts, is_news=_mark_reported(folders, result, is_watched=is_watched))


def _mark_reported(folders: Folders, result: ServeResult, *, is_watched: bool) -> bool:
    """Record that the owner has been told of the result, and return whether any of it is new to the owner.

    This covers the failures, the warnings for the owner (`result.notices`) and the waiting join requests. If
    a person reads the output (`is_watched`), also record that they have seen each waiting viewer's fingerprint.
    """
    if is_watched:
        for join_request in result.waiting:
            ShareFolder(folders.shares / join_request.share).mark_shown(join_request.fingerprint)
    for path in folders.shares.glob("*/trouble"):
        # This file says why a viewer's prompt could not run. Only another prompt could show whether the cause remains,
        # so the file is deleted once it has been reported.
        diagnostic = cache.load(path, Diagnostic)
        if diagnostic and ShareNotice.about(path.parent.name, diagnostic) in result.notices:
            path.unlink(missing_ok=True)
    # Give each problem a key that is the same in every run, so that a problem reported earlier is recognised.
    current_problems = {f"{share_id} {failure.code}": failure.code for share_id, failure in result.failures.items()}
    current_problems |= {_key_of(notice): notice.code for notice in result.notices}
    current_problems |= {request.share + request.fingerprint: Code.REQUEST_WAITING for request in result.waiting}
    file = SavedFile(
        folders.reported_share_problems_file, dict[str, ReportedProblem], Code.HEALTH_UNREADABLE, tr("Delete it.")
    )
    reported = file.load() or {}
    news = update_reported(reported, current_problems)
    file.save(reported)
    return bool(news)


def _key_of(notice: ShareNotice) -> str:
    """Return a key for a notice. A share can have several notices with one code, so the key covers the message too."""
    return f"{notice.share} {notice.code} {crc32(ascii(str(notice.message)).encode()):08x}"


def _serve_in_background(*options: str) -> Popen[bytes]:
    """Start `share serve` as a detached process, and return without waiting for it."""
    return start_detached([*OWN_COMMAND, "share", "serve", "--background", *options])


def serve_until_done(folders: Folders, *, runs_turns: bool) -> Iterator[ServeRound]:
    """Serve again and again, and yield the result of each round, until no share is live.

    One more round runs after the last share has ended, to clear that share from its relay.

    Without `runs_turns`, viewers' prompts stay queued.
    """
    poll_interval = PollInterval()
    while True:
        relays = [share.relay for share in live_shares(folders.shares)]
        had_news = False
        with suppress(BusyError):
            serve_round = serve_and_run_prompts(folders, runs_turns=runs_turns, is_watched=True, is_background=False)
            yield serve_round
            # `done.published` lists the shares that this round updated. After an update, the next poll comes sooner.
            had_news = bool(serve_round.done.published)
        if not relays:
            return
        poll_interval.pause(relays, had_news=had_news)
