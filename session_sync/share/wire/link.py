"""The link: it names the relay and the share, pins the owner's key, and holds the secret that opens the door."""

import base64
import hashlib
import re

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UsageError

PREFIX = "session-sync:share/1/"
_ID, _OWNER, _SECRET, _RELAY = slice(0, 8), slice(8, 40), slice(40, 72), slice(72, None)
_CHECK_BYTES = 4


class Link(Struct, frozen=True):
    id: str
    owner: bytes
    secret: bytes
    relay: str

    def __str__(self) -> str:
        payload = bytes.fromhex(self.id) + self.owner + self.secret + self.relay.encode()
        return PREFIX + base64.urlsafe_b64encode(payload + _check(payload)).decode().rstrip("=")


def is_link(text: str) -> bool:
    return "session-sync:" in text


def parse_link(text: str) -> Link:
    # Mail and chat programs wrap lines, and people paste quotes and full stops along.
    text = re.sub(r"\s+", "", text).strip("<>\"'`“”‘’.。,")
    try:
        if not re.fullmatch(rf"{PREFIX}[\w-]+", text, re.ASCII):
            raise ValueError
        data = base64.urlsafe_b64decode(text.removeprefix(PREFIX) + "==")
        payload = data[:-_CHECK_BYTES]
        if data[-_CHECK_BYTES:] != _check(payload) or not payload[_RELAY]:
            raise ValueError
        return Link(payload[_ID].hex(), payload[_OWNER], payload[_SECRET], payload[_RELAY].decode())
    except ValueError:
        remedy = f"Copy it again; it is one long word that starts with {PREFIX}"
        raise UsageError(Code.BAD_LINK, "The link is mistyped or cut short.", remedy) from None


def _check(payload: bytes) -> bytes:
    return hashlib.sha256(payload).digest()[:_CHECK_BYTES]
