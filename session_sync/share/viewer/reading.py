"""A share's rows, as a transcript."""

from collections.abc import Iterable, Iterator

from session_sync.errors.codes import Code
from session_sync.share.viewer.shared_session import SharedSession
from session_sync.share.wire.messages import Stream
from session_sync.share.wire.refusals import RefusalError
from session_sync.text.printable import one_line
from session_sync.transcript.items import Item, Transcript, with_subagents
from session_sync.transcript.reader import items_in


def find_fork(shared: SharedSession, text: str) -> str:
    stem = text.removeprefix("session-")
    matches = [child for child in shared.forks if text and child.removeprefix("session-").startswith(stem)]
    if len(matches) != 1:
        raise RefusalError(Code.FORK_UNKNOWN_CHILD)
    return matches[0]


def stream_of(shared: SharedSession, fork: str | None) -> Stream:
    stream = shared.forks[find_fork(shared, fork)] if fork else shared.source
    if not stream:
        raise RefusalError(Code.SOURCE_UNAVAILABLE)
    return stream


def transcript_of(shared: SharedSession, fork: str | None, last: int | None) -> Transcript:
    """The session and then the viewer's forks, or one fork from its beginning."""

    def items() -> Iterator[Item]:
        stream = stream_of(shared, fork)
        yield from _with_state(shared, stream, max(stream.turns - last, 0) if last else 0)
        for each in () if fork else shared.forks.values():
            yield fork_heading(each)
            yield from _with_state(shared, each, max(each.turns - last if last else 0, each.base_turns))

    def read_child(log_id: str) -> Iterable[Item]:
        child = shared.subagents.get(log_id)
        return turns_of(shared, child, child.base_turns) if child else ()

    return Transcript(one_line(shared.title), with_subagents(items(), read_child), shared.attachment)


def fork_heading(fork: Stream) -> Item:
    name = f"Your fork {one_line(fork.header.id)[8:16]}, after turn {fork.base_turns}"
    return Item("turn", name, time=fork.header.created_at)


def held_note() -> Item:
    return Item("note", "Later turns are held back on the owner's machine.")


def turns_of(shared: SharedSession, stream: Stream, after: int, through: int | None = None) -> Iterator[Item]:
    return items_in(shared.rows(stream, from_turn=after), after=after, through=through)


def _with_state(shared: SharedSession, stream: Stream, after: int) -> Iterator[Item]:
    yield from turns_of(shared, stream, after)
    if stream.held:
        yield held_note()
    if stream.running:
        yield Item("note", "A turn is running.")
