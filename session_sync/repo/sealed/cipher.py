"""Turns bytes into blobs that only holders of the key can read or make, and back."""

import threading
from contextlib import suppress

import msgspec
import zstandard

from session_sync import sealing
from session_sync.errors import Corrupt
from session_sync.git.objects import check_size
from session_sync.local.key import Key
from session_sync.repo.seal import Seal

_SMALL_BYTES = 256 << 10


class Cipher:
    def __init__(self, key: Key) -> None:
        self.key_id = key.id
        # With one secret for both, a crafted attachment could be passed off as a seal.
        self._for_pieces, self._for_seals = key.derived("pieces"), key.derived("seal")
        self._contexts = threading.local()

    def close_piece(self, data: bytes | memoryview) -> bytes:
        # A turn is worth packing well. A first sync has to be quick.
        level = 6 if len(data) < _SMALL_BYTES else 1
        if not (compressor := vars(self._contexts).get(str(level))):
            compressor = vars(self._contexts)[str(level)] = zstandard.ZstdCompressor(level)
        return sealing.encrypt(self._for_pieces, compressor.compress(data))

    def open_piece(self, blob: bytes) -> bytes:
        try:
            compressed = sealing.decrypt(self._for_pieces, blob)
            check_size(zstandard.frame_content_size(compressed))
            return zstandard.decompress(compressed)
        except (sealing.Rejected, zstandard.ZstdError):
            raise Corrupt("a sealed piece does not open") from None

    def close_seal(self, seal: Seal) -> bytes:
        return sealing.encrypt(self._for_seals, msgspec.json.encode(seal))

    def open_seal(self, blob: bytes) -> Seal | None:
        with suppress(sealing.Rejected, ValueError):
            return msgspec.json.decode(sealing.decrypt(self._for_seals, blob), type=Seal)
        return None
