"""Polls a relay while a viewer waits for admission, for an answer or for new turns."""

import math
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.i18n.messages import tr
from session_sync.local.folders import Folders
from session_sync.share.viewer.connection import ViewerConnection, connect_as_viewer
from session_sync.share.viewer.reading import fork_heading, held_note, stream_of, transcript_of, turns_of
from session_sync.share.viewer.shared_session import SharedSession
from session_sync.share.wire.link import Link
from session_sync.share.wire.messages import Stream
from session_sync.share.wire.poll_interval import PollInterval
from session_sync.transcript.items import Item

T = TypeVar("T")
_TRANSIENT_CODES = (Code.RELAY_UNREACHABLE, Code.RELAY_TAMPERED, Code.BUSY)


def watch(
    folders: Folders, link: Link, read_result: Callable[[ViewerConnection], T], timeout: float = math.inf
) -> Iterator[T | UserError]:
    """Poll the relay, and after each poll yield what `read_result` returns for the refreshed connection.

    If a poll fails with a transient error, that error is yielded instead. One last poll is made when `timeout` seconds
    have passed, and an error of that last poll is raised even if it is transient.
    """
    poll_interval = PollInterval()
    deadline = time.monotonic() + timeout
    last_viewer_state = None
    while True:
        is_last = time.monotonic() >= deadline
        had_news = False
        try:
            with connect_as_viewer(folders, link) as connection:
                connection.refresh()
                had_news = connection.joined.viewer_state != last_viewer_state
                last_viewer_state = connection.joined.viewer_state
                result: T | UserError = read_result(connection)
        except UserError as error:
            if is_last or error.code not in _TRANSIENT_CODES:
                raise
            result = error
        yield result
        if is_last:
            return
        # The pause is short after news, and grows while nothing happens.
        poll_interval.pause([link.relay], had_news=had_news, at_most=deadline - time.monotonic())


class Follower:
    """Tracks what `share read --follow` has shown, so that each turn of the session and its forks is shown once.

    Each followed log is known by a `fork_id`, which is empty for the main log: the shared session, or the one fork that
    the user chose. `_shown` maps that id to the log's stream as last shown, and the start time of its last turn.
    """

    def __init__(self, fork: str | None, last: int | None) -> None:
        """Follow only `fork` if it is given. With `last`, the first output has only that many turns of each log."""
        self._fork = fork
        self._last_turns = last
        self._shown: dict[str, tuple[Stream, int]] = {}
        self._output_ends_in_a_fork = False
        """Whether the output so far ends under a fork's heading."""

    def take_new_items(self, connection: ViewerConnection) -> list[Item]:
        """Return the transcript items that have not been shown yet, and remember them as shown."""
        # There is nothing to show until the owner has decided on the viewer's join request.
        if connection.is_waiting:
            return []
        shared = connection.read()
        # The key "" stands for the main log: the chosen fork, or else the shared session. Other keys are fork ids.
        streams = {"": stream_of(shared, self._fork)}
        if not self._fork:
            streams |= shared.forks
        # `_shown` maps each key to the stream as it was last shown, and the start time of its last turn. It is empty on
        # the first call, which returns the transcript so far.
        if self._shown:
            items = []
            for fork_id, stream in streams.items():
                items += self._new_section(shared, fork_id, stream)
        else:
            items = list(transcript_of(shared, self._fork, self._last_turns).items)
            self._output_ends_in_a_fork = len(streams) > 1
        for fork_id, stream in streams.items():
            if fork_id not in self._shown or self._shown[fork_id][0] != stream:
                self._shown[fork_id] = stream, _turn_start_time(shared, stream, stream.turns)
        return items

    def _new_section(self, shared: SharedSession, fork_id: str, stream: Stream) -> list[Item]:
        """Return one stream's new items, under a heading if one is needed to tell which log they belong to."""
        items = self._new_turns(shared, fork_id, stream)
        was_held = fork_id in self._shown and self._shown[fork_id][0].held
        # Say that later turns are held back when the hold begins, and again after any new turns.
        if stream.held and (items or not was_held):
            items.append(held_note())
        if not items:
            return []
        if fork_id:
            items.insert(0, fork_heading(stream))
        elif self._output_ends_in_a_fork:
            # The last printed turns were a fork's, so a heading must show that the session itself continues here.
            items.insert(0, Item("turn", tr("The session itself"), time=items[0].time))
        self._output_ends_in_a_fork = bool(fork_id)
        return items

    def _new_turns(self, shared: SharedSession, fork_id: str, stream: Stream) -> list[Item]:
        """Return the items of a stream's new turns. If shown turns were replaced, return a note and all its turns."""
        if fork_id not in self._shown:
            return list(turns_of(shared, stream, stream.base_turns))
        shown_stream, last_turn_began = self._shown[fork_id]
        if shown_stream == stream:
            return []
        # If the last turn that was shown still has the same start time, the log has only grown. Otherwise the owner's
        # machine has replaced turns, for example after a conflict. A fork's first `base_turns` turns are never
        # repeated.
        if _turn_start_time(shared, stream, shown_stream.turns) == last_turn_began:
            return list(turns_of(shared, stream, shown_stream.turns))
        note = Item("note", tr("Turns above have been replaced on the owner's machine. This is the session now."))
        return [note, *turns_of(shared, stream, stream.base_turns)]


def _turn_start_time(shared: SharedSession, stream: Stream, turn: int) -> int:
    """Return the time at which the turn began, or 0 if the stream has no such turn."""
    if not turn:
        return 0
    return next((item.time for item in turns_of(shared, stream, turn - 1, turn) if item.kind == "turn"), 0)
