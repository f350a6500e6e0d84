"""What a viewer asks of the owner's machine, and waiting for it to be done."""

import time
import uuid
from pathlib import Path

from msgspec import Struct

from session_sync.errors import Code, Problem, UsageProblem
from session_sync.local.folders import Folders
from session_sync.printable import one_line
from session_sync.progress import Progress
from session_sync.share.viewer.reading import find_fork, stream_of, turns_of
from session_sync.share.viewer.visit import Visit, visiting
from session_sync.share.wire.link import Link
from session_sync.share.wire.messages import (
    MAX_ATTACHMENT_BYTES,
    MAX_PROMPT,
    SOURCE,
    Outcome,
    Request,
    Upload,
    default_target,
)
from session_sync.share.wire.prompts import content_blocks
from session_sync.share.wire.refusals import REFUSALS, Refusal
from session_sync.transcript.items import Item

_POLL_SECONDS = (1, 10)
_MOST_ATTACHMENTS = 4


class Finished(Struct, frozen=True):
    outcome: Outcome
    answer: list[Item]


def request_fork(visit: Visit, at: int | None, operation: str | None) -> int:
    """Like the two below, returns the request's number."""
    letter = visit.admitted()
    if not letter.allow_fork:
        raise Refusal(Code.FORK_NOT_PERMITTED)
    turns = stream_of(letter, None).turns
    if not 0 < (at or turns) <= turns:
        raise Refusal(Code.FORK_BOUNDARY_INVALID)
    return visit.send("fork", operation=operation or uuid.uuid4().hex, turn=at or turns)


def request_turn(visit: Visit, prompt: Request, fork: str | None, *, source: bool) -> int:
    letter = visit.admitted()
    target = SOURCE if source else "" if fork else default_target(drive=letter.drive, allow_fork=letter.allow_fork)
    if not (letter.drive if target else letter.allow_fork):
        raise Refusal(Code.SOURCE_WRITE_UNAVAILABLE if target else Code.FORK_NOT_PERMITTED)
    target = find_fork(letter, fork) if fork else target
    return visit.send(
        "ask", target=target, turn=stream_of(letter, None).turns, text=prompt.text, uploads=prompt.uploads
    )


def request_cancel(visit: Visit) -> int:
    if not (visit.joined.requests or any(each.is_open for each in visit.admitted().outcomes)):
        raise Problem(
            Code.NOTHING_TO_CANCEL, "You have no prompt waiting or running.", "See: session-sync share status"
        )
    return visit.send("cancel")


def checked_prompt(text: str, attached: list[Path], *, has_two_targets: bool) -> Request:
    if not 0 < len(text.strip()) <= MAX_PROMPT or len(attached) > _MOST_ATTACHMENTS or has_two_targets:
        limits = f"A prompt has 1 to {MAX_PROMPT:,} characters, at most 4 attachments, and either --fork or --source."
        raise UsageProblem(Code.BAD_PROMPT, limits, "Nothing was sent.")
    prompt = Request(0, "ask", text=text.strip().encode(errors="replace").decode(), uploads=[*map(_upload, attached)])
    content_blocks(prompt)
    return prompt


def wait_for(folders: Folders, progress: Progress, link: Link, number: int, timeout: int) -> Finished:
    deadline, pause = time.monotonic() + timeout, _POLL_SECONDS[0]
    while True:
        with visiting(folders, link) as visit:
            visit.refresh()
            if finished := _look(visit, number, is_last=time.monotonic() >= deadline):
                return finished
        progress("Sent. Waiting for the owner's machine", 0, None)
        time.sleep(max(min(pause, deadline - time.monotonic()), 0))
        pause = min(pause + 1, _POLL_SECONDS[1])


def _look(visit: Visit, number: int, *, is_last: bool) -> Finished | None:
    letter = visit.admitted()
    outcome = next((each for each in letter.outcomes if each.number == number), Outcome(number, "", Code.SENT))
    if outcome.code == Code.FORKED:
        return Finished(outcome, [])
    if outcome.code == Code.ANSWERED:
        stream = stream_of(letter, None if outcome.target == SOURCE else outcome.target)
        if stream.turns >= outcome.turn:
            return Finished(outcome, list(turns_of(visit, stream, outcome.turn - 1, outcome.turn)))
        if stream.held:
            raise Refusal(Code.ANSWER_HELD)
    elif outcome.code in REFUSALS and (is_last or not outcome.is_open):
        raise Refusal(outcome.code)
    if is_last:
        raise Refusal(Code.OWNER_OFFLINE if outcome.code == Code.SENT else Code.STILL_RUNNING)
    return None


def _upload(path: Path) -> Upload:
    with path.open("rb") as file:
        return Upload(one_line(path.name), file.read(MAX_ATTACHMENT_BYTES + 1))
