"""Turns bytes into blobs that only holders of the key can read or make, and back."""

from contextlib import suppress

import msgspec
import zstandard

from session_sync.errors.exceptions import CorruptError
from session_sync.git.objects import check_size
from session_sync.local.key import Key
from session_sync.repo.seal import Seal
from session_sync.security import encryption

_LEVEL = 1


class Cipher:
    def __init__(self, key: Key) -> None:
        self.key_id = key.id
        # With one secret for both, a crafted attachment could be passed off as a seal.
        self._for_pieces, self._for_seals = key.derived("pieces"), key.derived("seal")

    def close_piece(self, data: bytes | memoryview) -> bytes:
        return encryption.encrypt(self._for_pieces, zstandard.compress(data, _LEVEL))

    def open_piece(self, blob: bytes) -> bytes:
        try:
            compressed = encryption.decrypt(self._for_pieces, blob)
            check_size(zstandard.frame_content_size(compressed))
            return zstandard.decompress(compressed)
        except (encryption.VerificationError, zstandard.ZstdError):
            raise CorruptError("a sealed piece does not open") from None

    def close_seal(self, seal: Seal) -> bytes:
        return encryption.encrypt(self._for_seals, msgspec.json.encode(seal))

    def open_seal(self, blob: bytes) -> Seal | None:
        with suppress(encryption.VerificationError, ValueError):
            return msgspec.json.decode(encryption.decrypt(self._for_seals, blob), type=Seal)
        return None
