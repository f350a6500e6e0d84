"""This module reads and stores the images and files that messages refer to. They lie outside the log, by hash."""

import hashlib
import os
import re
from pathlib import Path

from session_sync.errors.exceptions import MalformedError, UnusableNameError
from session_sync.harness.format.history import Attachment
from session_sync.i18n.messages import tr
from session_sync.security.credentials import Credential, find_credentials
from session_sync.system.files import make_private_folder, write_file
from session_sync.system.native import disk

MAX_ATTACHMENT_BYTES = 95 << 20
"""The size limit for an attachment, just under what the large git servers accept in one file."""
_IMAGE_SIGNATURES = {"png": rb"\x89PNG", "jpeg": rb"\xff\xd8\xff", "gif": rb"GIF8[79]a", "webp": rb"(?s)RIFF....WEBP"}


class Attachments:
    """This class reads and writes the attachment store of one harness home.

    An attachment is an image or a file that a message refers to by its SHA-256 hash. A file has a `name`, and an image
    has None as its name.
    """

    def __init__(self, root: Path) -> None:
        self._root = root

    def path(self, attachment: Attachment) -> Path:
        """Return the path at which the harness opens the attachment.

        Raise `UnusableNameError` if its name is reserved on this system.
        """
        if attachment.name is None:
            return self._object_path(attachment, "objects")
        if disk.is_reserved(attachment.name):
            raise UnusableNameError(
                tr('its attachment "{name}" cannot be the name of a file on this system', name=attachment.name)
            )
        return Path(disk.long_path(self._object_path(attachment, "files") / attachment.name))

    def has(self, attachment: Attachment) -> bool:
        return self.path(attachment).is_file()

    def can_send(self, attachment: Attachment) -> bool:
        """Return whether the attachment exists here, is within the size limit, and still matches its hash.

        The model is given an attached file's path and may edit the file, which is then no longer that attachment.
        """
        if not self.has(attachment) or self.path(attachment).stat().st_size > MAX_ATTACHMENT_BYTES:
            return False
        with self.path(attachment).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == attachment.sha256

    def read(self, attachment: Attachment) -> bytes:
        """Return the attachment's content, or raise `MalformedError` if it does not match its hash."""
        return _verified(attachment, self.path(attachment).read_bytes())

    def store(self, attachment: Attachment, data: bytes) -> None:
        """Check `data` against the attachment's hash and save it. A file also gets a hard link under its own name."""
        # The harness keeps the content of images in `objects`, and that of other files in `file-objects`.
        stored = self._object_path(attachment, "objects" if attachment.name is None else "file-objects")
        write_file(stored, _verified(attachment, data), mode=0o400)
        if attachment.name is not None:
            make_private_folder(self.path(attachment).parent)
            try:
                os.link(stored, self.path(attachment))
            except OSError:
                # Another session of this run may be storing the same file, which replaces `stored` under the link.
                if not self.has(attachment):
                    write_file(self.path(attachment), data, mode=0o400)

    def credentials_in(self, attachment: Attachment) -> list[Credential]:
        """Return the credentials that the secret check finds in the attachment's content."""
        return [credential for _, credential in find_credentials(self.path(attachment).read_bytes())]

    def _object_path(self, attachment: Attachment, subfolder: str) -> Path:
        """Return the path that is named after the attachment's hash, in one of the store's subfolders.

        `long_path` lets Windows open a path that exceeds its usual length limit.
        """
        return Path(disk.long_path(self._root / subfolder / attachment.sha256[:2] / attachment.sha256))


def image_type(data: bytes) -> str | None:
    """Return the media type of an image from its first bytes, or None unless the harness and browsers accept it."""
    for subtype, signature in _IMAGE_SIGNATURES.items():
        if re.match(signature, data):
            return f"image/{subtype}"
    return None


def _verified(attachment: Attachment, data: bytes) -> bytes:
    """Return `data`, or raise `MalformedError` if it does not match the attachment's hash."""
    if hashlib.sha256(data).hexdigest() != attachment.sha256:
        raise MalformedError(tr("attachment {attachment} does not match its hash", attachment=attachment.sha256[:12]))
    return data
