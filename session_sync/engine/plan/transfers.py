"""Decides which turns of one session move, and in which direction. Pure."""

from collections.abc import Container
from enum import Enum, auto

from msgspec import Struct, field
from msgspec.structs import replace

from session_sync.engine.plan.actions import Inbound, NoteHeldTurns, Outbound, Receive, ReceiveFiles, Send, SendFiles
from session_sync.engine.plan.model import LogPair, PlannerInput, SessionObservation, SessionStatus
from session_sync.errors.codes import Code
from session_sync.harness.format.history import START, Attachment, Finding, Summary, TurnBoundary
from session_sync.local.state import SyncBase
from session_sync.model.sync_state import KeptSide, SyncState
from session_sync.repo.documents import HeldTurns


class Relation(Enum):
    SAME = auto()
    AHEAD = auto()
    BEHIND = auto()
    PARTED = auto()
    REPLACES = auto()
    """The log here is a converted or repaired version of the one there."""
    REPLACED = auto()
    MIXED_FORMATS = auto()
    REWRITTEN = auto()


class TransferPlan(Struct):
    status: SessionStatus
    inbound: list[Inbound] = field(default_factory=list)
    outbound: list[Outbound] = field(default_factory=list)
    missing_files: int = 0


def plan_transfers(
    planner_input: PlannerInput,
    observation: SessionObservation,
    folder: str,
    allowed: Container[str],
    before: SyncBase,
    chosen: KeptSide | None,
) -> TransferPlan:
    relations = {pair.id: relation_of(pair, locked=observation.locked, chosen=chosen) for pair in observation.logs}
    if Relation.PARTED in relations.values():
        return _save_own_line(observation, allowed)
    incoming = _incoming(observation, relations)
    if obstacle := _obstacle(planner_input, observation, relations):
        return TransferPlan(obstacle)
    root = observation.logs[0]
    code = Code.NONE
    if relations[root.id] is Relation.SAME and _has_new_trailing_rows(root, before.trailing, planner_input):
        if observation.locked:
            code = Code.IN_USE
        else:
            incoming.insert(0, root)
    sends, held = _sends(observation, relations, allowed, with_tail=root not in incoming and not code)
    files = _file_transfers(observation, sends, allowed)
    at_rest = SyncState.SYNCED if root.there else SyncState.WAITING
    state = SyncState.BEHIND if incoming else SyncState.AHEAD if sends else at_rest
    inbound = [*_receives(incoming, folder), *files.inbound]
    outbound = [*sends, *files.outbound, *_note_of_withheld(planner_input, observation, sends, held)]
    status = held or (None if incoming or sends else _withheld_elsewhere(observation)) or SessionStatus(state, code)
    return TransferPlan(status, inbound, outbound, files.missing_files)


def plan_last_pull(
    planner_input: PlannerInput, observation: SessionObservation, folder: str, taken_copies: tuple[str, ...]
) -> TransferPlan:
    """Before a session leaves the repository. Unless the verdict is `synced`, something exists only there."""
    relations = {pair.id: relation_of(pair, locked=observation.locked) for pair in observation.logs}
    if Relation.PARTED in relations.values():
        return TransferPlan(SessionStatus(SyncState.CONFLICT))
    if obstacle := _obstacle(planner_input, observation, relations):
        return TransferPlan(obstacle)
    incoming, root = _incoming(observation, relations), observation.logs[0]
    has_actions_to_send = relations[root.id] is Relation.SAME and root.there and root.there.tail.user_actions
    if has_actions_to_send and _has_new_trailing_rows(root, 0, planner_input):
        if observation.locked:
            return TransferPlan(SessionStatus(SyncState.BLOCKED))
        incoming.insert(0, root)
    actions = _receives(incoming, folder) + _file_transfers(observation, [], frozenset()).inbound
    if hosts := [host for version, host in observation.lone_copies.items() if version not in taken_copies]:
        return TransferPlan(SessionStatus(SyncState.CONFLICT, Code.COPIES, ", ".join(hosts)), actions)
    return TransferPlan(SessionStatus(SyncState.SYNCED), actions)


def turns_only_there(observation: SessionObservation) -> int | None:
    """Of the session and its subagents. None if they cannot be counted."""
    if observation.fault or any(pair.unread for pair in observation.logs):
        return None
    stored = [(pair.there, pair.shared) for pair in observation.logs if pair.there and not pair.is_converted]
    return sum(there.end.turns - there.history.boundary_at_or_before(shared).turns for there, shared in stored)


def relation_of(pair: LogPair, *, locked: bool, chosen: KeptSide | None = None) -> Relation:
    here, there = pair.here, pair.there
    if not here:
        return Relation.BEHIND if there or pair.unread else Relation.SAME
    if not there:
        return Relation.AHEAD
    if here.header.version > there.header.version:
        return Relation.REPLACES if pair.is_converted else Relation.MIXED_FORMATS
    if here.header.version < there.header.version:
        nothing_to_lose = pair.is_converted and not here.tail.open_turn
        return Relation.REPLACED if nothing_to_lose else Relation.MIXED_FORMATS
    if pair.is_rewritten:
        if chosen is KeptSide.MINE and here.end.turns >= there.end.turns:
            return Relation.REPLACES
        is_taken = pair.is_only_marked or (chosen is KeptSide.THEIRS and there.end.turns >= here.end.turns)
        return Relation.REPLACED if is_taken and not here.tail.open_turn else Relation.REWRITTEN
    if here.end.events > pair.shared:
        return Relation.PARTED if pair.has_parted else Relation.AHEAD
    # A turn that is still running may yet be cancelled; one that was abandoned has to be kept.
    if pair.has_parted and not locked:
        return Relation.PARTED
    return Relation.BEHIND if there.end.events > pair.shared else Relation.SAME


def import_obstacle(there: Summary, here: Summary | None, planner_input: PlannerInput) -> SessionStatus | None:
    """Why this machine's harness could not load the repository's log, if so."""
    obstacle = planner_input.capabilities.obstacle(there, here)
    return obstacle and SessionStatus(SyncState.HELD, *obstacle)


def sendable(pair: LogPair, start: int, allowed: Container[str]) -> tuple[TurnBoundary, list[Finding]]:
    """How far the local history may leave, given that its first `start` rows already have."""
    assert pair.here
    history = pair.here.history
    stop, findings = history.may_leave(pair.findings, allowed, start)
    # A forked subagent cannot be continued until it has closed a turn of its own.
    if pair.parent and pair.here.header.is_seeded and stop.events <= history.facts.inherited + 1:
        stop = START
    return stop, findings


def _incoming(observation: SessionObservation, relations: dict[str, Relation]) -> list[LogPair]:
    return [pair for pair in observation.logs if relations[pair.id] in (Relation.BEHIND, Relation.REPLACED)]


def _receives(incoming: list[LogPair], folder: str) -> list[Inbound]:
    """Children come first, so that a session never arrives without them."""
    return [Receive(pair.id, folder, pair.shared) for pair in reversed(incoming)]


def _obstacle(
    planner_input: PlannerInput, observation: SessionObservation, relations: dict[str, Relation]
) -> SessionStatus | None:
    for pair in observation.logs:
        if relations[pair.id] is Relation.MIXED_FORMATS:
            return _mixed_formats(pair)
        if relations[pair.id] is Relation.REWRITTEN:
            return SessionStatus(
                SyncState.HELD, Code.REWRITTEN, "its log was edited, here or elsewhere, and has the same turns"
            )
    incoming = _incoming(observation, relations)
    for pair in incoming:
        if pair.there and (obstacle := import_obstacle(pair.there, pair.here, planner_input)):
            return obstacle
    return SessionStatus(SyncState.BLOCKED) if incoming and observation.locked else None


def _sends(
    observation: SessionObservation, relations: dict[str, Relation], allowed: Container[str], *, with_tail: bool
) -> tuple[list[Send], SessionStatus | None]:
    sends, held = [], None
    wanted = {observation.id}
    for pair in observation.logs:
        if pair.id not in wanted:
            continue
        if pair.there:
            wanted.update(pair.there.children())
        relation = relations[pair.id]
        if not pair.here or relation not in (Relation.SAME, Relation.AHEAD, Relation.REPLACES):
            continue
        stop, findings = sendable(pair, pair.shared, allowed)
        held = held or _secret(pair, findings)
        tail = pair.here.tail.may_leave(allowed)
        if tail != pair.here.tail and not pair.parent:
            held = held or _secret(
                pair, [each for each in tail.references.findings if each.credential.fingerprint not in allowed]
            )
        has_actions_to_send = with_tail and not pair.parent and stop == pair.here.end != START and tail.user_actions
        is_new = stop.events > pair.shared or (
            has_actions_to_send and pair.there and pair.there.tail.lacks_actions_of(tail)
        )
        if is_new and not (relation is Relation.REPLACES and findings):
            trailing = tail.user_actions[-1].seq + 1 - stop.events if has_actions_to_send else 0
            sends.append(Send(pair.id, stop, bool(pair.there) and relation is not Relation.REPLACES, trailing=trailing))
            wanted.update(pair.here.history.children(stop), tail.children() if has_actions_to_send else ())
    return sends, held


def _save_own_line(observation: SessionObservation, allowed: Container[str]) -> TransferPlan:
    sends, held = [], None
    wanted = {observation.id}
    for pair in observation.logs:
        if pair.here and pair.id in wanted:
            stop, findings = sendable(pair, pair.shared, allowed)
            held = held or _secret(pair, findings)
            wanted.update(pair.here.history.children(stop))
            if stop.events > (pair.copy.end.events if pair.copy else 0):
                sends.append(Send(pair.id, stop, extend=bool(pair.copy), copy=observation.copy_name))
    status = replace(held, state=SyncState.CONFLICT) if held else SessionStatus(SyncState.CONFLICT)
    return TransferPlan(status, [], [*sends, *_file_transfers(observation, sends, allowed).outbound])


def _file_transfers(observation: SessionObservation, sends: list[Send], allowed: Container[str]) -> TransferPlan:
    """Attachments are matched up even where the logs agree: the plugin leaves them behind."""
    stops = {send.log: send.stop.events for send in sends}
    outgoing: set[Attachment] = set()
    needed: set[Attachment] = set()
    for pair in observation.logs:
        if pair.here:
            withheld = {each.seq for each in pair.findings if each.credential.fingerprint not in allowed}
            for seq, attachment in pair.here.history.references.attachments:
                if seq < stops.get(pair.id, pair.shared) and not (attachment.name and seq in withheld):
                    outgoing.add(attachment)
                if seq < pair.shared:
                    needed.add(attachment)
    to_send = frozenset(
        each for each in outgoing & observation.files_here if each.sha256 not in observation.files_there
    )
    absent = needed - observation.files_here
    to_receive = frozenset(each for each in absent if each.sha256 in observation.files_there)
    inbound: list[Inbound] = [ReceiveFiles(to_receive)] if to_receive else []
    outbound: list[Outbound] = [SendFiles(to_send)] if to_send else []
    return TransferPlan(SessionStatus(SyncState.SYNCED), inbound, outbound, len(absent - to_receive))


def _has_new_trailing_rows(root: LogPair, imported: int, planner_input: PlannerInput) -> bool:
    here, there = root.here, root.there
    if not (here and there and there.tail.rows):
        return False
    # The plugin's machine has such rows even without acts, so our next turn must follow them to count as longer.
    is_new = there.tail.digest not in (imported, here.tail.digest)
    if not (here.tail.lacks_actions_of(there.tail) if there.tail.user_actions else is_new):
        return False
    return not (here.tail.open_turn or import_obstacle(there, here, planner_input))


def _note_of_withheld(
    planner_input: PlannerInput, observation: SessionObservation, sends: list[Send], held: SessionStatus | None
) -> list[Outbound]:
    """So that no other machine calls itself up to date."""
    root, known = observation.logs[0], observation.withheld
    after = next((send.stop.turns for send in sends if send.log == root.id), root.there.end.turns if root.there else 0)
    turns = root.here.end.turns - after if root.here and held else 0
    noted = known.turns if known and known.after == after else 0
    is_news = turns > noted or (turns < noted and observation.is_withheld_here)
    return [NoteHeldTurns(HeldTurns(1, planner_input.host, after, turns))] if after and is_news else []


def _withheld_elsewhere(observation: SessionObservation) -> SessionStatus | None:
    note, there = observation.withheld, observation.logs[0].there
    if note and note.turns and there and note.after == there.end.turns and not observation.is_withheld_here:
        return SessionStatus(SyncState.BEHIND, Code.HELD_ELSEWHERE, note.host)
    return None


def _secret(pair: LogPair, findings: list[Finding]) -> SessionStatus | None:
    if not (findings and pair.here):
        return None
    first = findings[0]
    place = f"turn {pair.here.history.turn_of(first.seq)}{' of a subagent' if pair.parent else ''}"
    others = len({each.credential.fingerprint for each in findings}) - 1
    more = f", and {others} more after it" if others else ""
    return SessionStatus(
        SyncState.HELD,
        Code.SECRET,
        f"{place} has what looks like {first.credential.described}{more}",
        first.credential.fingerprint,
    )


def _mixed_formats(pair: LogPair) -> SessionStatus:
    assert pair.here and pair.there
    here, there = pair.here.header.version, pair.there.header.version
    detail = f"it is in session format {here} here and {there} in the repository, and the older one has more turns"
    return SessionStatus(SyncState.HELD, Code.MIXED_FORMATS, detail)
