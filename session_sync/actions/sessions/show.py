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
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import tr, tr_plural
from session_sync.machine.machine import Machine
from session_sync.model.sync_state import SyncState
from session_sync.repo.documents import Transfer, sender_of
from session_sync.text import formatting
from session_sync.text.printable import one_line
from session_sync.transcript.items import Item, Transcript, with_subagents
from session_sync.transcript.reader import items_in


class TurnRange(Struct, frozen=True):
    """The turns to show: the turn numbered `only`, or the `last` so many, or all turns if both are None."""

    only: int | None = None
    last: int | None = None


@contextmanager
def open_transcript(
    machine: Machine, session_id: str, turns: TurnRange, *, remote: bool, copy: str | None
) -> Iterator[Transcript]:
    """Yield a session's transcript from its local log, or from the repository if this machine lacks the session.

    `remote` asks for the repository's version, and `copy` for the conflict copy with that name or host name.
    """
    file = None if remote or copy is not None else machine.home.find(session_id)
    if not file:
        with _open_stored_transcript(machine, session_id, turns, copy) as transcript:
            yield transcript
        return

    def read_attachment(attachment: Attachment) -> bytes | None:
        """Return an attachment's content from the harness home, or None if it cannot be read."""
        with suppress(OSError, MalformedError):
            return machine.home.attachments.read(attachment)
        return None

    def read_subagent(log_id: str) -> Iterable[Item]:
        """Return the transcript items of a subagent's local log, or none if that log is missing or unreadable."""
        with suppress(OSError, MalformedError):
            if (child := machine.logs.find(log_id)) and child.summary.header.is_subagent:
                return list(_transcript_items(child.summary, child.rows, TurnRange()))
        return ()

    refuse_unknown_format(file.format)
    log = machine.logs.read(file)
    items = _with_host_labels(
        _transcript_items(log.summary, log.rows, turns), log.summary, _cached_transfers(machine, session_id)
    )
    title = _display_title(log.summary, log.rows, log.summary.tail.facts.title)
    yield Transcript(title, with_subagents(items, read_subagent), read_attachment)


@contextmanager
def _open_stored_transcript(
    machine: Machine, session_id: str, turns: TurnRange, copy: str | None
) -> Iterator[Transcript]:
    """Yield the transcript of a session, or of its conflict copy `copy`, from the repository as it was last fetched."""
    with machine.repository() as repository:
        # Use the last fetched commit (`known_tip`), and connect to the remote only if there is none.
        snapshot = repository.at(repository.branch.known_tip() or repository.branch.fetch())
        stored_logs = snapshot.logs
        session_paths = snapshot.repo_index.stored_paths(session_id)
        if not (session_paths and stored_logs.exists(session_paths.log_paths(session_id))):
            remedy = tr("See: {command}", command=own_command("status"))
            raise UserError(Code.NOT_UPLOADED, tr("The repository has no copy of this session."), remedy)
        # Transfers are the repository's notes of which machine sent which rows. They label turns with host names.
        if copy is None:
            paths = session_paths
            transfers = snapshot.transfers(paths)
        else:
            paths = session_paths.of_copy(_find_conflict_copy(snapshot.copies(session_paths), copy))
            transfers = []

        def read_subagent(log_id: str) -> Iterable[Item]:
            """Return the transcript items of a subagent's stored log, or none if it is missing or unreadable."""
            with suppress(MalformedError):
                if stored_logs.exists(paths.log_paths(log_id)):
                    child = stored_logs.read(paths.log_paths(log_id))
                    return list(_transcript_items(child.summary, partial(stored_logs.rows, child), TurnRange()))
            return ()

        stored = stored_logs.read(paths.log_paths(session_id))
        read_rows = partial(stored_logs.rows, stored)
        # The record and the log each have a title. Titles compare by their time, so `max` gives the newer one.
        newest_title = max(snapshot.repo_index.records[session_id].title, stored.summary.title)
        title = _display_title(stored.summary, read_rows, newest_title.text)
        items = _with_host_labels(_transcript_items(stored.summary, read_rows, turns), stored.summary, transfers)
        yield Transcript(
            one_line(f"{title} ({copy})" if copy else title),
            with_subagents(items, read_subagent),
            partial(snapshot.attachment, paths),
        )


def _display_title(log: Summary, read_rows: Callable[[int, None], Iterator[Rows]], title: str) -> str:
    """Return `title` on one line, or the session's id if the title is empty or stems from a deleted message.

    `read_rows(seq, None)` reads the log from that seq on.
    """
    if not title or is_title_deleted(log, read_rows, title, log.deleted_rows()):
        return one_line(log.header.id)
    return one_line(title)


def _transcript_items(
    log: Summary, read_rows: Callable[[int, None], Iterator[Rows]], turns: TurnRange
) -> Iterator[Item]:
    """Return what a transcript shows of the wanted `turns`, such as prompts, answers and tool calls.

    `read_rows(seq, None)` reads the log from that seq on. Reading starts at the last turn boundary before the wanted
    turns, so that earlier rows are not read.
    """
    turn_count = log.end.turns + int(log.tail.open_turn)  # A turn that is still running counts too.
    # `turns.only` is the number of the one wanted turn, and `turns.last` asks for that many of the newest turns. Turn 1
    # is always accepted, so that it can be asked for in an empty session too.
    if turns.only and turns.only > max(turn_count, 1):
        message = tr_plural("The session has {count} turn.", "The session has {count} turns.", turn_count)
        raise UserError(Code.UNKNOWN_TURN, message, tr("Name one of them."))
    skipped_turns = 0
    if turns.only:
        skipped_turns = turns.only - 1
    elif turns.last:
        skipped_turns = max(turn_count - turns.last, 0)
    # A subagent's log may begin with rows inherited from its parent. The parent shows those, so they are skipped.
    first_seq = log.history.facts.inherited if log.header.is_subagent else 0
    if skipped_turns:
        # The number of skipped rows is also the seq of the next row.
        first_seq = log.history.rows_through_turn(skipped_turns) or first_seq
    return items_in(read_rows(first_seq, None), after=skipped_turns, through=turns.only, deleted=log.deleted_rows())


def _cached_transfers(machine: Machine, session_id: str) -> list[Transfer]:
    """Return the repository's notes of which machine sent or received which rows of the session, as last fetched.

    The notes only serve to label turns with host names, which is not worth waiting for a lock or a git server. Return
    an empty list if they are not at hand, or if the session is in conflict, since its local turns then differ from the
    stored ones.
    """
    sync_base = machine.load_state().sessions.get(session_id)
    is_in_repository = sync_base and sync_base.key  # The workspace key is set once the repository lists the session.
    # `sides` describes the sides of a conflict, and is otherwise empty.
    is_in_conflict = sync_base and (sync_base.sides or sync_base.state == SyncState.CONFLICT)
    if is_in_repository and not is_in_conflict:
        with suppress(UserError), machine.repository(wait=0) as repository:
            # `known_tip` is the newest commit that can be read without connecting, or None if there is none.
            tip = repository.branch.known_tip()
            snapshot = repository.at(tip) if tip else None
            if snapshot and (paths := snapshot.repo_index.stored_paths(session_id)):
                return snapshot.transfers(paths)
    return []


def _with_host_labels(items: Iterator[Item], log: Summary, transfers: list[Transfer]) -> Iterator[Item]:
    """Yield the transcript items, labelling each closed turn with the host name of the machine that sent it.

    `transfers` are the repository's notes of which machine sent the log up to which row.
    """
    # `events` is the number of rows before a boundary. The order is reversed so that, of several boundaries with the
    # same number of turns, the first wins.
    row_count_after_turn = {boundary.turns: boundary.events for boundary in reversed(log.history.boundaries)}
    for item in items:
        # An item of the kind "turn" is a turn's heading. A turn that is still open has no boundary yet.
        if item.kind == "turn" and item.turn in row_count_after_turn:
            item.label = one_line(sender_of(row_count_after_turn[item.turn], transfers))
        yield item


def _find_conflict_copy(host_by_copy: dict[str, str], wanted: str) -> str:
    """Return the name of the one conflict copy whose name or host name is `wanted`, or raise `UserError`.

    `host_by_copy` maps the name of each of the session's conflict copies to the host name that it came from.
    """
    matches = [name for name, host in host_by_copy.items() if wanted in (name, host)]
    if len(matches) == 1:
        return matches[0]
    if host_by_copy:
        remedy = tr("Name one of: {copies}.", copies=formatting.comma_separated(host_by_copy))
    else:
        remedy = tr("The session has no conflict copy.")
    message = tr('"{text}" does not name one conflict copy of this session.', text=wanted)
    raise UserError(Code.UNKNOWN_COPY, message, remedy)
