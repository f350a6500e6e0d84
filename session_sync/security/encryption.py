"""Encrypts and authenticates data under a symmetric key, with libsodium. Shares and the repository both use it."""

from nacl.exceptions import CryptoError
from nacl.secret import SecretBox
from nacl.utils import random


class VerificationError(Exception):
    """Data failed verification: it is meant for another key, comes from the wrong sender, or is damaged."""


def new_secret() -> bytes:
    """Return a new random key for `encrypt` and `decrypt`."""
    return random(SecretBox.KEY_SIZE)


def encrypt(secret: bytes, data: bytes) -> bytes:
    """Encrypt and authenticate `data` under the key `secret`. The result includes a random nonce."""
    return bytes(SecretBox(secret).encrypt(data))


def decrypt(secret: bytes, data: bytes) -> bytes:
    """Return the plaintext of `data`. Raise `VerificationError` if the key is wrong or the data was altered."""
    try:
        return SecretBox(secret).decrypt(data)
    except (CryptoError, ValueError):
        raise VerificationError from None
