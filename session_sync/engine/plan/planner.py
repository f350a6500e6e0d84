"""Turns what was observed into actions. Pure, so a dry run is the plan, printed.

Planning again after the actions were carried out yields none, and tells how things now stand.
"""

from collections.abc import Container

from msgspec import UNSET
from msgspec.structs import replace

from session_sync.codes import Code
from session_sync.credentials import credentials_in, masked
from session_sync.engine.plan.actions import (
    Allow,
    DropCopy,
    List,
    NoteOrigin,
    Receive,
    Retitle,
    Send,
    SetArchived,
    Unlist,
    Unmark,
)
from session_sync.engine.plan.decisions import Ending, Pick, generation_of, listed_decision, moment_after
from session_sync.engine.plan.merge import Merged, listed_title, merge, titles_in
from session_sync.engine.plan.model import Pair, Plan, SessionPlan, Sighting, Verdict, World, verdict_on_bug
from session_sync.engine.plan.placement import Placement
from session_sync.engine.plan.transfers import plan_last_pull, plan_transfers
from session_sync.engine.report import EventKind, SyncEvent
from session_sync.local.selection import Edit
from session_sync.local.state import Tracked
from session_sync.repo.documents import Entry, Removal
from session_sync.standing import Leaving, Standing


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
        self._roster = world.roster
        self._entry = world.roster.selected(sighting.id)
        self._recalled = world.recalled.get(sighting.id)
        self._decision = self._recalled or listed_decision(world.roster, sighting.id)
        self._note = self._decision.note if isinstance(self._decision, Ending) else None
        self._is_selected = isinstance(self._decision, Pick)
        self._is_marked = (
            bool(self._note and self._note.archived) if self._recalled else self._id in self._roster.archived
        )
        self._root = sighting.logs[0] if sighting.logs else Pair(sighting.id, None)
        self._before = world.tracked.get(sighting.id) or Tracked(state=Standing.WAITING)
        self._tracked = replace(self._before, version="", watched=sighting.watched, leaving=Leaving.NO)
        self._plan = SessionPlan(sighting, self._tracked)

    def plan(self) -> SessionPlan:
        edit, is_marked = self._live_edit(), self._is_marked
        mark = merge(self._sighting.archived, is_marked, self._before.archived_seen, self._before.archived_incoming)
        if edit and edit.action == "add" and not self._is_selected:
            # Adding outranks an older mark, but a session archived since then stays home.
            mark = Merged(self._sighting.archived, self._sighting.archived, None)
        is_shared = self._is_selected or is_marked or self._before.state == Standing.ARCHIVED or mark.incoming is None
        if self._sighting.is_here and is_shared:
            self._tracked.archived_seen, self._tracked.archived_incoming = mark.seen, mark.incoming
            if mark.incoming is not None:
                self._plan.inbound.append(SetArchived(mark.incoming))
        stays_archived = mark.value if self._sighting.is_here else is_marked and not edit
        if edit and edit.action == "remove":
            self._remove(edit)
        elif stays_archived:
            self._archive()
        elif self._is_selected or edit or (is_marked and self._was_picked()):
            self._keep_in_sync(edit)
        elif is_marked and not self._recalled:
            self._plan.outbound.append(Unmark())
        else:
            self._leave()
        return self._plan

    def _live_edit(self) -> Edit | None:
        edit = self._world.edits.get(self._id)
        if edit and edit.basis not in (None, generation_of(self._roster, self._world.recalled, self._id)):
            self._plan.edit_is_done = True
            return None
        return edit

    def _was_picked(self) -> bool:
        """The plugin also marks sessions that nobody picked; unarchiving must not upload those."""
        return self._note.archived if self._note else bool(self._before.key)

    def _remove(self, edit: Edit) -> None:
        purged = edit.purge == self._world.target
        is_stored = self._id in self._roster.entries or self._id in self._roster.stored_under
        if is_stored or self._recalled or (self._note and (self._note.archived or (purged and not self._note.purged))):
            self._unlist(replace(self._new_note(archived=False), purged=purged))
        else:
            self._plan.edit_is_done = True
            self._plan.tracked = None

    def _archive(self) -> None:
        self._plan.edit_is_done = True
        if self._is_selected:
            self._unlist(self._new_note(archived=True))
            return
        self._leave()
        if self._is_marked and self._sighting.is_here and not self._tracked.leaving:
            self._plan.tracked = self._tracked
            self._set(Verdict(Standing.ARCHIVED))

    def _new_note(self, *, archived: bool) -> Removal:
        known = self._root.there or self._root.here
        created_at = known.header.created_at if known else self._before.created_at
        generation = generation_of(self._roster, self._world.recalled, self._id)
        at = moment_after(self._decision, self._world.now)
        return Removal(self._id, generation, archived, created_at if archived else None, at)

    def _unlist(self, note: Removal) -> None:
        leaves_as = Leaving.ARCHIVED if note.archived else Leaving.REMOVED
        if self._entry:
            self._describe(self._entry)
            if not note.purged and (obstacle := self._take_what_is_only_there()):
                self._tracked.leaving = leaves_as
                self._set(obstacle)
                return
        self._plan.leaves_as = leaves_as
        marked_under = self._decision.key if isinstance(self._decision, Ending) else ""
        self._plan.outbound.append(Unlist(note, self._plan.key or marked_under or self._before.key))

    def _take_what_is_only_there(self) -> Verdict | None:
        """Plans the last pull, and tells why the session cannot leave yet, if so."""
        sighting, root, before = self._sighting, self._root, self._before
        if fault := sighting.fault:
            # Removing and adding is how a sound log here replaces a damaged one there.
            is_whole_here = sighting.has_all_pushes and not sighting.copies
            return None if fault.code == Code.ARTIFACT and is_whole_here else fault
        if not (root.there or root.unread):
            return None
        folder = self._folder()
        if isinstance(folder, Verdict):
            return folder
        transfers = plan_last_pull(self._world, sighting, folder, before.taken_copies)
        self._plan.inbound += transfers.inbound
        if root.here and before.title_seen not in (None, root.here.tail.facts.title):
            self._plan.title = root.here.tail.facts.title
        return None if transfers.verdict.state == Standing.SYNCED else transfers.verdict

    def _leave(self) -> None:
        was_selected = self._before.state != Standing.ARCHIVED and not self._before.leaving
        if was_selected and not (self._entry and isinstance(self._recalled, Ending)):
            self._note_drop()
        if isinstance(self._recalled, Ending):
            self._plan.is_repair = bool(self._entry)
            self._unlist(self._recalled.note)
        elif self._id in self._roster.entries and self._note:
            # A plugin peer has listed it again.
            self._plan.outbound.append(Unlist(self._note, ""))
        if not (self._entry and self._recalled):
            self._plan.tracked = None

    def _note_drop(self) -> None:
        before, roster = self._before, self._roster
        if before.key:
            here = self._root.here
            turns = here.end.turns + here.tail.open_turn if here else 0
            unsent = turns if before.state == Standing.CONFLICT else max(turns - before.turns_there, 0)
            signs = (roster.removed, roster.archived, roster.vouchers, self._world.recalled)
            kind = EventKind.ARCHIVED if self._id in roster.archived else EventKind.DROPPED
            unasked = not any(self._id in each for each in signs)
            self._plan.dropped = SyncEvent(kind, self._id, before.title, turns=unsent, unasked=unasked)

    def _describe(self, entry: Entry) -> None:
        root, tracked = self._root, self._tracked
        tracked.copies, tracked.folder = self._sighting.copies, self._sighting.folder or tracked.folder
        tracked.key = self._plan.key = self._roster.place(entry).key
        tracked.workspace, tracked.title = self._roster.workspace_name(entry), masked(entry.title)
        if root.there:
            tracked.created_at = root.there.header.created_at
        if not self._sighting.fault:
            self._count_turns()

    def _count_turns(self) -> None:
        root = self._root
        self._tracked.turns_here = root.here.end.turns if root.here else 0
        self._tracked.turns_there = root.there.end.turns if root.there else 0

    def _folder(self) -> str | Verdict:
        if self._root.here:
            return self._sighting.folder
        return self._placement.folder_for(self._plan.key, self._tracked.workspace)

    def _keep_in_sync(self, edit: Edit | None) -> None:
        sighting, root, entry, tracked = self._sighting, self._root, self._entry, self._tracked
        self._plan.edit_is_done |= bool(entry and self._is_selected and (root.there or root.unread or not root.here))
        tracked.folder = sighting.folder or tracked.folder
        if entry:
            self._describe(entry)
        if sighting.fault:
            self._set(sighting.fault)
        elif root.there or root.unread or self._is_the_one_picked(edit):
            self._move_turns(edit)
        elif entry:
            self._set(Verdict(Standing.WAITING, Code.NOT_UPLOADED))
        elif edit and not root.here:
            self._set(Verdict(Standing.WAITING, Code.NOT_HERE))
        else:
            self._plan.edit_is_done = True
            if root.here:
                self._note_drop()
            self._plan.tracked = None

    def _is_the_one_picked(self, edit: Edit | None) -> bool:
        """Ids can repeat, since SDK users choose their own."""
        recalled = self._recalled.created_at if isinstance(self._recalled, Pick) else None
        picked = (
            edit.created_at if edit else self._note.created_at if self._note else recalled or self._before.created_at
        )
        return bool(self._root.here and self._root.here.header.created_at == picked)

    def _move_turns(self, edit: Edit | None) -> None:
        sighting, root, tracked = self._sighting, self._root, self._tracked
        self._count_turns()
        has_lost_turns = bool(root.there) and tracked.turns_there < self._before.turns_there
        self._plan.is_repair = isinstance(self._recalled, Pick) or has_lost_turns
        if not self._entry:
            # Its files would overwrite the other's in a checkout on Windows or macOS, such as the plugin's.
            if not self._world.is_encrypted and (twin := self._placement.twin_of(self._id)):
                self._set(Verdict(Standing.HELD, Code.UNUSABLE_NAME, f'its id differs only in case from "{twin}"'))
                return
            self._plan.key, tracked.workspace = self._placement.key_for(sighting.folder)
        folder = self._folder()
        if isinstance(folder, Verdict):
            self._set(folder)
            return
        self._placement.link(folder, self._plan.key)
        allowed = sighting.allowed | frozenset(self._world.allowed.get(self._id, ()))
        may_leave = _Anything() if self._world.is_encrypted else allowed
        transfers = plan_transfers(self._world, sighting, folder, may_leave, self._before)
        self._plan.inbound += transfers.inbound
        self._plan.outbound += transfers.outbound
        tracked.missing_files = transfers.missing_files
        tracked.chosen = tracked.chosen if any(pair.is_rewritten for pair in sighting.logs) else None
        self._set(transfers.verdict)
        if root.here:
            tracked.title = masked(root.here.tail.facts.title)
        if transfers.verdict.state != Standing.CONFLICT and not root.unread:
            self._settle_listing(edit, may_leave)
        elif self._entry and not self._is_selected:
            self._plan.outbound.append(List(replace(self._entry, added_at=self._added_at(edit))))
        if self._entry or self._root_send():
            if (origin := self._placement.news_of_origin(folder, self._plan.key)) is not None:
                self._plan.outbound.append(NoteOrigin(origin))
            if allowed - sighting.allowed:
                self._plan.outbound.append(Allow(allowed))
            if edit and edit.replaces:
                self._plan.outbound.append(DropCopy(*edit.replaces))
        if (
            tracked.state == Standing.SYNCED
            and not (tracked.code or self._plan.has_actions)
            and tracked.title_incoming is None
        ):
            tracked.version = sighting.version

    def _settle_listing(self, edit: Edit | None, allowed: Container[str]) -> None:
        root, entry, send = self._root, self._entry, self._root_send()
        titles, length = titles_in(root.there), root.there.end.events if root.there else 0
        listed = listed_title(entry, titles) if entry else ""
        title = self._merge_title(listed)
        if send and root.here:
            length, sent = send.stop.events, send.stop.events + send.trailing
            titles = [each for each in titles_in(root.here) if each[0] < sent]
        if title != listed and (secrets := [s for s in credentials_in(title) if s.fingerprint not in allowed]):
            if self._tracked.state != Standing.HELD:
                detail = f"its title has what looks like {secrets[0].described}"
                self._set(Verdict(Standing.HELD, Code.SECRET, detail, secrets[0].fingerprint))
            title = listed
        if not entry:
            if not send:
                return
            entry = Entry(self._id, self._plan.key, self._tracked.workspace, "", self._added_at(edit), self._world.host)
        elif not self._is_selected:
            entry = replace(entry, added_at=self._added_at(edit))
        elif listed_title(entry, titles) == title and (entry.title == title or not send):
            return
        is_the_logs_own = not titles or titles[-1][1] == title
        self._plan.outbound.append(
            List(replace(entry, title=title, title_seq=UNSET if is_the_logs_own else max(length, titles[-1][0] + 1)))
        )

    def _added_at(self, edit: Edit | None) -> str:
        """A pick that returns is the old decision, and must not outrank a removal that this machine has missed."""
        if isinstance(self._recalled, Pick) and not edit:
            return self._recalled.added_at
        return moment_after(self._decision, edit.at if edit else self._world.now)

    def _merge_title(self, listed: str) -> str:
        here, tracked = self._root.here, self._tracked
        title = here.tail.facts.title if here else listed
        if here and self._entry:
            seen = tracked.title_seen
            if here.tail.facts.title_seq < tracked.title_seq_seen:
                seen = None  # The log is an older one, and its title no rename.
            elif self._plan.is_repair:
                seen = listed  # The repository is an older one.
            merged = merge(title, listed or title, seen, tracked.title_incoming)
            tracked.title_seq_seen = here.tail.facts.title_seq
            title, tracked.title_seen, tracked.title_incoming = merged.value, merged.seen, merged.incoming
            is_imported = any(isinstance(each, Receive) and each.log == self._id for each in self._plan.inbound)
            if merged.incoming and not (is_imported or self._sighting.locked or here.tail.open_turn):
                self._plan.inbound.append(Retitle(title))
            elif merged.incoming and not is_imported and tracked.state == Standing.SYNCED:
                tracked.code = Code.IN_USE
        self._plan.title = title
        tracked.title = masked(title)
        return title

    def _root_send(self) -> Send | None:
        sends = (each for each in self._plan.outbound if isinstance(each, Send) and not each.copy)
        return next((send for send in sends if send.log == self._id), None)

    def _set(self, verdict: Verdict) -> None:
        tracked = self._tracked
        tracked.state, tracked.code, tracked.detail = verdict.state, verdict.code, verdict.detail
        tracked.finding = verdict.finding
        tracked.sides = self._sighting.sides if verdict.state == Standing.CONFLICT else ()
