"""This module provides a scratch file for objects that wait for a push."""

import os
import threading
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import IO

from session_sync.system.files import add_filename_to_error, make_private_folder
from session_sync.system.native import disk


class ScratchFile:
    """A scratch file holds git objects until they are pushed, so that they do not fill the memory.

    It is an append-only temporary file that several threads may use. The file has no name, so neither a failed push nor
    a kill leaves it behind.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file: IO[bytes] | None = None
        self._lock: AbstractContextManager[object] = threading.Lock()

    def share_with_workers(self) -> None:
        """Let the processes that are forked from now on use the file too."""
        import multiprocessing

        self._ensure_open()
        with suppress(OSError):  # Without semaphores, no workers are started either.
            self._lock = multiprocessing.get_context("fork").Lock()

    def append(self, data: bytes) -> range:
        """Write the data at the end of the file, and return the range of positions that it occupies."""
        with self._lock:
            file = self._ensure_open()
            start = file.seek(0, os.SEEK_END)
            try:
                file.write(data)
                file.flush()
            except OSError as error:
                add_filename_to_error(error, self._folder)
                raise
        return range(start, start + len(data))

    def read(self, span: range) -> bytes:
        """Return the data at `span`, which is a range of positions that `append` returned."""
        with self._lock:
            return disk.read_at(self._ensure_open().fileno(), len(span), span.start)

    def close(self) -> None:
        with suppress(OSError):  # Closing fails if the buffer still holds data that a full disk did not take.
            if self._file:
                self._file.close()

    def _ensure_open(self) -> IO[bytes]:
        """Return the open file, and create it on first use."""
        if not self._file:
            import tempfile

            make_private_folder(self._folder)
            self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        return self._file
