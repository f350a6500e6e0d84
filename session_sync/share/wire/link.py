"""Writes and parses the link that invites a viewer to a live share."""

import base64
import hashlib
import re

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UsageError
from session_sync.i18n.messages import tr

PREFIX = "session-sync:share/1/"
_ID, _OWNER, _SECRET, _RELAY = slice(0, 8), slice(8, 40), slice(40, 72), slice(72, None)
_CHECKSUM_BYTES = 4


class Link(Struct, frozen=True):
    """A link names the relay and the share, pins the owner's public key, and holds the secret needed to join."""

    id: str
    owner: bytes
    secret: bytes
    relay: str

    def __str__(self) -> str:
        """Return the link as one word: the prefix, then the fields and their checksum in base64."""
        body = bytes.fromhex(self.id) + self.owner + self.secret + self.relay.encode()
        return PREFIX + base64.urlsafe_b64encode(body + _checksum(body)).decode().rstrip("=")


def is_link(text: str) -> bool:
    """Tell whether the text is meant as a link, even a damaged one, and not as a share's title or id."""
    return "session-sync:" in text


def parse_link(text: str) -> Link:
    """Parse a link as a user pasted it. Raise `UsageError` if it is mistyped or incomplete."""
    # Mail and chat programs wrap lines, and people paste quotes and full stops along.
    text = re.sub(r"\s+", "", text).strip("<>\"'`“”‘’.。,")
    try:
        if not re.fullmatch(rf"{PREFIX}[\w-]+", text, re.ASCII):
            raise ValueError
        # Links omit base64's padding. "==" is the most that can be missing, and the decoder ignores any excess.
        data = base64.urlsafe_b64decode(text.removeprefix(PREFIX) + "==")
        body = data[:-_CHECKSUM_BYTES]
        # `_RELAY` is the last slice of the body. If it is empty, the link is too short to hold all its fields.
        if data[-_CHECKSUM_BYTES:] != _checksum(body) or not body[_RELAY]:
            raise ValueError
        return Link(body[_ID].hex(), body[_OWNER], body[_SECRET], body[_RELAY].decode())
    except ValueError:
        remedy = tr("Copy it again; it is one long word that starts with {prefix}", prefix=PREFIX)
        raise UsageError(Code.BAD_LINK, tr("The link is mistyped or cut short."), remedy) from None


def _checksum(body: bytes) -> bytes:
    """Return the few bytes that end a link, by which `parse_link` notices a typing mistake."""
    return hashlib.sha256(body).digest()[:_CHECKSUM_BYTES]
