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
from session_sync.i18n.messages import Text, tr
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
_GIVE_UP_SECONDS = 5


class _AbandonedError(Exception):
    """This error ends the thread of an exchange that nobody waits for any more."""


class Transport(ABC):
    """A transport runs exchanges with one git server, over SSH or HTTP, and gives up if the server stays silent.

    An *exchange* is one conversation with the server, such as a fetch or a push. dulwich has no timeout of its own, so
    each exchange runs in a background thread, which the caller can stop waiting for.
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
        # The thread remembers this token, so that `note_activity` can tell when the thread's exchange has been ended.
        exchange = object()
        self._current_exchange = exchange

        def run() -> T:
            self._thread_state.exchange = exchange
            return work(client)

        return in_the_background(run)

    def wait_for(self, wanted: Future[T], *others: Future[Any], upload_bytes: int = 0) -> T:
        """Return the result of `wanted`. Raise an error if one of `others` fails first, or the server stays silent.

        `upload_bytes` is the size of the data that the exchange sends. A larger upload is allowed a longer silence.
        """
        # Data that we have sent may still sit in network buffers, so a slow upload looks like a silent server.
        # Therefore extend the timeout by the seconds that a very slow connection would need for the data.
        upload_allowance = min(upload_bytes / _SLOWEST_BYTES_PER_SECOND, LONGEST_UPLOAD_SILENCE)
        self._last_activity = time.monotonic()
        while not (done := wait([wanted, *others], _POLL_SECONDS, FIRST_COMPLETED).done):
            # Besides the silence, check any time limit that a caller has set for its whole work.
            check_time_limits()
            self._check_silence(time.monotonic() - self._last_activity, upload_allowance)
        try:
            for future in done:
                future.result()
        except Exception as error:
            if isinstance(error, self.connection_errors) or is_protocol_error(error):
                raise self._to_user_error(error) from None
            raise
        if upload_allowance > _GIVE_UP_SECONDS:
            # The file says how long a large upload may be silent while another sync waits. That time grows with each
            # abandoned upload. This upload succeeded, so go back to the default.
            self._upload_wait_file.unlink(missing_ok=True)
        return wanted.result()

    def end(self) -> None:
        """End the current exchange and hang up. If its thread still runs, `note_activity` will stop the thread."""
        self._current_exchange = None
        self._hang_up()

    def note_activity(self) -> None:
        """Restart the timeout, because the exchange has made progress. Only the exchange's own thread calls this.

        If the exchange has been ended in the meantime, raise `_AbandonedError` to stop that thread.
        """
        if self._thread_state.exchange is not self._current_exchange:
            raise _AbandonedError
        self._last_activity = time.monotonic()

    def _check_silence(self, silence: float, upload_allowance: float) -> None:
        """Raise `UserError` if the server has been silent for too long. `silence` is the number of seconds so far.

        The limit is the timeout plus `upload_allowance`, the extra seconds for a large upload. The limit is much
        shorter while another sync is waiting for this sync to end.
        """
        if silence > self.options.timeout + upload_allowance:
            raise remote_errors.stalled(self.address.display_name, self.options.timeout + upload_allowance)
        is_another_sync_waiting = self.options.is_run_waiting
        if silence >= _POLL_SECONDS and is_another_sync_waiting():
            self._give_up_for_waiting_run(silence, upload_allowance)

    @property
    def _upload_wait_file(self) -> Path:
        """Return the cache file that says for how many seconds a large upload may be silent while another run waits."""
        return self._cache_folder / "patience"

    def _give_up_for_waiting_run(self, silence: float, upload_allowance: float) -> None:
        """Raise `UserError` after only a few seconds of `silence`, because another sync is waiting to start.

        Our connection may be dead, and the other sync's new connection may well work. `upload_allowance` is the number
        of seconds that our upload, if any, could need on a very slow connection.
        """
        upload_wait = min(cache.load(self._upload_wait_file, float) or _GIVE_UP_SECONDS, upload_allowance)
        if silence > max(upload_wait, _GIVE_UP_SECONDS):
            # The connection may only be slow. If every sync gave up equally early, a large upload would never finish.
            # So the next large upload gets three times as long.
            if upload_allowance > _GIVE_UP_SECONDS:
                cache.save(self._upload_wait_file, upload_wait * 3)
            server = self.address.display_name
            message = tr(
                "{server} was silent for {seconds} seconds, so this run gave way to a later one.",
                server=server,
                seconds=round(silence),
            )
            raise UserError(Code.REMOTE_STALLED, message, tr("The later run continues the work."))

    def quote(self, text: str) -> Text:
        """Return a server's message in a form that is safe to show and save: one short line, with no secret."""
        text = re.sub(r"\s+", " ", text).strip(" .")
        if credentials_in(text):
            return tr("(withheld: it holds a credential)")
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
