"""Selects all the sessions in a folder, for a follow rule or for `add`."""

import functools
from contextlib import suppress

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Diagnostic, MalformedError
from session_sync.harness.format.names import is_usable_id
from session_sync.harness.format.rows import FORMATS
from session_sync.harness.home.home import LogFile
from session_sync.i18n.messages import tr
from session_sync.local.selection import Selection, Selections
from session_sync.local.state import State
from session_sync.machine.header_cache import HeaderCache
from session_sync.machine.machine import Machine
from session_sync.machine.marks import record_mark_changes
from session_sync.machine.rule_scope import RuleScope
from session_sync.model.records import BY_RULE, UNSELECTED, RecordState
from session_sync.system.files import file_stamp, real_path
from session_sync.system.threads import in_parallel
from session_sync.system.workers import MANY, in_workers
from session_sync.text.formatting import comma_separated


def apply_rules(machine: Machine, state: State, selections: Selections, selection: Selection) -> dict[str, str]:
    """Select what the rules cover, and return the stamps of the files that show when there may be more."""
    # The workspace list says which sessions are archived. While it is missing, a rule would select those too.
    if not selection.rules or (state.registry and state.registry.is_missing):
        return {}
    picked, watched = select_in_folders(machine, selections, selection, RuleScope.of(selection))
    if picked:
        record_mark_changes(machine, state, selection)  # The newly selected sessions may be pinned.
    return watched


def select_in_folders(
    machine: Machine, selections: Selections, selection: Selection, scope: RuleScope
) -> tuple[list[str], dict[str, str]]:
    """Select the sessions in `scope` that nobody has decided on, for this repository or another.

    Return the newly selected ids, and the stamps of the files to watch: until one of those changes, there is nothing
    more to select.
    """
    home, registry = machine.home, machine.registry()
    excluded = _removed_or_archived_ids(selection)
    if registry:
        excluded.update(registry.archived)
    # A session that has a record only for another repository must not be sent to this one by a rule.
    for other in selections.repositories:
        excluded.update(other.records.keys() - selection.records.keys())
    undecided = set(home.ids()) - selection.records.keys() - excluded
    # These are the file stamps of the project folders and of the folder above them, from just before they were listed.
    # A new session changes one of them.
    watched = home.listed_stamps | {str(home.sessions_root): home.root_stamp}
    header_cache = HeaderCache(machine)
    files, candidate_stamps = _find_candidates(machine, header_cache, undecided, scope, excluded)
    header_cache.save()
    spread = in_workers if len(files) >= MANY else in_parallel
    has_turns = spread(functools.partial(_has_own_turn, machine), list(files.values()))
    # A session is selected only once it has a turn of its own, because until then it has nothing new to send.
    picked = [session_id for session_id, has_turn in zip(files, has_turns, strict=True) if has_turn]
    for session_id in picked:
        # `BY_RULE` is a very early time, so any removal of the session outranks this decision. The session's creation
        # time tells it apart from another session with the same id.
        created_at = header_cache.known[session_id].created_at
        selection.decide(session_id, RecordState.SELECTED, machine.id, now=BY_RULE, created_at=created_at)
    return picked, watched | candidate_stamps


def _find_candidates(
    machine: Machine, header_cache: HeaderCache, session_ids: set[str], scope: RuleScope, excluded: set[str]
) -> tuple[dict[str, LogFile], dict[str, str]]:
    """Find the sessions that ran in `scope`, and are neither subagents nor forks of an excluded session.

    Return two dictionaries. The first maps the id of each such session to its log file, and the second maps the paths
    to watch for changes to their file stamps. Sessions whose header cannot be read yet are watched too, since they may
    turn out to be candidates.
    """
    home = machine.home
    resolve_path = functools.cache(real_path)
    files: dict[str, LogFile] = {}
    watched: dict[str, str] = {}
    for session_id in sorted(filter(is_usable_id, session_ids)):
        # Take the stamps before reading the header, so that a log which appears in between is noticed by the next run.
        is_new = session_id not in header_cache.known
        folder_stamps = {folder: file_stamp(folder) for folder in home.folders_of(session_id) if is_new}
        with suppress(MalformedError, OSError):
            header = header_cache.get(session_id)
            if not header:
                if file := home.find(session_id):
                    folder_stamps[file.path] = file_stamp(file.path)
                watched |= folder_stamps
                continue
            # A subagent is synced with its session, and is never selected by itself.
            if header.is_subagent:
                continue
            is_in_folders = scope.covers(resolve_path(header.cwd) if header.cwd else "")
            # A fork of an excluded session contains that session's turns, so it is excluded too.
            if not is_in_folders or header_cache.stems_from(session_id, excluded):
                continue
            if file := home.find(session_id):
                watched[file.path] = file_stamp(file.path)
                files[session_id] = file
    return files, watched


def unselect_forks_of_removed(machine: Machine, selection: Selection) -> None:
    """Unselect the sessions that a rule or `add` selected by folder, if they are forks of a removed or archived one.

    A fork contains its source's turns, so sending it would put those turns back into the repository. The fork may have
    been selected offline, before this machine learned of the removal. Only sessions that were never sent are
    unselected.
    """
    # `unsent` has the records that are still to be sent. A record's `choice` is its part that says whether the session
    # is selected, and `choice.stamp` is that part's time and machine id.
    choices = {
        session_id: selection.records[session_id].choice
        for session_id in selection.unsent
        if selection.is_selected(session_id)
    }
    # A selection by folder has `BY_RULE` as its time, and a session that was never sent has no workspace key.
    picked_by_folder = [
        session_id for session_id, choice in choices.items() if choice.stamp[0] == BY_RULE and not choice.key
    ]
    if not picked_by_folder:
        return
    taken_out = _removed_or_archived_ids(selection)
    if not taken_out:
        return
    header_cache = HeaderCache(machine)
    forks = [session_id for session_id in picked_by_folder if header_cache.stems_from(session_id, taken_out)]
    for session_id in forks:
        selection.put(session_id, UNSELECTED)
    if forks:
        message = tr(
            "Forks of a session that was removed or archived were not sent: {sessions}.",
            sessions=comma_separated(forks),
        )
        machine.warn(Diagnostic(Code.ADD_LEFT_BEHIND, message, tr("To send one, add it by its id.")))


def unselect_splits_of_removed(machine: Machine, selection: Selection) -> None:
    """Unselect each unsent session that a split has made of a session that has been removed since.

    Such a session has the removed one's turns, and the machine that removed it could not know of the split.
    """
    orphans = [
        session_id
        for session_id, decisions in selection.answers.items()
        if decisions.split
        and session_id in selection.unsent
        and not selection.record_of(decisions.split.original).state.is_stored
    ]
    for session_id in orphans:
        selection.put(session_id, UNSELECTED)
        del selection.answers[session_id]
    if orphans:
        message = tr(
            "Sessions that were split off a removed session were not sent: {sessions}.",
            sessions=comma_separated(orphans),
        )
        machine.warn(Diagnostic(Code.ADD_LEFT_BEHIND, message, tr("To send one, add it by its id.")))


def _removed_or_archived_ids(selection: Selection) -> set[str]:
    return selection.records.keys() - selection.ids(RecordState.SELECTED)


def _has_own_turn(machine: Machine, file: LogFile) -> bool:
    """Return whether the log has a turn, closed or open, that it did not inherit from a fork's source.

    An unreadable log in a supported format counts too, so that the user hears why it cannot be synced.
    """
    with suppress(MalformedError, OSError):
        log = machine.logs.read(file).summary
        return log.end.turns > log.history.inherited_turns or log.tail.open_turn
    return file.format in FORMATS
