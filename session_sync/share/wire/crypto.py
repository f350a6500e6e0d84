"""Keys and envelopes, all from libsodium."""

import hashlib
from typing import TypeVar

import msgspec
from nacl.exceptions import CryptoError
from nacl.public import SealedBox
from nacl.signing import SigningKey, VerifyKey

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.local.folders import Folders
from session_sync.security.encryption import VerificationError
from session_sync.system.files import read_if_present, write_file
from session_sync.system.locks import locked

T = TypeVar("T")
_PUBLIC_KEY_BYTES = 32
_SIGNATURE_BYTES = 64


class Identity:
    """One person's key pair, made on first use."""

    def __init__(self, folders: Folders) -> None:
        with locked(folders.config / "share-key.lock", wait=10):
            if (saved := read_if_present(folders.key_file)) is None:
                write_file(folders.key_file, saved := bytes(SigningKey.generate()).hex().encode())
        try:
            self._key = SigningKey(bytes.fromhex(saved.decode("utf-8-sig")))
        except ValueError:
            remedy = "Restore it. If you delete it instead, your shares have to be made or joined again."
            raise UserError(Code.KEY_UNREADABLE, f"{folders.key_file} is not a key.", remedy) from None
        self.public = bytes(self._key.verify_key)

    def sign(self, purpose: bytes, message: object) -> bytes:
        """`purpose` is signed too, so that the message cannot be passed off as another."""
        body = msgspec.msgpack.encode(message)
        return self.public + self._key.sign(purpose + body).signature + body

    def unseal(self, sealed: bytes) -> bytes:
        try:
            return SealedBox(self._key.to_curve25519_private_key()).decrypt(sealed)
        except (CryptoError, ValueError):
            raise VerificationError from None


def verify(purpose: bytes, signed: bytes, kind: type[T], *, author: bytes | None = None) -> tuple[bytes, T]:
    """The signer's key, and the message."""
    key, rest = signed[:_PUBLIC_KEY_BYTES], signed[_PUBLIC_KEY_BYTES:]
    signature, body = rest[:_SIGNATURE_BYTES], rest[_SIGNATURE_BYTES:]
    if author not in (None, key):
        raise VerificationError
    try:
        VerifyKey(key).verify(purpose + body, signature)
        VerifyKey(key).to_curve25519_public_key()  # Fails for a key that could not be answered.
        return key, msgspec.msgpack.decode(body, type=kind)
    except (CryptoError, ValueError, RecursionError):
        raise VerificationError from None


def seal(recipient: bytes, data: bytes) -> bytes:
    return SealedBox(VerifyKey(recipient).to_curve25519_public_key()).encrypt(data)


def key_fingerprint(public: bytes) -> str:
    return hashlib.sha256(public).hexdigest()[:20]
