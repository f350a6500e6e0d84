"""Defines the key of an encrypted repository, both as text that people copy and as bytes for the ciphers."""

import base64
import hashlib
import os
import re
import unicodedata
from typing import ClassVar, Self

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UsageError
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import Text, tr

_SECRET_BYTES = 20
_CHECK_BYTES = 5
_GROUP_LENGTH = 8
_LOOKALIKES = str.maketrans("018", "OLB")


class Key(Struct, frozen=True):
    """The key of an encrypted repository. All cipher keys are derived from its random `secret`."""

    secret: bytes

    PREFIX: ClassVar = "ssk1"
    COPY_AGAIN: ClassVar[Text] = tr(
        "Copy the whole key again from a machine that has it: {command}", command=own_command("key", "show")
    )
    """The remedy for a mistyped key. It says where the user can find this kind of key."""

    def __repr__(self) -> str:
        """Show only the key's public id, so that the secret never appears in a traceback or a log."""
        return f"Key({self.id})"

    @classmethod
    def new(cls) -> Self:
        return cls(os.urandom(_SECRET_BYTES))

    @classmethod
    def parse(cls, text: str, source: Text) -> Self:
        """Parse a key's text, whatever a mail, a chat or a keyboard has done to its case, dashes and spaces.

        Raise `UsageError` if the length or the checksum is wrong. `source` is the subject of that error's message,
        such as "The key in SESSION_SYNC_KEY".
        """
        letters = re.sub(r"[^A-Z0-9]", "", unicodedata.normalize("NFKC", text).upper())
        # Base32 has no 0, 1 or 8, so those digits are taken for the letters that they resemble.
        body = letters.removeprefix(cls.PREFIX.upper()).translate(_LOOKALIKES)
        if re.fullmatch(r"[A-Z2-7]{40}", body):
            decoded = base64.b32decode(body)
            key = cls(decoded[:_SECRET_BYTES])
            checksum = decoded[_SECRET_BYTES:]
            if key.derived("check")[:_CHECK_BYTES] == checksum:
                return key
        raise UsageError(Code.BAD_KEY, tr("{key} is mistyped or cut short.", key=source), cls.COPY_AGAIN)

    @property
    def text(self) -> str:
        """Return the key as people copy it: the prefix, then the secret and a checksum in groups of base32."""
        body = base64.b32encode(self.secret + self.derived("check")[:_CHECK_BYTES]).decode().lower()
        groups = [body[start : start + _GROUP_LENGTH] for start in range(0, len(body), _GROUP_LENGTH)]
        return "-".join([self.PREFIX, *groups])

    @property
    def id(self) -> str:
        """Return the key's public id, which lets us tell a wrong key from damaged data."""
        return self.derived("id")[:8].hex()

    def derived(self, purpose: str) -> bytes:
        """Derive a 32-byte subkey for one `purpose`. Knowing a subkey reveals neither the key nor any other subkey."""
        return hashlib.blake2b(f"session-sync 3 {purpose}".encode(), key=self.secret, digest_size=32).digest()
