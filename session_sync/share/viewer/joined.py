"""Stores what a viewer keeps of each share that they have joined."""

import shutil
from functools import partial
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct, field

from session_sync.errors.codes import Code
from session_sync.i18n.messages import tr
from session_sync.local.folders import Folders
from session_sync.local.saved import SavedFile
from session_sync.share.wire.link import Link, parse_link
from session_sync.share.wire.messages import Request, ShareHeader, ViewerState


class JoinedShare(Struct, rename={"share_header": "door", "viewer_state": "letter"}):
    """What a viewer's machine saves of one share between commands."""

    version: Literal[1]
    link: str
    name: str = ""
    """The name under which the viewer asked to join. It is empty if they have not asked."""
    title: str = ""
    requests: list[Request] = field(default_factory=list)
    """The requests that the owner has not acknowledged."""
    mailbox: bytes = b""
    """The id of the git blob that holds those requests. It is empty until the blob has been pushed."""
    failed: Request | None = None
    """The request whose command failed, and which the user may therefore type again."""
    share_header: ShareHeader | None = None
    """The newest share header ever seen, so that a relay gains nothing by serving an older one."""
    viewer_state: ViewerState | None = None
    """The newest viewer state ever seen, which is kept for the same reason."""
    read: ViewerState | None = None
    """The viewer state as of the last reading. Its payloads are saved in `saved_payloads_folder`."""
    has_ended: bool = False


def joined_file(folders: Folders, share_id: str) -> SavedFile[JoinedShare]:
    """Return the file in which the viewer's `JoinedShare` for this share is saved."""
    path = folders.joined / f"{share_id}.share"
    parse = partial(msgspec.msgpack.decode, type=JoinedShare)
    remedy = tr("Delete it, and join the share again.")
    return SavedFile(path, JoinedShare, Code.JOINED_UNREADABLE, remedy, parse, msgspec.msgpack.encode)


def saved_payloads_folder(folders: Folders, share_id: str) -> Path:
    """Return the folder with the encrypted payloads that the viewer has read, which outlast the share."""
    return folders.joined / share_id


def all_joined(folders: Folders) -> dict[Link, JoinedShare]:
    """Map the link of every share that this machine has asked to join to what is saved of that share."""
    saved = filter(None, (joined_file(folders, path.stem).load() for path in sorted(folders.joined.glob("*.share"))))
    return {parse_link(joined.link): joined for joined in saved}


def forget_joined_share(folders: Folders, share_id: str) -> None:
    """Delete all that the viewer's machine keeps of the share: its saved copy, its cache and its state."""
    for folder in (saved_payloads_folder(folders, share_id), folders.share_cache / f"viewer-{share_id}"):
        shutil.rmtree(folder, ignore_errors=True)
    (folders.joined / f"{share_id}.share").unlink(missing_ok=True)
