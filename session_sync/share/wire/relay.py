"""Names the files on a share's branch, and encrypts and decrypts them.

door              the share header, for holders of the link: when the owner last served, and the expiry
inbox/<tag>       a viewer's mailbox, for the owner alone
outbox/<tag>      a viewer state, for that viewer alone
data/<sha256>     payloads (rows and attachments), whose keys are in the viewer states
stopped           the only file on the branch of a stopped share, if the git server will not delete the branch
"""

import hashlib
import hmac

from session_sync.errors.exceptions import MalformedError
from session_sync.git.objects import deflate, inflate
from session_sync.git.tree import Tree
from session_sync.security import encryption
from session_sync.security.encryption import VerificationError
from session_sync.share.wire import crypto
from session_sync.share.wire.crypto import Identity
from session_sync.share.wire.link import Link
from session_sync.share.wire.messages import MAX_MAILBOX_BYTES, Mailbox, Payload, ShareHeader, ViewerState

HEADER_FILE = "door"
STOPPED = "stopped"
FOLDERS = ("inbox", "outbox", "data")
_LARGEST_VIEWER_STATE = 32 << 20
# Signatures cover these names for the kinds of message, so the names are part of the format.
_HEADER_KIND = "door"
_VIEWER_STATE_KIND = "letter"


class MessageCodec:
    """Signs and encrypts the messages of one share, and decrypts and verifies them.

    `own_keys` is this user's key pair, and `link` holds the owner's public key and the share's secret. Every signature
    covers the share and the kind of message. The signature of a viewer state also covers the viewer whom it is for. The
    `open_` methods raise `VerificationError` if the file is missing, damaged or forged.
    """

    def __init__(self, link: Link, own_keys: Identity) -> None:
        self._link = link
        self._own_keys = own_keys

    def tag(self, viewer: bytes) -> str:
        """Return the tag of the viewer with this public key, which is the file name of their mailbox and viewer state.

        The tag is a keyed hash, so somebody without the link cannot tell which public key it belongs to.
        """
        return hmac.new(self._link.secret, viewer, "sha256").hexdigest()[:32]

    def seal_header(self, share_header: ShareHeader) -> bytes:
        """Sign the share header, and encrypt it for everybody who has the link."""
        return encryption.encrypt(self._link.secret, self._own_keys.sign(self._purpose(_HEADER_KIND), share_header))

    def open_header(self, tree: Tree) -> ShareHeader:
        """Read the share header from the branch, and verify that the owner signed it."""
        signed = encryption.decrypt(self._link.secret, _read(tree, HEADER_FILE, 4096))
        return crypto.verify(self._purpose(_HEADER_KIND), signed, ShareHeader, author=self._link.owner)[1]

    def seal_mailbox(self, mailbox: Mailbox) -> bytes:
        """Sign our mailbox, and encrypt it for the owner."""
        return crypto.seal(self._link.owner, self._own_keys.sign(self._purpose("mailbox"), mailbox))

    def open_mailbox(self, tree: Tree, tag: str) -> tuple[bytes, Mailbox]:
        """Read and verify the mailbox whose file name is `tag`. Return its sender's public key, and the mailbox."""
        signed = self._own_keys.unseal(_read(tree, f"inbox/{tag}", MAX_MAILBOX_BYTES))
        viewer, mailbox = crypto.verify(self._purpose("mailbox"), signed, Mailbox)
        # The sender must prove that they have the link, and must not use another viewer's file name.
        if not hmac.compare_digest(mailbox.secret, self._link.secret) or tag != self.tag(viewer):
            raise VerificationError
        return viewer, mailbox

    def seal_viewer_state(self, viewer: bytes, viewer_state: ViewerState) -> bytes:
        """Sign a viewer state, and encrypt it for the viewer with this public key."""
        return crypto.seal(viewer, self._own_keys.sign(self._purpose(_VIEWER_STATE_KIND, viewer), viewer_state))

    def open_viewer_state(self, tree: Tree) -> ViewerState:
        """Read our own viewer state from the branch, and verify that the owner signed it."""
        signed = self._own_keys.unseal(_read(tree, f"outbox/{self.tag(self._own_keys.public)}", _LARGEST_VIEWER_STATE))
        return crypto.verify(
            self._purpose(_VIEWER_STATE_KIND, self._own_keys.public), signed, ViewerState, author=self._link.owner
        )[1]

    def _purpose(self, kind: str, reader: bytes = b"") -> bytes:
        """Return the prefix that a signature covers, which ties the message to its kind, share and reader."""
        return f"session-sync share 1 {kind} {self._link.id} {self._link.owner.hex()} {reader.hex()}\n".encode()


def encrypt_payload(data: bytes) -> tuple[Payload, bytes]:
    """Compress the data and encrypt it under a new key. Return the reference to it, and the encrypted bytes."""
    key = encryption.new_secret()
    encrypted = encryption.encrypt(key, deflate([data]))
    return Payload(hashlib.sha256(encrypted).hexdigest(), key, len(data)), encrypted


def decrypt_payload(encrypted: bytes, payload: Payload) -> bytes:
    """Check the encrypted bytes against the payload's digest, and return them decrypted and decompressed."""
    return inflate(encryption.decrypt(payload.key, verify_digest(encrypted, payload)), payload.size)


def verify_digest(encrypted: bytes, payload: Payload) -> bytes:
    """Return the encrypted bytes unchanged, or raise `VerificationError` if they do not have the payload's digest.

    Other viewers have the payload's key too, so they could forge bytes that decrypt correctly. The digest comes from
    the viewer state, which the owner signed, so a matching digest proves that the owner wrote the bytes.
    """
    if hashlib.sha256(encrypted).hexdigest() != payload.digest:
        raise VerificationError
    return encrypted


def read_payload(tree: Tree, payload: Payload) -> bytes:
    """Return the payload's bytes from the branch, still encrypted and unverified."""
    # The size limit is generous, because compression and encryption can make the content a little larger.
    return _read(tree, f"data/{payload.digest}", 2 * payload.size + 4096)


def _read(tree: Tree, path: str, limit: int) -> bytes:
    """Return a file of the branch, or no bytes if it is missing. Reject one that is damaged or over `limit` bytes."""
    try:
        return tree.read(path, limit) or b""
    except MalformedError:
        raise VerificationError from None
