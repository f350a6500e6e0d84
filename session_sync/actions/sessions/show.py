"""Opens a session for reading, wherever it is: here, in the repository, or in a conflict copy."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from session_sync.errors import Code, Malformed, Problem
from session_sync.harness.format.history import Attachment
from session_sync.machine.machine import Machine
from session_sync.printable import one_line
from session_sync.transcript.items import Transcript, items_in


@contextmanager
def open_transcript(machine: Machine, session_id: str, *, remote: bool, copy: str | None) -> Iterator[Transcript]:
    log = None if remote or copy is not None else machine.logs.find(session_id)
    if not log:
        with _stored(machine, session_id, copy) as transcript:
            yield transcript
        return

    def read_attachment(attachment: Attachment) -> bytes | None:
        with suppress(OSError, Malformed):
            return machine.home.attachments.read(attachment)
        return None

    items = items_in(log.rows(0, None), deleted=log.summary.deleted_rows())
    yield Transcript(one_line(log.summary.tail.facts.title or session_id), items, read_attachment)


@contextmanager
def _stored(machine: Machine, session_id: str, copy: str | None) -> Iterator[Transcript]:
    from session_sync.engine.plan.merge import listed_title, titles_in

    with machine.repository() as repository:
        snapshot = repository.at(repository.branch.known_tip() or repository.branch.fetch())
        artifacts, entry = snapshot.logs, snapshot.roster.selected(session_id)
        if not (entry and artifacts.exists((place := snapshot.roster.place(entry)).slot(session_id))):
            raise Problem(Code.NOT_UPLOADED, "The repository has no copy of this session.", "See: session-sync status")
        if copy is not None:
            place = place.of_copy(_chosen_copy(snapshot.copies(place), copy))
        stored = artifacts.read(place.slot(session_id))
        title = listed_title(entry, titles_in(stored.summary)) or session_id
        yield Transcript(
            one_line(f"{title} ({copy})" if copy else title),
            items_in(artifacts.rows(stored, 0, None), deleted=stored.summary.deleted_rows()),
            partial(snapshot.attachment, place),
        )


def _chosen_copy(hosts: dict[str, str], wanted: str) -> str:
    matches = [name for name, host in hosts.items() if wanted in (name, host)]
    if len(matches) == 1:
        return matches[0]
    remedy = f"Name one of: {', '.join(hosts)}." if hosts else "It has none."
    raise Problem(Code.UNKNOWN_COPY, f'"{wanted}" does not name one conflict copy of this session.', remedy)
