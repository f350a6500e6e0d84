"""Decides which turns of one session move, and in which direction. Pure."""

from collections.abc import Container
from enum import Enum, auto

from msgspec import Struct, field
from msgspec.structs import replace

from session_sync.engine.plan.actions import Inbound, NoteWithheld, Outbound, Receive, ReceiveFiles, Send, SendFiles
from session_sync.engine.plan.model import Pair, Sighting, Verdict, World
from session_sync.errors.codes import Code
from session_sync.harness.format.history import START, Attachment, Cut, Finding, Summary
from session_sync.local.state import Tracked
from session_sync.model.sync_state import Side, Standing
from session_sync.repo.documents import Withheld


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


class Transfers(Struct):
    verdict: Verdict
    inbound: list[Inbound] = field(default_factory=list)
    outbound: list[Outbound] = field(default_factory=list)
    missing_files: int = 0


def plan_transfers(
    world: World, sighting: Sighting, folder: str, allowed: Container[str], before: Tracked, chosen: Side | None
) -> Transfers:
    relations = {pair.id: relation_of(pair, locked=sighting.locked, chosen=chosen) for pair in sighting.logs}
    if Relation.PARTED in relations.values():
        return _save_own_line(sighting, allowed)
    incoming = _incoming(sighting, relations)
    if obstacle := _obstacle(world, sighting, relations):
        return Transfers(obstacle)
    root = sighting.logs[0]
    code = Code.NONE
    if relations[root.id] is Relation.SAME and _has_new_trailing_rows(root, before.trailing, world):
        if sighting.locked:
            code = Code.IN_USE
        else:
            incoming.insert(0, root)
    sends, held = _sends(sighting, relations, allowed, with_tail=root not in incoming and not code)
    files = _file_transfers(sighting, sends, allowed)
    at_rest = Standing.SYNCED if root.there else Standing.WAITING
    state = Standing.BEHIND if incoming else Standing.AHEAD if sends else at_rest
    inbound = [*_receives(incoming, folder), *files.inbound]
    outbound = [*sends, *files.outbound, *_note_of_withheld(world, sighting, sends, held)]
    verdict = held or (None if incoming or sends else _withheld_elsewhere(sighting)) or Verdict(state, code)
    return Transfers(verdict, inbound, outbound, files.missing_files)


def plan_last_pull(world: World, sighting: Sighting, folder: str, taken_copies: tuple[str, ...]) -> Transfers:
    """Before a session leaves the repository. Unless the verdict is `synced`, something exists only there."""
    relations = {pair.id: relation_of(pair, locked=sighting.locked) for pair in sighting.logs}
    if Relation.PARTED in relations.values():
        return Transfers(Verdict(Standing.CONFLICT))
    if obstacle := _obstacle(world, sighting, relations):
        return Transfers(obstacle)
    incoming, root = _incoming(sighting, relations), sighting.logs[0]
    has_acts = relations[root.id] is Relation.SAME and root.there and root.there.tail.acts
    if has_acts and _has_new_trailing_rows(root, 0, world):
        if sighting.locked:
            return Transfers(Verdict(Standing.BLOCKED))
        incoming.insert(0, root)
    actions = _receives(incoming, folder) + _file_transfers(sighting, [], frozenset()).inbound
    if hosts := [host for version, host in sighting.lone_copies.items() if version not in taken_copies]:
        return Transfers(Verdict(Standing.CONFLICT, Code.COPIES, ", ".join(hosts)), actions)
    return Transfers(Verdict(Standing.SYNCED), actions)


def turns_only_there(sighting: Sighting) -> int | None:
    """Of the session and its subagents. None if they cannot be counted."""
    if sighting.fault or any(pair.unread for pair in sighting.logs):
        return None
    stored = [(pair.there, pair.shared) for pair in sighting.logs if pair.there and not pair.is_converted]
    return sum(there.end.turns - there.history.cut_at_or_before(shared).turns for there, shared in stored)


def relation_of(pair: Pair, *, locked: bool, chosen: Side | None = None) -> Relation:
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
        if chosen is Side.MINE and here.end.turns >= there.end.turns:
            return Relation.REPLACES
        is_taken = pair.is_only_marked or (chosen is Side.THEIRS and there.end.turns >= here.end.turns)
        return Relation.REPLACED if is_taken and not here.tail.open_turn else Relation.REWRITTEN
    if here.end.events > pair.shared:
        return Relation.PARTED if pair.has_parted else Relation.AHEAD
    # A turn that is still running may yet be cancelled; one that was abandoned has to be kept.
    if pair.has_parted and not locked:
        return Relation.PARTED
    return Relation.BEHIND if there.end.events > pair.shared else Relation.SAME


def import_obstacle(there: Summary, here: Summary | None, world: World) -> Verdict | None:
    """Why this machine's harness could not load the repository's log, if so."""
    obstacle = world.abilities.obstacle(there, here)
    return obstacle and Verdict(Standing.HELD, *obstacle)


def sendable(pair: Pair, start: int, allowed: Container[str]) -> tuple[Cut, list[Finding]]:
    """How far the local history may leave, given that its first `start` rows already have."""
    assert pair.here
    history = pair.here.history
    stop, findings = history.may_leave(pair.findings, allowed, start)
    # A forked subagent cannot be continued until it has closed a turn of its own.
    if pair.parent and pair.here.header.is_seeded and stop.events <= history.facts.inherited + 1:
        stop = START
    return stop, findings


def _incoming(sighting: Sighting, relations: dict[str, Relation]) -> list[Pair]:
    return [pair for pair in sighting.logs if relations[pair.id] in (Relation.BEHIND, Relation.REPLACED)]


def _receives(incoming: list[Pair], folder: str) -> list[Inbound]:
    """Children come first, so that a session never arrives without them."""
    return [Receive(pair.id, folder, pair.shared) for pair in reversed(incoming)]


def _obstacle(world: World, sighting: Sighting, relations: dict[str, Relation]) -> Verdict | None:
    for pair in sighting.logs:
        if relations[pair.id] is Relation.MIXED_FORMATS:
            return _mixed_formats(pair)
        if relations[pair.id] is Relation.REWRITTEN:
            return Verdict(
                Standing.HELD, Code.REWRITTEN, "its log was edited, here or elsewhere, and has the same turns"
            )
    incoming = _incoming(sighting, relations)
    for pair in incoming:
        if pair.there and (obstacle := import_obstacle(pair.there, pair.here, world)):
            return obstacle
    return Verdict(Standing.BLOCKED) if incoming and sighting.locked else None


def _sends(
    sighting: Sighting, relations: dict[str, Relation], allowed: Container[str], *, with_tail: bool
) -> tuple[list[Send], Verdict | None]:
    sends, held = [], None
    wanted = {sighting.id}
    for pair in sighting.logs:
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
                pair, [each for each in tail.mentions.findings if each.credential.fingerprint not in allowed]
            )
        has_acts = with_tail and not pair.parent and stop == pair.here.end != START and tail.acts
        is_new = stop.events > pair.shared or (has_acts and pair.there and pair.there.tail.lacks_acts_of(tail))
        if is_new and not (relation is Relation.REPLACES and findings):
            trailing = tail.acts[-1].seq + 1 - stop.events if has_acts else 0
            sends.append(Send(pair.id, stop, bool(pair.there) and relation is not Relation.REPLACES, trailing=trailing))
            wanted.update(pair.here.history.children(stop), tail.children() if has_acts else ())
    return sends, held


def _save_own_line(sighting: Sighting, allowed: Container[str]) -> Transfers:
    sends, held = [], None
    wanted = {sighting.id}
    for pair in sighting.logs:
        if pair.here and pair.id in wanted:
            stop, findings = sendable(pair, pair.shared, allowed)
            held = held or _secret(pair, findings)
            wanted.update(pair.here.history.children(stop))
            if stop.events > (pair.copy.end.events if pair.copy else 0):
                sends.append(Send(pair.id, stop, extend=bool(pair.copy), copy=sighting.copy_name))
    verdict = replace(held, state=Standing.CONFLICT) if held else Verdict(Standing.CONFLICT)
    return Transfers(verdict, [], [*sends, *_file_transfers(sighting, sends, allowed).outbound])


def _file_transfers(sighting: Sighting, sends: list[Send], allowed: Container[str]) -> Transfers:
    """Attachments are matched up even where the logs agree: the plugin leaves them behind."""
    stops = {send.log: send.stop.events for send in sends}
    outgoing: set[Attachment] = set()
    needed: set[Attachment] = set()
    for pair in sighting.logs:
        if pair.here:
            withheld = {each.seq for each in pair.findings if each.credential.fingerprint not in allowed}
            for seq, attachment in pair.here.history.mentions.attachments:
                if seq < stops.get(pair.id, pair.shared) and not (attachment.name and seq in withheld):
                    outgoing.add(attachment)
                if seq < pair.shared:
                    needed.add(attachment)
    to_send = frozenset(each for each in outgoing & sighting.files_here if each.sha256 not in sighting.files_there)
    absent = needed - sighting.files_here
    to_receive = frozenset(each for each in absent if each.sha256 in sighting.files_there)
    inbound: list[Inbound] = [ReceiveFiles(to_receive)] if to_receive else []
    outbound: list[Outbound] = [SendFiles(to_send)] if to_send else []
    return Transfers(Verdict(Standing.SYNCED), inbound, outbound, len(absent - to_receive))


def _has_new_trailing_rows(root: Pair, imported: int, world: World) -> bool:
    here, there = root.here, root.there
    if not (here and there and there.tail.rows):
        return False
    # The plugin's machine has such rows even without acts, so our next turn must follow them to count as longer.
    is_new = there.tail.digest not in (imported, here.tail.digest)
    if not (here.tail.lacks_acts_of(there.tail) if there.tail.acts else is_new):
        return False
    return not (here.tail.open_turn or import_obstacle(there, here, world))


def _note_of_withheld(world: World, sighting: Sighting, sends: list[Send], held: Verdict | None) -> list[Outbound]:
    """So that no other machine calls itself up to date."""
    root, known = sighting.logs[0], sighting.withheld
    after = next((send.stop.turns for send in sends if send.log == root.id), root.there.end.turns if root.there else 0)
    turns = root.here.end.turns - after if root.here and held else 0
    noted = known.turns if known and known.after == after else 0
    is_news = turns > noted or (turns < noted and sighting.is_withheld_here)
    return [NoteWithheld(Withheld(1, world.host, after, turns))] if after and is_news else []


def _withheld_elsewhere(sighting: Sighting) -> Verdict | None:
    note, there = sighting.withheld, sighting.logs[0].there
    if note and note.turns and there and note.after == there.end.turns and not sighting.is_withheld_here:
        return Verdict(Standing.BEHIND, Code.HELD_ELSEWHERE, note.host)
    return None


def _secret(pair: Pair, findings: list[Finding]) -> Verdict | None:
    if not (findings and pair.here):
        return None
    first = findings[0]
    place = f"turn {pair.here.history.turn_of(first.seq)}{' of a subagent' if pair.parent else ''}"
    others = len({each.credential.fingerprint for each in findings}) - 1
    more = f", and {others} more after it" if others else ""
    return Verdict(
        Standing.HELD,
        Code.SECRET,
        f"{place} has what looks like {first.credential.described}{more}",
        first.credential.fingerprint,
    )


def _mixed_formats(pair: Pair) -> Verdict:
    assert pair.here and pair.there
    here, there = pair.here.header.version, pair.there.header.version
    detail = f"it is in session format {here} here and {there} in the repository, and the older one has more turns"
    return Verdict(Standing.HELD, Code.MIXED_FORMATS, detail)
