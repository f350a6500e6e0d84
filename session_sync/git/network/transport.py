"""One exchange with a git server, under a time limit, with its failures put into words.

Neither ssh nor dulwich has a time limit. So each exchange runs in a thread of its own, which we can stop waiting for.
"""

import re
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path
from typing import Any, TypeVar

from dulwich.client import GitClient
from dulwich.errors import GitProtocolError

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.git import remote_errors
from session_sync.git.address import Address
from session_sync.git.branch import RemoteOptions
from session_sync.git.configuration import GitSettings
from session_sync.git.internals import is_protocol_error
from session_sync.security.credentials import credentials_in
from session_sync.system import cache
from session_sync.system.threads import in_the_background
from session_sync.system.time_limits import check_time_limits

T = TypeVar("T")
_QUOTED_END = 200
_BUFFERED_BYTES = 4 << 20
_SLOWEST_BYTES_PER_SECOND = 8 << 10
LONGEST_UPLOAD_SILENCE = _BUFFERED_BYTES / _SLOWEST_BYTES_PER_SECOND
_POLL_SECONDS = 0.2
_GIVE_WAY_SECONDS = 5


class _Abandoned(Exception):
    """Ends the thread of an exchange that nobody waits for any more."""


class Transport(ABC):
    failures: tuple[type[Exception], ...] = (GitProtocolError, ConnectionError)

    def __init__(self, address: Address, access: RemoteOptions, settings: GitSettings, cache_folder: Path) -> None:
        self.address = address
        self.access = access
        self._settings = settings
        self._folder = cache_folder
        self._exchange: object = None
        self._thread = threading.local()
        self._last_heard = 0.0

    def exchange(self, work: Callable[[GitClient], T]) -> T:
        try:
            return self.wait_for(self.begin(work))
        finally:
            self.end()

    def begin(self, work: Callable[[GitClient], T]) -> Future[T]:
        """Start an exchange. It lasts until `end`, and there is only one at a time."""
        client, self._exchange = self._client(), (exchange := object())

        def run() -> T:
            self._thread.exchange = exchange
            return work(client)

        return in_the_background(run)

    def wait_for(self, wanted: Future[T], *others: Future[Any], upload_bytes: int = 0) -> T:
        """Return the wanted result, unless one of the others fails first or the server stays silent."""
        # What we have written lies in buffers that we cannot see into, and a slow line is busy with it for long.
        allowance = min(upload_bytes / _SLOWEST_BYTES_PER_SECOND, LONGEST_UPLOAD_SILENCE)
        self._last_heard = time.monotonic()
        while not (done := wait([wanted, *others], _POLL_SECONDS, FIRST_COMPLETED).done):
            check_time_limits()
            self._limit_silence(time.monotonic() - self._last_heard, allowance)
        try:
            for future in done:
                future.result()
        except Exception as error:
            if isinstance(error, self.failures) or is_protocol_error(error):
                raise self._explain(error) from None
            raise
        if allowance > _GIVE_WAY_SECONDS:
            (self._folder / "patience").unlink(missing_ok=True)
        return wanted.result()

    def end(self) -> None:
        self._exchange = None
        self._hang_up()

    def still_alive(self) -> None:
        """Note that the exchange is making progress. Its own thread calls this."""
        if self._thread.exchange is not self._exchange:
            raise _Abandoned
        self._last_heard = time.monotonic()

    def _limit_silence(self, silence: float, allowance: float) -> None:
        if silence > self.access.timeout + allowance:
            raise remote_errors.stalled(self.address.place, self.access.timeout + allowance)
        if silence < _POLL_SECONDS or not self.access.is_in_the_way():
            return
        # Another sync is waiting, and a new connection may well work where this one hangs.
        patience = min(cache.load(self._folder / "patience", float) or _GIVE_WAY_SECONDS, allowance)
        if silence > max(patience, _GIVE_WAY_SECONDS):
            # The line may only be slow, so the next large upload gets more time, and one of them gets through.
            if allowance > _GIVE_WAY_SECONDS:
                cache.save(self._folder / "patience", patience * 3)
            message = f"{self.address.place} was silent for {silence:.0f} seconds, so this run gave way to a later one."
            raise UserError(Code.REMOTE_STALLED, message, "That run goes on with the work.")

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
    def _client(self) -> GitClient: ...

    @abstractmethod
    def _explain(self, error: Exception) -> UserError: ...

    @abstractmethod
    def _hang_up(self) -> None: ...
