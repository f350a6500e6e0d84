"""Describes a conflict by what each of its two sides added after the shared turns."""

from functools import partial

from session_sync.engine.observe.compare import Reader
from session_sync.engine.plan.model import SessionObservation
from session_sync.harness.format.history import Summary
from session_sync.harness.format.messages import first_prompt
from session_sync.machine.machine import Machine
from session_sync.model.sync_state import ConflictSide
from session_sync.repo.layout import SessionPaths
from session_sync.repo.snapshot import Snapshot
from session_sync.security.credentials import mask_secrets

_MAX_PROMPT_LENGTH = 60


def conflict_sides(
    machine: Machine, snapshot: Snapshot, observation: SessionObservation, paths: SessionPaths
) -> tuple[ConflictSide, ...]:
    """Return this machine's side and then the repository's side, for the first of the session's logs that diverged.

    The result is empty if that log is missing on either side.
    """
    pair = next(pair for pair in observation.logs if pair.has_diverged)
    if not (pair.here and pair.there):
        return ()
    log = machine.logs.find(pair.id)
    if not log:
        return ()
    # `pair.shared` is the number of rows that both sides have in common.
    shared_turns = pair.here.history.boundary_before(pair.shared).turns

    def describe_side(host: str, log: Summary, read: Reader) -> ConflictSide:
        """Describe one side by its machine, its number of own turns, its last time, and its first own prompt."""
        prompt = mask_secrets(first_prompt(read(pair.shared, log.end.events)))[:_MAX_PROMPT_LENGTH]
        return ConflictSide(host, log.end.turns - shared_turns, log.end.time, prompt, shared_turns)

    read_there = partial(snapshot.logs.rows, snapshot.logs.read(paths.log_paths(pair.id)))
    ours = describe_side(machine.settings.host, pair.here, log.rows)
    theirs = describe_side(snapshot.last_pusher(paths), pair.there, read_there)
    return ours, theirs
