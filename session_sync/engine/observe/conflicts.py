"""Describes a conflict by what each of its sides added after the shared turns."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain

from msgspec.structs import replace

from session_sync.engine.observe.compare import Reader, shared_rows
from session_sync.engine.plan.model import SessionObservation
from session_sync.errors.exceptions import MalformedError
from session_sync.harness.format.history import Summary
from session_sync.harness.format.messages import prompts_in, text_of
from session_sync.harness.format.rows import Rows, parse
from session_sync.machine.machine import Machine
from session_sync.model.sync_state import ConflictSide
from session_sync.repo.layout import SessionPaths
from session_sync.repo.snapshot import Snapshot
from session_sync.security.credentials import mask_secrets

_MAX_PROMPT_LENGTH = 60


def describe_local_conflict(
    machine: Machine, snapshot: Snapshot, observation: SessionObservation, paths: SessionPaths
) -> None:
    """Fill in `sides` and `side_hash` from the first of the session's logs that diverged from its stored log.

    The sides that are in other machines' conflict copies stay in `sides`, after the local and the stored one.
    """
    pair = next(pair for pair in observation.logs if pair.has_diverged)
    log = machine.logs.find(pair.id)
    if not (log and pair.here and pair.there):
        return
    read_there = partial(snapshot.logs.rows, snapshot.logs.read(paths.log_paths(pair.id)))
    host = machine.settings.host
    observation.sides = (
        _describe_side(host, pair.here, log.rows, pair.shared),
        _describe_side(_host_of_stored_side(snapshot, paths, pair.id, host), pair.there, read_there, pair.shared),
        *(side for side in observation.sides if side.copy),
    )
    observation.side_hash = hash_side(log.rows(pair.shared, None)).hex()


def describe_conflict_copy(
    snapshot: Snapshot, observation: SessionObservation, paths: SessionPaths, copy_name: str, host: str
) -> None:
    """Add the side in another machine's conflict copy to `sides`, after the stored side.

    The side is described by the first of its logs that diverged. Nothing is added if the copy cannot be read.
    """
    with suppress(MalformedError):
        for pair in observation.logs:
            locations = [side.log_paths(pair.id) for side in (paths, paths.of_copy(copy_name))]
            if not all(map(snapshot.logs.exists, locations)):
                continue
            stored, copied = map(snapshot.logs.read, locations)
            read_stored, read_copied = (partial(snapshot.logs.rows, log) for log in (stored, copied))
            shared = shared_rows(copied.summary.history, stored.summary.history, read_copied, read_stored)
            if shared < min(stored.summary.end.events, copied.summary.end.events):
                stored_host = _host_of_stored_side(snapshot, paths, pair.id, host)
                earlier = observation.sides or (_describe_side(stored_host, stored.summary, read_stored, shared),)
                side = _describe_side(host, copied.summary, read_copied, shared)
                observation.sides = (*earlier, replace(side, copy=copy_name))
                return


def _host_of_stored_side(snapshot: Snapshot, paths: SessionPaths, log_id: str, rival_host: str) -> str:
    """Return the host name of the machine that sent the stored side of a log, or "" if that is not known.

    The repository does not note who sent a subagent's turns. They are not from `rival_host`, which has the other side,
    so their sender is known only if just one more machine has the session.
    """
    if log_id == paths.id:
        return snapshot.last_pusher(paths)
    others = {transfer.host for transfer in snapshot.transfers(paths)} - {rival_host}
    return others.pop() if len(others) == 1 else ""


def hash_side(own_rows: Iterator[Rows]) -> bytes:
    """Return a hash that identifies one side of a conflict, given the side's rows from where it diverges.

    It covers the side's first own turn, so it stays the same if the side gains more turns. Within that turn, only the
    answers count, because other rows are stored in another notation than the harness writes.
    """
    digest = hashlib.sha256()
    is_in_turn = False
    for row in chain.from_iterable(own_rows):
        event = parse(row)
        if not is_in_turn:
            digest.update(row)
            is_in_turn = event["type"] == "turn/start"
        elif event["type"] == "assistant/message":
            digest.update(text_of(event["data"]["message"]["content"]).encode(errors="replace"))
        elif event["type"] == "turn/end":
            break
    return digest.digest()


def _describe_side(host: str, log: Summary, read: Reader, shared: int) -> ConflictSide:
    """Describe what a log has after its first `shared` rows: its turns, its time, and its first and last prompt."""
    shared_turns = log.history.boundary_before(shared).turns
    prompts = list(prompts_in(read(shared, log.end.events))) or [""]
    first, last = (mask_secrets(prompt)[:_MAX_PROMPT_LENGTH] for prompt in (prompts[0], prompts[-1]))
    subagent = log.header.id if log.header.is_subagent else ""
    return ConflictSide(host, log.end.turns - shared_turns, log.end.time, first, shared_turns, last, subagent=subagent)
