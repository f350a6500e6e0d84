"""Answers one question of the guard, from the authority as it is at this moment.

Run as: python -m session_sync.share.sandbox.decider SHARE_FOLDER VIEWER PROMPT_NUMBER, with JSON on standard
input. If anything at all goes wrong it prints no answer, which the guard takes for a no.
"""

import sys
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from session_sync.errors.codes import Code
from session_sync.share.authority import Share, ShareFolder
from session_sync.share.sandbox.changes import LARGEST_FILE_BYTES, ViewerWrites
from session_sync.share.sandbox.grant import PATH_ARGUMENTS, SEARCHES, WRITES, Grant, tools_of
from session_sync.system.locks import LockHeldError


class Question(Struct, frozen=True):
    kind: Literal["step", "call", "hits", "wrote"]
    step: int = 0
    tool: str = ""
    cwd: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    paths: list[str] = field(default_factory=list)


def turn_refusal(share: Share, fingerprint: str, number: int) -> Code | None:
    """Why this prompt's turn may not go on, as a code."""
    viewer = share.viewers[fingerprint]
    outcome = viewer.outcome(number)
    if not outcome or outcome.code != Code.RUNNING:
        return outcome.code if outcome else Code.INTERRUPTED
    return share.prompt_refusal(viewer, outcome.target)


def decide(file: ShareFolder, fingerprint: str, number: int, question: Question) -> dict[str, object]:
    share = file.load()

    def audit(action: str, detail: str) -> None:
        file.audit(action, detail, viewer=fingerprint, name=share.viewers[fingerprint].name)

    if question.kind == "wrote":
        written = Path(question.cwd, *question.paths).resolve()
        if ViewerWrites(file).after_writing(written):
            audit("file-written", str(written))
    refusal: str | None = turn_refusal(share, fingerprint, number)
    refusal = refusal or (None if _is_supervised(file) else Code.INTERRUPTED)
    if question.kind == "step" and question.step > share.max_steps and not refusal:
        with file.editing() as share:
            if outcome := share.viewers[fingerprint].outcome(number):
                file.close_prompt(share, fingerprint, outcome, refusal := Code.STEP_LIMIT)
    if question.kind == "hits" and not refusal:
        grant = Grant(share.workspace)
        return {"allow": True, "paths": [path for path in question.paths if not grant.fault(question.cwd, path)]}
    if question.kind == "call":
        path = question.arguments.get(PATH_ARGUMENTS.get(question.tool, ""), "." if question.tool in SEARCHES else None)
        refusal = refusal or _call_refusal(share, question, path)
        subject = f"{question.tool} {path}" if path else question.tool
        if refusal:
            audit("call-refused", f"{subject}: {refusal}")
        elif question.tool in WRITES:
            ViewerWrites(file).before_writing(Path(question.cwd, str(path)).resolve(), fingerprint)
            audit("write-permitted", subject)
    return {"allow": False, "refusal": refusal} if refusal else {"allow": True}


def _call_refusal(share: Share, question: Question, path: object) -> str | None:
    if question.tool not in tools_of(share):
        return "this share does not allow that tool"
    if question.tool not in PATH_ARGUMENTS:
        return None
    if fault := Grant(share.workspace).fault(question.cwd, path, writing=question.tool in WRITES):
        return fault
    target = Path(question.cwd, str(path))
    is_too_large = question.tool in WRITES and target.exists() and target.stat().st_size > LARGEST_FILE_BYTES
    return "that file is too large to keep a copy of" if is_too_large else None


def _is_supervised(file: ShareFolder) -> bool:
    """A harness that outlives the run that started it has no time limit, and gets nothing."""
    try:
        with file.turn_lock():
            return False
    except LockHeldError:
        return True


if __name__ == "__main__":
    folder, viewer, prompt = sys.argv[1:]
    asked = msgspec.json.decode(sys.stdin.buffer.read(), type=Question)
    sys.stdout.buffer.write(msgspec.json.encode(decide(ShareFolder(Path(folder)), viewer, int(prompt), asked)))
