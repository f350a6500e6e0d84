"""Turns observations into actions. The module is pure, so a dry run simply prints the plan.

Planning again after the actions were carried out yields no actions, and gives each session's new state.
"""

from collections.abc import Container

from msgspec.structs import replace

from session_sync.engine.plan.actions import Allow, DropCopy, NoteSplit, Publish, Receive, Retitle, Send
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
from session_sync.engine.plan.shared_work import SharedWork, newest_split, own_work, split_made_elsewhere
from session_sync.engine.plan.transfers import plan_last_pull, plan_transfers
from session_sync.engine.report import EventKind, SyncEvent
from session_sync.errors.codes import Code
from session_sync.i18n.messages import tr
from session_sync.local.selection import UserDecisions
from session_sync.local.state import SyncBase
from session_sync.model.records import UNSELECTED, Record, RecordState, Title, merge_records
from session_sync.model.sync_state import PendingRemoval, SyncState
from session_sync.model.work import SplitReason
from session_sync.security.credentials import credentials_in, mask_secrets

_STATES_WITH_THE_STORED_TURNS = (SyncState.SYNCED, SyncState.AHEAD)


def make_plan(planner_input: PlannerInput) -> Plan:
    """Plan the actions for every observed session."""
    placement = Placement(planner_input)
    observations = _without_sessions_to_be_made_here(planner_input.observations)
    sessions = [_plan_session(planner_input, placement, observation) for observation in observations]
    return Plan(sessions, placement.links, placement.renames, own_work(planner_input, sessions))


def _without_sessions_to_be_made_here(observations: list[SessionObservation]) -> list[SessionObservation]:
    """Leave out each session that another machine has made of a side which this machine has yet to split off.

    The split writes that session here, with any turns that the other machine never saw, so it must not arrive first.
    """
    awaited_ids = {split.new for split in map(split_made_elsewhere, observations) if split}
    return [observation for observation in observations if observation.id not in awaited_ids or observation.logs_here]


def _plan_session(planner_input: PlannerInput, placement: Placement, observation: SessionObservation) -> SessionPlan:
    """Plan one session. If planning hits a bug, hold that session back, so that the others still sync."""
    try:
        return _SessionPlanner(planner_input, placement, observation).plan()
    except Exception as bug:
        failed = replace(observation, logs=[], failure=status_for_bug(bug))
        return _SessionPlanner(planner_input, placement, failed).plan()


class _AllFingerprints:
    """This stands in for the set of findings that the user allows to be sent, and claims to contain every finding.

    It is used for an encrypted repository, where no secret has to be held back.
    """

    def __contains__(self, fingerprint: object) -> bool:
        return True


class _SessionPlanner:
    """A session planner decides what a sync does with one session, and what the session's new state is.

    `_root` is the pair of the session's own logs, as opposed to a subagent's. `_record` is the session's record, merged
    from this machine's and the repository's. `_previous_base` is the session's state at the last sync, and `_sync_base`
    is the new state that is being filled in. `_paths` is None unless the repository stores the session.
    """

    def __init__(self, planner_input: PlannerInput, placement: Placement, observation: SessionObservation) -> None:
        self._planner_input = planner_input
        self._placement = placement
        self._observation = observation
        self._id = observation.id
        self._remote_record = planner_input.repo_index.records.get(self._id)
        self._paths = planner_input.repo_index.stored_paths(self._id)
        self._record = merge_records(planner_input.selection.records.get(self._id), self._remote_record) or UNSELECTED
        self._is_record_unsent = self._record.must_be_sent_to(self._remote_record)
        # These are what the user has decided about the session with `allow` or `resolve`.
        self._user_decisions = planner_input.selection.decisions_for(self._id)
        self._root = observation.logs[0] if observation.logs else LogPair(self._id, None)
        self._previous_base = planner_input.sync_base.get(self._id) or SyncBase(state=SyncState.WAITING)
        # The new state starts as a copy of the last one. An empty `version` makes the next run read the session again.
        self._sync_base = replace(
            self._previous_base,
            version="",
            watched=observation.watched,
            leaving=PendingRemoval.NO,
            running=None,
            is_at_work=False,
        )
        self._plan = SessionPlan(observation, self._sync_base, answers=self._user_decisions)
        self._shared_work = SharedWork(planner_input, observation, self._previous_base) if self._root.there else None

    def plan(self) -> SessionPlan:
        """Return the plan: sync the session, publish its removal, or stop tracking it, as its record demands."""
        self._fill_in_details()
        # The value in `unsent` is True if the repository once had the record, so that sending it repairs a loss.
        self._plan.is_repair = self._is_record_unsent and self._planner_input.selection.unsent.get(self._id, False)
        if self._record.state.is_stored:
            self._plan_sync()
        elif self._is_record_unsent:
            self._plan_removal()
        else:
            self._stop_tracking()
        return self._plan

    def _fill_in_details(self) -> None:
        """Fill in the session's title, folder, workspace and turn counts from the observation."""
        root, observation, sync_base = self._root, self._observation, self._sync_base
        # Titles compare by their timestamps, so this is the newest title.
        self._plan.title = max([self._record.title, *(log.title for log in (root.here, root.there) if log)])
        sync_base.title = mask_secrets(self._plan.title.text) or sync_base.title
        # `copies` has the host names of the machines whose conflict copies the repository holds.
        sync_base.copies = observation.copies
        sync_base.folder = observation.folder or sync_base.folder
        if self._paths:
            sync_base.key = self._plan.key = self._paths.key
            sync_base.workspace = self._planner_input.repo_index.name_of(self._paths.key)
        if root.there:
            sync_base.created_at = root.there.header.created_at
        # After a failure the logs are unknown, so the counts of the last sync stay.
        if not observation.failure:
            sync_base.turns_here = root.here.end.turns if root.here else 0
            sync_base.turns_there = root.there.end.turns if root.there else 0

    def _plan_removal(self) -> None:
        """Plan to take the session out of the repository, by publishing its record.

        For an ordinary removal, this machine first receives whatever only the repository has. If that is not possible
        now, the removal waits. A purge, or freeing the space of an archived session, does not wait.
        """
        # `REMOVED` is the ordinary removal. `leaving` shows the user that a removal is still waiting.
        must_receive_first = self._paths and self._record.state is RecordState.REMOVED
        obstacle = self._plan_final_receive() if must_receive_first else None
        if obstacle:
            self._sync_base.leaving = PendingRemoval.REMOVED
            self._set_status(obstacle)
        else:
            self._plan.outbound.append(Publish(self._record))

    def _plan_final_receive(self) -> SessionStatus | None:
        """Plan to receive whatever only the repository has of the session, so that removing the session loses nothing.

        Return the reason why the removal must wait, or None if it can go ahead.
        """
        observation, root = self._observation, self._root
        if failure := observation.failure:
            # An unreadable session normally stays in the repository. The exception is a damaged stored log
            # (`Code.ARTIFACT`), which the user replaces by removing the session and adding it again. That is safe if
            # this machine has every turn, and the repository has no conflict copies.
            is_whole_here = observation.has_every_sent_turn_here and not observation.copies
            return None if failure.code == Code.ARTIFACT and is_whole_here else failure
        # The repository has no log of the session, so the removal loses nothing.
        if not (root.there or root.is_stored_but_unread):
            return None
        folder = self._local_folder()
        if isinstance(folder, SessionStatus):
            return folder
        # Conflict copies that `resolve` has already turned into local sessions do not hold the removal up.
        resolved_copies = self._user_decisions.taken_copies
        transfers = plan_last_pull(self._planner_input, observation, folder, resolved_copies)
        self._plan.inbound += transfers.inbound
        return None if transfers.status.state == SyncState.SYNCED else transfers.status

    def _stop_tracking(self) -> None:
        """Forget the state of a session that has left the repository, and plan an event if that is news to the user.

        The event says how many local turns were never sent. Its field `unasked` is set if the session's record has
        vanished from the repository, so that nobody is known to have removed the session.
        """
        previous, here = self._previous_base, self._root.here
        turns = here.end.turns + here.tail.open_turn if here else 0
        # In a conflict, the stored turns are another machine's side, so all local turns are counted as unsent.
        unsent_turns = turns if previous.state == SyncState.CONFLICT else max(turns - previous.turns_there, 0)
        was_in_repository = bool(previous.key)
        was_removed_here = bool(previous.leaving)
        # The user knows of a removal that was made here. A session that was already shown as archived is worth an event
        # only if it has unsent turns.
        if was_in_repository and not was_removed_here and (unsent_turns or previous.state != SyncState.ARCHIVED):
            kind = EventKind.ARCHIVED if self._record.state.is_archived else EventKind.DROPPED
            self._plan.departure_event = SyncEvent(
                kind, self._id, previous.title, turns=unsent_turns, unasked=not self._remote_record
            )
        self._plan.sync_base = None
        self._plan.answers = UserDecisions()

    def _local_folder(self) -> str | SessionStatus:
        """Return the session's working folder on this machine, or the status that says why it has none yet."""
        if self._root.here:
            return self._observation.folder
        return self._placement.folder_for(self._plan.key, self._sync_base.workspace, self._observation.sender)

    def _plan_sync(self) -> None:
        """Plan the transfers and the record of a selected or archived session, and set its state."""
        root = self._root
        failure = self._observation.failure
        is_archived = self._record.state is RecordState.ARCHIVED
        # A record gets its workspace key when the session is first sent.
        was_sent = bool(self._paths or self._record.choice.key)
        # A session that was archived before its first send stays private, so there is nothing to track.
        if is_archived and not was_sent:
            self._plan.sync_base = None
            return
        title = self._record.title
        # `OTHER_SESSION` says that an unrelated local session has the same id. That is no problem for an archived
        # session, which does not have to be received.
        if failure and not (is_archived and failure.code == Code.OTHER_SESSION):
            self._set_status(failure)
        elif root.there or root.is_stored_but_unread or self._is_selected_log_here():
            title = self._record.title if self._waits_for_a_split() else self._plan_turns()
            self._plan_work()
        elif is_archived:
            # The archived session is not on this machine, and does not have to be.
            self._set_status(SessionStatus(SyncState.SYNCED))
        else:
            # Neither side has the log, so the session waits for a machine that has it.
            self._set_status(SessionStatus(SyncState.WAITING, Code.NOT_UPLOADED if was_sent else Code.NOT_HERE))
        self._plan_publish(title)
        self._finish_state(is_archived=is_archived)

    def _is_selected_log_here(self) -> bool:
        """Return whether this machine has a log of the very session that the user selected.

        Programs that use the harness's SDK choose their own session ids, so two sessions can have the same id. The
        log's creation time must therefore match the one that was noted for the selected session.
        """
        created_at = self._record.choice.created_at or self._previous_base.created_at
        return bool(self._root.here and self._root.here.header.created_at == created_at)

    def _finish_state(self, *, is_archived: bool) -> None:
        """Complete the new state of a session that is in sync: let later runs skip it, and show if it is archived.

        If another machine has just archived the session, also plan an event that tells the user.
        """
        sync_base = self._sync_base
        # If this machine had archived the session, its record would still be unsent.
        if is_archived and self._previous_base.state == SyncState.SYNCED and not self._is_record_unsent:
            self._plan.departure_event = SyncEvent(EventKind.ARCHIVED, self._id, sync_base.title)
        # A code, a planned action or work on any machine means that the session has to be looked at again.
        is_unsettled = sync_base.code or self._plan.has_actions or sync_base.running or sync_base.is_at_work
        if sync_base.state == SyncState.SYNCED and not is_unsettled:
            # The version is a hash of the session's record and files in the repository. Later runs skip the session
            # while that hash and its local files stay the same.
            sync_base.version = self._observation.version
        if is_archived and sync_base.state == SyncState.SYNCED:
            sync_base.state = SyncState.ARCHIVED

    def _waits_for_a_split(self) -> bool:
        """Plan to make this machine's side a session of its own, if that is due. Return whether transfers must wait.

        The split is made once the work here has ended, and the session is then planned again. If that plan still has
        the split, it could not be made. A diverged session is then an ordinary conflict, so that its side is uploaded.
        A side that another machine has split off already is not uploaded again.
        """
        if not (split := self._shared_work and self._shared_work.split()):
            return False
        if not self._observation.work:
            self._plan.split = split
            has_diverged = any(pair.has_diverged for pair in self._observation.logs)
            if has_diverged and not split_made_elsewhere(self._observation):
                return False
        self._set_status(SessionStatus(SyncState.WAITING, Code.SPLIT_WAITING, split.other_host))
        return True

    def _plan_work(self) -> None:
        """Plan what this machine's record says about the session, and note what the other machines are doing in it."""
        if not (shared_work := self._shared_work):
            return
        sync_base, send = self._sync_base, self._root_send()
        turns_after_push = send.stop.turns if send else self._root.shared_turns
        self._plan.announcement = shared_work.announcement(turns_after_push, sends_turns=bool(send))
        self._plan.takeover = shared_work.takeover()
        self._plan.answers = replace(self._plan.answers, takeover=shared_work.decision_to_keep())
        sync_base.is_at_work = bool(self._observation.work)
        sync_base.running = shared_work.running_elsewhere()
        sync_base.taken_over = shared_work.taken_over()
        split = newest_split(self._planner_input, self._observation)
        if split and split != sync_base.split and not self._plan.split:
            sync_base.split = split
            # A split is no news on a machine that did not have the session, or where the user has just asked for it.
            was_asked_for = split.reason is SplitReason.RESOLVED and split.by == self._planner_input.machine_id
            if self._previous_base.turns_here and not was_asked_for:
                self._plan.split_event = SyncEvent(EventKind.SPLIT, self._id, sync_base.title, split=split)

    def _plan_turns(self) -> Title:
        """Plan the transfer of the session's turns and title, and return the title that its record should have."""
        observation, root, sync_base = self._observation, self._root, self._sync_base
        if root.there and sync_base.turns_there < self._previous_base.turns_there:
            self._plan.is_repair = True  # The repository has lost turns since the last sync.
        # A stored session (`_paths`) needs a local folder, and a new one needs a workspace key in the repository.
        folder = self._local_folder() if self._paths else self._assign_workspace()
        if isinstance(folder, SessionStatus):
            self._set_status(folder)
            return self._record.title
        self._placement.link(folder, self._plan.key)
        # These are the fingerprints of the findings that the user allows to be sent, on any machine.
        allowed = observation.allowed | self._user_decisions.allowed
        # An encrypted repository may hold secrets, so every finding may be sent to it.
        sendable_findings = _AllFingerprints() if self._planner_input.is_encrypted else allowed
        transfers = plan_transfers(
            self._planner_input,
            observation,
            folder,
            sendable_findings,
            self._previous_base,
            self._user_decisions.chosen,
        )
        self._plan.inbound += transfers.inbound
        self._plan.outbound += transfers.outbound
        sync_base.missing_files = transfers.missing_files
        self._set_status(transfers.status)
        # Further data is sent only if the session's log is in the repository, or is about to be sent.
        if self._paths or self._root_send():
            self._plan_metadata(folder, allowed)
        # Keep only the decisions that a later sync still needs: allowed findings that the repository does not list yet,
        # the side chosen for a log that is still rewritten, and what this session was made from, until it is sent.
        self._plan.answers = UserDecisions(
            allowed=self._user_decisions.allowed - observation.allowed,
            chosen=self._user_decisions.chosen if any(pair.is_rewritten for pair in observation.logs) else None,
            replaces=self._user_decisions.replaces if self._has_unsent_side() else None,
            split=self._user_decisions.split if self._is_record_unsent else None,
        )
        # In a conflict, each side keeps its own title until the user resolves it.
        return self._record.title if sync_base.state == SyncState.CONFLICT else self._plan_title(sendable_findings)

    def _plan_metadata(self, folder: str, allowed: frozenset[str]) -> None:
        """Plan to publish the project's git remote and newly allowed findings, and to drop a resolved conflict copy.

        `allowed` has the fingerprints of all findings that the user allows to be sent.
        """
        if note := self._placement.update_origin(folder, self._plan.key):
            self._plan.outbound.append(note)
        if allowed - self._observation.allowed:
            self._plan.outbound.append(Allow(allowed))
        # If this session was made from a conflict copy, the copy is deleted along with the send that makes it needless.
        if self._user_decisions.replaces and (self._has_unsent_side() or self._sync_base.state == SyncState.SYNCED):
            self._plan.outbound.append(DropCopy(*self._user_decisions.replaces))
        if self._user_decisions.split and self._is_record_unsent:
            self._plan.outbound.append(NoteSplit(self._user_decisions.split))

    def _has_unsent_side(self) -> bool:
        """Return whether the session or some of its turns are only now sent, as after it was made from a conflict."""
        return self._is_record_unsent or bool(self._root_send())

    def _assign_workspace(self) -> str | SessionStatus:
        """Choose the workspace of a session that is not stored yet. Return its folder, or why it cannot be sent."""
        # Two ids that differ only in case would overwrite each other's files in a checkout on Windows or macOS.
        if not self._planner_input.is_encrypted and (clashing_id := self._placement.find_case_clash(self._id)):
            detail = tr('its id differs only in case from "{other_id}"', other_id=clashing_id)
            return SessionStatus(SyncState.HELD, Code.UNUSABLE_NAME, detail)
        self._plan.key, self._sync_base.workspace = self._placement.key_for(self._observation.folder)
        return self._observation.folder

    def _plan_title(self, allowed: Container[str]) -> Title:
        """Plan to give the local log the newest title, and return the title that the repository's record should have.

        A title that seems to hold a secret stays on this machine, and the session is held. `allowed` has the
        fingerprints of the findings that may be sent all the same.
        """
        here, title, stored_title = self._root.here, self._plan.title, self._stored_title()
        # Receiving a log also writes the newest title, so no separate action is needed then.
        is_imported = any(isinstance(action, Receive) and action.log == self._id for action in self._plan.inbound)
        if here and title.text != here.title.text and not is_imported:
            # The title has to wait while the session is locked or has an open turn. The code `IN_USE` then says so.
            if not (self._observation.locked or here.tail.open_turn):
                self._plan.inbound.append(Retitle(title))
            elif self._sync_base.state == SyncState.SYNCED:
                self._sync_base.code = Code.IN_USE
        if title.text == stored_title.text:
            # The repository has this title already. The record's title is updated only if turns are sent anyway.
            return title if self._root_send() else self._record.title
        if secrets := [secret for secret in credentials_in(title.text) if secret.fingerprint not in allowed]:
            # A session that is held already keeps its first reason.
            if self._sync_base.state != SyncState.HELD:
                detail = tr("its title has what looks like {secret}", secret=secrets[0].described)
                self._set_status(SessionStatus(SyncState.HELD, Code.SECRET, detail, secrets[0].fingerprint))
            return self._record.title
        return title

    def _stored_title(self) -> Title:
        """Return the newest title that the repository has, in the session's record or in its stored log."""
        there = self._root.there
        record_title = self._remote_record.title if self._remote_record else Title()
        log_title = there.title if there else Title()
        return max(record_title, log_title)

    def _plan_publish(self, title: Title) -> None:
        """Plan to publish the session's record with this title, if the repository's record is missing or older.

        The record is sent only if the session's log is stored (`_paths`) or is being sent (`_root_send`), so that every
        listed session has a log.
        """
        # The choice is the part of the record that says whether the session is selected. It is completed with the
        # workspace key, and with the creation time, which tells apart sessions that have the same id.
        choice = self._record.choice
        log = self._root.there or self._root.here
        created_at = choice.created_at or (log.header.created_at if log else 0)
        record = Record(replace(choice, created_at=created_at, key=self._plan.key), title, self._record.pin)
        if (self._paths or self._root_send()) and (not self._remote_record or record.is_ahead_of(self._remote_record)):
            self._plan.outbound.append(Publish(record))
            if self._sync_base.state == SyncState.SYNCED:
                self._sync_base.state = SyncState.AHEAD

    def _root_send(self) -> Send | None:
        """Return the planned action that sends the session's own log, other than to a conflict copy, or None."""
        sends = (action for action in self._plan.outbound if isinstance(action, Send) and not action.copy)
        return next((send for send in sends if send.log == self._id), None)

    def _set_status(self, status: SessionStatus) -> None:
        """Copy the status into the session's new state, with the sides of a conflict here or elsewhere."""
        sync_base = self._sync_base
        sync_base.state, sync_base.code, sync_base.detail = status.state, status.code, status.detail
        # `finding` is the fingerprint of the secret that holds the session back, if any.
        sync_base.finding = status.finding
        sides = self._observation.sides
        is_conflict_elsewhere = bool(sides and sides[1].copy) and status.state in _STATES_WITH_THE_STORED_TURNS
        sync_base.sides = sides if status.state == SyncState.CONFLICT or is_conflict_elsewhere else ()
