"""Carries out `cleanup`: frees archived sessions, truncates the git history, and deletes old displaced rows."""

import time
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from session_sync.engine.observe.observer import Observer
from session_sync.engine.plan.model import SessionObservation
from session_sync.engine.plan.transfers import turns_only_there
from session_sync.engine.reconcile import reconcile_and_save
from session_sync.engine.truncation import truncate_history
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
    """An archived session whose files `cleanup` could delete from the repository."""

    id: str
    label: str
    title: str
    is_whole_here: bool
    """Whether this machine has all that the repository has of the session."""
    version: str
    """A digest of the session's files in the repository, so that a changed session compares as unequal."""


class CleanupResult(Struct, frozen=True):
    has_truncated: bool
    is_on_a_server: bool
    freed: list[ArchivedSession]
    spared: list[ArchivedSession]
    """The archived sessions that stay in the repository."""
    displaced: list[Path]
    """The files of displaced rows that were deleted."""


def clean(machine: Machine, keep: int, confirm: Callable[[list[ArchivedSession], list[Path]], bool]) -> CleanupResult:
    """Delete archived sessions from the repository, truncate the git history, and delete old displaced files.

    `keep` is the number of commits that remain. `confirm` gets the archived sessions and the old displaced files, and
    returns whether the user agrees. If the user does not, no displaced file is deleted, and only those archived
    sessions that this machine has in full.
    """
    machine.settings.require_enabled()
    with machine.repository(wait=0) as repository:
        state = machine.load_state()
        cutoff = time.time() - DISPLACED_DAYS * 86_400
        shown_snapshot = repository.fetch()
        archived = _archived_sessions(machine, state, shown_snapshot)
        displaced = _displaced_files_before(machine.folders, cutoff)
        is_confirmed = confirm(archived, displaced)

        def free_sessions(attempt: int) -> list[ArchivedSession]:
            """Delete the sessions' files in one commit, and return those sessions. `attempt` counts from 0."""
            snapshot = repository.fetch() if attempt else shown_snapshot
            # A retry means that another machine has pushed. A session that this push has changed is not deleted,
            # because the user has not seen the change.
            unchanged = set(_archived_sessions(machine, state, snapshot) if attempt else archived)
            to_free = [
                session for session in archived if session in unchanged and (is_confirmed or session.is_whole_here)
            ]
            drafts = [_draft_to_free(snapshot, session.id) for session in to_free]
            reconcile_and_save(machine, state, repository.commit(snapshot, drafts))
            return to_free

        freed = retry_races(repository.branch, free_sessions) if archived else []
        has_truncated = truncate_history(machine, repository, state, keep)
    deleted_files = displaced if is_confirmed else []
    for path in deleted_files:
        path.unlink()
    spared = sorted(set(archived) - set(freed), key=archived.index)
    return CleanupResult(has_truncated, repository.branch.is_on_a_server, freed, spared, deleted_files)


def _draft_to_free(snapshot: Snapshot, session_id: str) -> Draft:
    """Return a draft that deletes an archived session's files from the repository, by setting its record to freed."""
    draft = Draft(snapshot, snapshot.repo_index.paths_for(session_id, ""))
    # Another machine may unarchive the session at the same time, and that decision has to win. Equal timestamps are
    # ordered by machine id, so this decision is made under `UNKNOWN_MACHINE`, which is lower than any real id.
    draft.record = snapshot.repo_index.records[session_id].with_decision(RecordState.FREED, UNKNOWN_MACHINE)
    return draft


def _displaced_files_before(folders: Folders, cutoff: float) -> list[Path]:
    """Return the files of displaced rows that were last changed before `cutoff`, in seconds since the epoch.

    Project files that a viewer's turn replaced are saved there too. They are left out while their share exists, because
    `share undo` needs them.
    """
    # `displaced/` keeps the files of each share in a subfolder named `share-ID`.
    in_use = {f"share-{share_id}" for share_id in names_in(folders.shares)}
    files = [path for path in folders.displaced.glob("*/*") if path.is_file() and path.parent.name not in in_use]
    return [path for path in files if path.stat().st_mtime < cutoff]


def _archived_sessions(machine: Machine, state: State, snapshot: Snapshot) -> list[ArchivedSession]:
    """Merge the snapshot's records into the saved selection, and return the archived sessions that are still stored."""
    selection = reconcile_and_save(machine, state, snapshot)
    observer = Observer(machine, snapshot, state, selection)
    labels = machine.labels(state)
    # A session whose record has not been sent yet is left out, because the repository may not list it as archived.
    archived_ids = (selection.ids(RecordState.ARCHIVED) & snapshot.repo_index.stored_ids()) - selection.unsent.keys()
    sessions = []
    for session_id in sorted(archived_ids):
        observation = observer.observe(session_id)
        title = selection.records[session_id].title
        sessions.append(
            ArchivedSession(
                id=session_id,
                label=labels.of(session_id),
                title=mask_secrets(title.text),
                is_whole_here=_is_whole_here(observation, title),
                version=observation.version,
            )
        )
    return sessions


def _is_whole_here(observation: SessionObservation, title: Title) -> bool:
    """Return whether this machine has all that the repository has of a session, whose record has `title`.

    That covers the turns, the attachments, the conflict copies, the title, and what the user did after the last turn.
    """
    if not observation.logs:
        return False
    # The first log is the session's own. Any others belong to its subagents.
    local, stored = observation.logs[0].here, observation.logs[0].there
    if not local:
        return False
    # The stored tail may hold user actions, such as a deleted message, that this machine has yet to receive.
    if stored and local.tail.lacks_actions_of(stored.tail):
        return False
    # Titles compare by their time, so this asks whether the record has a newer title than the local log.
    if max(title, local.title).text != local.title.text:
        return False
    # `files_there` has the hashes of the repository's attachments, and `files_here` has the local attachments.
    has_all_files = observation.files_there <= {attachment.sha256 for attachment in observation.files_here}
    has_copy_with_unique_turns = bool(observation.lone_copies)
    return turns_only_there(observation) == 0 and has_all_files and not has_copy_with_unique_turns
