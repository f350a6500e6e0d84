"""Polls a relay while a viewer waits for admission, for an answer or for new turns."""

import math
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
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
    folders: Folders, link: Link, look: Callable[[ViewerConnection], T], timeout: float = math.inf
) -> Iterator[T | UserError]:
    """Poll the relay, and yield what `look` returns for each refreshed connection, or the error if it is transient.

    One last poll is made when `timeout` seconds have passed. Its error is raised even if it is transient.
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
                result: T | UserError = look(connection)
        except UserError as error:
            if is_last or error.code not in _TRANSIENT_CODES:
                raise
            result = error
        yield result
        if is_last:
            return
        poll_interval.pause([link.relay], had_news=had_news, at_most=deadline - time.monotonic())


class Follower:
    """Tracks what `share read --follow` has shown, so that each turn of the session and its forks is shown once."""

    def __init__(self, fork: str | None, last: int | None) -> None:
        self._fork = fork
        self._last = last
        self._shown: dict[str, tuple[Stream, int]] = {}
        """Each stream as it was last shown, and when its last turn began. The key is a fork's id, or "" for the main
        log.
        """
        self._is_in_a_fork = False
        """Whether the output so far ends under a fork's heading."""

    def take_new_items(self, connection: ViewerConnection) -> list[Item]:
        """Return the transcript items that have not been shown yet, and remember them as shown."""
        if connection.is_waiting:
            return []
        shared = connection.read()
        streams = {"": stream_of(shared, self._fork)}
        if not self._fork:
            streams |= shared.forks
        if self._shown:
            items = []
            for name, stream in streams.items():
                items += self._new_section(shared, name, stream)
        else:
            items = list(transcript_of(shared, self._fork, self._last).items)
            self._is_in_a_fork = len(streams) > 1
        for name, stream in streams.items():
            if name not in self._shown or self._shown[name][0] != stream:
                self._shown[name] = stream, _turn_start_time(shared, stream, stream.turns)
        return items

    def _new_section(self, shared: SharedSession, name: str, stream: Stream) -> list[Item]:
        """Return one stream's new items, under a heading if one is needed to tell which log they belong to."""
        items = self._new_turns(shared, name, stream)
        was_held = name in self._shown and self._shown[name][0].held
        if stream.held and (items or not was_held):
            items.append(held_note())
        if not items:
            return []
        if name:
            items.insert(0, fork_heading(stream))
        elif self._is_in_a_fork:
            items.insert(0, Item("turn", "The session itself", time=items[0].time))
        self._is_in_a_fork = bool(name)
        return items

    def _new_turns(self, shared: SharedSession, name: str, stream: Stream) -> list[Item]:
        """Return the items of a stream's new turns. If shown turns were replaced, return a note and all its turns."""
        if name not in self._shown:
            return list(turns_of(shared, stream, stream.base_turns))
        shown_stream, last_turn_began = self._shown[name]
        if shown_stream == stream:
            return []
        if _turn_start_time(shared, stream, shown_stream.turns) == last_turn_began:
            return list(turns_of(shared, stream, shown_stream.turns))
        note = Item("note", "Turns above have been replaced on the owner's machine. This is the session now.")
        return [note, *turns_of(shared, stream, stream.base_turns)]


def _turn_start_time(shared: SharedSession, stream: Stream, turn: int) -> int:
    """Return the time at which the turn began, or 0 if the stream has no such turn."""
    if not turn:
        return 0
    return next((item.time for item in turns_of(shared, stream, turn - 1, turn) if item.kind == "turn"), 0)
