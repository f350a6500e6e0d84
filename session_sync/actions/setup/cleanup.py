"""`cleanup`: frees archived sessions, cuts the history, and deletes old displaced rows."""

import time
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from session_sync.engine.observe.observer import Observer
from session_sync.engine.plan.model import SessionObservation
from session_sync.engine.plan.transfers import turns_only_there
from session_sync.engine.reconcile import reconcile_and_save
from session_sync.engine.truncation import clean_up
from session_sync.git.branch import retry_races
from session_sync.local.folders import Folders
from session_sync.local.state import State
from session_sync.machine.machine import Machine
from session_sync.model.records import UNKNOWN_MACHINE, RecordState, Title
from session_sync.repo.draft import Draft
from session_sync.repo.snapshot import Snapshot
from session_sync.security.credentials import mask_secrets
from session_sync.system.files import names_in

DISPLACED_DAYS = 90


class ArchivedSession(Struct, frozen=True):
    id: str
    label: str
    title: str
    is_whole_here: bool
    version: str


class CleanupResult(Struct, frozen=True):
    has_truncated: bool
    is_on_a_server: bool
    freed: list[ArchivedSession]
    spared: list[ArchivedSession]
    displaced: list[Path]


def clean(machine: Machine, keep: int, agree: Callable[[list[ArchivedSession], list[Path]], bool]) -> CleanupResult:
    """`agree` tells whether the user has agreed. If not, nothing is deleted that exists nowhere else."""
    machine.settings.require_enabled()
    with machine.repository(wait=0) as repository:
        state, oldest = machine.load_state(), time.time() - DISPLACED_DAYS * 86_400
        archived = _archived(machine, state, shown := repository.fetch())
        displaced = _displaced_before(machine.folders, oldest)
        is_agreed = agree(archived, displaced)

        def free(attempt: int) -> list[ArchivedSession]:
            snapshot = repository.fetch() if attempt else shown
            # A session that has changed since the user saw it stays.
            unchanged = set(_archived(machine, state, snapshot) if attempt else archived)
            freed, drafts = [each for each in archived if each in unchanged and (is_agreed or each.is_whole_here)], []
            for each in freed:
                drafts.append(draft := Draft(snapshot, snapshot.repo_index.place(each.id, "")))
                # No machine's id is lower, so whoever has unarchived it in the meantime wins.
                draft.record = snapshot.repo_index.records[each.id].decided(RecordState.FREED, UNKNOWN_MACHINE)
            reconcile_and_save(machine, state, repository.commit(snapshot, drafts))
            return freed

        freed = retry_races(repository.branch, free) if archived else []
        has_truncated = clean_up(machine, repository, state, keep)
    for path in displaced if is_agreed else ():
        path.unlink()
    spared = sorted(set(archived) - set(freed), key=archived.index)
    return CleanupResult(has_truncated, repository.branch.is_on_a_server, freed, spared, displaced if is_agreed else [])


def _displaced_before(folders: Folders, oldest: float) -> list[Path]:
    """List the old files. Those that a viewer replaced stay for as long as `share undo` can put them back."""
    in_use = {f"share-{share_id}" for share_id in names_in(folders.shares)}
    files = [path for path in folders.displaced.glob("*/*") if path.is_file() and path.parent.name not in in_use]
    return [path for path in files if path.stat().st_mtime < oldest]


def _archived(machine: Machine, state: State, snapshot: Snapshot) -> list[ArchivedSession]:
    selection, found = reconcile_and_save(machine, state, snapshot), []
    observer, labels = Observer(machine, snapshot, state, selection), machine.labels(state)
    for session_id in sorted(
        selection.ids(RecordState.ARCHIVED) & snapshot.repo_index.stored_ids() - selection.unsent.keys()
    ):
        seen, title = observer.observe(session_id), selection.records[session_id].title
        found.append(
            ArchivedSession(
                session_id, labels.of(session_id), mask_secrets(title.text), _is_whole_here(seen, title), seen.version
            )
        )
    return found


def _is_whole_here(seen: SessionObservation, title: Title) -> bool:
    """That takes the turns and the attachments, and also what was done after the last turn."""
    here, there = (seen.logs[0].here, seen.logs[0].there) if seen.logs else (None, None)
    if not here or (there and here.tail.lacks_actions_of(there.tail)) or max(title, here.title).text != here.title.text:
        return False
    has_all_files = seen.files_there <= {each.sha256 for each in seen.files_here}
    return turns_only_there(seen) == 0 and has_all_files and not seen.lone_copies
