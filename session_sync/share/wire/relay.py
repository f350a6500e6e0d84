"""A share's branch on its relay, and the envelopes of the files on it.

door              for holders of the link: when the owner last served, and the expiry
inbox/<tag>       a viewer's mailbox, for the owner alone
outbox/<tag>      the owner's letter, for that viewer alone
data/<sha256>     rows and attachments, whose keys are in the letters
stopped           alone on the branch of a stopped share, where the host will not delete it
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


class MessageCodec:
    """Every signature covers the share and the kind of message, and a letter's also its reader."""

    def __init__(self, link: Link, me: Identity) -> None:
        self._link = link
        self._me = me

    def tag(self, viewer: bytes) -> str:
        return hmac.new(self._link.secret, viewer, "sha256").hexdigest()[:32]

    def seal_header(self, share_header: ShareHeader) -> bytes:
        return encryption.encrypt(self._link.secret, self._me.sign(self._purpose("door"), share_header))

    def open_header(self, tree: Tree) -> ShareHeader:
        signed = encryption.decrypt(self._link.secret, _read(tree, HEADER_FILE, 4096))
        return crypto.verify(self._purpose("door"), signed, ShareHeader, author=self._link.owner)[1]

    def seal_mailbox(self, mailbox: Mailbox) -> bytes:
        return crypto.seal(self._link.owner, self._me.sign(self._purpose("mailbox"), mailbox))

    def open_mailbox(self, tree: Tree, tag: str) -> tuple[bytes, Mailbox]:
        signed = self._me.unseal(_read(tree, f"inbox/{tag}", MAX_MAILBOX_BYTES))
        viewer, mailbox = crypto.verify(self._purpose("mailbox"), signed, Mailbox)
        if not hmac.compare_digest(mailbox.secret, self._link.secret) or tag != self.tag(viewer):
            raise VerificationError
        return viewer, mailbox

    def seal_viewer_state(self, viewer: bytes, viewer_state: ViewerState) -> bytes:
        return crypto.seal(viewer, self._me.sign(self._purpose("letter", viewer), viewer_state))

    def open_viewer_state(self, tree: Tree) -> ViewerState:
        signed = self._me.unseal(_read(tree, f"outbox/{self.tag(self._me.public)}", _LARGEST_VIEWER_STATE))
        return crypto.verify(self._purpose("letter", self._me.public), signed, ViewerState, author=self._link.owner)[1]

    def _purpose(self, kind: str, reader: bytes = b"") -> bytes:
        return f"session-sync share 1 {kind} {self._link.id} {self._link.owner.hex()} {reader.hex()}\n".encode()


def encrypt_payload(data: bytes) -> tuple[Payload, bytes]:
    key = encryption.new_secret()
    encrypted = encryption.encrypt(key, deflate([data]))
    return Payload(hashlib.sha256(encrypted).hexdigest(), key, len(data)), encrypted


def decrypt_payload(encrypted: bytes, payload: Payload) -> bytes:
    return inflate(encryption.decrypt(payload.key, verify_digest(encrypted, payload)), payload.size)


def verify_digest(encrypted: bytes, payload: Payload) -> bytes:
    """Other viewers have the key too, so it is the digest in the owner's letter that counts."""
    if hashlib.sha256(encrypted).hexdigest() != payload.digest:
        raise VerificationError
    return encrypted


def read_payload(tree: Tree, payload: Payload) -> bytes:
    return _read(tree, f"data/{payload.digest}", 2 * payload.size + 4096)


def _read(tree: Tree, path: str, limit: int) -> bytes:
    try:
        return tree.read(path, limit) or b""
    except MalformedError:
        raise VerificationError from None
