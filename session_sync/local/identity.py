"""Keeps `machine.json`, whose random ids tell this machine from all others. Host names cannot, since they repeat."""

import os
import threading
from contextlib import suppress
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.local.folders import Folders
from session_sync.local.saved import SavedFile
from session_sync.model.records import Time, time_after
from session_sync.system import clock

RandomName = Annotated[str, Meta(pattern="^[0-9a-f]{6}$")]


def _random_name() -> str:
    return os.urandom(3).hex()


class MachineNames(Struct):
    """The content of `machine.json`."""

    version: Literal[1] = 1
    id: RandomName = field(default_factory=_random_name)
    writer: RandomName = field(default_factory=_random_name)
    """The name of this machine in the seal of an encrypted repository."""
    written: Time = 0
    """The time of this machine's last write to the repository. A later write under this id comes from a copy."""


class MachineIdentity:
    """This keeps the random ids by which a repository tells this machine from others, as host names can repeat.

    The *machine id* appears in the repository index and in timestamps. The *writer name* appears in the seal of an
    encrypted repository.
    """

    def __init__(self, folders: Folders) -> None:
        """Prepare to read `machine.json` on first use.

        The file is not flushed to disk (`is_durable=False`), and its error has no remedy text, because a lost or
        unreadable file is simply replaced by one with new ids.
        """
        self._file = SavedFile(folders.machine_file, MachineNames, Code.STATE_UNREADABLE, "", is_durable=False)
        self._legacy_id_file = folders.config / "machine-id"
        self._lock = threading.Lock()
        self._names: MachineNames | None = None

    @property
    def names(self) -> MachineNames:
        """Return this machine's ids, creating and saving them if the file is missing or unreadable.

        An earlier release kept the machine id in a file of its own. If that file exists, its id is reused and the file
        is deleted.
        """
        with self._lock:
            with suppress(UserError):  # An unreadable file is replaced below, because new ids do no harm.
                self._names = self._names or self._file.load()
            if not self._names:
                self._names = MachineNames()
                with suppress(OSError, ValueError):
                    self._names.id = f"{int(self._legacy_id_file.read_bytes(), 16):06x}"[:6]
                self._file.save(self._names)
                self._legacy_id_file.unlink(missing_ok=True)
            return self._names

    def note_write(self) -> int:
        """Save the time of a new write to the repository, and return that time in milliseconds.

        If the repository shows a later write under our id than the saved time, we conclude that a copy of this machine
        exists, such as a restored backup. So call this before the push. Otherwise a kill just after the push would make
        our own write look like the work of such a copy.
        """
        self.names.written = time_after(self.names.written, clock.now_ms())
        self._file.save(self.names)
        return self.names.written

    def renew(self, *, keep_id: bool) -> None:
        """Give this machine a new writer name and, unless `keep_id` is set, a new machine id too.

        A new writer name is needed after the repository was reset to an older commit, so that our next write cannot be
        mistaken for the write that was lost. A new machine id is needed when this machine's files turn out to be a copy
        of another machine's. `written`, the time of the last write, is kept only if the id is kept.
        """
        self._names = MachineNames(id=self.names.id, written=self.names.written) if keep_id else MachineNames()
        self._file.save(self._names)
