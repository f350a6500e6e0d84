"""Signs, verifies and seals the messages of a live share. All cryptography is libsodium's."""

import hashlib
from typing import TypeVar

import msgspec
from nacl.exceptions import CryptoError
from nacl.public import SealedBox
from nacl.signing import SigningKey, VerifyKey

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.i18n.messages import tr
from session_sync.local.folders import Folders
from session_sync.security.encryption import VerificationError
from session_sync.system.files import read_if_present, write_file
from session_sync.system.locks import locked

T = TypeVar("T")
_PUBLIC_KEY_BYTES = 32
_SIGNATURE_BYTES = 64


class Identity:
    """This user's Ed25519 key pair, which signs their share messages and decrypts the messages addressed to them.

    The key pair is generated and saved on first use.
    """

    def __init__(self, folders: Folders) -> None:
        with locked(folders.config / "share-key.lock", wait=10):
            key_hex = read_if_present(folders.key_file)
            if key_hex is None:
                key_hex = bytes(SigningKey.generate()).hex().encode()
                write_file(folders.key_file, key_hex)
        try:
            self._key = SigningKey(bytes.fromhex(key_hex.decode("utf-8-sig")))
        except ValueError:
            remedy = tr("Restore it. If you delete it instead, your shares have to be made or joined again.")
            message = tr("{file} does not hold a valid key for sharing.", file=folders.key_file)
            raise UserError(Code.KEY_UNREADABLE, message, remedy) from None
        self.public = bytes(self._key.verify_key)

    def sign(self, purpose: bytes, message: object) -> bytes:
        """Return our public key, a signature and the encoded message, joined in that order.

        `purpose` names the share and the kind of message. The signature covers `purpose` too, so that nobody can reuse
        the signed message in another share or as another kind of message.
        """
        body = msgspec.msgpack.encode(message)
        return self.public + self._key.sign(purpose + body).signature + body

    def unseal(self, sealed: bytes) -> bytes:
        """Decrypt what `seal` encrypted for our key. Raise `VerificationError` if it does not open."""
        try:
            return SealedBox(self._key.to_curve25519_private_key()).decrypt(sealed)
        except (CryptoError, ValueError):
            raise VerificationError from None


def verify(purpose: bytes, signed: bytes, kind: type[T], *, author: bytes | None = None) -> tuple[bytes, T]:
    """Check what `Identity.sign` produced, and return the signer's public key and the message decoded as `kind`.

    Raise `VerificationError` if the signature or message is bad, or if `author` is given and is not the signer.
    """
    key, after_key = signed[:_PUBLIC_KEY_BYTES], signed[_PUBLIC_KEY_BYTES:]
    signature, body = after_key[:_SIGNATURE_BYTES], after_key[_SIGNATURE_BYTES:]
    if author not in (None, key):
        raise VerificationError
    try:
        VerifyKey(key).verify(purpose + body, signature)
        # A reply is encrypted for the converted key. Convert it now, to reject a signer whom we could not answer.
        VerifyKey(key).to_curve25519_public_key()
        return key, msgspec.msgpack.decode(body, type=kind)
    except (CryptoError, ValueError, RecursionError):
        raise VerificationError from None


def seal(recipient: bytes, data: bytes) -> bytes:
    """Encrypt the data so that only the holder of the public key `recipient` can read it."""
    return SealedBox(VerifyKey(recipient).to_curve25519_public_key()).encrypt(data)


def key_fingerprint(public: bytes) -> str:
    """Return the short hash of a public key, by which the owner recognises a viewer."""
    return hashlib.sha256(public).hexdigest()[:20]
