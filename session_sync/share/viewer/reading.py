"""Turns the rows of a shared session into a transcript."""

from collections.abc import Iterable, Iterator

from session_sync.errors.codes import Code
from session_sync.i18n.messages import tr
from session_sync.share.viewer.shared_session import SharedSession
from session_sync.share.wire.messages import Stream
from session_sync.share.wire.refusals import RefusalError
from session_sync.text.printable import one_line
from session_sync.transcript.items import Item, Transcript, with_subagents
from session_sync.transcript.reader import items_in


def find_fork(shared: SharedSession, text: str) -> str:
    """Return the id of the viewer's fork that starts with `text`. Raise `RefusalError` unless just one does."""
    # Every fork's id starts with "session-", so the user may leave that out. Empty text matches no fork.
    stem = text.removeprefix("session-")
    matches = [child for child in shared.forks if text and child.removeprefix("session-").startswith(stem)]
    if len(matches) != 1:
        raise RefusalError(Code.FORK_UNKNOWN_CHILD)
    return matches[0]


def stream_of(shared: SharedSession, fork: str | None) -> Stream:
    """Return the stream of the fork whose id starts with `fork`, or that of the shared session if none is named."""
    stream = shared.forks[find_fork(shared, fork)] if fork else shared.source
    if not stream:
        raise RefusalError(Code.SOURCE_UNAVAILABLE)
    return stream


def transcript_of(shared: SharedSession, fork: str | None, last: int | None) -> Transcript:
    """Return a transcript of the session and then the viewer's forks, or of one `fork` from its beginning.

    With `last`, only that many of the newest turns of each log are included.
    """

    def turns_to_skip(stream: Stream) -> int:
        """Return how many of the stream's first turns to leave out, so that only the `last` newest remain."""
        return max(stream.turns - last, 0) if last else 0

    def items() -> Iterator[Item]:
        """Yield the transcript's items. A fork listed after the session omits the `base_turns` that it inherited."""
        stream = stream_of(shared, fork)
        yield from _turns_with_notes(shared, stream, turns_to_skip(stream))
        if not fork:
            for fork_stream in shared.forks.values():
                yield fork_heading(fork_stream)
                yield from _turns_with_notes(
                    shared, fork_stream, max(turns_to_skip(fork_stream), fork_stream.base_turns)
                )

    def read_child(log_id: str) -> Iterable[Item]:
        """Return the items of a subagent's own turns, or none if the share lacks its log."""
        child = shared.subagents.get(log_id)
        # `base_turns` counts the turns that the subagent inherited from its parent, which are skipped.
        return turns_of(shared, child, child.base_turns) if child else ()

    return Transcript(one_line(shared.title), with_subagents(items(), read_child), shared.attachment)


def fork_heading(fork: Stream) -> Item:
    """Return the heading that stands above a fork's turns in a transcript."""
    # The slice takes the eight digits after "session-". `base_turns` counts the turns that the fork inherited.
    name = tr("Your fork {fork}, after turn {turn}", fork=one_line(fork.header.id)[8:16], turn=fork.base_turns)
    return Item("turn", name, time=fork.header.created_at)


def held_note() -> Item:
    """Return the transcript note that tells a viewer that the owner's machine has not published the later turns."""
    return Item("note", tr("Later turns are held back on the owner's machine."))


def turns_of(shared: SharedSession, stream: Stream, after: int, through: int | None = None) -> Iterator[Item]:
    """Yield the transcript items of the turns after turn `after`, up to and including `through` if it is given."""
    return items_in(shared.rows(stream, from_turn=after), after=after, through=through)


def _turns_with_notes(shared: SharedSession, stream: Stream, after: int) -> Iterator[Item]:
    """Yield the items of the turns after turn `after`, then a note if more are held back or one is running."""
    yield from turns_of(shared, stream, after)
    if stream.held:
        yield held_note()
    if stream.running:
        yield Item("note", tr("A turn is running."))
