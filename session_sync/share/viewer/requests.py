"""What a viewer asks of the owner's machine, and waiting for it to be done."""

import uuid
from functools import partial
from pathlib import Path

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Problem, UsageProblem
from session_sync.local.folders import Folders
from session_sync.share.viewer.connection import Visit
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
from session_sync.share.wire.refusals import REFUSALS, Refusal
from session_sync.system.progress import Progress
from session_sync.text.printable import one_line
from session_sync.transcript.items import Item

_MOST_ATTACHMENTS = 4


class Sent(Struct, frozen=True):
    number: int
    target: str | None = None
    """Of a prompt: the shared session, a fork, or empty for a fork that is yet to be made."""
    turns: int = 0
    turns_missed: int = 0
    """Of the shared session's, those that the fork lacks."""
    had_forks: bool = False


class Finished(Struct, frozen=True):
    outcome: Outcome
    answer: list[Item]


def request_fork(visit: Visit, at: int | None, operation: str | None) -> Sent:
    letter = visit.admitted()
    if not letter.allow_fork:
        raise Refusal(Code.FORK_NOT_PERMITTED)
    turns = stream_of(visit.content(), None).turns
    if not 0 < (at or turns) <= turns:
        raise Refusal(Code.FORK_BOUNDARY_INVALID)
    return Sent(visit.send("fork", operation=operation or uuid.uuid4().hex, turn=at or turns))


def request_turn(visit: Visit, prompt: Request, fork: str | None, *, source: bool) -> Sent:
    letter = visit.admitted()
    target = SOURCE if source else "" if fork else default_target(drive=letter.drive, allow_fork=letter.allow_fork)
    if not (letter.drive if target else letter.allow_fork):
        raise Refusal(Code.SOURCE_WRITE_UNAVAILABLE if target else Code.FORK_NOT_PERMITTED)
    shared = visit.content()
    target, turns = find_fork(shared, fork) if fork else target, stream_of(shared, None).turns
    forked_after = {child: each.base_turns for child, each in shared.forks.items()}
    expected = target or current_fork(forked_after, turns) or ""
    number = visit.send("ask", target=target, turn=turns, text=prompt.text, uploads=prompt.uploads)
    return Sent(number, expected, turns, turns - forked_after.get(expected, turns), bool(shared.forks))


def request_cancel(visit: Visit) -> Sent:
    if not (visit.joined.requests or any(each.is_open for each in visit.admitted().outcomes)):
        raise Problem(
            Code.NOTHING_TO_CANCEL, "You have no prompt waiting or running.", "See: session-sync share status"
        )
    return Sent(visit.send("cancel"))


def checked_prompt(text: str, attached: list[Path], *, has_two_targets: bool) -> Request:
    if not 0 < len(text.strip()) <= MAX_PROMPT or len(attached) > _MOST_ATTACHMENTS or has_two_targets:
        limits = f"A prompt has 1 to {MAX_PROMPT:,} characters, at most 4 attachments, and either --fork or --source."
        raise UsageProblem(Code.BAD_PROMPT, limits, "Nothing was sent.")
    prompt = Request(0, "ask", text=text.strip().encode(errors="replace").decode(), uploads=[*map(_upload, attached)])
    content_blocks(prompt)
    return prompt


def wait_for(folders: Folders, progress: Progress, link: Link, number: int, timeout: int) -> Finished:
    standing = Code.OWNER_OFFLINE
    for seen in watch(folders, link, partial(_look, number=number), timeout):
        if isinstance(seen, Finished):
            return seen
        standing = seen if isinstance(seen, Code) else standing
        progress("Sent. Waiting for the owner's machine", 0, None)
    raise Refusal(standing)


def _look(visit: Visit, number: int) -> Finished | Code:
    """Or else what to say if the wait ends now."""
    letter = visit.admitted()
    outcome = next((each for each in letter.outcomes if each.number == number), Outcome(number, "", Code.SENT))
    if outcome.code == Code.FORKED:
        return Finished(outcome, [])
    if outcome.code == Code.ANSWERED:
        stream = stream_of(shared := visit.read(), None if outcome.target == SOURCE else outcome.target)
        if stream.turns >= outcome.turn:
            return Finished(outcome, list(turns_of(shared, stream, outcome.turn - 1, outcome.turn)))
        if stream.held:
            raise Refusal(Code.ANSWER_HELD)
    elif outcome.code in REFUSALS:
        if not outcome.is_open:
            raise Refusal(outcome.code)
        return outcome.code
    return Code.OWNER_OFFLINE if outcome.code == Code.SENT else Code.STILL_RUNNING


def _upload(path: Path) -> Upload:
    with path.open("rb") as file:
        return Upload(one_line(path.name), file.read(MAX_ATTACHMENT_BYTES + 1))
