"""The picks and removals that this machine has seen, so that a repository which lacks one has not undone it."""

from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from session_sync import clock
from session_sync.repo.documents import Removal
from session_sync.repo.layout import is_plugin_id
from session_sync.repo.roster import Roster

LONG_AGO = clock.iso(0)


class Pick(Struct, frozen=True, array_like=True, gc=False):
    added_at: str
    created_at: int | None = None
    is_vouched: bool = False
    """The repository had a record of it that the plugin leaves alone, so its absence is not the plugin's removal."""


class Ending(Struct, frozen=True, omit_defaults=True):
    note: Removal
    key: str = ""
    """The workspace under which an archived session is marked."""
    is_published: bool = True
    """If not, as with the plugin's removals, it is only held against an older entry."""


Decision = Pick | Ending


def rank(decision: Decision | None) -> tuple[int, int]:
    """Of two decisions about a session, the later one has the higher rank."""
    if isinstance(decision, Ending):
        note = decision.note
        return max(clock.milliseconds(note.at), clock.milliseconds(note.added_at)), 1 if note.archived else 2
    return (clock.milliseconds(decision.added_at), 0) if decision else (-1, 0)


def moment_after(decision: Decision | None, moment: str) -> str:
    """`moment`, unless this machine's clock would put a new decision before the one that it overrules."""
    earliest = rank(decision)[0] + 1
    return moment if clock.milliseconds(moment) >= earliest else clock.iso(earliest / 1000)


def listed_decision(roster: Roster, session_id: str) -> Decision | None:
    entry, note = roster.entries.get(session_id), roster.removed.get(session_id)
    if note:
        return Ending(note, roster.archived.get(session_id, ""))
    if entry and session_id not in roster.archived:
        return Pick(entry.added_at, is_vouched=not is_plugin_id(session_id) or session_id in roster.vouchers)
    return None


def generation_of(roster: Roster, recalled: dict[str, Decision], session_id: str) -> str:
    """Changes each time the session is added anew, and not when the repository goes back."""
    if decision := recalled.get(session_id):
        return decision.added_at if isinstance(decision, Pick) else decision.note.added_at
    return roster.generation(session_id)


class Ledger(Struct):
    """The newest decision about each session, on one remote and branch."""

    picks: dict[str, Pick] = field(default_factory=dict)
    endings: dict[str, Ending] = field(default_factory=dict)
    learned: str = ""
    """The version of the roster that has nothing more to teach it."""

    def get(self, session_id: str) -> Decision | None:
        return self.picks.get(session_id) or self.endings.get(session_id)

    def put(self, session_id: str, decision: Decision) -> None:
        self.learned = ""
        if isinstance(decision, Pick):
            self.picks[session_id] = decision
            self.endings.pop(session_id, None)
        else:
            self.endings[session_id] = decision
            self.picks.pop(session_id, None)

    def learn(self, roster: Roster) -> None:
        if roster.version and roster.version == self.learned:
            return
        for session_id in roster.entries.keys() | roster.removed.keys():
            known, listed = self.get(session_id), listed_decision(roster, session_id)
            if isinstance(known, Pick) and isinstance(listed, Pick) and known.added_at == listed.added_at:
                if listed.is_vouched and not known.is_vouched:
                    self.picks[session_id] = replace(known, is_vouched=True)
            elif isinstance(known, Ending) and isinstance(listed, Ending) and known.note == listed.note:
                continue
            elif listed and rank(listed) > rank(known):
                self.put(session_id, listed)
        for session_id in self.picks.keys() - roster.selected_ids() - roster.removed.keys():
            self._learn_from_absence(session_id, roster)
        self.learned = roster.version

    def lacking_in(self, roster: Roster) -> dict[str, Decision]:
        lacking: dict[str, Decision] = {each: self.picks[each] for each in self.picks.keys() - roster.selected_ids()}
        for session_id, ending in self.endings.items():
            is_owed = ending.is_published and roster.removed.get(session_id) != ending.note
            if (is_owed or roster.selected(session_id)) and rank(ending) > rank(listed_decision(roster, session_id)):
                lacking[session_id] = ending
        return lacking

    def is_continued_by(self, roster: Roster) -> bool:
        """Whether that repository is this one in another place: an empty one, or one with a decision in common."""
        known = {(each, pick.added_at) for each, pick in self.picks.items()}
        known |= {(each, ending.note.added_at) for each, ending in self.endings.items() if ending.is_published}
        listed = {(each, roster.generation(each)) for each in roster.entries.keys() | roster.removed.keys()}
        return not listed or bool(known & listed)

    def _learn_from_absence(self, session_id: str, roster: Roster) -> None:
        """The plugin leaves no note when it removes or archives."""
        pick = self.picks[session_id]
        is_marked, voucher = session_id in roster.archived, roster.vouchers.get(session_id)
        was_listed = voucher and clock.milliseconds(voucher) >= rank(pick)[0]
        if roster.exists and (was_listed or not pick.is_vouched):
            note = Removal(session_id, pick.added_at, is_marked, pick.created_at if is_marked else None)
            self.put(session_id, Ending(note, roster.archived.get(session_id, ""), is_published=False))
        else:
            self.picks[session_id] = replace(pick, is_vouched=True)


class Decisions(Struct):
    version: Literal[1] = 1
    ledgers: dict[str, Ledger] = field(default_factory=dict)
    """By remote and branch."""

    def of(self, target: str) -> Ledger:
        return self.ledgers.setdefault(target, Ledger())

    def move(self, old_target: str, target: str) -> None:
        """To the same repository in another place."""
        old, new = self.of(old_target), self.of(target)
        picks = {session_id: replace(pick, is_vouched=True) for session_id, pick in old.picks.items()}
        for session_id, decision in (picks | old.endings).items():
            if rank(decision) > rank(new.get(session_id)):
                new.put(session_id, decision)
