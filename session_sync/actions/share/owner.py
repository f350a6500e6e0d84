"""Carries out the commands of a share's owner.

Each command shows what it would disclose, records the decision on this machine, and then tells the relay.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import BusyError, Diagnostic, UsageError
from session_sync.git.address import parse_address
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import tr
from session_sync.local.folders import Folders
from session_sync.machine.machine import Machine
from session_sync.share.authority import Share, ShareFolder
from session_sync.share.owner.decisions import create_share, forget_share, update_share
from session_sync.share.owner.lookup import find_viewer, is_fingerprint
from session_sync.share.owner.previews import Preview, preview_new, preview_of, preview_update
from session_sync.share.owner.serve import WAIT_FOR_OTHER_RUN_SECONDS, serve, serving_lock
from session_sync.share.owner.source import source_of
from session_sync.share.owner.status import ServeResult, ShareNotice, save_serve_result


class Publication(Struct, frozen=True):
    """The outcome of telling the relay about a decision. The decision holds on this machine in any case."""

    is_published: bool
    failure: Diagnostic | None = None
    notices: list[ShareNotice] = []
    """The warnings about things that only the owner can put right."""


def create(
    machine: Machine,
    session: str,
    relay: str | None,
    choices: dict[str, Any],
    ask: Callable[[Preview], object],
    *,
    makes_the_relay: bool,
) -> Preview:
    """Create a live share of `session` on this machine, and return the preview of what it discloses.

    `choices` holds the share's terms, as given in the command's options. `ask` shows the preview to the owner before
    the share is created, and raises to cancel. With `makes_the_relay`, the relay's git repository is created too.
    """
    if makes_the_relay:
        from session_sync.git.folder.branch import create_repository

        create_repository(parse_address(relay or machine.settings.relay), "main")
    preview = preview_new(machine, session, relay, choices)
    ask(preview)
    create_share(machine.folders, preview.share)
    return preview


def update(
    machine: Machine, share_folder: ShareFolder, choices: dict[str, Any], ask: Callable[[Preview], object]
) -> Share:
    """Apply the options in `choices` to a share, and return the changed share.

    `ask` is called for confirmation only if the change lets anybody read or do more.
    """
    if not choices:
        remedy = tr("See: {command}", command=own_command("share", "update", "--help"))
        raise UsageError(Code.NOTHING_NAMED, tr("Name something to change."), remedy)
    if share_folder.load().ended:
        # The update may give an expired share a later expiry, and requests that still wait on the relay would then run.
        # Serve the share first, so that those requests are refused while the share is still expired.
        serve(machine.folders, share_folder, wait=WAIT_FOR_OTHER_RUN_SECONDS)
    if preview := preview_update(machine, share_folder, choices):
        ask(preview)
    return update_share(machine, share_folder, choices)


def find_requesting_viewer(
    machine: Machine, share_folder: ShareFolder, who: str, ask: Callable[[str, Preview, bool], object]
) -> str:
    """Fetch new join requests, and return the fingerprint of the viewer whose name or fingerprint is `who`.

    Anybody can claim a name. If `who` is a name, `ask` is therefore called so that the owner can confirm the person, or
    cancel. `ask` gets the fingerprint, a preview of the share, and whether the owner has been shown that fingerprint
    before.
    """
    fetch_requests(machine.folders, share_folder)
    share = share_folder.load()
    fingerprint = find_viewer(share, who)
    if not is_fingerprint(who):
        was_shown = share_folder.was_shown(fingerprint)
        share_folder.mark_shown(fingerprint)
        ask(fingerprint, preview_of(machine, share, source_of(machine, share)), was_shown)
    return fingerprint


def fetch_requests(folders: Folders, share_folder: ShareFolder) -> None:
    """Serve the share once to fetch new join requests from the relay, unless another run is serving it.

    Call this before looking a viewer up by name. Otherwise the viewer's request could be missing, or the name could
    seem unique although a second person has asked to join under it.
    """
    with suppress(BusyError):
        serve(folders, share_folder)


def publish_decision(folders: Folders, share_folder: ShareFolder) -> Publication:
    """Serve the share once so that its relay shows the owner's latest decision, and return whether that worked."""
    # Rewrite the sharing status file first. If this run is killed or finds another run serving, the companion can still
    # see from that file that the relay has to be updated.
    save_serve_result(folders, ServeResult(), share_folder.id)
    try:
        result = serve(folders, share_folder, wait=WAIT_FOR_OTHER_RUN_SECONDS)
    except BusyError:
        return Publication(is_published=False)
    failure = result.failures.get(share_folder.id)
    relay_lacks_an_end_or_revocation = bool(result.relay_behind)
    is_published = not (failure or relay_lacks_an_end_or_revocation)
    return Publication(is_published=is_published, failure=failure, notices=result.notices)


def forget(folders: Folders, share_folder: ShareFolder) -> None:
    """Forget a share on this machine without telling its relay, for when the relay is gone for good."""
    # Take the lock that serving holds, so that the share is not deleted while it is being served.
    busy = BusyError(Code.BUSY, tr("The share is being served."), tr("Try again in a moment."))
    with serving_lock(folders, busy, wait=WAIT_FOR_OTHER_RUN_SECONDS):
        forget_share(folders, share_folder)
