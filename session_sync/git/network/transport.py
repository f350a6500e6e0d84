"""This module runs exchanges with a git server under a time limit, and turns their failures into errors for the user.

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
_QUOTED_CHARACTERS_PER_END = 200
_BUFFERED_BYTES = 4 << 20
_SLOWEST_BYTES_PER_SECOND = 8 << 10
LONGEST_UPLOAD_SILENCE = _BUFFERED_BYTES / _SLOWEST_BYTES_PER_SECOND
_POLL_SECONDS = 0.2
_GIVE_WAY_SECONDS = 5


class _AbandonedError(Exception):
    """This error ends the thread of an exchange that nobody waits for any more."""


class Transport(ABC):
    """A transport is the way to one git server, over SSH or HTTP.

    An exchange is one conversation with the server, such as a fetch or a push.
    """

    connection_errors: tuple[type[Exception], ...] = (GitProtocolError, ConnectionError)
    """The exceptions that mean a failure of the connection or the server, as opposed to a bug."""

    def __init__(self, address: Address, options: RemoteOptions, settings: GitSettings, cache_folder: Path) -> None:
        self.address = address
        self.options = options
        self._settings = settings
        self._cache_folder = cache_folder
        self._current_exchange: object = None
        """A token that identifies the running exchange, or None if none is running."""
        self._thread_state = threading.local()
        self._last_activity = 0.0

    def exchange(self, work: Callable[[GitClient], T]) -> T:
        """Run `work` as one whole exchange, under the time limit, and return its result."""
        try:
            return self.wait_for(self.begin(work))
        finally:
            self.end()

    def begin(self, work: Callable[[GitClient], T]) -> Future[T]:
        """Start an exchange in a background thread. It lasts until `end`, and only one runs at a time."""
        client = self._make_client()
        exchange = object()
        self._current_exchange = exchange

        def run() -> T:
            self._thread_state.exchange = exchange
            return work(client)

        return in_the_background(run)

    def wait_for(self, wanted: Future[T], *others: Future[Any], upload_bytes: int = 0) -> T:
        """Return the result of `wanted`. Raise an error if one of `others` fails first, or the server stays silent.

        A large `upload_bytes` allows a longer silence.
        """
        # Sent data lies in buffers that we cannot see into, and a slow connection takes long to drain them.
        upload_allowance = min(upload_bytes / _SLOWEST_BYTES_PER_SECOND, LONGEST_UPLOAD_SILENCE)
        self._last_activity = time.monotonic()
        while not (done := wait([wanted, *others], _POLL_SECONDS, FIRST_COMPLETED).done):
            check_time_limits()
            self._check_silence(time.monotonic() - self._last_activity, upload_allowance)
        try:
            for future in done:
                future.result()
        except Exception as error:
            if isinstance(error, self.connection_errors) or is_protocol_error(error):
                raise self._to_user_error(error) from None
            raise
        if upload_allowance > _GIVE_WAY_SECONDS:
            # A large upload got through, so the extra time that `_check_silence` saved is no longer needed.
            (self._cache_folder / "patience").unlink(missing_ok=True)
        return wanted.result()

    def end(self) -> None:
        """End the current exchange and hang up. If its thread is still running, it stops at its next activity."""
        self._current_exchange = None
        self._hang_up()

    def note_activity(self) -> None:
        """Record that the exchange is making progress, or stop its thread if the exchange has been ended.

        Only the exchange's own thread calls this.
        """
        if self._thread_state.exchange is not self._current_exchange:
            raise _AbandonedError
        self._last_activity = time.monotonic()

    def _check_silence(self, silence: float, upload_allowance: float) -> None:
        """Raise `UserError` if the server has been silent for too long. Both arguments are in seconds.

        The limit is the timeout plus `upload_allowance`. It is much shorter while another run waits for this one.
        """
        if silence > self.options.timeout + upload_allowance:
            raise remote_errors.stalled(self.address.display_name, self.options.timeout + upload_allowance)
        if silence < _POLL_SECONDS or not self.options.is_in_the_way():
            return
        # Another sync is waiting, and a new connection may well work where this one hangs.
        patience = min(cache.load(self._cache_folder / "patience", float) or _GIVE_WAY_SECONDS, upload_allowance)
        if silence > max(patience, _GIVE_WAY_SECONDS):
            # The connection may only be slow, so each next large upload gets more time, until one gets through.
            if upload_allowance > _GIVE_WAY_SECONDS:
                cache.save(self._cache_folder / "patience", patience * 3)
            server = self.address.display_name
            message = f"{server} was silent for {silence:.0f} seconds, so this run gave way to a later one."
            raise UserError(Code.REMOTE_STALLED, message, "That run goes on with the work.")

    def quote(self, text: str) -> str:
        """Return a server's message in a form that is safe to show and save: one short line, with no secret."""
        text = re.sub(r"\s+", " ", text).strip(" .")
        if credentials_in(text):
            return "(withheld: it holds a credential)"
        return (
            text
            if len(text) <= 2 * _QUOTED_CHARACTERS_PER_END
            else f"{text[:_QUOTED_CHARACTERS_PER_END]} … {text[-_QUOTED_CHARACTERS_PER_END:]}"
        )

    @abstractmethod
    def is_public(self) -> bool:
        """Tell whether the repository is known to be readable without a login."""

    @abstractmethod
    def expect_push(self) -> None:
        """Start, in the background, the work that a push would otherwise have to wait for."""

    @abstractmethod
    def close(self) -> None:
        """Close the connections that are kept between exchanges."""

    @abstractmethod
    def _make_client(self) -> GitClient:
        """Return a dulwich client for one exchange."""

    @abstractmethod
    def _to_user_error(self, error: Exception) -> UserError:
        """Return the error that explains a failed exchange to the user."""

    @abstractmethod
    def _hang_up(self) -> None:
        """Release the connection of the current exchange."""
