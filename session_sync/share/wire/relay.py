"""A share's branch on its relay, and the envelopes of the files on it.

door              for holders of the link: when the owner last served, and the expiry
inbox/<tag>       a viewer's mailbox, for the owner alone
outbox/<tag>      the owner's letter, for that viewer alone
data/<sha256>     rows and attachments, whose keys are in the letters
stopped           alone on the branch of a stopped share, where the host will not delete it
"""

import hashlib
import hmac

from session_sync.errors.exceptions import Malformed
from session_sync.git.objects import deflate, inflate
from session_sync.git.tree import Tree
from session_sync.security import encryption
from session_sync.security.encryption import Rejected
from session_sync.share.wire import crypto
from session_sync.share.wire.crypto import Identity
from session_sync.share.wire.link import Link
from session_sync.share.wire.messages import MAX_MAILBOX_BYTES, Door, Letter, Mailbox, Parcel

DOOR = "door"
STOPPED = "stopped"
FOLDERS = ("inbox", "outbox", "data")
_LARGEST_LETTER = 32 << 20


class Envelopes:
    """Every signature covers the share and the kind of message, and a letter's also its reader."""

    def __init__(self, link: Link, me: Identity) -> None:
        self._link = link
        self._me = me

    def tag(self, viewer: bytes) -> str:
        return hmac.new(self._link.secret, viewer, "sha256").hexdigest()[:32]

    def close_door(self, door: Door) -> bytes:
        return encryption.encrypt(self._link.secret, self._me.sign(self._purpose("door"), door))

    def open_door(self, tree: Tree) -> Door:
        signed = encryption.decrypt(self._link.secret, _read(tree, DOOR, 4096))
        return crypto.verify(self._purpose("door"), signed, Door, author=self._link.owner)[1]

    def close_mailbox(self, mailbox: Mailbox) -> bytes:
        return crypto.seal(self._link.owner, self._me.sign(self._purpose("mailbox"), mailbox))

    def open_mailbox(self, tree: Tree, tag: str) -> tuple[bytes, Mailbox]:
        signed = self._me.unseal(_read(tree, f"inbox/{tag}", MAX_MAILBOX_BYTES))
        viewer, mailbox = crypto.verify(self._purpose("mailbox"), signed, Mailbox)
        if not hmac.compare_digest(mailbox.secret, self._link.secret) or tag != self.tag(viewer):
            raise Rejected
        return viewer, mailbox

    def close_letter(self, viewer: bytes, letter: Letter) -> bytes:
        return crypto.seal(viewer, self._me.sign(self._purpose("letter", viewer), letter))

    def open_letter(self, tree: Tree) -> Letter:
        signed = self._me.unseal(_read(tree, f"outbox/{self.tag(self._me.public)}", _LARGEST_LETTER))
        return crypto.verify(self._purpose("letter", self._me.public), signed, Letter, author=self._link.owner)[1]

    def _purpose(self, kind: str, reader: bytes = b"") -> bytes:
        return f"session-sync share 1 {kind} {self._link.id} {self._link.owner.hex()} {reader.hex()}\n".encode()


def wrap(data: bytes) -> tuple[Parcel, bytes]:
    key = encryption.new_secret()
    encrypted = encryption.encrypt(key, deflate([data]))
    return Parcel(hashlib.sha256(encrypted).hexdigest(), key, len(data)), encrypted


def unwrap(encrypted: bytes, parcel: Parcel) -> bytes:
    return inflate(encryption.decrypt(parcel.key, vouched_for(encrypted, parcel)), parcel.size)


def vouched_for(encrypted: bytes, parcel: Parcel) -> bytes:
    """Other viewers have the key too, so it is the digest in the owner's letter that counts."""
    if hashlib.sha256(encrypted).hexdigest() != parcel.digest:
        raise Rejected
    return encrypted


def read_parcel(tree: Tree, parcel: Parcel) -> bytes:
    return _read(tree, f"data/{parcel.digest}", 2 * parcel.size + 4096)


def _read(tree: Tree, path: str, limit: int) -> bytes:
    try:
        return tree.read(path, limit) or b""
    except Malformed:
        raise Rejected from None
