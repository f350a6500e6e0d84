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
    """This class tells the git server, during a fetch, which objects we already have, so that it can leave them out.

    dulwich uses it as a "graph walker": it sends each id from `__next__` as a "have" line, and calls `ack` or `nak`
    with the server's answer. `shallow` names the commit, if any, that we have without its parents.
    """

    def __init__(self, objects: list[ObjectID], shallow: ObjectID | None) -> None:
        self._objects = iter(objects)
        self.shallow = {shallow} if shallow else set()
        self.acknowledged = False

    def __next__(self) -> ObjectID | None:
        return next(self._objects, None)

    def ack(self, sha: ObjectID) -> None:
        """Record that the server has one of our objects too."""
        self.acknowledged = True

    def nak(self) -> None:
        """Do nothing. dulwich calls this when the server has reported no object in common."""


class SshProcess(PipedProcess):
    """An ssh process with the interface of the `SubprocessWrapper` that dulwich expects from an ssh vendor."""

    def close(self) -> None:
        """Shut the connection without waiting for ssh to end, which would cost a round trip."""
        self.shut()

    def can_read(self) -> bool:
        # Always report that no output is waiting. Otherwise dulwich would read while it still sends "have" lines, and
        # would mistake the server's list of shallow commits for an answer to those lines.
        return False


def precompressed(oid: ObjectID, entry_slices: Iterator[bytes]) -> UnpackedObject:
    """Wrap an already compressed pack entry, given as slices of its bytes, as an object that dulwich can push.

    dulwich sends `comp_chunks` unchanged, so nothing is compressed twice, and the kind `BLOB` is only a placeholder.
    """
    unpacked = UnpackedObject(BLOB, sha=bytes.fromhex(oid.decode()), decomp_chunks=[])
    unpacked.comp_chunks = entry_slices  # type: ignore[assignment]
    return unpacked


def receive_pack_command(path: str) -> bytes:
    """Return the command that dulwich will ask ssh to run for a push to the repository at `path`."""
    if path.startswith("/~"):
        path = path[1:]
    return b"git-receive-pack " + dulwich.client._quote_remote_path(path.encode())


def is_hang_up(error: Exception) -> bool:
    """Tell whether the error means that the connection broke, or that a packet of git's protocol ended early.

    dulwich reports both failures as a general `GitProtocolError`, so we inspect the error's cause and its text.
    """
    causes = (error, error.__cause__)
    return any(isinstance(cause, HangupException | OSError) for cause in causes) or "Length of pkt" in str(error)


def is_dumb_http_server(client: GitClient) -> bool:
    """Tell whether dulwich found that the server only serves static files, which git calls the "dumb" protocol."""
    return bool(getattr(client, "dumb", False))


def is_protocol_error(error: Exception) -> bool:
    """Tell whether the error means that the server's answer was not in git's protocol.

    dulwich raises built-in errors such as `ValueError` for such an answer. The same errors from our own code would be
    bugs, so we check in which module the error was raised.
    """
    *_, (innermost_frame, _) = traceback.walk_tb(error.__traceback__)
    raised_in_our_code = innermost_frame.f_globals["__name__"].startswith("session_sync")
    return isinstance(error, ValueError | AssertionError | IndexError | NotImplementedError) and not raised_in_our_code
