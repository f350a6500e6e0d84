"""Turns what was observed into actions. Pure, so a dry run is the plan, printed.

Planning again after the actions were carried out yields none, and tells how things now stand.
"""

from collections.abc import Container

from msgspec.structs import replace

from session_sync.engine.plan.actions import Allow, DropCopy, NoteOrigin, Publish, Receive, Retitle, Send
from session_sync.engine.plan.model import Pair, Plan, SessionPlan, Sighting, Verdict, World, verdict_on_bug
from session_sync.engine.plan.placement import Placement
from session_sync.engine.plan.transfers import plan_last_pull, plan_transfers
from session_sync.engine.report import EventKind, SyncEvent
from session_sync.errors.codes import Code
from session_sync.local.selection import Answers
from session_sync.local.state import Tracked
from session_sync.model.records import UNPICKED, Record, RecordState, Title, newest
from session_sync.model.sync_state import Leaving, Standing
from session_sync.security.credentials import credentials_in, masked


def make_plan(world: World) -> Plan:
    placement = Placement(world)
    sessions = [_plan_alone(world, placement, sighting) for sighting in world.sightings]
    return Plan(sessions, placement.links, placement.renames)


def _plan_alone(world: World, placement: Placement, sighting: Sighting) -> SessionPlan:
    try:
        return _SessionPlanner(world, placement, sighting).plan()
    except Exception as bug:
        return _SessionPlanner(world, placement, replace(sighting, logs=[], fault=verdict_on_bug(bug))).plan()


class _Anything:
    def __contains__(self, fingerprint: object) -> bool:
        return True


class _SessionPlanner:
    def __init__(self, world: World, placement: Placement, sighting: Sighting) -> None:
        self._world = world
        self._placement = placement
        self._sighting = sighting
        self._id = sighting.id
        self._listed = world.roster.records.get(self._id)
        self._place = world.roster.place_of(self._id)
        self._record = newest(world.selection.records.get(self._id), self._listed) or UNPICKED
        self._is_owed = self._record.is_owed_to(self._listed)
        self._answers = world.selection.answers_for(self._id)
        self._root = sighting.logs[0] if sighting.logs else Pair(self._id, None)
        self._before = world.tracked.get(self._id) or Tracked(state=Standing.WAITING)
        self._tracked = replace(self._before, version="", watched=sighting.watched, leaving=Leaving.NO)
        self._plan = SessionPlan(sighting, self._tracked, answers=self._answers)

    def plan(self) -> SessionPlan:
        self._describe()
        self._plan.is_repair = self._is_owed and self._world.selection.unsent.get(self._id, False)
        if self._record.state.is_stored:
            self._keep_in_sync()
        elif self._is_owed:
            self._take_out()
        else:
            self._let_go()
        return self._plan

    def _describe(self) -> None:
        root, sighting, tracked = self._root, self._sighting, self._tracked
        self._plan.title = max([self._record.title, *(log.title for log in (root.here, root.there) if log)])
        tracked.title = masked(self._plan.title.text) or tracked.title
        tracked.copies, tracked.folder = sighting.copies, sighting.folder or tracked.folder
        if self._place:
            tracked.key = self._plan.key = self._place.key
            tracked.workspace = self._world.roster.name_of(self._place.key)
        if root.there:
            tracked.created_at = root.there.header.created_at
        if not sighting.fault:
            tracked.turns_here, tracked.turns_there = (log.end.turns if log else 0 for log in (root.here, root.there))

    def _take_out(self) -> None:
        may_wait = self._place and self._record.state is RecordState.REMOVED
        if may_wait and (obstacle := self._take_what_is_only_there()):
            self._tracked.leaving = Leaving.REMOVED
            self._set(obstacle)
        else:
            self._plan.outbound.append(Publish(self._record))

    def _take_what_is_only_there(self) -> Verdict | None:
        """Plans the last pull, and tells why the session cannot leave yet, if so."""
        sighting, root = self._sighting, self._root
        if fault := sighting.fault:
            # Removing and adding is how a sound log here replaces a damaged one there.
            is_whole_here = sighting.has_all_pushes and not sighting.copies
            return None if fault.code == Code.ARTIFACT and is_whole_here else fault
        if not (root.there or root.unread):
            return None
        folder = self._folder()
        if isinstance(folder, Verdict):
            return folder
        transfers = plan_last_pull(self._world, sighting, folder, self._answers.taken_copies)
        self._plan.inbound += transfers.inbound
        return None if transfers.verdict.state == Standing.SYNCED else transfers.verdict

    def _let_go(self) -> None:
        before, here = self._before, self._root.here
        turns = here.end.turns + here.tail.open_turn if here else 0
        unsent = turns if before.state == Standing.CONFLICT else max(turns - before.turns_there, 0)
        if before.key and not before.leaving and (unsent or before.state != Standing.ARCHIVED):
            kind = EventKind.ARCHIVED if self._record.state.is_archived else EventKind.DROPPED
            self._plan.notice = SyncEvent(kind, self._id, before.title, turns=unsent, unasked=not self._listed)
        self._plan.tracked, self._plan.answers = None, Answers()

    def _folder(self) -> str | Verdict:
        if self._root.here:
            return self._sighting.folder
        return self._placement.folder_for(self._plan.key, self._tracked.workspace)

    def _keep_in_sync(self) -> None:
        root, tracked, fault = self._root, self._tracked, self._sighting.fault
        is_archived, was_sent = self._record.state is RecordState.ARCHIVED, bool(self._place or self._record.choice.key)
        if is_archived and not was_sent:
            self._plan.tracked = None
            return
        title = self._record.title
        if fault and not (is_archived and fault.code == Code.OTHER_SESSION):
            self._set(fault)
        elif root.there or root.unread or self._is_the_one_picked():
            title = self._move_turns()
        elif is_archived:
            self._set(Verdict(Standing.SYNCED))  # It is not on this machine, and does not have to be.
        else:
            self._set(Verdict(Standing.WAITING, Code.NOT_UPLOADED if was_sent else Code.NOT_HERE))
        self._publish(title)
        if is_archived and self._before.state == Standing.SYNCED and not self._is_owed:
            self._plan.notice = SyncEvent(EventKind.ARCHIVED, self._id, tracked.title)
        if tracked.state == Standing.SYNCED and not (tracked.code or self._plan.has_actions):
            tracked.version = self._sighting.version
        if is_archived and tracked.state == Standing.SYNCED:
            tracked.state = Standing.ARCHIVED

    def _is_the_one_picked(self) -> bool:
        """Ids can repeat, since SDK users choose their own."""
        picked = self._record.choice.created_at or self._before.created_at
        return bool(self._root.here and self._root.here.header.created_at == picked)

    def _move_turns(self) -> Title:
        """Returns the title that the repository's record should have."""
        sighting, root, tracked = self._sighting, self._root, self._tracked
        self._plan.is_repair |= bool(root.there) and tracked.turns_there < self._before.turns_there
        folder = self._folder() if self._place else self._place_anew()
        if isinstance(folder, Verdict):
            self._set(folder)
            return self._record.title
        self._placement.link(folder, self._plan.key)
        allowed = sighting.allowed | self._answers.allowed
        may_leave = _Anything() if self._world.is_encrypted else allowed
        transfers = plan_transfers(self._world, sighting, folder, may_leave, self._before, self._answers.chosen)
        self._plan.inbound += transfers.inbound
        self._plan.outbound += transfers.outbound
        tracked.missing_files = transfers.missing_files
        self._set(transfers.verdict)
        if self._place or self._root_send():
            if (origin := self._placement.news_of_origin(folder, self._plan.key)) is not None:
                self._plan.outbound.append(NoteOrigin(origin))
            if allowed - sighting.allowed:
                self._plan.outbound.append(Allow(allowed))
            if self._answers.replaces and self._is_owed:
                self._plan.outbound.append(DropCopy(*self._answers.replaces))
        self._plan.answers = Answers(
            self._answers.allowed - sighting.allowed,
            self._answers.chosen if any(pair.is_rewritten for pair in sighting.logs) else None,
            replaces=self._answers.replaces if self._is_owed else None,
        )
        return self._record.title if tracked.state == Standing.CONFLICT else self._settle_title(may_leave)

    def _place_anew(self) -> str | Verdict:
        # Its files would overwrite the other's in a checkout on Windows or macOS.
        if not self._world.is_encrypted and (twin := self._placement.twin_of(self._id)):
            return Verdict(Standing.HELD, Code.UNUSABLE_NAME, f'its id differs only in case from "{twin}"')
        self._plan.key, self._tracked.workspace = self._placement.key_for(self._sighting.folder)
        return self._sighting.folder

    def _settle_title(self, allowed: Container[str]) -> Title:
        """Gives the newest title to the log here, or returns it for the repository."""
        here, title, stored = self._root.here, self._plan.title, self._stored_title()
        is_imported = any(isinstance(each, Receive) and each.log == self._id for each in self._plan.inbound)
        if here and title.text != here.title.text and not is_imported:
            if not (self._sighting.locked or here.tail.open_turn):
                self._plan.inbound.append(Retitle(title))
            elif self._tracked.state == Standing.SYNCED:
                self._tracked.code = Code.IN_USE
        if title.text == stored.text:
            return title if self._root_send() else self._record.title
        if secrets := [each for each in credentials_in(title.text) if each.fingerprint not in allowed]:
            if self._tracked.state != Standing.HELD:
                detail = f"its title has what looks like {secrets[0].described}"
                self._set(Verdict(Standing.HELD, Code.SECRET, detail, secrets[0].fingerprint))
            return self._record.title
        return title

    def _stored_title(self) -> Title:
        there = self._root.there
        return max(self._listed.title if self._listed else Title(), there.title if there else Title())

    def _publish(self, title: Title) -> None:
        """The repository gets a record only together with the session's first turns, or after them."""
        choice, log = self._record.choice, self._root.there or self._root.here
        created_at = choice.created_at or (log.header.created_at if log else 0)
        record = Record(replace(choice, created_at=created_at, key=self._plan.key), title, self._record.pin)
        if (self._place or self._root_send()) and (not self._listed or record.is_ahead_of(self._listed)):
            self._plan.outbound.append(Publish(record))
            if self._tracked.state == Standing.SYNCED:
                self._tracked.state = Standing.AHEAD

    def _root_send(self) -> Send | None:
        sends = (each for each in self._plan.outbound if isinstance(each, Send) and not each.copy)
        return next((send for send in sends if send.log == self._id), None)

    def _set(self, verdict: Verdict) -> None:
        tracked = self._tracked
        tracked.state, tracked.code, tracked.detail = verdict.state, verdict.code, verdict.detail
        tracked.finding = verdict.finding
        tracked.sides = self._sighting.sides if verdict.state == Standing.CONFLICT else ()
