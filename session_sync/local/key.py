"""The key of an encrypted repository, as people copy it and as the ciphers need it."""

import base64
import hashlib
import os
import re
import unicodedata
from typing import ClassVar, Self

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UsageError

_SECRET_BYTES, _CHECK_BYTES, _GROUP = 20, 5, 8
_LOOKALIKES = str.maketrans("018", "OLB")


class Key(Struct, frozen=True):
    secret: bytes

    PREFIX: ClassVar = "ssk1"
    WHERE: ClassVar = "from a machine that has it: session-sync key show"

    def __repr__(self) -> str:
        return f"Key({self.id})"

    @classmethod
    def new(cls) -> Self:
        return cls(os.urandom(_SECRET_BYTES))

    @classmethod
    def parse(cls, text: str, source: str) -> Self:
        """Whatever a mail, a chat or a keyboard has done to its case, dashes and spaces."""
        letters = re.sub(r"[^A-Z0-9]", "", unicodedata.normalize("NFKC", text).upper())
        body = letters.removeprefix(cls.PREFIX.upper()).translate(_LOOKALIKES)
        if re.fullmatch(r"[A-Z2-7]{40}", body):
            decoded = base64.b32decode(body)
            if (key := cls(decoded[:_SECRET_BYTES])).derived("check")[:_CHECK_BYTES] == decoded[_SECRET_BYTES:]:
                return key
        remedy = f"Copy all of it again {cls.WHERE}"
        raise UsageError(Code.BAD_KEY, f"{source} is mistyped or cut short.", remedy)

    @property
    def text(self) -> str:
        body = base64.b32encode(self.secret + self.derived("check")[:_CHECK_BYTES]).decode().lower()
        return "-".join([self.PREFIX, *(body[at : at + _GROUP] for at in range(0, len(body), _GROUP))])

    @property
    def id(self) -> str:
        """Public. It tells a wrong key from damage."""
        return self.derived("id")[:8].hex()

    def derived(self, purpose: str) -> bytes:
        return hashlib.blake2b(f"session-sync 3 {purpose}".encode(), key=self.secret, digest_size=32).digest()
