"""One exchange with a git server, under a time limit, with its failures put into words."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dulwich.client import GitClient
from dulwich.errors import GitProtocolError

from session_sync.credentials import credentials_in
from session_sync.errors import Problem
from session_sync.git import faults
from session_sync.git.address import Address
from session_sync.git.branch import Access
from session_sync.git.configuration import GitSettings
from session_sync.git.internals import is_choking
from session_sync.system.time_limits import time_limit

_QUOTED_END = 200
_BUFFERED_BYTES = 4 << 20
_SLOWEST_BYTES_PER_SECOND = 8 << 10


class Transport(ABC):
    failures: tuple[type[Exception], ...] = (GitProtocolError, ConnectionError)

    def __init__(self, address: Address, access: Access, settings: GitSettings, cache_folder: Path) -> None:
        self.address = address
        self.access = access
        self._settings = settings
        self._folder = cache_folder
        self.still_alive: Callable[[], None] = lambda: None

    @contextmanager
    def exchange(self, upload_bytes: int = 0) -> Iterator[GitClient]:
        # What we have written lies in buffers that we cannot see into, and a slow line is busy with it for long.
        timeout = self.access.timeout + min(upload_bytes, _BUFFERED_BYTES) / _SLOWEST_BYTES_PER_SECOND
        client = self._client(timeout)
        try:
            with time_limit(timeout, faults.stalled(self.address.place, timeout), self._unblock) as self.still_alive:
                yield client
        except Exception as error:
            if isinstance(error, self.failures) or is_choking(error):
                raise self._explain(error) from None
            raise
        finally:
            self._hang_up()

    def quote(self, words: str) -> str:
        """The server's own words, fit to be shown and saved."""
        words = re.sub(r"\s+", " ", words).strip(" .")
        if credentials_in(words):
            return "(withheld: it holds a credential)"
        return words if len(words) <= 2 * _QUOTED_END else f"{words[:_QUOTED_END]} … {words[-_QUOTED_END:]}"

    @abstractmethod
    def is_public(self) -> bool: ...

    @abstractmethod
    def expect_push(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _client(self, timeout: float) -> GitClient: ...

    @abstractmethod
    def _explain(self, error: Exception) -> Problem: ...

    @abstractmethod
    def _unblock(self) -> None: ...

    @abstractmethod
    def _hang_up(self) -> None: ...
