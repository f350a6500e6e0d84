"""Decides which turns of one session are transferred, and in which direction. The module is pure."""

from collections.abc import Container
from enum import Enum, auto

from msgspec import Struct, field
from msgspec.structs import replace

from session_sync.engine.plan.actions import Inbound, NoteHeldTurns, Outbound, Receive, ReceiveFiles, Send, SendFiles
from session_sync.engine.plan.model import LogPair, PlannerInput, SessionObservation, SessionStatus
from session_sync.errors.codes import Code
from session_sync.harness.format.history import START, Attachment, Finding, Summary, Tail, TurnBoundary
from session_sync.i18n.messages import tr
from session_sync.local.state import SyncBase
from session_sync.model.sync_state import KeptSide, SyncState
from session_sync.repo.documents import HeldTurns


class Relation(Enum):
    """A relation says how a local log compares with its stored log."""

    SAME = auto()
    AHEAD = auto()
    BEHIND = auto()
    DIVERGED = auto()
    """Both logs have turns that the other lacks, which is a conflict."""
    REPLACES = auto()
    """The local log is a converted or repaired version of the stored one."""
    REPLACED = auto()
    """The stored log is a converted or repaired version of the local one."""
    MIXED_FORMATS = auto()
    """The logs are in different session formats, and the older one has turns that the newer one lacks."""
    REWRITTEN = auto()
    """The logs have the same turns in different rows, and the user has to choose one."""


class TransferPlan(Struct):
    """A transfer plan has the actions that move a session's turns and attachments, and its status before them."""

    status: SessionStatus
    inbound: list[Inbound] = field(default_factory=list)
    outbound: list[Outbound] = field(default_factory=list)
    missing_files: int = 0
    """The number of attachments that neither side has."""


def plan_transfers(
    planner_input: PlannerInput,
    observation: SessionObservation,
    folder: str,
    allowed: Container[str],
    before: SyncBase,
    chosen: KeptSide | None,
) -> TransferPlan:
    """Plan what to import and what to send for one session, or say why nothing can be transferred.

    `allowed` has the fingerprints of the findings that may be sent, `before` is the state at the last sync, and
    `chosen` is the side that the user chose for a rewritten log.
    """
    relations = {pair.id: relation_of(pair, locked=observation.locked, chosen=chosen) for pair in observation.logs}
    if Relation.DIVERGED in relations.values():
        return _plan_conflict_copy(observation, allowed)
    incoming = _incoming_logs(observation, relations)
    if obstacle := _find_obstacle(planner_input, observation, relations):
        return TransferPlan(obstacle)
    root = observation.logs[0]
    code = Code.NONE
    if relations[root.id] is Relation.SAME and _has_new_stored_tail(root, before.trailing, planner_input):
        # The turns are the same, but the stored tail has news, such as a model that was chosen on another machine.
        if observation.locked:
            code = Code.IN_USE
        else:
            incoming.insert(0, root)
    # `held` is a status if a secret keeps something back. The local tail is sent only after everything in the stored
    # log has been received. A `code` here means that the stored tail is still waiting.
    sends, held = _plan_sends(observation, relations, allowed, with_tail=root not in incoming and not code)
    files = _plan_attachments(observation, sends, allowed)
    inbound = [*_plan_receives(incoming, folder), *files.inbound]
    outbound = [*sends, *files.outbound, *_plan_held_turns_note(planner_input, observation, sends, held)]
    if held:
        status = held
    elif incoming:
        status = SessionStatus(SyncState.BEHIND, code)
    elif sends:
        status = SessionStatus(SyncState.AHEAD, code)
    else:
        # There is nothing to transfer. A session with no stored log is still waiting for its first closed turn.
        state = SyncState.SYNCED if root.there else SyncState.WAITING
        status = _status_for_turns_held_elsewhere(observation) or SessionStatus(state, code)
    return TransferPlan(status, inbound, outbound, files.missing_files)


def plan_last_pull(
    planner_input: PlannerInput, observation: SessionObservation, folder: str, taken_copies: tuple[str, ...]
) -> TransferPlan:
    """Plan to receive everything that only the repository has, before the session is removed from the repository.

    Any status other than synced means that the removal would still lose something. `taken_copies` has the versions of
    the conflict copies that `resolve` has already turned into local sessions.
    """
    relations = {pair.id: relation_of(pair, locked=observation.locked) for pair in observation.logs}
    if Relation.DIVERGED in relations.values():
        return TransferPlan(SessionStatus(SyncState.CONFLICT))
    if obstacle := _find_obstacle(planner_input, observation, relations):
        return TransferPlan(obstacle)
    incoming = _incoming_logs(observation, relations)
    root = observation.logs[0]
    # A user action is something that the user did after the last turn, such as choosing a model. The stored tail is
    # received if it has such an action that the local tail lacks.
    has_stored_user_actions = relations[root.id] is Relation.SAME and root.there and root.there.tail.user_actions
    # The 0 stands for the digest of the last received tail, which matters only for a tail without user actions.
    if has_stored_user_actions and _has_new_stored_tail(root, 0, planner_input):
        if observation.locked:
            return TransferPlan(SessionStatus(SyncState.BLOCKED))
        incoming.insert(0, root)
    actions = _plan_receives(incoming, folder) + _plan_attachments(observation, [], frozenset()).inbound
    # `lone_copies` has the conflict copies with turns that exist nowhere else. Those must be resolved first.
    if hosts := [host for version, host in observation.lone_copies.items() if version not in taken_copies]:
        return TransferPlan(SessionStatus(SyncState.CONFLICT, Code.COPIES, ", ".join(hosts)), actions)
    return TransferPlan(SessionStatus(SyncState.SYNCED), actions)


def turns_only_there(observation: SessionObservation) -> int | None:
    """Count the turns of the session and its subagents that only the repository has.

    Return None if they cannot be counted.
    """
    if observation.failure or any(pair.is_stored_but_unread for pair in observation.logs):
        return None
    # A log that was only converted to a newer session format (`is_converted`) is left out of the count.
    stored = [(pair.there, pair.shared) for pair in observation.logs if pair.there and not pair.is_converted]
    return sum(there.end.turns - there.history.boundary_at_or_before(shared).turns for there, shared in stored)


def relation_of(pair: LogPair, *, locked: bool, chosen: KeptSide | None = None) -> Relation:
    """Return how the local log compares with the stored one.

    `locked` says that the harness has the session open. `chosen` is the side that the user chose for a rewritten log.
    """
    here, there = pair.here, pair.there
    if not here:
        return Relation.BEHIND if there or pair.is_stored_but_unread else Relation.SAME
    if not there:
        return Relation.AHEAD
    # A header's `version` is the session format, and rows can be compared only within one format.
    if here.header.version != there.header.version:
        return _relation_across_formats(here, there, is_converted=pair.is_converted)
    if pair.is_rewritten:
        return _relation_of_rewritten(here, there, chosen, only_adds_ignorable_flags=pair.only_adds_ignorable_flags)
    # `end.events` is the number of rows in a history, and `shared` is the number that both logs have in common.
    if here.end.events > pair.shared:
        return Relation.DIVERGED if pair.has_diverged else Relation.AHEAD
    # The local log has no new closed turn, so it can have diverged only by an open turn. While the session is locked,
    # that turn may still be cancelled, so it is no conflict yet. Otherwise the turn was abandoned, and must be kept.
    if pair.has_diverged and not locked:
        return Relation.DIVERGED
    return Relation.BEHIND if there.end.events > pair.shared else Relation.SAME


def _relation_across_formats(here: Summary, there: Summary, *, is_converted: bool) -> Relation:
    """Compare two logs in different session formats. The newer format replaces the older if no turn is lost.

    `is_converted` says that the log in the newer format holds the whole conversation of the older one. An open local
    turn would be lost too, so it keeps the local log from being replaced.
    """
    if not is_converted:
        return Relation.MIXED_FORMATS
    if here.header.version > there.header.version:
        return Relation.REPLACES
    return Relation.MIXED_FORMATS if here.tail.open_turn else Relation.REPLACED


def _relation_of_rewritten(
    here: Summary, there: Summary, chosen: KeptSide | None, *, only_adds_ignorable_flags: bool
) -> Relation:
    """Decide which of two logs wins, when they have the same turns in different rows.

    The side that the user chose with `resolve` (`chosen`) wins if it has at least as many turns, so that no turn is
    lost. The stored log also wins if its only change is harmless: it lets the harness skip some rows
    (`only_adds_ignorable_flags`). With no winner, the result is `REWRITTEN`.
    """
    if chosen is KeptSide.MINE and here.end.turns >= there.end.turns:
        return Relation.REPLACES
    stored_log_wins = only_adds_ignorable_flags or (chosen is KeptSide.THEIRS and there.end.turns >= here.end.turns)
    # Replacing the local log would lose a turn that is still open.
    if stored_log_wins and not here.tail.open_turn:
        return Relation.REPLACED
    return Relation.REWRITTEN


def import_obstacle(there: Summary, here: Summary | None, planner_input: PlannerInput) -> SessionStatus | None:
    """Return a held status if this machine's harness could not load the stored log, or else None.

    `capabilities` describes what the installed harness supports, such as its session formats and event types.
    """
    obstacle = planner_input.capabilities.obstacle(there, here)
    return SessionStatus(SyncState.HELD, *obstacle) if obstacle else None


def sendable_boundary(pair: LogPair, start: int, allowed: Container[str]) -> tuple[TurnBoundary, list[Finding]]:
    """Return the turn boundary up to which the local log may be sent, and the findings that hold back the rest.

    The first `start` rows are in the repository already, so findings in them do not count.
    """
    assert pair.here
    history = pair.here.history
    stop, findings = history.sendable_boundary(pair.findings, allowed, start)
    # A subagent that was forked from its parent (`is_seeded`) can be continued only after it has closed a turn of its
    # own. Until such a turn can be sent, send nothing. `facts.inherited` is the seq of the row that ends the inherited
    # rows, so adding 1 gives their number.
    if pair.parent and pair.here.header.is_seeded and stop.events <= history.facts.inherited + 1:
        stop = START
    return stop, findings


def _incoming_logs(observation: SessionObservation, relations: dict[str, Relation]) -> list[LogPair]:
    """Return the pairs whose stored log has to be imported."""
    return [pair for pair in observation.logs if relations[pair.id] in (Relation.BEHIND, Relation.REPLACED)]


def _plan_receives(incoming: list[LogPair], folder: str) -> list[Inbound]:
    """Return a `Receive` action for each log, which keeps the local rows that are shared with the stored log.

    `incoming` lists parents first. It is reversed so that a session never arrives without its subagents.
    """
    return [Receive(pair.id, folder, pair.shared) for pair in reversed(incoming)]


def _find_obstacle(
    planner_input: PlannerInput, observation: SessionObservation, relations: dict[str, Relation]
) -> SessionStatus | None:
    """Return the status that keeps the whole session from being transferred, or None if there is no obstacle."""
    for pair in observation.logs:
        if relations[pair.id] is Relation.MIXED_FORMATS:
            return _status_for_mixed_formats(pair)
        if relations[pair.id] is Relation.REWRITTEN:
            detail = tr("its log was edited, here or elsewhere, and has the same turns")
            return SessionStatus(SyncState.HELD, Code.REWRITTEN, detail)
    incoming = _incoming_logs(observation, relations)
    for pair in incoming:
        if pair.there and (obstacle := import_obstacle(pair.there, pair.here, planner_input)):
            return obstacle
    # Only receiving needs the session's lock, so a locked session can still be sent.
    return SessionStatus(SyncState.BLOCKED) if incoming and observation.locked else None


def _plan_sends(
    observation: SessionObservation, relations: dict[str, Relation], allowed: Container[str], *, with_tail: bool
) -> tuple[list[Send], SessionStatus | None]:
    """Return the actions that send the session's new turns, and a held status if a secret keeps some back.

    A subagent is sent only if the stored or sent rows of its parent name it, which `reachable_ids` keeps track of. With
    `with_tail`, the user actions are sent too: what the user did after the last turn, such as choosing a model.
    `allowed` has the fingerprints of the findings that may be sent.
    """
    sends = []
    held = None
    reachable_ids = {observation.id}
    for pair in observation.logs:
        if pair.id not in reachable_ids:
            continue
        if pair.there:
            reachable_ids.update(pair.there.children())
        relation = relations[pair.id]
        if not pair.here or relation not in (Relation.SAME, Relation.AHEAD, Relation.REPLACES):
            continue
        stop, findings = sendable_boundary(pair, pair.shared, allowed)
        tail = pair.here.tail.with_sendable_actions(allowed)
        held = held or _status_for_secret(pair, findings) or _status_for_secret_in_tail(pair, tail, allowed)
        if relation is Relation.REPLACES and findings:
            continue  # A log that replaces the stored one is sent whole or not at all.
        # The tail follows the last turn, so it can be sent only with the whole history. `START` is the boundary before
        # the first row. A subagent's tail is never sent.
        sends_whole_history = stop == pair.here.end and stop != START
        sends_tail = with_tail and not pair.parent and sends_whole_history and bool(tail.user_actions)
        if send := _send_if_new(pair, relation, stop, tail if sends_tail else None):
            sends.append(send)
            reachable_ids.update(pair.here.history.children(stop))
            if sends_tail:
                reachable_ids.update(tail.children())
    return sends, held


def _send_if_new(pair: LogPair, relation: Relation, stop: TurnBoundary, tail: Tail | None) -> Send | None:
    """Return the action that sends the history up to `stop`, or None if the repository has everything already.

    If `tail` is given, it is sent too, through its last user action. A user action is a row for something that the user
    did after the last turn, such as choosing a model. `pair.shared` is the number of rows that are stored already, and
    `stop.events` is the number of rows before `stop`.
    """
    has_new_turns = stop.events > pair.shared
    if not (has_new_turns or (tail and pair.there and pair.there.tail.lacks_actions_of(tail))):
        return None
    tail_row_count = tail.user_actions[-1].seq + 1 - stop.events if tail else 0
    # `extend` appends the rows to the stored log. Without it, the stored log is written anew.
    return Send(pair.id, stop, extend=bool(pair.there) and relation is not Relation.REPLACES, trailing=tail_row_count)


def _status_for_secret_in_tail(pair: LogPair, sendable_tail: Tail, allowed: Container[str]) -> SessionStatus | None:
    """Return a held status if a secret keeps back something that the user did after the session's last turn.

    `sendable_tail` is the local tail without the user's actions that may not be sent. If it equals the whole tail,
    nothing is kept back. A subagent's tail is never sent, so it is not checked.
    """
    assert pair.here
    if pair.parent or sendable_tail == pair.here.tail:
        return None
    findings = sendable_tail.references.findings
    return _status_for_secret(pair, [finding for finding in findings if finding.credential.fingerprint not in allowed])


def _plan_conflict_copy(observation: SessionObservation, allowed: Container[str]) -> TransferPlan:
    """Plan to send this machine's side of a conflict to its conflict copy, so that the repository has both sides.

    Each log is sent up to its first finding that is not in `allowed`. A subagent is sent only if the sent rows of its
    parent name it. `pair.copy` is what the conflict copy already holds of a log.
    """
    sends = []
    held = None
    reachable_ids = {observation.id}
    for pair in observation.logs:
        if pair.here and pair.id in reachable_ids:
            stop, findings = sendable_boundary(pair, pair.shared, allowed)
            held = held or _status_for_secret(pair, findings)
            reachable_ids.update(pair.here.history.children(stop))
            rows_in_copy = pair.copy.end.events if pair.copy else 0
            if stop.events > rows_in_copy:
                sends.append(Send(pair.id, stop, extend=bool(pair.copy), copy=observation.copy_name))
    # The conflict matters most, so it stays the state. A secret supplies only the code and the detail.
    status = replace(held, state=SyncState.CONFLICT) if held else SessionStatus(SyncState.CONFLICT)
    return TransferPlan(status, [], [*sends, *_plan_attachments(observation, sends, allowed).outbound])


def _plan_attachments(observation: SessionObservation, sends: list[Send], allowed: Container[str]) -> TransferPlan:
    """Plan to send and fetch the attachments that the shared rows and the rows in `sends` refer to.

    This is done even where the logs agree, because the old plugin does not carry attachments. `files_here` has the
    attachments that this machine has, and `files_there` has the hashes of the stored ones. `allowed` has the
    fingerprints of the findings that may be sent.
    """
    stops = {send.log: send.stop.events for send in sends}
    outgoing: set[Attachment] = set()
    needed: set[Attachment] = set()
    for pair in observation.logs:
        if not pair.here:
            continue
        stop = stops.get(pair.id, pair.shared)
        held_seqs = {finding.seq for finding in pair.findings if finding.credential.fingerprint not in allowed}
        for seq, attachment in pair.here.history.references.attachments:
            # An attached file stays here if its row has a secret. An image, which has no `name`, is exempt.
            if seq < stop and not (attachment.name and seq in held_seqs):
                outgoing.add(attachment)
            if seq < pair.shared:
                needed.add(attachment)
    to_send = frozenset(
        file for file in outgoing & observation.files_here if file.sha256 not in observation.files_there
    )
    absent = needed - observation.files_here
    to_receive = frozenset(file for file in absent if file.sha256 in observation.files_there)
    inbound: list[Inbound] = [ReceiveFiles(to_receive)] if to_receive else []
    outbound: list[Outbound] = [SendFiles(to_send)] if to_send else []
    return TransferPlan(SessionStatus(SyncState.SYNCED), inbound, outbound, missing_files=len(absent - to_receive))


def _has_new_stored_tail(root: LogPair, imported_digest: int, planner_input: PlannerInput) -> bool:
    """Return whether the stored log's tail has something new that can be imported now.

    `imported_digest` is the digest of the tail that was imported last.
    """
    here, there = root.here, root.there
    if not (here and there and there.tail.rows):
        return False
    if there.tail.user_actions:
        # On another machine, the user did something after the last turn, such as choosing a model.
        is_new = here.tail.lacks_actions_of(there.tail)
    else:
        # The old plugin stores tail rows even if the user did nothing. That plugin counts our log as the longer one
        # only if our next turn comes after those rows, so they are received too, once.
        is_new = there.tail.digest not in (imported_digest, here.tail.digest)
    if not is_new:
        return False
    # The stored tail has to wait while a local turn is open, or while something prevents receiving this log.
    return not (here.tail.open_turn or import_obstacle(there, here, planner_input))


def _plan_held_turns_note(
    planner_input: PlannerInput, observation: SessionObservation, sends: list[Send], held: SessionStatus | None
) -> list[Outbound]:
    """Return the action that updates the repository's note of held turns, or an empty list if the note is right.

    When a secret keeps turns from being sent (`held`), the note tells the other machines that they are not up to date.
    A note counts `turns` turns, and applies only while the stored log is `after` turns long.
    """
    root = observation.logs[0]
    note = observation.held_turns_note
    stored_turns = root.there.end.turns if root.there else 0
    turns_after_push = next((send.stop.turns for send in sends if send.log == root.id), stored_turns)
    held_turns = root.here.end.turns - turns_after_push if root.here and held else 0
    noted_turns = note.turns if note and note.after == turns_after_push else 0
    # Any machine may raise the count, but only the one that wrote the note may lower it.
    is_outdated = held_turns > noted_turns or (held_turns < noted_turns and observation.is_note_by_this_machine)
    # A note belongs next to a stored log, so the repository must have at least one turn.
    if turns_after_push and is_outdated:
        return [NoteHeldTurns(HeldTurns(version=1, host=planner_input.host, after=turns_after_push, turns=held_turns))]
    return []


def _status_for_turns_held_elsewhere(observation: SessionObservation) -> SessionStatus | None:
    """Return the status "behind" if another machine has newer turns that it may not send, or else None."""
    note, there = observation.held_turns_note, observation.logs[0].there
    # The note applies only while the stored log has as many turns as when the note was written (`after`).
    if note and note.turns and there and note.after == there.end.turns and not observation.is_note_by_this_machine:
        return SessionStatus(SyncState.BEHIND, Code.HELD_ELSEWHERE, note.host)
    return None


def _status_for_secret(pair: LogPair, findings: list[Finding]) -> SessionStatus | None:
    """Return a held status that describes the first of the findings, or None if there are none."""
    if not (findings and pair.here):
        return None
    first = findings[0]
    turn = pair.here.history.turn_of(first.seq)
    secret = first.credential.described
    if pair.parent:
        detail = tr("turn {turn} of a subagent has what looks like {secret}", turn=turn, secret=secret)
    else:
        detail = tr("turn {turn} has what looks like {secret}", turn=turn, secret=secret)
    if other_count := len({finding.credential.fingerprint for finding in findings}) - 1:
        detail = tr("{first_finding}, and {number} more after it", first_finding=detail, number=other_count)
    return SessionStatus(SyncState.HELD, Code.SECRET, detail, first.credential.fingerprint)


def _status_for_mixed_formats(pair: LogPair) -> SessionStatus:
    """Return the held status for two logs in different session formats, of which neither can replace the other."""
    assert pair.here and pair.there
    here, there = pair.here.header.version, pair.there.header.version
    detail = tr(
        "it is in session format {here} here and {there} in the repository, and the older one has more turns",
        here=here,
        there=there,
    )
    return SessionStatus(SyncState.HELD, Code.MIXED_FORMATS, detail)
