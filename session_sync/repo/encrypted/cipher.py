"""Turns bytes into blobs that only holders of the key can read or make, and back."""

from contextlib import suppress

import msgspec
import zstandard

from session_sync.errors.exceptions import CorruptError
from session_sync.git.objects import check_size
from session_sync.i18n.messages import tr
from session_sync.local.key import Key
from session_sync.repo.seal import Seal
from session_sync.security import encryption
from session_sync.system import zstd


class Cipher:
    """A cipher encrypts and decrypts file chunks and seals, with two keys derived from the repository's key."""

    def __init__(self, key: Key) -> None:
        self.key_id = key.id
        # Chunks and seals get separate keys. Otherwise somebody could craft an attachment whose encrypted chunk also
        # decrypts as a valid seal.
        self._chunk_key, self._seal_key = key.derived("pieces"), key.derived("seal")

    def encrypt_chunk(self, data: bytes | memoryview) -> bytes:
        """Compress and encrypt a chunk of a file."""
        return encryption.encrypt(self._chunk_key, zstd.compress(data))

    def decrypt_chunk(self, blob: bytes) -> bytes:
        """Decrypt and decompress a chunk of a file. Raise CorruptError if it is damaged or under another key."""
        try:
            compressed = encryption.decrypt(self._chunk_key, blob)
            # Refuse a chunk that would be too large once it is decompressed.
            check_size(zstandard.frame_content_size(compressed))
            return zstd.decompress(compressed)
        except (encryption.VerificationError, zstandard.ZstdError):
            raise CorruptError(tr("part of an encrypted file cannot be decrypted")) from None

    def encrypt_seal(self, seal: Seal) -> bytes:
        return encryption.encrypt(self._seal_key, msgspec.json.encode(seal))

    def decrypt_seal(self, blob: bytes) -> Seal | None:
        """Decrypt a seal. Return None if it is damaged or under another key."""
        with suppress(encryption.VerificationError, ValueError):
            return msgspec.json.decode(encryption.decrypt(self._seal_key, blob), type=Seal)
        return None
