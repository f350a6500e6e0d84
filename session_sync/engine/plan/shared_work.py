"""Decides what follows when several machines have work under way in one session. The module is pure.

A machine announces its work in its record. If the user goes on at another machine all the same, that machine records a
takeover, and the overtaken work becomes a session of its own. `docs/design/one-conversation.md` has the reasons.
"""

from collections.abc import Iterator

from session_sync.engine.plan.model import AutomaticSplit, PlannerInput, SessionObservation, SessionPlan
from session_sync.local.state import SyncBase
from session_sync.model.records import MachineRecord, MachineWork
from session_sync.model.sync_state import KeptSide
from session_sync.model.work import Announcement, RunningElsewhere, Split, SplitReason, TakenOver, Takeover


class SharedWork:
    """This weighs one session's work on this machine against what the other machines' records say about it."""

    def __init__(self, planner_input: PlannerInput, observation: SessionObservation, previous: SyncBase) -> None:
        """`previous` is the session's state at the last sync. The observation has the session's stored log."""
        self._observation = observation
        self._root = observation.logs[0]
        self._previous = previous
        self._machine_id = planner_input.machine_id
        self._others = dict(planner_input.repo_index.machines)
        own_record = self._others.pop(self._machine_id, None)
        self._announced = MachineWork.of(own_record).running.get(observation.id)
        split = newest_split(planner_input, observation)
        if self._announced and split and split.by == self._machine_id and split.at >= self._announced.started:
            self._announced = None  # That work has been split off, so any work here now is new.
        self._published_takeover = MachineWork.of(own_record).takeovers.get(observation.id)
        self._decided_takeover = planner_input.selection.decisions_for(observation.id).takeover
        self._has_own_turns = any(pair.has_own_turns for pair in observation.logs)
        self._has_diverged = any(pair.has_diverged for pair in observation.logs)

    def decision_to_keep(self) -> Takeover | None:
        """Return the user's decision to take the session over, until both sides share the turn that follows it.

        If no turn has followed it, the decision ends with the work that it was about.
        """
        decided = self._decided_takeover
        if not decided or self._root.shared_turns > decided.after:
            return None
        return decided if self._has_gone_on or decided in self._announced_work() else None

    def takeover(self) -> Takeover | None:
        """Return the takeover that this machine's record should have. It lasts as long as the overtaken work."""
        return None if self.taken_over() else self._own_takeover()

    def running_elsewhere(self) -> RunningElsewhere | None:
        """Return the newest work on another machine that a prompt here would compete with."""
        stored_turns = self._root.there.end.turns if self._root.there else 0
        takeovers = [self.takeover(), *(record.takeovers.get(self._root.id) for record in self._others.values())]
        competing = [
            RunningElsewhere.of(machine_id, record.host, record.written, entry)
            for machine_id, record, entry in self._others_announcements()
            # Work that runs on top of older turns, or was taken over, can no longer become the session's next turn.
            if entry.after == stored_turns and Takeover.of(machine_id, entry) not in takeovers
        ]
        return max(competing, key=lambda running: running.last_heard, default=None)

    def taken_over(self) -> TakenOver | None:
        """Return which machine has gone on without the work that is under way here, or that was and is not stored."""
        taken_over = self._published_taken_over() or self._previous.taken_over
        is_current = taken_over and taken_over.after == self._root.shared_turns
        return taken_over if is_current and self._has_gone_on else None

    def split(self) -> AutomaticSplit | None:
        """Return how this machine's turns are to become a session of their own, if that needs no word from the user."""
        observation = self._observation
        # A log that was edited in place has no turns of its own to split off.
        if not self._has_own_turns or any(pair.is_rewritten for pair in observation.logs):
            return None
        stored_sides_host = observation.stored_side.host if self._has_diverged and observation.stored_side else ""
        if settled := split_made_elsewhere(observation):
            # If this machine made the split and was killed halfway, the old session has yet to give up its title.
            owes_title = settled.by == self._machine_id and settled.goes_on == settled.new
            return AutomaticSplit(settled.reason, settled.other_host, KeptSide.MINE if owes_title else None)
        if taken_over := self.taken_over():
            return AutomaticSplit(SplitReason.TAKEOVER, taken_over.host, KeptSide.THEIRS)
        if self.decision_to_keep():
            # If the other machine's turn was stored before it heard of the takeover, this side gets the new id.
            is_too_late = self._has_diverged
            return AutomaticSplit(SplitReason.TAKEOVER, stored_sides_host, KeptSide.MINE) if is_too_late else None
        if observation.was_interrupted:
            return self._split_of_interrupted_turn(stored_sides_host)
        return None

    def announcement(self, turns_after_push: int, *, sends_turns: bool) -> Announcement | None:
        """Return what this machine's record should say about the session, once the stored log has this many turns.

        A turn that has only just begun is not worth a push of its own, so it is announced only along with one.
        """
        work, announced = self._observation.work, self._announced
        if not work:
            return None
        if announced and announced.after == turns_after_push:
            return Announcement(work, turns_after_push, announced.started)
        pushes_anyway = sends_turns or announced or self.takeover() != self._published_takeover
        if self._observation.is_work_young and not pushes_anyway:
            return None
        return Announcement(work, turns_after_push, work.since)

    def _split_of_interrupted_turn(self, stored_sides_host: str) -> AutomaticSplit | None:
        """Give way if the session went on elsewhere, or is going on there now, while a turn here lay cut off."""
        if self._root.has_diverged:
            return AutomaticSplit(SplitReason.INTERRUPTED, stored_sides_host, KeptSide.THEIRS)
        # An open turn is never sent, so it competes with the other machine only once the harness has closed it.
        would_be_sent = self._root.here and not self._root.here.tail.open_turn
        if would_be_sent and (running := self.running_elsewhere()):
            return AutomaticSplit(SplitReason.INTERRUPTED, running.host, KeptSide.THEIRS)
        return None

    @property
    def _has_gone_on(self) -> bool:
        return bool(self._observation.work) or self._has_own_turns

    def _own_takeover(self) -> Takeover | None:
        """Return this machine's takeover of work that is still announced, once a turn has followed it."""
        published = self._published_takeover
        candidates = [self._decided_takeover] if self._has_gone_on else []
        if published and self._root.shared_turns > published.after:
            candidates.append(published)
        return next((takeover for takeover in candidates if takeover in self._announced_work()), None)

    def _announced_work(self) -> list[Takeover]:
        """Return the takeover that would overtake each other machine's work."""
        return [Takeover.of(machine_id, entry) for machine_id, _, entry in self._others_announcements()]

    def _published_taken_over(self) -> TakenOver | None:
        """Find the takeover of this machine's announced work in the other machines' records."""
        if not self._announced:
            return None
        of_own_work = Takeover.of(self._machine_id, self._announced)
        own_takeover = self._own_takeover()
        for machine_id, record in self._others.items():
            # If two machines have taken over from each other, both let the one with the lower id go on.
            is_outranked = own_takeover and own_takeover.machine == machine_id and self._machine_id < machine_id
            if record.takeovers.get(self._root.id) == of_own_work and not is_outranked:
                return TakenOver(record.host, of_own_work.after)
        return None

    def _others_announcements(self) -> Iterator[tuple[str, MachineRecord, Announcement]]:
        """Yield the id, the record and the announcement of each other machine that is at work in the session."""
        for machine_id, record in self._others.items():
            if announcement := record.running.get(self._root.id):
                yield machine_id, record, announcement


def split_made_elsewhere(observation: SessionObservation) -> Split | None:
    """Return the split by which another machine has made a new session of this machine's side of a conflict."""
    return next((split for split in observation.splits if split.side == observation.side_hash), None)


def newest_split(planner_input: PlannerInput, observation: SessionObservation) -> Split | None:
    """Return the session's latest split, whether it is in the repository or was made here and is still to be sent."""
    unsent = [decisions.split for decisions in planner_input.selection.answers.values() if decisions.split]
    splits = [*observation.splits, *(split for split in unsent if split.original == observation.id)]
    return max(splits, key=lambda split: (split.number, split.at), default=None)


def own_work(planner_input: PlannerInput, sessions: list[SessionPlan]) -> MachineWork:
    """Return what this machine's record should say about work under way. Sessions without a plan keep their entries."""
    published = MachineWork.of(planner_input.repo_index.machines.get(planner_input.machine_id))
    running, takeovers = dict(published.running), dict(published.takeovers)
    for plan in sessions:
        running.pop(plan.id, None)
        takeovers.pop(plan.id, None)
        if plan.announcement:
            running[plan.id] = plan.announcement
        if plan.takeover:
            takeovers[plan.id] = plan.takeover
    return MachineWork(running, takeovers)
