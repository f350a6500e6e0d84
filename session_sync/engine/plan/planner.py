"""Turns what was observed into actions. Pure, so a dry run is the plan, printed.

Planning again after the actions were carried out yields none, and tells how things now stand.
"""

from collections.abc import Container

from msgspec.structs import replace

from session_sync.engine.plan.actions import Allow, DropCopy, NoteOrigin, Publish, Receive, Retitle, Send
from session_sync.engine.plan.model import (
    LogPair,
    Plan,
    PlannerInput,
    SessionObservation,
    SessionPlan,
    SessionStatus,
    status_for_bug,
)
from session_sync.engine.plan.placement import Placement
from session_sync.engine.plan.transfers import plan_last_pull, plan_transfers
from session_sync.engine.report import EventKind, SyncEvent
from session_sync.errors.codes import Code
from session_sync.local.selection import UserDecisions
from session_sync.local.state import SyncBase
from session_sync.model.records import UNPICKED, Record, RecordState, Title, newest
from session_sync.model.sync_state import PendingRemoval, SyncState
from session_sync.security.credentials import credentials_in, mask_secrets


def make_plan(planner_input: PlannerInput) -> Plan:
    placement = Placement(planner_input)
    sessions = [_plan_alone(planner_input, placement, observation) for observation in planner_input.observations]
    return Plan(sessions, placement.links, placement.renames)


def _plan_alone(planner_input: PlannerInput, placement: Placement, observation: SessionObservation) -> SessionPlan:
    try:
        return _SessionPlanner(planner_input, placement, observation).plan()
    except Exception as bug:
        return _SessionPlanner(
            planner_input, placement, replace(observation, logs=[], fault=status_for_bug(bug))
        ).plan()


class _Anything:
    def __contains__(self, fingerprint: object) -> bool:
        return True


class _SessionPlanner:
    def __init__(self, planner_input: PlannerInput, placement: Placement, observation: SessionObservation) -> None:
        self._planner_input = planner_input
        self._placement = placement
        self._observation = observation
        self._id = observation.id
        self._listed = planner_input.repo_index.records.get(self._id)
        self._place = planner_input.repo_index.place_of(self._id)
        self._record = newest(planner_input.selection.records.get(self._id), self._listed) or UNPICKED
        self._is_owed = self._record.is_owed_to(self._listed)
        self._answers = planner_input.selection.answers_for(self._id)
        self._root = observation.logs[0] if observation.logs else LogPair(self._id, None)
        self._before = planner_input.sync_base.get(self._id) or SyncBase(state=SyncState.WAITING)
        self._sync_base = replace(self._before, version="", watched=observation.watched, leaving=PendingRemoval.NO)
        self._plan = SessionPlan(observation, self._sync_base, answers=self._answers)

    def plan(self) -> SessionPlan:
        self._describe()
        self._plan.is_repair = self._is_owed and self._planner_input.selection.unsent.get(self._id, False)
        if self._record.state.is_stored:
            self._keep_in_sync()
        elif self._is_owed:
            self._take_out()
        else:
            self._let_go()
        return self._plan

    def _describe(self) -> None:
        root, observation, sync_base = self._root, self._observation, self._sync_base
        self._plan.title = max([self._record.title, *(log.title for log in (root.here, root.there) if log)])
        sync_base.title = mask_secrets(self._plan.title.text) or sync_base.title
        sync_base.copies, sync_base.folder = observation.copies, observation.folder or sync_base.folder
        if self._place:
            sync_base.key = self._plan.key = self._place.key
            sync_base.workspace = self._planner_input.repo_index.name_of(self._place.key)
        if root.there:
            sync_base.created_at = root.there.header.created_at
        if not observation.fault:
            sync_base.turns_here, sync_base.turns_there = (
                log.end.turns if log else 0 for log in (root.here, root.there)
            )

    def _take_out(self) -> None:
        may_wait = self._place and self._record.state is RecordState.REMOVED
        if may_wait and (obstacle := self._take_what_is_only_there()):
            self._sync_base.leaving = PendingRemoval.REMOVED
            self._set(obstacle)
        else:
            self._plan.outbound.append(Publish(self._record))

    def _take_what_is_only_there(self) -> SessionStatus | None:
        """Plans the last pull, and tells why the session cannot leave yet, if so."""
        observation, root = self._observation, self._root
        if fault := observation.fault:
            # Removing and adding is how a sound log here replaces a damaged one there.
            is_whole_here = observation.has_all_pushes and not observation.copies
            return None if fault.code == Code.ARTIFACT and is_whole_here else fault
        if not (root.there or root.unread):
            return None
        folder = self._folder()
        if isinstance(folder, SessionStatus):
            return folder
        transfers = plan_last_pull(self._planner_input, observation, folder, self._answers.taken_copies)
        self._plan.inbound += transfers.inbound
        return None if transfers.status.state == SyncState.SYNCED else transfers.status

    def _let_go(self) -> None:
        before, here = self._before, self._root.here
        turns = here.end.turns + here.tail.open_turn if here else 0
        unsent = turns if before.state == SyncState.CONFLICT else max(turns - before.turns_there, 0)
        if before.key and not before.leaving and (unsent or before.state != SyncState.ARCHIVED):
            kind = EventKind.ARCHIVED if self._record.state.is_archived else EventKind.DROPPED
            self._plan.notice = SyncEvent(kind, self._id, before.title, turns=unsent, unasked=not self._listed)
        self._plan.sync_base, self._plan.answers = None, UserDecisions()

    def _folder(self) -> str | SessionStatus:
        if self._root.here:
            return self._observation.folder
        return self._placement.folder_for(self._plan.key, self._sync_base.workspace)

    def _keep_in_sync(self) -> None:
        root, sync_base, fault = self._root, self._sync_base, self._observation.fault
        is_archived, was_sent = self._record.state is RecordState.ARCHIVED, bool(self._place or self._record.choice.key)
        if is_archived and not was_sent:
            self._plan.sync_base = None
            return
        title = self._record.title
        if fault and not (is_archived and fault.code == Code.OTHER_SESSION):
            self._set(fault)
        elif root.there or root.unread or self._is_the_one_picked():
            title = self._move_turns()
        elif is_archived:
            self._set(SessionStatus(SyncState.SYNCED))  # It is not on this machine, and does not have to be.
        else:
            self._set(SessionStatus(SyncState.WAITING, Code.NOT_UPLOADED if was_sent else Code.NOT_HERE))
        self._publish(title)
        if is_archived and self._before.state == SyncState.SYNCED and not self._is_owed:
            self._plan.notice = SyncEvent(EventKind.ARCHIVED, self._id, sync_base.title)
        if sync_base.state == SyncState.SYNCED and not (sync_base.code or self._plan.has_actions):
            sync_base.version = self._observation.version
        if is_archived and sync_base.state == SyncState.SYNCED:
            sync_base.state = SyncState.ARCHIVED

    def _is_the_one_picked(self) -> bool:
        """Ids can repeat, since SDK users choose their own."""
        picked = self._record.choice.created_at or self._before.created_at
        return bool(self._root.here and self._root.here.header.created_at == picked)

    def _move_turns(self) -> Title:
        """Returns the title that the repository's record should have."""
        observation, root, sync_base = self._observation, self._root, self._sync_base
        self._plan.is_repair |= bool(root.there) and sync_base.turns_there < self._before.turns_there
        folder = self._folder() if self._place else self._place_anew()
        if isinstance(folder, SessionStatus):
            self._set(folder)
            return self._record.title
        self._placement.link(folder, self._plan.key)
        allowed = observation.allowed | self._answers.allowed
        may_leave = _Anything() if self._planner_input.is_encrypted else allowed
        transfers = plan_transfers(
            self._planner_input, observation, folder, may_leave, self._before, self._answers.chosen
        )
        self._plan.inbound += transfers.inbound
        self._plan.outbound += transfers.outbound
        sync_base.missing_files = transfers.missing_files
        self._set(transfers.status)
        if self._place or self._root_send():
            if (origin := self._placement.update_origin(folder, self._plan.key)) is not None:
                self._plan.outbound.append(NoteOrigin(origin))
            if allowed - observation.allowed:
                self._plan.outbound.append(Allow(allowed))
            if self._answers.replaces and self._is_owed:
                self._plan.outbound.append(DropCopy(*self._answers.replaces))
        self._plan.answers = UserDecisions(
            self._answers.allowed - observation.allowed,
            self._answers.chosen if any(pair.is_rewritten for pair in observation.logs) else None,
            replaces=self._answers.replaces if self._is_owed else None,
        )
        return self._record.title if sync_base.state == SyncState.CONFLICT else self._settle_title(may_leave)

    def _place_anew(self) -> str | SessionStatus:
        # Its files would overwrite the other's in a checkout on Windows or macOS.
        if not self._planner_input.is_encrypted and (twin := self._placement.twin_of(self._id)):
            return SessionStatus(SyncState.HELD, Code.UNUSABLE_NAME, f'its id differs only in case from "{twin}"')
        self._plan.key, self._sync_base.workspace = self._placement.key_for(self._observation.folder)
        return self._observation.folder

    def _settle_title(self, allowed: Container[str]) -> Title:
        """Gives the newest title to the log here, or returns it for the repository."""
        here, title, stored = self._root.here, self._plan.title, self._stored_title()
        is_imported = any(isinstance(each, Receive) and each.log == self._id for each in self._plan.inbound)
        if here and title.text != here.title.text and not is_imported:
            if not (self._observation.locked or here.tail.open_turn):
                self._plan.inbound.append(Retitle(title))
            elif self._sync_base.state == SyncState.SYNCED:
                self._sync_base.code = Code.IN_USE
        if title.text == stored.text:
            return title if self._root_send() else self._record.title
        if secrets := [each for each in credentials_in(title.text) if each.fingerprint not in allowed]:
            if self._sync_base.state != SyncState.HELD:
                detail = f"its title has what looks like {secrets[0].described}"
                self._set(SessionStatus(SyncState.HELD, Code.SECRET, detail, secrets[0].fingerprint))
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
            if self._sync_base.state == SyncState.SYNCED:
                self._sync_base.state = SyncState.AHEAD

    def _root_send(self) -> Send | None:
        sends = (each for each in self._plan.outbound if isinstance(each, Send) and not each.copy)
        return next((send for send in sends if send.log == self._id), None)

    def _set(self, status: SessionStatus) -> None:
        sync_base = self._sync_base
        sync_base.state, sync_base.code, sync_base.detail = status.state, status.code, status.detail
        sync_base.finding = status.finding
        sync_base.sides = self._observation.sides if status.state == SyncState.CONFLICT else ()
