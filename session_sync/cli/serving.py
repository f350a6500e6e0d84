"""Serving shares, for `share serve` and for the end of a sync."""

import subprocess
import sys

from session_sync.cli import words
from session_sync.cli.execution import Run
from session_sync.cli.render import Block, Result
from session_sync.engine.machine import Machine
from session_sync.errors import Problem
from session_sync.share.serve import Pass, mark_reported, mark_shown, serve


def serve_after_sync(run: Run, result: Result) -> bool:
    """Tells whether the shares have something new to say. Their trouble never fails the sync."""
    try:
        machine = Machine(run.folders)
        done = serve(machine)
    except Problem:  # The sync has reported it, or another run is serving.
        return False
    if done.with_prompts:
        # A turn can take minutes, and this sync is over.
        serve_in_background()
    if isinstance(result.data, dict):
        result.data["shares"] = done
    if not run.is_quiet:
        mark_shown(machine, done.waiting)
    has_news = mark_reported(machine, done)
    if has_news:
        result.errors = [*result.errors, *needs_of(done)]
    else:
        result.blocks = [*result.blocks, *needs_of(done)]
    return has_news


def serve_in_background(*options: str) -> "subprocess.Popen[bytes]":
    nothing = subprocess.DEVNULL
    command = [sys.executable, "-P", "-m", "session_sync", "share", "serve", "--background", *options]
    return subprocess.Popen(command, stdin=nothing, stdout=nothing, stderr=nothing, start_new_session=True)


def needs_of(done: Pass) -> list[Block]:
    lines: list[Block] = []
    for knock in done.waiting:
        lines += [
            f'"{knock.name}" asks to join share {knock.share[:8]} "{knock.title}".',
            f"If {knock.fingerprint} is their key: {words.run('share', 'approve', knock.share[:8], knock.fingerprint)}",
        ]
    for notice in done.notices:
        lines += filter(None, [notice.message, notice.remedy])
    for share_id, failure in done.failures.items():
        lines += [f"Share {share_id[:8]} was not served. {failure.message}", failure.remedy]
    return lines
