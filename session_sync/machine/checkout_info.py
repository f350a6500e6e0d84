"""Describes the checkout of a session's project, and compares it with the checkout on the machine that sent it.

No file content is sent, only short hashes.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from msgspec.structs import replace

from session_sync.git.project import Head, head_of
from session_sync.harness.format.history import Summary
from session_sync.harness.home.requirements import count_reminders, is_built_in
from session_sync.machine.machine import Machine
from session_sync.model.sync_state import MachineDifferences
from session_sync.repo.documents import CheckoutInfo
from session_sync.system.native import shell
from session_sync.text.printable import one_line

_MAX_FILES = 200
_MAX_HASHED_BYTES = 16 << 20


def checkout_info_of(machine: Machine, session_id: str, folder: str, logs: list[Summary]) -> CheckoutInfo:
    """Describe the project in `folder` for other machines: its git head, and hashes of the files the session edited.

    The result also has this machine's shell, and the number of reminders that the harness has scheduled for the
    session. `logs` are the summaries of the session's logs.
    """
    head = head_of(folder)
    files = {path: _short_file_hash(folder, path) for path in _edited_paths(folder, logs)[-_MAX_FILES:]}
    reminders = count_reminders(machine.home, session_id)
    return CheckoutInfo(
        version=1,
        host=machine.settings.host,
        branch=head.branch,
        commit=head.commit,
        shell=shell.HARNESS_SHELL,
        reminders=reminders,
        files=files,
    )


def compare_machines(log: Summary, folder: str, host: str, sender: CheckoutInfo | None) -> MachineDifferences:
    """Return how the checkout in `folder` differs from the checkout on the machine `host`, which sent the session.

    `sender` is that machine's description of its git head, its shell, its scheduled reminders and the hashes of the
    edited files. The result also names the session's agent preset and model provider unless they are built into the
    harness, because this machine may lack them.
    """
    preset = str(log.header.agent_preset or "")
    provider = log.tail.facts.provider or ""
    differences = MachineDifferences(
        turns=log.end.turns,
        host=host,
        preset="" if is_built_in(preset) else preset,
        provider="" if is_built_in(provider) else provider,
    )
    sender = sender or CheckoutInfo(version=1, host=host)  # The other machine may have sent no description.
    sender_head = Head(sender.branch, sender.commit)
    local_head = head_of(folder)
    # A `Head` is the checked-out branch and commit. It is empty if they are unknown.
    is_sender_head_known = sender_head != Head()
    if is_sender_head_known and sender_head != local_head:
        differences = replace(differences, there=_format_head(sender_head), here=_format_head(local_head))
    # The list comes from another machine, so its length is limited. A missing file gets an empty hash.
    local_hashes = {path: _short_file_hash(folder, path) for path in list(sender.files)[:_MAX_FILES]}
    differing = [path for path, local_hash in local_hashes.items() if local_hash != sender.files[path]]
    # `changed` and `missing` are edited files that differ or are absent here. `shell` is set only if the harness here
    # runs commands in another shell than the sender's harness.
    return replace(
        differences,
        changed=tuple(path for path in differing if local_hashes[path]),
        missing=tuple(path for path in differing if not local_hashes[path]),
        shell=shell.HARNESS_SHELL if sender.shell != shell.HARNESS_SHELL else "",
        reminders=sender.reminders,
    )


def _edited_paths(folder: str, logs: list[Summary]) -> list[str]:
    """Return the project's files that the logs have edited, as paths relative to the project.

    A row names a file by its path on whichever machine ran the turn, where the project may lie elsewhere. Every project
    folder that the logs mention is therefore tried as a root, besides the local `folder`.
    """
    # `references.folders` lists the folders that a log has worked in, and `references.edits` the files that it edited.
    logged_folders = [entry.workspace for log in logs for entry in log.history.references.folders if entry.workspace]
    roots = {_with_forward_slashes(root).rstrip("/") + "/" for root in (folder, *logged_folders)}
    # One root may lie inside another. The longest is tried first, because it is the closest to the file.
    longest_roots_first = sorted(roots, key=len, reverse=True)
    paths = [_with_forward_slashes(path) for log in logs for _, path in log.history.references.edits]
    relative_paths = (_relative_to_project(path, longest_roots_first) for path in paths)
    return [path for path in dict.fromkeys(relative_paths) if path and path.isprintable()]


def _relative_to_project(path: str, roots: list[str]) -> str:
    """Return `path` relative to the first of the project's `roots` that contains it, or an empty string if none does.

    A path that is relative already is returned as it is, unless `..` could lead it out of the project.
    """
    is_absolute = bool(PureWindowsPath(path).anchor)  # This also recognises POSIX paths.
    if not is_absolute:
        return "" if ".." in path.split("/") else path
    return next((path[len(root) :] for root in roots if path.startswith(root)), "")


def _short_file_hash(folder: str, path: str) -> str:
    """Return a hash of the file at `path` within `folder`, or an empty string if it is missing or lies outside.

    The hash is short, so that it gives little away, and it ignores line endings. Of a very large file, only the size is
    hashed.
    """
    # The path may come from another machine. If it named a network share, Windows would log in to that server just to
    # resolve the path. Absolute paths are therefore refused before the file system is touched.
    if PureWindowsPath(path).anchor:
        return ""
    with suppress(OSError, ValueError):
        file = Path(os.path.realpath(os.path.join(folder, path)))
        if file.is_relative_to(os.path.realpath(folder)) and file.is_file():
            size = file.stat().st_size
            content = file.read_bytes().replace(b"\r\n", b"\n") if size <= _MAX_HASHED_BYTES else b"%d" % size
            return hashlib.sha256(content).hexdigest()[:6]
    return ""


def _format_head(head: Head) -> str:
    """Format a git head as `branch@commit`, leaving out a part that is empty."""
    return one_line("@".join(filter(None, [head.branch[:80], head.commit[:7]])))


def _with_forward_slashes(path: str) -> str:
    return path.replace("\\", "/")
