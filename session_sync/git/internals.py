"""This module holds all code that depends on dulwich's internals, which are why its minor release is pinned."""

import logging
import traceback
from collections.abc import Iterator

import dulwich.client
from dulwich.client import GitClient
from dulwich.errors import HangupException
from dulwich.pack import UnpackedObject

from session_sync.git.objects import BLOB, ObjectID
from session_sync.system.processes import PipedProcess

# The server's acknowledgements of this many "have" lines still fit in an SSH channel's window.
MAX_HAVES = 20_000
dulwich.client.MAX_IN_VAIN = MAX_HAVES + 1
# dulwich logs a warning when a server lacks filters, which cron would mail.
logging.getLogger("dulwich").addHandler(logging.NullHandler())


class Haves:
    """The "have" lines of a fetch, which tell the server what we hold. The class acts as dulwich's graph walker.

    `acknowledged` becomes true once the server confirms that it has one of those objects too.
    """

    def __init__(self, objects: list[ObjectID], shallow: ObjectID | None) -> None:
        self._objects = iter(objects)
        self.shallow = {shallow} if shallow else set()
        self.acknowledged = False

    def __next__(self) -> ObjectID | None:
        return next(self._objects, None)

    def ack(self, sha: ObjectID) -> None:
        self.acknowledged = True

    def nak(self) -> None:
        pass


class SshProcess(PipedProcess):
    """An ssh process with the interface of the `SubprocessWrapper` that dulwich expects from an ssh vendor."""

    def close(self) -> None:
        """Shut the connection without waiting for ssh to end, which would cost a round trip."""
        self.shut()

    def can_read(self) -> bool:
        # If this returned True, dulwich would read the server's list of shallow commits as an acknowledgement.
        return False


def precompressed(oid: ObjectID, entry_chunks: Iterator[bytes]) -> UnpackedObject:
    """Wrap the chunks of a finished pack entry as an object that dulwich can send.

    dulwich writes `comp_chunks` as they are, so nothing is compressed twice.
    """
    unpacked = UnpackedObject(BLOB, sha=bytes.fromhex(oid.decode()), decomp_chunks=[])
    unpacked.comp_chunks = entry_chunks  # type: ignore[assignment]
    return unpacked


def receive_pack_command(path: str) -> bytes:
    """Return the command that dulwich will ask ssh to run for a push to the repository at `path`."""
    if path.startswith("/~"):
        path = path[1:]
    return b"git-receive-pack " + dulwich.client._quote_remote_path(path.encode())


def is_hang_up(error: Exception) -> bool:
    """Tell whether the error means that the connection broke or that a packet ended early.

    dulwich wraps both in its general error, so the cause and the text have to be inspected.
    """
    causes = (error, error.__cause__)
    return any(isinstance(cause, HangupException | OSError) for cause in causes) or "Length of pkt" in str(error)


def is_dumb_http_server(client: GitClient) -> bool:
    return bool(getattr(client, "dumb", False))


def is_protocol_error(error: Exception) -> bool:
    """Tell whether the error is a built-in one that dulwich raised because an answer was not in git's protocol.

    The same errors are bugs when our own code raises them.
    """
    *_, (innermost_frame, _) = traceback.walk_tb(error.__traceback__)
    raised_in_our_code = innermost_frame.f_globals["__name__"].startswith("session_sync")
    return isinstance(error, ValueError | AssertionError | IndexError | NotImplementedError) and not raised_in_our_code
