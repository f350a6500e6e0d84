"""The owner's commands. Each shows what it would disclose, records the decision here, and then tells the relay."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import BusyError, Diagnostic, UsageError
from session_sync.git.address import parse_address
from session_sync.local.folders import Folders
from session_sync.machine.machine import Machine
from session_sync.share.authority import Share, ShareFolder
from session_sync.share.owner.decisions import create_share, forget_share, update_share
from session_sync.share.owner.lookup import find_viewer, is_fingerprint
from session_sync.share.owner.previews import Preview, preview_new, preview_of, preview_update
from session_sync.share.owner.serve import WAIT_FOR_OTHER_RUN_SECONDS, serve
from session_sync.share.owner.source import source_of
from session_sync.share.owner.status import ServeResult, save_serve_result
from session_sync.system.locks import exclusive_lock


class Publication(Struct, frozen=True):
    """What came of telling the relay about a decision, which holds on this machine in any case."""

    is_published: bool
    failure: Diagnostic | None = None
    notices: list[Diagnostic] = []


def create(
    machine: Machine,
    session: str,
    relay: str | None,
    choices: dict[str, Any],
    ask: Callable[[Preview], object],
    *,
    makes_the_relay: bool,
) -> Preview:
    if makes_the_relay:
        from session_sync.git.folder.branch import create_repository

        create_repository(parse_address(relay or machine.settings.relay), "main")
    ask(preview := preview_new(machine, session, relay, choices))
    create_share(machine.folders, preview.share)
    return preview


def update(machine: Machine, file: ShareFolder, choices: dict[str, Any], ask: Callable[[Preview], object]) -> Share:
    """`ask` is called only if the change lets anybody read or do more."""
    if not choices:
        raise UsageError(Code.NOTHING_NAMED, "Name something to change.", "See: session-sync share update --help")
    if file.load().ended:
        # What viewers sent before the expiry is refused now, rather than revived by a new one.
        serve(machine.folders, file, wait=WAIT_FOR_OTHER_RUN_SECONDS)
    if preview := preview_update(machine, file, choices):
        ask(preview)
    return update_share(machine, file, choices)


def find_applicant(machine: Machine, file: ShareFolder, who: str, ask: Callable[[str, Preview, bool], object]) -> str:
    """Return the fingerprint. For a mere name, `ask` gets it first, and whether the owner has seen it before."""
    fetch_requests(machine.folders, file)
    fingerprint = find_viewer(share := file.load(), who)
    if not is_fingerprint(who):
        was_shown = file.was_shown(fingerprint)
        file.mark_shown(fingerprint)
        ask(fingerprint, preview_of(machine, share, source_of(machine, share)), was_shown)
    return fingerprint


def fetch_requests(folders: Folders, file: ShareFolder) -> None:
    """A request, or a second one under the same name, may not have been fetched yet."""
    with suppress(BusyError):
        serve(folders, file)


def tell_the_relay(folders: Folders, file: ShareFolder) -> Publication:
    save_serve_result(
        folders, ServeResult(), file.id
    )  # If this run gets no further, the companion sees what is left to do.
    try:
        done = serve(folders, file, wait=WAIT_FOR_OTHER_RUN_SECONDS)
    except BusyError:
        return Publication(is_published=False)
    failure = done.failures.get(file.id)
    return Publication(not (failure or done.relay_behind), failure, done.notices)


def forget(folders: Folders, file: ShareFolder) -> None:
    """Delete a share's record without telling its relay."""
    busy = BusyError(Code.BUSY, "The share is being served.", "Try again in a moment.")
    with exclusive_lock(folders.shares / "serve.lock", busy, wait=WAIT_FOR_OTHER_RUN_SECONDS):
        forget_share(folders, file)
