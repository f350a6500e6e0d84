"""Sends a viewer's requests to the owner's machine, and waits for their outcomes."""

import uuid
from functools import partial
from pathlib import Path

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UsageError, UserError
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import tr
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
    """A request that has been delivered to the relay. All fields but `number` describe a prompt."""

    number: int
    target: str | None = None
    """Where the prompt is expected to run: `SOURCE`, a fork's id, or empty for a fork that is yet to be made."""
    turns: int = 0
    """The number of turns that the shared session had when the prompt was sent."""
    turns_missed: int = 0
    """The number of those turns that the target fork lacks."""
    had_forks: bool = False


class FinishedRequest(Struct, frozen=True):
    """A request that the owner's machine has carried out. `answer` has a prompt's turn, and is empty for a fork."""

    outcome: Outcome
    answer: list[Item]


def request_fork(connection: ViewerConnection, at: int | None, operation: str | None) -> SentRequest:
    """Ask for a fork after turn `at`, or after the last turn. Repeating an `operation` id gives the same fork."""
    viewer_state = connection.admitted()
    if not viewer_state.allow_fork:
        raise RefusalError(Code.FORK_NOT_PERMITTED)
    turns = stream_of(connection.content(), None).turns
    fork_turn = at or turns
    if not 0 < fork_turn <= turns:
        raise RefusalError(Code.FORK_BOUNDARY_INVALID)
    return SentRequest(connection.send("fork", operation=operation or uuid.uuid4().hex, turn=fork_turn))


def request_turn(connection: ViewerConnection, prompt: Request, fork: str | None, *, source: bool) -> SentRequest:
    """Send a prompt to the shared session itself (`source`), to the named `fork`, or else to the default target."""
    viewer_state = connection.admitted()
    if source:
        target = SOURCE
    elif fork:
        target = ""  # The fork is looked up below, once we know that forks are allowed.
    else:
        target = default_target(drive=viewer_state.drive, allow_fork=viewer_state.allow_fork)
    # The term `drive` lets viewers prompt the shared session itself.
    if target == SOURCE and not viewer_state.drive:
        raise RefusalError(Code.SOURCE_WRITE_UNAVAILABLE)
    if target != SOURCE and not viewer_state.allow_fork:
        raise RefusalError(Code.FORK_NOT_PERMITTED)
    shared = connection.content()
    if fork:
        target = find_fork(shared, fork)
    turns = stream_of(shared, None).turns
    # Predict which fork the owner's machine will choose, so that the viewer can be told if that fork lacks turns.
    forked_after = {fork_id: stream.base_turns for fork_id, stream in shared.forks.items()}
    expected_target = target or current_fork(forked_after, turns) or ""
    number = connection.send("ask", target=target, turn=turns, text=prompt.text, uploads=prompt.uploads)
    turns_missed = turns - forked_after.get(expected_target, turns)
    return SentRequest(number, expected_target, turns, turns_missed, had_forks=bool(shared.forks))


def request_cancel(connection: ViewerConnection) -> SentRequest:
    """Ask the owner's machine to cancel all of this viewer's prompts. Raise `UserError` if there is none."""
    # `joined.requests` has the requests that the owner's machine has not taken yet. An outcome `is_open` while its
    # prompt waits or runs there.
    if not (connection.joined.requests or any(outcome.is_open for outcome in connection.admitted().outcomes)):
        raise UserError(
            Code.NOTHING_TO_CANCEL,
            tr("You have no prompt waiting or running."),
            tr("See: {command}", command=own_command("share", "status")),
        )
    return SentRequest(connection.send("cancel"))


def checked_prompt(text: str, attached: list[Path], *, has_two_targets: bool) -> Request:
    """Build a prompt with its attachments, and raise now if the owner's machine would refuse its content.

    `has_two_targets` says that the user gave both --fork and --source. The request gets its number when it is sent.
    """
    if not 0 < len(text.strip()) <= MAX_PROMPT or len(attached) > _MOST_ATTACHMENTS or has_two_targets:
        limits = tr(
            "A prompt needs 1 to {characters} characters and at most {attachments} attachments, "
            "and cannot have both --fork and --source.",
            characters=f"{MAX_PROMPT:,}",
            attachments=_MOST_ATTACHMENTS,
        )
        raise UsageError(Code.BAD_PROMPT, limits, tr("Nothing was sent."))
    prompt = Request(
        0, "ask", text=text.strip().encode(errors="replace").decode(), uploads=[*map(_read_upload, attached)]
    )
    content_blocks(prompt)  # This raises for a secret, or for an attachment that is not allowed.
    return prompt


def wait_for(folders: Folders, progress: Progress, link: Link, number: int, timeout: int) -> FinishedRequest:
    """Poll the relay until the request with this number has been carried out.

    Raise `RefusalError` if the request is refused, or with its last known state after `timeout` seconds.
    """
    last_state = Code.OWNER_OFFLINE
    for result in watch(folders, link, partial(_check_request, number=number), timeout):
        if isinstance(result, FinishedRequest):
            return result
        if isinstance(result, Code):
            last_state = result
        progress(tr("Sent. Waiting for the owner's machine"), 0, None)
    raise RefusalError(last_state)


def _check_request(connection: ViewerConnection, number: int) -> FinishedRequest | Code:
    """Look up what has become of the request with this number, for a viewer who is waiting for it.

    Return the finished request. If the request is not finished, return the code that explains the delay, which the
    viewer is shown if the wait times out. Raise `RefusalError` if the request has failed for good, or if its answer is
    held back.
    """
    viewer_state = connection.admitted()
    outcome = next((outcome for outcome in viewer_state.outcomes if outcome.number == number), None)
    # The owner's machine has not taken the request yet.
    if outcome is None or outcome.code == Code.SENT:
        return Code.OWNER_OFFLINE
    if outcome.code == Code.FORKED:
        return FinishedRequest(outcome, [])
    if outcome.code == Code.ANSWERED:
        shared = connection.read()
        fork = None if outcome.target == SOURCE else outcome.target
        stream = stream_of(shared, fork)
        # `outcome.turn` is the turn that answered the prompt. That turn may not have been published yet.
        if stream.turns >= outcome.turn:
            return FinishedRequest(outcome, list(turns_of(shared, stream, outcome.turn - 1, outcome.turn)))
        if stream.held:
            raise RefusalError(Code.ANSWER_HELD)
    elif outcome.code in REFUSALS:
        # A prompt that is still open was only delayed, for example because the owner is using the session.
        if not outcome.is_open:
            raise RefusalError(outcome.code)
        return outcome.code
    return Code.STILL_RUNNING


def _read_upload(path: Path) -> Upload:
    """Read a file to attach. One byte more than the limit is read, so that a larger file is refused later."""
    with path.open("rb") as file:
        return Upload(one_line(path.name), file.read(MAX_ATTACHMENT_BYTES + 1))
