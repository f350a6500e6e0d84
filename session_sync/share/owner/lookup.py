"""Finds the share and the viewer that the owner means."""

import re
from contextlib import suppress

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import tr
from session_sync.machine.lookup import fold_text
from session_sync.machine.machine import Machine
from session_sync.share.authority import Share, ShareFolder, share_folders
from session_sync.text.formatting import comma_separated


def find_share(machine: Machine, text: str) -> ShareFolder:
    """Return the owner's share that `text` names, by the start of its id or by part of its title.

    Raise `UserError` unless just one share matches.
    """
    candidates = share_folders(machine.folders.shares)
    # An id needs at least four characters, because shorter text could match the start of an id by chance.
    matches = [share_folder for share_folder in candidates if len(text) >= 4 and share_folder.id.startswith(text)]
    # `fold_text` normalises text for comparison. Text that is empty after that would match every title.
    if not matches and fold_text(text):
        matches = _match_title(candidates, text)
    if len(matches) == 1:
        return matches[0]
    remedy = tr("See: {command}", command=own_command("share", "list"))
    if matches:
        ids = comma_separated(share_folder.id[:8] for share_folder in matches)
        raise UserError(
            Code.AMBIGUOUS_SHARE,
            tr('"{text}" matches several of your shares: {shares}.', text=text, shares=ids),
            remedy,
        )
    raise UserError(Code.UNKNOWN_SHARE, tr('"{text}" matches none of your shares.', text=text), remedy)


def _match_title(candidates: list[ShareFolder], text: str) -> list[ShareFolder]:
    """List the shares whose title contains the text. Stopped shares count only if no other matches."""
    matches = {}
    for share_folder in candidates:
        with suppress(UserError):  # Skip an unreadable share, so that the owner can still manage the others.
            share = share_folder.load()
            if fold_text(text) in fold_text(share.title):
                matches[share_folder] = share
    return [share_folder for share_folder, share in matches.items() if not share.stopped] or list(matches)


def is_fingerprint(text: str) -> bool:
    """Tell whether the text looks like a key fingerprint, or like at least the first eight digits of one."""
    return bool(re.fullmatch(r"[0-9a-f]{8,20}", text))


def find_viewer(share: Share, who: str) -> str:
    """Return the fingerprint of the viewer whom `who` names, by their name or the start of their fingerprint.

    Raise `UserError` unless just one viewer matches.
    """
    if who in share.viewers:
        return who
    # A stranger could choose another viewer's fingerprint as their name, and be approved in that viewer's place. Text
    # that looks like a fingerprint is therefore never compared with names.
    if is_fingerprint(who):
        matches = [fingerprint for fingerprint in share.viewers if fingerprint.startswith(who)]
    else:
        matches = [
            fingerprint for fingerprint, viewer in share.viewers.items() if fold_text(viewer.name) == fold_text(who)
        ]
    if len(matches) == 1:
        return matches[0]
    if matches:
        remedy = tr(
            "Use the person's fingerprint instead. They can see it with: {command}",
            command=own_command("share", "check"),
        )
        message = tr(
            '"{name}" matches several viewers: {fingerprints}.', name=who, fingerprints=comma_separated(matches)
        )
        raise UserError(Code.AMBIGUOUS_VIEWER, message, remedy)
    raise UserError(
        Code.UNKNOWN_VIEWER,
        tr('Nobody called "{name}" has asked to join.', name=who),
        tr("See: {command}", command=own_command("share", "list")),
    )
