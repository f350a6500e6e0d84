"""What a viewer asks of the owner's machine, and waiting for it to be done."""

import uuid
from functools import partial
from pathlib import Path

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UsageError, UserError
from session_sync.local.folders import Folders
from session_sync.share.viewer.connection import ViewerConnection
from session_sync.share.viewer.reading import find_fork, stream_of, turns_of
from session_sync.share.viewer.watching import watch
from session_sync.share.wire.link import Link
from session_sync.share.wire.messages import (
    MAX_ATTACHMENT_BYTES,
    MAX_PROMPT,
    SOURCE,
    Outcome,
    Request,
    Upload,
    current_fork,
    default_target,
)
from session_sync.share.wire.prompts import content_blocks
from session_sync.share.wire.refusals import REFUSALS, RefusalError
from session_sync.system.progress import Progress
from session_sync.text.printable import one_line
from session_sync.transcript.items import Item

_MOST_ATTACHMENTS = 4


class SentRequest(Struct, frozen=True):
    number: int
    target: str | None = None
    """Of a prompt: the shared session, a fork, or empty for a fork that is yet to be made."""
    turns: int = 0
    turns_missed: int = 0
    """Of the shared session's, those that the fork lacks."""
    had_forks: bool = False


class FinishedRequest(Struct, frozen=True):
    outcome: Outcome
    answer: list[Item]


def request_fork(connection: ViewerConnection, at: int | None, operation: str | None) -> SentRequest:
    viewer_state = connection.admitted()
    if not viewer_state.allow_fork:
        raise RefusalError(Code.FORK_NOT_PERMITTED)
    turns = stream_of(connection.content(), None).turns
    if not 0 < (at or turns) <= turns:
        raise RefusalError(Code.FORK_BOUNDARY_INVALID)
    return SentRequest(connection.send("fork", operation=operation or uuid.uuid4().hex, turn=at or turns))


def request_turn(connection: ViewerConnection, prompt: Request, fork: str | None, *, source: bool) -> SentRequest:
    viewer_state = connection.admitted()
    target = (
        SOURCE
        if source
        else ""
        if fork
        else default_target(drive=viewer_state.drive, allow_fork=viewer_state.allow_fork)
    )
    if not (viewer_state.drive if target else viewer_state.allow_fork):
        raise RefusalError(Code.SOURCE_WRITE_UNAVAILABLE if target else Code.FORK_NOT_PERMITTED)
    shared = connection.content()
    target, turns = find_fork(shared, fork) if fork else target, stream_of(shared, None).turns
    forked_after = {child: each.base_turns for child, each in shared.forks.items()}
    expected = target or current_fork(forked_after, turns) or ""
    number = connection.send("ask", target=target, turn=turns, text=prompt.text, uploads=prompt.uploads)
    return SentRequest(number, expected, turns, turns - forked_after.get(expected, turns), bool(shared.forks))


def request_cancel(connection: ViewerConnection) -> SentRequest:
    if not (connection.joined.requests or any(each.is_open for each in connection.admitted().outcomes)):
        raise UserError(
            Code.NOTHING_TO_CANCEL, "You have no prompt waiting or running.", "See: session-sync share status"
        )
    return SentRequest(connection.send("cancel"))


def checked_prompt(text: str, attached: list[Path], *, has_two_targets: bool) -> Request:
    if not 0 < len(text.strip()) <= MAX_PROMPT or len(attached) > _MOST_ATTACHMENTS or has_two_targets:
        limits = f"A prompt has 1 to {MAX_PROMPT:,} characters, at most 4 attachments, and either --fork or --source."
        raise UsageError(Code.BAD_PROMPT, limits, "Nothing was sent.")
    prompt = Request(0, "ask", text=text.strip().encode(errors="replace").decode(), uploads=[*map(_upload, attached)])
    content_blocks(prompt)
    return prompt


def wait_for(folders: Folders, progress: Progress, link: Link, number: int, timeout: int) -> FinishedRequest:
    standing = Code.OWNER_OFFLINE
    for seen in watch(folders, link, partial(_look, number=number), timeout):
        if isinstance(seen, FinishedRequest):
            return seen
        standing = seen if isinstance(seen, Code) else standing
        progress("Sent. Waiting for the owner's machine", 0, None)
    raise RefusalError(standing)


def _look(connection: ViewerConnection, number: int) -> FinishedRequest | Code:
    """Or else what to say if the wait ends now."""
    viewer_state = connection.admitted()
    outcome = next((each for each in viewer_state.outcomes if each.number == number), Outcome(number, "", Code.SENT))
    if outcome.code == Code.FORKED:
        return FinishedRequest(outcome, [])
    if outcome.code == Code.ANSWERED:
        stream = stream_of(shared := connection.read(), None if outcome.target == SOURCE else outcome.target)
        if stream.turns >= outcome.turn:
            return FinishedRequest(outcome, list(turns_of(shared, stream, outcome.turn - 1, outcome.turn)))
        if stream.held:
            raise RefusalError(Code.ANSWER_HELD)
    elif outcome.code in REFUSALS:
        if not outcome.is_open:
            raise RefusalError(outcome.code)
        return outcome.code
    return Code.OWNER_OFFLINE if outcome.code == Code.SENT else Code.STILL_RUNNING


def _upload(path: Path) -> Upload:
    with path.open("rb") as file:
        return Upload(one_line(path.name), file.read(MAX_ATTACHMENT_BYTES + 1))
