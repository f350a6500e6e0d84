"""Finds the share and the viewer that the owner means."""

import re
from contextlib import suppress

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.machine.lookup import fold_text
from session_sync.machine.machine import Machine
from session_sync.share.authority import Share, ShareFolder, share_folders


def find_share(machine: Machine, text: str) -> ShareFolder:
    files = share_folders(machine.folders.shares)
    matches = [file for file in files if len(text) >= 4 and file.id.startswith(text)]
    if not matches and fold_text(text):
        named = {}
        for file in files:
            with suppress(UserError):  # One unreadable share must not stand in the way of revoking on another.
                if fold_text(text) in fold_text((share := file.load()).title):
                    named[file] = share
        matches = [file for file, share in named.items() if not share.stopped] or list(named)
    if len(matches) == 1:
        return matches[0]
    fault = f"matches {', '.join(file.id[:8] for file in matches)}" if matches else "matches none of your shares"
    raise UserError(
        Code.AMBIGUOUS_SHARE if matches else Code.UNKNOWN_SHARE, f'"{text}" {fault}.', "See: session-sync share list"
    )


def is_fingerprint(text: str) -> bool:
    """Or enough of the start of one."""
    return bool(re.fullmatch(r"[0-9a-f]{8,20}", text))


def find_viewer(share: Share, who: str) -> str:
    if who in share.viewers:
        return who
    # A stranger may take the start of somebody's fingerprint for a name.
    if is_fingerprint(who):
        matches = [fingerprint for fingerprint in share.viewers if fingerprint.startswith(who)]
    else:
        matches = [
            fingerprint for fingerprint, viewer in share.viewers.items() if fold_text(viewer.name) == fold_text(who)
        ]
    if len(matches) == 1:
        return matches[0]
    if matches:
        remedy = "Ask the person for their fingerprint (session-sync share check), and use that."
        raise UserError(Code.AMBIGUOUS_VIEWER, f'"{who}" could be {" or ".join(matches)}.', remedy)
    raise UserError(Code.UNKNOWN_VIEWER, f'Nobody called "{who}" has asked to join.', "See: session-sync share list")
