"""The sync repository: opened, read, committed to and cut. Which `Store` lies under it is decided here alone."""

from pathlib import Path

from session_sync.git.branch import Branch, retrying_races
from session_sync.git.objects import ObjectID
from session_sync.repo.artifact import Artifacts
from session_sync.repo.documents import Record, with_record
from session_sync.repo.draft import Draft
from session_sync.repo.publishing import rebuild_roster, write_roster
from session_sync.repo.snapshot import Snapshot
from session_sync.repo.store import PlainStore, Store


class Repository:
    def __init__(self, branch: Branch, cache_folder: Path) -> None:
        self.branch = branch
        self._cache_folder = cache_folder

    def at(self, tip: ObjectID | None) -> Snapshot:
        return Snapshot(Artifacts(self._store(tip), self._cache_folder))

    def fetch(self) -> Snapshot:
        return self.at(self.branch.fetch())

    def commit(
        self, base: Snapshot, drafts: list[Draft], renames: dict[str, str], pulls: dict[str, Record], host: str
    ) -> Snapshot:
        """Uses `base` up, even if it fails. Raises `Stale` if the branch has moved."""
        store, roster = base.logs.store, base.roster.copy()
        roster.rename(renames)
        for draft in drafts:
            store.apply(draft.files)
            for edit in draft.roster_edits:
                edit(roster)
        for session_id, record in pulls.items():
            if place := roster.place_of(session_id):
                store.write(place.records, with_record(store, place.records, record))
        write_roster(store, base.roster, roster, host)
        store.push()
        is_as_listed = roster == base.roster and roster.exists and not any(draft.is_first for draft in drafts)
        return base if store.tip == base.tip else Snapshot(base.logs, roster if is_as_listed else None)

    def rebuild_roster(self, host: str) -> Snapshot:
        rebuild_roster(store := self._store(self.branch.fetch()), host)
        store.push()
        return self.at(store.tip)

    def check_pushing(self) -> None:
        """A server's rules are for a branch that exists, and show only in a real push."""
        self.branch.check_write_access()
        if self.branch.is_on_a_server:
            retrying_races(self.branch, lambda _: (tip := self.fetch().tip) and self.branch.push_nothing(tip))

    def cut(self, keep: int) -> bool:
        """Tells whether any commit was dropped. The newest files are never touched."""
        self.branch.vet = None  # A cut sends nothing new.

        def attempt(_: int) -> bool:
            # Reading it refuses a branch that is somebody's project.
            snapshot = self.fetch()
            return bool(
                snapshot.tip and snapshot.roster.exists and self.branch.truncate(snapshot.tip, keep) != snapshot.tip
            )

        return retrying_races(self.branch, attempt)

    def _store(self, tip: ObjectID | None) -> Store:
        return PlainStore(self.branch, tip)
