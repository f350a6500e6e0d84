"""All that leans on how dulwich works inside, which is why its minor release is pinned."""

import logging
import traceback
from collections.abc import Iterator

import dulwich.client
from dulwich.client import GitClient
from dulwich.errors import HangupException
from dulwich.pack import UnpackedObject

from session_sync.git.objects import BLOB, ObjectID
from session_sync.system.processes import PipedProcess

# The server's acknowledgements of this many claims still fit in an SSH channel's window.
MOST_CLAIMS = 20_000
dulwich.client.MAX_IN_VAIN = MOST_CLAIMS + 1
# dulwich logs a warning when a server lacks filters, which cron would mail.
logging.getLogger("dulwich").addHandler(logging.NullHandler())


class Claims:
    """What we tell the server that we have, in the shape of dulwich's graph walker."""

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
    """In the shape of the `SubprocessWrapper` that dulwich expects of an ssh vendor."""

    def close(self) -> None:
        """Waiting for ssh to end would cost a round trip."""
        self.shut()

    def can_read(self) -> bool:
        # Told yes, dulwich reads the server's list of shallow commits as if it were an acknowledgement.
        return False


def precompressed(identity: ObjectID, entry: Iterator[bytes]) -> UnpackedObject:
    """dulwich writes `comp_chunks` as they are, so nothing is compressed twice."""
    record = UnpackedObject(BLOB, sha=bytes.fromhex(identity.decode()), decomp_chunks=[])
    record.comp_chunks = entry  # type: ignore[assignment]
    return record


def receiving_command(path: str) -> bytes:
    """What dulwich will ask ssh to run for a push."""
    return b"git-receive-pack " + dulwich.client._quote_remote_path(path.encode()[path.startswith("/~") :])


def is_hang_up(error: Exception) -> bool:
    """dulwich wraps a broken connection, and a packet that is cut short, in the error that it has for all else."""
    causes = (error, error.__cause__)
    return any(isinstance(each, HangupException | OSError) for each in causes) or "Length of pkt" in str(error)


def is_dumb_http_server(client: GitClient) -> bool:
    return bool(getattr(client, "dumb", False))


def is_protocol_error(error: Exception) -> bool:
    """Besides its own errors, dulwich raises built-in ones on answers that are not git's. Ours are bugs."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    is_ours = frame.f_globals["__name__"].startswith("session_sync")
    return isinstance(error, ValueError | AssertionError | IndexError | NotImplementedError) and not is_ours
