"""What a viewer keeps of each share that they have joined."""

import shutil
from functools import partial
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct, field

from session_sync.errors.codes import Code
from session_sync.local.folders import Folders
from session_sync.local.saved import SavedFile
from session_sync.share.wire.link import Link, parse_link
from session_sync.share.wire.messages import Request, ShareHeader, ViewerState


class JoinedShare(Struct, rename={"share_header": "door", "viewer_state": "letter"}):
    version: Literal[1]
    link: str
    name: str = ""
    title: str = ""
    requests: list[Request] = field(default_factory=list)
    """Those that the owner has not acknowledged."""
    mailbox: bytes = b""
    """The blob that holds them, once it has been pushed."""
    failed: Request | None = None
    """The request whose command failed, and which the user may therefore type again."""
    share_header: ShareHeader | None = None
    viewer_state: ViewerState | None = None
    """The newest that were ever seen, so that a relay gains nothing by serving older ones."""
    read: ViewerState | None = None
    """The letter as of the last reading. Its parcels are kept beside this file."""
    has_ended: bool = False


def joined_file(folders: Folders, share_id: str) -> SavedFile[JoinedShare]:
    path, parse = folders.joined / f"{share_id}.share", partial(msgspec.msgpack.decode, type=JoinedShare)
    remedy = "Delete it, and join the share again."
    return SavedFile(path, JoinedShare, Code.JOINED_UNREADABLE, remedy, parse, msgspec.msgpack.encode)


def kept_folder(folders: Folders, share_id: str) -> Path:
    return folders.joined / share_id


def all_joined(folders: Folders) -> dict[Link, JoinedShare]:
    saved = filter(None, (joined_file(folders, path.stem).load() for path in sorted(folders.joined.glob("*.share"))))
    return {parse_link(each.link): each for each in saved}


def forget(folders: Folders, share_id: str) -> None:
    for folder in (kept_folder(folders, share_id), folders.share_cache / f"viewer-{share_id}"):
        shutil.rmtree(folder, ignore_errors=True)
    (folders.joined / f"{share_id}.share").unlink(missing_ok=True)
