"""Images and files that messages refer to. They are stored by content, outside the log."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path

from session_sync.errors.exceptions import MalformedError, UnusableNameError
from session_sync.harness.format.history import Attachment
from session_sync.security.credentials import Credential, find_credentials
from session_sync.system.files import make_private_folder, write_file
from session_sync.system.native import disk

MAX_ATTACHMENT_BYTES = 95 << 20
"""Just under what the large git hosts accept in one file."""
_IMAGE_STARTS = {"png": rb"\x89PNG", "jpeg": rb"\xff\xd8\xff", "gif": rb"GIF8[79]a", "webp": rb"(?s)RIFF....WEBP"}


class Attachments:
    def __init__(self, root: Path) -> None:
        self._root = root

    def path(self, attachment: Attachment) -> Path:
        """The file that the harness opens."""
        if attachment.name is None:
            return self._object(attachment, "objects")
        if disk.is_reserved(attachment.name):
            raise UnusableNameError(f'its attachment "{attachment.name}" cannot be the name of a file on this system')
        return Path(disk.long_path(self._object(attachment, "files") / attachment.name))

    def has(self, attachment: Attachment) -> bool:
        return self.path(attachment).is_file()

    def can_send(self, attachment: Attachment) -> bool:
        """The model is given an attached file's path, and may edit it. Then it is no longer that attachment."""
        if not self.has(attachment) or self.path(attachment).stat().st_size > MAX_ATTACHMENT_BYTES:
            return False
        with self.path(attachment).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == attachment.sha256

    def read(self, attachment: Attachment) -> bytes:
        return _verified(attachment, self.path(attachment).read_bytes())

    def store(self, attachment: Attachment, data: bytes) -> None:
        stored = self._object(attachment, "objects" if attachment.name is None else "file-objects")
        write_file(stored, _verified(attachment, data), mode=0o400)
        if attachment.name is not None:
            make_private_folder(self.path(attachment).parent)
            with suppress(FileExistsError):
                os.link(stored, self.path(attachment))

    def credentials_in(self, attachment: Attachment) -> list[Credential]:
        return [found for _, found in find_credentials(self.path(attachment).read_bytes())]

    def _object(self, attachment: Attachment, store: str) -> Path:
        return Path(disk.long_path(self._root / store / attachment.sha256[:2] / attachment.sha256))


def image_type(data: bytes) -> str | None:
    """By content, among the kinds that the harness and browsers take."""
    return next((f"image/{kind}" for kind, start in _IMAGE_STARTS.items() if re.match(start, data)), None)


def _verified(attachment: Attachment, data: bytes) -> bytes:
    if hashlib.sha256(data).hexdigest() != attachment.sha256:
        raise MalformedError(f"attachment {attachment.sha256[:12]} does not match its hash")
    return data
