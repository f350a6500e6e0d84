"""Answers one question of the guard, from the authority as it is at this moment.

Run as: python -m session_sync.share.sandbox.decider SHARE_FOLDER VIEWER PROMPT_NUMBER, with JSON on standard
input. If anything at all goes wrong, no answer is printed, which the guard takes for a refusal.
"""

import sys
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from session_sync.errors.codes import Code
from session_sync.i18n.messages import Text, tr
from session_sync.share.authority import Share, ShareFolder
from session_sync.share.sandbox.changes import LARGEST_FILE_BYTES, ViewerWrites
from session_sync.share.sandbox.grant import PATH_ARGUMENTS, SEARCHES, WRITES, Grant, tools_of
from session_sync.system.locks import LockHeldError


class Question(Struct, frozen=True):
    """What the guard asks during a viewer's turn."""

    kind: Literal["step", "call", "hits", "wrote"]
    """What is asked: may a `step` start, may a tool `call` run, or which search `hits` may be shown.

    With `wrote`, the guard reports that a write has finished.
    """
    step: int = 0
    tool: str = ""
    cwd: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    paths: list[str] = field(default_factory=list)


def turn_refusal(share: Share, fingerprint: str, number: int) -> Code | None:
    """Return why the turn that runs this viewer's prompt must stop, or None if it may go on.

    `number` is the prompt's request number. If the prompt's outcome no longer says RUNNING, for example because the
    prompt was cancelled, the outcome's code is the reason.
    """
    viewer = share.viewers[fingerprint]
    outcome = viewer.outcome(number)
    if not outcome:
        return Code.INTERRUPTED
    if outcome.code != Code.RUNNING:
        return outcome.code
    return share.prompt_refusal(viewer, outcome.target)


def decide(share_folder: ShareFolder, fingerprint: str, number: int, question: Question) -> dict[str, object]:
    """Answer one question of the guard about the turn that runs this viewer's prompt, and record the turn's writes.

    The guard asks whether a model request ("step") or a tool "call" may start, and which search "hits" may be shown.
    With "wrote", it reports a finished write. `number` is the prompt's request number.

    The answer has `allow`, and if that is false, the `refusal` in English for the model. For hits, it has the `paths`
    that may be shown.
    """
    share = share_folder.load()
    if question.kind == "wrote":
        written = Path(question.cwd, *question.paths).resolve()
        if ViewerWrites(share_folder).after_writing(written):
            share_folder.audit("file-written", str(written), viewer=fingerprint, name=share.viewers[fingerprint].name)
    refusal: Text | None = turn_refusal(share, fingerprint, number)
    # The process that started the turn enforces its time limit. If that process has died, the turn must stop.
    if not refusal and not _is_supervised(share_folder):
        refusal = Code.INTERRUPTED
    if question.kind == "step" and question.step > share.max_steps and not refusal:
        refusal = _close_at_step_limit(share_folder, fingerprint, number)
    if question.kind == "hits" and not refusal:
        grant = Grant(share.workspace)
        return {"allow": True, "paths": [path for path in question.paths if not grant.refusal(question.cwd, path)]}
    if question.kind == "call":
        refusal = refusal or _call_refusal(share, question)
        _record_call(share_folder, share, fingerprint, question, refusal)
    return {"allow": False, "refusal": str(refusal)} if refusal else {"allow": True}


def _close_at_step_limit(share_folder: ShareFolder, fingerprint: str, number: int) -> Code | None:
    """End the prompt because its turn has made too many model requests, and return `STEP_LIMIT`.

    Return None if the share no longer has an entry for the prompt with this request number.
    """
    with share_folder.editing() as share:
        outcome = share.viewers[fingerprint].outcome(number)
        if outcome:
            share_folder.close_prompt(share, fingerprint, outcome, Code.STEP_LIMIT)
    return Code.STEP_LIMIT if outcome else None


def _record_call(
    share_folder: ShareFolder, share: Share, fingerprint: str, question: Question, refusal: Text | None
) -> None:
    """Audit a tool call that was refused, or one that may write. For a write, first save a copy of the file."""
    path = _path_argument(question)
    subject = f"{question.tool} {path}" if path else question.tool
    name = share.viewers[fingerprint].name
    if refusal:
        detail = tr("{call}: {cause}", call=subject, cause=refusal)
        share_folder.audit("call-refused", detail, viewer=fingerprint, name=name)
    elif question.tool in WRITES:
        ViewerWrites(share_folder).before_writing(Path(question.cwd, str(path)).resolve(), fingerprint)
        share_folder.audit("write-permitted", subject, viewer=fingerprint, name=name)


def _path_argument(question: Question) -> object:
    """Return the unchecked path that the tool call names. Without one, return "." for a search, and otherwise None."""
    default = "." if question.tool in SEARCHES else None
    return question.arguments.get(PATH_ARGUMENTS.get(question.tool, ""), default)


def _call_refusal(share: Share, question: Question) -> Text | None:
    """Return why the tool call may not run, or None if it may."""
    if question.tool not in tools_of(share):
        return tr("this share does not allow that tool")
    # A tool that takes no path needs no further check.
    if question.tool not in PATH_ARGUMENTS:
        return None
    path = _path_argument(question)
    if refusal := Grant(share.workspace).refusal(question.cwd, path, writing=question.tool in WRITES):
        return refusal
    target = Path(question.cwd, str(path))
    # A file is copied before each write, so that the owner can undo the write. A huge file is therefore refused.
    is_too_large = question.tool in WRITES and target.exists() and target.stat().st_size > LARGEST_FILE_BYTES
    return tr("that file is too large to keep a copy of") if is_too_large else None


def _is_supervised(share_folder: ShareFolder) -> bool:
    """Tell whether the session-sync process that started the turn is still alive, and so holds the turn lock.

    That process enforces the turn's time limit. If the process has died, the harness could run forever, so the caller
    refuses everything that the harness asks.
    """
    try:
        with share_folder.turn_lock():
            return False
    except LockHeldError:
        return True


if __name__ == "__main__":
    folder, viewer, prompt_number = sys.argv[1:]
    question = msgspec.json.decode(sys.stdin.buffer.read(), type=Question)
    sys.stdout.buffer.write(
        msgspec.json.encode(decide(ShareFolder(Path(folder)), viewer, int(prompt_number), question))
    )
