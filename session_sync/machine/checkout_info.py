"""How a session's project stands here, and how that differs from the machine that sent it. No content travels."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from msgspec.structs import replace

from session_sync.git.project import Head, head_of
from session_sync.harness.format.history import Summary
from session_sync.harness.home.requirements import is_built_in, reminders_of
from session_sync.machine.machine import Machine
from session_sync.model.sync_state import MachineDifferences
from session_sync.repo.documents import CheckoutInfo
from session_sync.system.native import shell
from session_sync.text.printable import one_line

_MOST_FILES = 200
_LARGEST_HASHED_BYTES = 16 << 20


def checkout_info_of(machine: Machine, session_id: str, folder: str, logs: list[Summary]) -> CheckoutInfo:
    head = head_of(folder)
    files = {path: _hash(folder, path) for path in _edited(folder, logs)[-_MOST_FILES:]}
    reminders = reminders_of(machine.home, session_id)
    return CheckoutInfo(1, machine.settings.host, head.branch, head.commit, shell.HARNESS_SHELL, reminders, files)


def compare_machines(log: Summary, folder: str, host: str, there: CheckoutInfo | None) -> MachineDifferences:
    needs = (str(log.header.agent_preset or ""), log.tail.facts.provider or "")
    preset, provider = ("" if is_built_in(name) else name for name in needs)
    arrived = MachineDifferences(log.end.turns, host, preset=preset, provider=provider)
    there = there or CheckoutInfo(1, host)  # None is written while there is nothing to say.
    theirs, ours = Head(there.branch, there.commit), head_of(folder)
    if theirs not in (ours, Head()):
        arrived = replace(arrived, there=_spelled(theirs), here=_spelled(ours))
    hashes = {path: _hash(folder, path) for path in list(there.files)[:_MOST_FILES]}
    differing = [path for path, here in hashes.items() if here != there.files[path]]
    return replace(
        arrived,
        changed=tuple(path for path in differing if hashes[path]),
        missing=tuple(path for path in differing if not hashes[path]),
        shell=shell.HARNESS_SHELL if there.shell != shell.HARNESS_SHELL else "",
        reminders=there.reminders,
    )


def _edited(folder: str, logs: list[Summary]) -> list[str]:
    """Rows name them by their paths on whichever machine ran the turn."""
    named = [each.workspace for log in logs for each in log.history.references.folders if each.workspace]
    roots = sorted({_slashed(each).rstrip("/") + "/" for each in (folder, *named)}, key=len, reverse=True)
    paths = [_slashed(path) for log in logs for _, path in log.history.references.edits]
    inside = (_inside_project(path, roots) for path in paths)
    return [path for path in dict.fromkeys(inside) if path and path.isprintable()]


def _inside_project(path: str, roots: list[str]) -> str:
    """Return the path relative to the project, or an empty string if it lies outside."""
    if not PureWindowsPath(path).anchor:
        return "" if ".." in path.split("/") else path
    return next((path[len(root) :] for root in roots if path.startswith(root)), "")


def _hash(folder: str, path: str) -> str:
    """Short, so that it gives little away, and blind to line endings."""
    # Windows would log in to the server in a path just to resolve it.
    if PureWindowsPath(path).anchor:
        return ""
    with suppress(OSError, ValueError):
        file = Path(os.path.realpath(os.path.join(folder, path)))
        if file.is_relative_to(os.path.realpath(folder)) and file.is_file():
            size = file.stat().st_size
            content = file.read_bytes().replace(b"\r\n", b"\n") if size <= _LARGEST_HASHED_BYTES else b"%d" % size
            return hashlib.sha256(content).hexdigest()[:6]
    return ""


def _spelled(head: Head) -> str:
    return one_line("@".join(filter(None, [head.branch[:80], head.commit[:7]])))


def _slashed(path: str) -> str:
    return path.replace("\\", "/")
