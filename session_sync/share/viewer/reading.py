"""A share's rows, as a transcript."""

from collections.abc import Iterator

from session_sync.errors import Code
from session_sync.printable import one_line
from session_sync.share.viewer.visit import Visit
from session_sync.share.wire.messages import Letter, Stream
from session_sync.share.wire.refusals import Refusal
from session_sync.transcript.items import Item, Transcript
from session_sync.transcript.reader import items_in


def find_fork(letter: Letter, text: str) -> str:
    matches = [
        child
        for child in letter.forks
        if text and child.removeprefix("session-").startswith(text.removeprefix("session-"))
    ]
    if len(matches) != 1:
        raise Refusal(Code.FORK_UNKNOWN_CHILD)
    return matches[0]


def stream_of(letter: Letter, fork: str | None) -> Stream:
    stream = letter.forks[find_fork(letter, fork)] if fork else letter.source
    if not stream:
        raise Refusal(Code.SOURCE_UNAVAILABLE)
    return stream


def transcript_of(visit: Visit, fork: str | None, last: int | None) -> Transcript:
    """The session and then the viewer's forks, or one fork from its beginning."""
    letter = visit.admitted()

    def items() -> Iterator[Item]:
        stream = stream_of(letter, fork)
        yield from turns_of(visit, stream, max(stream.turns - last, 0) if last else 0)
        for child, each in {} if fork else letter.forks.items():
            yield Item(
                "turn", f"Your fork {one_line(child)[8:16]}, after turn {each.base_turns}", time=each.header.created_at
            )
            yield from turns_of(visit, each, max(each.turns - last if last else 0, each.base_turns))

    return Transcript(one_line(letter.title), items(), visit.attachment)


def turns_of(visit: Visit, stream: Stream, after: int, through: int | None = None) -> Iterator[Item]:
    yield from items_in(visit.rows(stream, from_turn=after), after=after, through=through)
    if through is None and stream.held:
        yield Item("note", "Later turns are held back on the owner's machine.")
    if through is None and stream.running:
        yield Item("note", "A turn is running.")
