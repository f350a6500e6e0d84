"""Waits on a relay, for admission or for new turns."""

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
_PASSING = (Code.RELAY_UNREACHABLE, Code.RELAY_TAMPERED, Code.BUSY)


def watch(
    folders: Folders, link: Link, look: Callable[[ViewerConnection], T], timeout: float = math.inf
) -> Iterator[T | UserError]:
    """What `look` makes of each visit, or what kept it from the relay for now. The last is made as time runs out."""
    poll_interval, deadline, viewer_state = PollInterval(), time.monotonic() + timeout, None
    while True:
        is_last, had_news = time.monotonic() >= deadline, False
        try:
            with connect_as_viewer(folders, link) as connection:
                connection.refresh()
                had_news, viewer_state = connection.joined.viewer_state != viewer_state, connection.joined.viewer_state
                seen: T | UserError = look(connection)
        except UserError as problem:
            if is_last or problem.code not in _PASSING:
                raise
            seen = problem
        yield seen
        if is_last:
            return
        poll_interval.pause([link.relay], had_news=had_news, at_most=deadline - time.monotonic())


class Follower:
    """Gives each turn of a share, and of the viewer's forks, once."""

    def __init__(self, fork: str | None, last: int | None) -> None:
        self._fork = fork
        self._last = last
        self._shown: dict[str, tuple[Stream, int]] = {}
        """Each stream as it was, and when its last turn began."""
        self._is_in_a_fork = False

    def news(self, connection: ViewerConnection) -> list[Item]:
        if connection.is_waiting:
            return []
        shared = connection.read()
        streams = {"": stream_of(shared, self._fork), **({} if self._fork else shared.forks)}
        items = [] if self._shown else list(transcript_of(shared, self._fork, self._last).items)
        if not self._shown:
            self._is_in_a_fork = len(streams) > 1
        for name, stream in streams.items() if self._shown else ():
            new = self._new_turns(shared, name, stream)
            if stream.held and (new or name not in self._shown or not self._shown[name][0].held):
                new.append(held_note())
            if new:
                back = [Item("turn", "The session itself", time=new[0].time)] if self._is_in_a_fork else []
                items += [*([fork_heading(stream)] if name else back), *new]
                self._is_in_a_fork = bool(name)
        for name, stream in streams.items():
            if name not in self._shown or self._shown[name][0] != stream:
                self._shown[name] = stream, _start_of_turn(shared, stream, stream.turns)
        return items

    def _new_turns(self, shared: SharedSession, name: str, stream: Stream) -> list[Item]:
        if name not in self._shown:
            return list(turns_of(shared, stream, stream.base_turns))
        before, began = self._shown[name]
        if before == stream:
            return []
        if _start_of_turn(shared, stream, before.turns) == began:
            return list(turns_of(shared, stream, before.turns))
        note = Item("note", "Turns above have been replaced on the owner's machine. This is the session now.")
        return [note, *turns_of(shared, stream, stream.base_turns)]


def _start_of_turn(shared: SharedSession, stream: Stream, turn: int) -> int:
    return (
        next((item.time for item in turns_of(shared, stream, turn - 1, turn) if item.kind == "turn"), 0) if turn else 0
    )
