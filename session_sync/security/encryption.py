"""Authenticated encryption under a shared secret, from libsodium. Shares and the repository both use it."""

from nacl.exceptions import CryptoError
from nacl.secret import SecretBox
from nacl.utils import random


class VerificationError(Exception):
    """It is not for us, not from whom it should be, or not whole."""


def new_secret() -> bytes:
    return random(SecretBox.KEY_SIZE)


def encrypt(secret: bytes, data: bytes) -> bytes:
    return bytes(SecretBox(secret).encrypt(data))


def decrypt(secret: bytes, data: bytes) -> bytes:
    try:
        return SecretBox(secret).decrypt(data)
    except (CryptoError, ValueError):
        raise VerificationError from None
