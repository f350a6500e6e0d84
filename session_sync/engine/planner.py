"""Turns what was observed into actions. Pure, so a dry run is the plan, printed.

Planning again after the actions were carried out yields none, and tells how things now stand.
"""

from msgspec import UNSET
from msgspec.structs import replace

from session_sync.credentials import credentials_in, masked
from session_sync.engine.merge import Merged, listed_title, merge, titles_in
from session_sync.engine.model import (
    Allow,
    DropCopy,
    List,
    Pair,
    Plan,
    Receive,
    Retitle,
    Send,
    SessionPlan,
    SetArchived,
    Sighting,
    Unlist,
    Unmark,
    Verdict,
    World,
)
from session_sync.engine.placement import Placement
from session_sync.engine.transfers import plan_transfers
from session_sync.local.selection import Edit
from session_sync.local.state import Tracked
from session_sync.repo.documents import Entry, Removal


def make_plan(world: World) -> Plan:
    placement = Placement(world)
    sessions = [_SessionPlanner(world, placement, sighting).plan() for sighting in world.sightings]
    return Plan(sessions, placement.links, placement.renames)


class _SessionPlanner:
    def __init__(self, world: World, placement: Placement, sighting: Sighting) -> None:
        self._world = world
        self._placement = placement
        self._sighting = sighting
        self._id = sighting.id
        self._roster = world.roster
        self._entry = world.roster.selected(sighting.id)
        self._root = sighting.logs[0] if sighting.logs else Pair(sighting.id, None)
        self._before = world.tracked.get(sighting.id) or Tracked(state="waiting")
        self._tracked = self._before.model_copy(update={"version": "", "watched": sighting.watched})
        self._plan = SessionPlan(sighting, self._tracked)

    def plan(self) -> SessionPlan:
        edit = self._live_edit()
        is_marked = self._id in self._roster.archived
        mark = merge(self._sighting.archived, is_marked, self._before.archived_seen, self._before.archived_incoming)
        if edit and edit.action == "add" and not self._entry:
            # Adding outranks an older mark, but a session archived since then stays home.
            mark = Merged(self._sighting.archived, self._sighting.archived, None)
        is_shared = self._entry or is_marked or self._before.state == "archived" or mark.incoming is None
        if self._sighting.is_here and is_shared:
            self._tracked.archived_seen, self._tracked.archived_incoming = mark.seen, mark.incoming
            if mark.incoming is not None:
                self._plan.actions.append(SetArchived(mark.incoming))
        stays_archived = mark.value if self._sighting.is_here else is_marked and not edit
        if edit and edit.action == "remove":
            self._remove()
        elif stays_archived:
            self._archive()
        elif self._entry or edit or (is_marked and self._was_picked()):
            self._keep_in_sync(edit)
        elif is_marked:
            self._plan.actions.append(Unmark())
        else:
            self._leave()
        return self._plan

    def _live_edit(self) -> Edit | None:
        edit = self._world.edits.get(self._id)
        if edit and edit.basis not in (None, self._roster.generation(self._id)):
            self._plan.edit_is_done = True
            return None
        return edit

    def _was_picked(self) -> bool:
        """The plugin also marks sessions that nobody picked; unarchiving must not upload those."""
        note = self._roster.removed.get(self._id)
        return note.archived if note else bool(self._before.key)

    def _remove(self) -> None:
        note = self._roster.removed.get(self._id)
        if self._id in self._roster.entries or self._id in self._roster.stored_under or (note and note.archived):
            self._unlist(archived=False)
        else:
            self._plan.edit_is_done = True
            self._plan.tracked = None

    def _archive(self) -> None:
        self._plan.edit_is_done = True
        if self._entry:
            self._unlist(archived=True)
        elif self._id in self._roster.archived:
            self._leave()
            if self._sighting.is_here:
                self._plan.tracked = self._tracked
                self._set(Verdict("archived"))
        else:
            self._leave()

    def _unlist(self, *, archived: bool) -> None:
        known = self._root.there or self._root.here
        created_at = known.header.created_at if known else self._before.created_at
        removal = Removal(self._id, self._roster.generation(self._id), archived, created_at if archived else None)
        self._plan.actions.append(Unlist(removal, self._roster.place(self._entry).key if self._entry else ""))

    def _leave(self) -> None:
        self._plan.tracked = None
        self._plan.was_dropped = bool(self._before.key) and self._before.state != "archived"
        if self._id in self._roster.entries and self._id in self._roster.removed:
            # A plugin peer has listed it again.
            self._plan.actions.append(Unlist(self._roster.removed[self._id], ""))

    def _keep_in_sync(self, edit: Edit | None) -> None:
        sighting, root, entry, tracked = self._sighting, self._root, self._entry, self._tracked
        self._plan.edit_is_done |= bool(entry and (root.there or root.unread or not root.here))
        tracked.copies, tracked.folder = sighting.copies, sighting.folder
        if entry:
            tracked.key = self._plan.key = self._roster.place(entry).key
            tracked.workspace = self._roster.workspace_name(entry)
            tracked.title = masked(entry.title)
            if root.there:
                tracked.created_at = root.there.header.created_at
        if sighting.fault:
            self._set(sighting.fault)
        elif root.there or root.unread or self._is_the_one_picked(edit):
            self._move_turns(edit)
        elif entry:
            self._set(Verdict("waiting", "not-uploaded"))
        elif edit and self._before.key:
            # The branch is being filled again, and another machine has this session's turns.
            key, name = self._before.key, self._before.workspace
            self._plan.actions.append(List(Entry(self._id, key, name, tracked.title, edit.at, self._world.host)))
        else:
            self._plan.edit_is_done = True
            self._plan.tracked = None

    def _is_the_one_picked(self, edit: Edit | None) -> bool:
        """Ids can repeat, since SDK users choose their own."""
        note = self._roster.removed.get(self._id)
        picked = edit.created_at if edit else note.created_at if note else self._before.created_at
        return bool(self._root.here and self._root.here.header.created_at == picked)

    def _move_turns(self, edit: Edit | None) -> None:
        sighting, root, tracked = self._sighting, self._root, self._tracked
        tracked.turns_here = root.here.end.turns if root.here else 0
        tracked.turns_there = root.there.end.turns if root.there else 0
        if not self._entry:
            self._plan.key, tracked.workspace = self._placement.key_for(sighting.folder)
        folder = sighting.folder if root.here else self._placement.folder_for(self._plan.key, tracked.workspace)
        if isinstance(folder, Verdict):
            self._set(folder)
            return
        self._placement.link(folder, self._plan.key)
        allowed = sighting.allowed | frozenset(self._world.allowed.get(self._id, ()))
        transfers = plan_transfers(self._world, sighting, folder, allowed, self._before.trailing)
        self._plan.actions += transfers.actions
        tracked.missing_files = transfers.missing_files
        self._set(transfers.verdict)
        if root.here:
            tracked.title = masked(root.here.tail.facts.title)
        if transfers.verdict.state != "conflict" and not root.unread:
            self._settle_listing(edit, allowed)
        if self._entry or self._root_send():
            if allowed - sighting.allowed:
                self._plan.actions.append(Allow(allowed))
            if edit and edit.replaces:
                self._plan.actions.append(DropCopy(*edit.replaces))
        if tracked.state == "synced" and not (tracked.code or self._plan.actions) and tracked.title_incoming is None:
            tracked.version = sighting.version

    def _settle_listing(self, edit: Edit | None, allowed: frozenset[str]) -> None:
        root, entry, send = self._root, self._entry, self._root_send()
        titles, length = titles_in(root.there), root.there.end.events if root.there else 0
        listed = listed_title(entry, titles) if entry else ""
        title = self._merge_title(listed)
        if send and root.here:
            length = send.stop.events
            titles = [each for each in root.here.history.mentions.titles if each[0] < length]
        if title != listed and (secrets := [s for s in credentials_in(title) if s.fingerprint not in allowed]):
            if self._tracked.state != "held":
                self._set(Verdict("held", "secret", f"its title has what looks like {secrets[0].described}"))
            title = listed
        if not entry:
            if not send:
                return
            added_at = edit.at if edit else self._world.now
            entry = Entry(self._id, self._plan.key, self._tracked.workspace, "", added_at, self._world.host)
        elif listed_title(entry, titles) == title and (entry.title == title or not send):
            return
        is_the_logs_own = not titles or titles[-1][1] == title
        self._plan.actions.append(List(replace(entry, title=title, title_seq=UNSET if is_the_logs_own else length)))

    def _merge_title(self, listed: str) -> str:
        here, tracked = self._root.here, self._tracked
        title = here.tail.facts.title if here else listed
        if here and self._entry:
            merged = merge(title, listed or title, tracked.title_seen, tracked.title_incoming)
            title, tracked.title_seen, tracked.title_incoming = merged.value, merged.seen, merged.incoming
            is_imported = any(isinstance(each, Receive) and each.log == self._id for each in self._plan.actions)
            if merged.incoming and not (is_imported or self._sighting.locked or here.tail.open_turn):
                self._plan.actions.append(Retitle(title))
        self._plan.title = title
        tracked.title = masked(title)
        return title

    def _root_send(self) -> Send | None:
        sends = (each for each in self._plan.actions if isinstance(each, Send) and not each.copy)
        return next((send for send in sends if send.log == self._id), None)

    def _set(self, verdict: Verdict) -> None:
        self._tracked.state, self._tracked.code, self._tracked.detail = (
            verdict.state,
            verdict.code,
            verdict.detail,
        )
