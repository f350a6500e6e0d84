"""Opens a session for reading, wherever it is: here, in the repository, or in a conflict copy."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from session_sync.engine.machine import Machine
from session_sync.errors import Malformed, Problem
from session_sync.harness.history import Attachment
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
    from session_sync.engine.merge import listed_title, titles_in
    from session_sync.engine.observe import copy_hosts
    from session_sync.engine.run import exclusive_run, readable_errors
    from session_sync.git.tree import Tree
    from session_sync.repo.artifact import Artifacts
    from session_sync.repo.roster import read_roster

    with exclusive_run(machine.folders, wait=5), readable_errors(), machine.open_branch() as branch:
        tree = Tree(branch, branch.known_tip() or branch.fetch())
        roster, artifacts = read_roster(tree), Artifacts(tree, machine.folders.cache / "artifacts")
        entry = roster.selected(session_id)
        if not (entry and artifacts.exists(roster.place(entry).slot(session_id))):
            raise Problem("not-uploaded", "The repository has no copy of this session.", "See: session-sync status")
        place = roster.place(entry)
        if copy is not None:
            place = place.of_copy(_chosen_copy(copy_hosts(artifacts, place), copy))
        stored = artifacts.read(place.slot(session_id))
        title = listed_title(entry, titles_in(stored.summary)) or session_id
        yield Transcript(
            one_line(f"{title} ({copy})" if copy else title),
            items_in(artifacts.rows(stored, 0, None), deleted=stored.summary.deleted_rows()),
            lambda attachment: tree.read(f"{place.attachments}/{attachment.sha256}"),
        )


def _chosen_copy(hosts: dict[str, str], wanted: str) -> str:
    matches = [name for name, host in hosts.items() if wanted in (name, host)]
    if len(matches) == 1:
        return matches[0]
    remedy = f"Name one of: {', '.join(hosts)}." if hosts else "It has none."
    raise Problem("unknown-copy", f'"{wanted}" does not name one conflict copy of this session.', remedy)
