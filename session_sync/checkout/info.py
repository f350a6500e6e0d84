"""Describes a session's surroundings on the machine that sends a turn, and compares them on the one that receives it.

This needs no git. It covers the shell, the reminders, and those edited files that a checkout's state does not.
"""

import hashlib
import os
import stat
from functools import lru_cache
from pathlib import Path, PureWindowsPath

from msgspec.structs import replace

from session_sync.checkout.status import Status, is_listed
from session_sync.git.project import Head, head_of
from session_sync.git.worktrees import checkout_root, is_linked_worktree
from session_sync.harness.format.history import References, Summary
from session_sync.harness.home.requirements import count_reminders, is_built_in
from session_sync.machine.machine import Machine
from session_sync.model.sync_state import MachineDifferences
from session_sync.repo.documents import CheckoutInfo
from session_sync.system.native import shell
from session_sync.text.printable import one_line

_MAX_FILES = 200
_MAX_HASHED_BYTES = 16 << 20


def checkout_info_of(
    machine: Machine, session_id: str, folder: str, references: list[References], status: Status | None
) -> CheckoutInfo:
    """Describe the project in `folder` for other machines: its git head, and hashes of the files the session edited.

    `references` are those of the rows that the repository gets. `status` is given if the checkout's state is sent too.
    """
    head, root, is_worktree = _facts_of(machine, folder)
    paths = edited_paths(folder, references)
    if status:
        paths = [path for path in paths if is_listed(os.fsencode(path_in_checkout(root, folder, path)), status.ignored)]
    return CheckoutInfo(
        version=1,
        host=machine.settings.host,
        branch=head.branch,
        commit=head.commit,
        shell=shell.HARNESS_SHELL,
        reminders=count_reminders(machine.home, session_id),
        files={path: _short_file_hash(folder, path) or "" for path in paths[-_MAX_FILES:]},
        is_worktree=is_worktree,
        is_unseen=bool(root) and not status,
    )


@lru_cache(maxsize=256)
def _facts_of(_machine: Machine, folder: str) -> tuple[Head, str, bool]:
    """Return a folder's head, its checkout's root and whether that is a linked worktree, once for each run."""
    root = checkout_root(folder)
    return head_of(folder), root, bool(root) and is_linked_worktree(root)


def compare_machines(
    log: Summary, folder: str, host: str, sender: CheckoutInfo | None, *, has_state: bool
) -> MachineDifferences:
    """Return how this machine and its `folder` differ from the machine `host`, which has described itself in `sender`.

    `has_state` says that the repository has the state of the sender's checkout, which covers its branch and commit.
    The result also names the session's agent preset and model provider unless they are built into the harness, because
    this machine may lack them.
    """
    preset = str(log.header.agent_preset or "")
    provider = log.tail.facts.provider or ""
    sender = sender or CheckoutInfo(version=1, host=host)  # The other machine may have sent no description.
    differences = MachineDifferences(
        turns=log.end.turns,
        host=host,
        there="" if has_state else _format_head(Head(sender.branch, sender.commit)),
        # The list comes from another machine, so its length is limited.
        expected=dict(list(sender.files.items())[:_MAX_FILES]),
        is_unseen=sender.is_unseen,
        shell=shell.HARNESS_SHELL if sender.shell != shell.HARNESS_SHELL else "",
        reminders=sender.reminders,
        preset="" if is_built_in(preset) else preset,
        provider="" if is_built_in(provider) else provider,
    )
    return as_of_now(differences, folder)


def as_of_now(differences: MachineDifferences, folder: str) -> MachineDifferences:
    """Look at the commit and the files that differed again, and leave out what has been put right."""
    if differences.there:
        here = _format_head(head_of(folder))
        differences = (
            replace(differences, here=here) if here != differences.there else replace(differences, there="", here="")
        )
    if not differences.expected:
        return differences  # An earlier release saved no hashes to compare with.
    hashes = {path: _short_file_hash(folder, path) for path in differences.expected}
    differing = {path: found for path, found in hashes.items() if found != differences.expected[path]}
    return replace(
        differences,
        expected={path: differences.expected[path] for path in differing},
        changed=tuple(path for path, found in differing.items() if found),
        missing=tuple(path for path, found in differing.items() if found == ""),
        unreadable=tuple(path for path, found in differing.items() if found is None),
    )


def path_in_checkout(root: str, folder: str, path: str) -> str:
    """Return a path that is relative to `folder` as git names it in the checkout at `root`."""
    return f"{os.path.relpath(folder, root).replace(os.sep, '/')}/{path}".removeprefix("./")


def edited_paths(folder: str, references: list[References]) -> list[str]:
    """Return the project's files that the logs have edited, as paths relative to the project.

    A row names a file by its path on whichever machine ran the turn, where the project may lie elsewhere. Every project
    folder that the logs mention is therefore tried as a root, besides the local `folder`.
    """
    # `references.folders` lists the folders that a log has worked in, and `references.edits` the files that it edited.
    logged_folders = [entry.workspace for each in references for entry in each.folders if entry.workspace]
    roots = {_with_forward_slashes(root).rstrip("/") + "/" for root in (folder, *logged_folders)}
    # One root may lie inside another. The longest is tried first, because it is the closest to the file.
    longest_roots_first = sorted(roots, key=len, reverse=True)
    paths = [_with_forward_slashes(path) for each in references for _, path in each.edits]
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


def _short_file_hash(folder: str, path: str) -> str | None:
    """Return a hash of the file at `path` within `folder`. It is "" for a missing file, and None for an unreadable one.

    The hash is short, so that it gives little away, and it ignores line endings. Of a very large file, only the size is
    hashed.
    """
    # The path may come from another machine. If it named a network share, Windows would log in to that server just to
    # resolve the path. Absolute paths are therefore refused before the file system is touched.
    if PureWindowsPath(path).anchor:
        return ""
    try:
        file = Path(os.path.realpath(os.path.join(folder, path)))
        if not (file.is_relative_to(os.path.realpath(folder)) and stat.S_ISREG(file.stat().st_mode)):
            return ""
        size = file.stat().st_size
        content = file.read_bytes().replace(b"\r\n", b"\n") if size <= _MAX_HASHED_BYTES else b"%d" % size
    except PermissionError:
        return None
    except (OSError, ValueError):
        return ""
    return hashlib.sha256(content).hexdigest()[:6]


def _format_head(head: Head) -> str:
    """Format a git head as `branch@commit`, leaving out a part that is empty."""
    return one_line("@".join(filter(None, [head.branch[:80], head.commit[:7]])))


def _with_forward_slashes(path: str) -> str:
    return path.replace("\\", "/")
