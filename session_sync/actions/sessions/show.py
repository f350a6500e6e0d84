"""Opens a session for reading, wherever it is: here, in the repository, or in a conflict copy."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import MalformedError, UserError
from session_sync.harness.format.capabilities import refuse_unknown_format
from session_sync.harness.format.history import Attachment, Summary
from session_sync.harness.format.messages import is_title_deleted
from session_sync.harness.format.rows import Rows
from session_sync.machine.machine import Machine
from session_sync.model.sync_state import SyncState
from session_sync.repo.documents import Transfer, sender_of
from session_sync.text import formatting
from session_sync.text.printable import one_line
from session_sync.transcript.items import Item, Transcript, with_subagents
from session_sync.transcript.reader import items_in


class TurnRange(Struct, frozen=True):
    """Which of a session's turns are wanted. Without either, all are."""

    only: int | None = None
    last: int | None = None


@contextmanager
def open_transcript(
    machine: Machine, session_id: str, turns: TurnRange, *, remote: bool, copy: str | None
) -> Iterator[Transcript]:
    file = None if remote or copy is not None else machine.home.find(session_id)
    if not file:
        with _stored(machine, session_id, turns, copy) as transcript:
            yield transcript
        return

    def read_attachment(attachment: Attachment) -> bytes | None:
        with suppress(OSError, MalformedError):
            return machine.home.attachments.read(attachment)
        return None

    def read_child(log_id: str) -> Iterable[Item]:
        with suppress(OSError, MalformedError):
            if (child := machine.logs.find(log_id)) and child.summary.header.is_subagent:
                return list(_items(child.summary, child.rows, TurnRange()))
        return ()

    refuse_unknown_format(file.format)
    log = machine.logs.read(file)
    items = _with_hosts(_items(log.summary, log.rows, turns), log.summary, _records(machine, session_id))
    title = _title(log.summary, log.rows, log.summary.tail.facts.title)
    yield Transcript(title, with_subagents(items, read_child), read_attachment)


@contextmanager
def _stored(machine: Machine, session_id: str, turns: TurnRange, copy: str | None) -> Iterator[Transcript]:
    with machine.repository() as repository:
        snapshot = repository.at(repository.branch.known_tip() or repository.branch.fetch())
        stored_logs, found = snapshot.logs, snapshot.repo_index.place_of(session_id)
        if not (found and stored_logs.exists((place := found).slot(session_id))):
            raise UserError(
                Code.NOT_UPLOADED, "The repository has no copy of this session.", "See: session-sync status"
            )
        records = snapshot.transfers(place) if copy is None else []
        if copy is not None:
            place = place.of_copy(_chosen_copy(snapshot.copies(place), copy))

        def read_child(log_id: str) -> Iterable[Item]:
            with suppress(MalformedError):
                if stored_logs.exists(place.slot(log_id)):
                    child = stored_logs.read(place.slot(log_id))
                    return list(_items(child.summary, partial(stored_logs.rows, child), TurnRange()))
            return ()

        stored = stored_logs.read(place.slot(session_id))
        newest = max(snapshot.repo_index.records[session_id].title, stored.summary.title)
        title = _title(stored.summary, partial(stored_logs.rows, stored), newest.text)
        items = _with_hosts(_items(stored.summary, partial(stored_logs.rows, stored), turns), stored.summary, records)
        yield Transcript(
            one_line(f"{title} ({copy})" if copy else title),
            with_subagents(items, read_child),
            partial(snapshot.attachment, place),
        )


def _title(log: Summary, rows: Callable[[int, None], Iterator[Rows]], title: str) -> str:
    return one_line(title if title and not is_title_deleted(log, rows, title, log.deleted_rows()) else log.header.id)


def _items(log: Summary, rows: Callable[[int, None], Iterator[Rows]], turns: TurnRange) -> Iterator[Item]:
    begun = log.end.turns + log.tail.open_turn
    if turns.only and turns.only > max(begun, 1):
        raise UserError(Code.UNKNOWN_TURN, f"The session has {formatting.count(begun, 'turn')}.", "Name one of them.")
    after = turns.only - 1 if turns.only else max(begun - (turns.last or begun), 0)
    # What a subagent inherited is its parent's to show.
    inherited = log.history.facts.inherited if log.header.is_subagent else 0
    start = max(
        (boundary.events for boundary in log.history.boundaries if after and boundary.turns <= after), default=inherited
    )
    return items_in(rows(start, None), after=after, through=turns.only, deleted=log.deleted_rows())


def _records(machine: Machine, session_id: str) -> list[Transfer]:
    """As of the last sync. A transcript is worth having without them, and not worth a wait."""
    sync_base = machine.load_state().sessions.get(session_id)
    if sync_base and sync_base.key and not (sync_base.sides or sync_base.state == SyncState.CONFLICT):
        with suppress(UserError), machine.repository(wait=0) as repository:
            snapshot = repository.at(tip) if (tip := repository.branch.known_tip()) else None
            if snapshot and (place := snapshot.repo_index.place_of(session_id)):
                return snapshot.transfers(place)
    return []


def _with_hosts(items: Iterator[Item], log: Summary, records: list[Transfer]) -> Iterator[Item]:
    ends = {boundary.turns: boundary.events for boundary in reversed(log.history.boundaries)}
    for item in items:
        if item.kind == "turn" and item.turn in ends:
            item.label = one_line(sender_of(ends[item.turn], records))
        yield item


def _chosen_copy(hosts: dict[str, str], wanted: str) -> str:
    matches = [name for name, host in hosts.items() if wanted in (name, host)]
    if len(matches) == 1:
        return matches[0]
    remedy = f"Name one of: {', '.join(hosts)}." if hosts else "It has none."
    raise UserError(Code.UNKNOWN_COPY, f'"{wanted}" does not name one conflict copy of this session.', remedy)
