"""Converts what releases 0.1 and 0.2 remembered, in three files, into one selection for each repository."""

from contextlib import suppress
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.local.folders import Folders
from session_sync.local.saved import SavedFile
from session_sync.local.selection import Selection, Selections, UserDecisions
from session_sync.model.records import BY_RULE, NO_MACHINE, UNKNOWN_MACHINE, UNSELECTED, RecordState
from session_sync.model.sync_state import KeptSide
from session_sync.repo.index_files.upgrade import Removal, record_from_earlier_release
from session_sync.system import clock


class _EarlierEdit(Struct):
    """An `add` or `remove` that an earlier release had not synced yet."""

    action: Literal["add", "remove"]
    at: str
    created_at: int | None = None
    replaces: tuple[str, str, str] | None = None
    remote: str = ""
    is_named: bool = True
    purge: str = ""


class _EarlierSelection(Struct, forbid_unknown_fields=True):
    """The content of `selection.json` in version 1."""

    version: Literal[1] = 1
    remote: str = ""
    sessions: set[str] = set()
    edits: dict[str, _EarlierEdit] = {}
    allowed: dict[str, frozenset[str]] = {}
    purges: dict[str, str] = {}
    purge: bool = False
    rules: list[dict[str, str]] = []
    kept_out: set[str] = set()


class _EarlierTombstone(Struct):
    """An earlier release's note that a session was removed or archived."""

    note: Removal
    key: str = ""
    is_published: bool = True


class _EarlierLedger(Struct):
    """The selected and the removed sessions that an earlier release knew of in one repository.

    The keys of `picks` are the ids of the selected sessions, and those of `endings` the removed or archived ones.
    """

    picks: dict[str, tuple[str, int | None, bool]] = {}
    endings: dict[str, _EarlierTombstone] = {}


class _EarlierSession(Struct):
    """The fields of a session in an earlier `state.json` that now belong to the selection."""

    key: str = ""
    archived_seen: bool | None = None
    chosen: KeptSide | None = None
    taken_copies: tuple[str, ...] = ()


class _EarlierFile(Struct):
    """The content of an earlier `decisions.json`, which has the ledgers, or `state.json`, which has the sessions."""

    ledgers: dict[str, _EarlierLedger] = {}
    sessions: dict[str, _EarlierSession] = {}


def upgraded_selections(folders: Folders, data: bytes, machine_id: str, target: str) -> Selections:
    """Build the selections from `data`, a version 1 `selection.json`, and the old `decisions.json` and `state.json`.

    `target` is this machine's remote and branch. It is used if the old `selection.json` names no remote.
    """
    old = msgspec.json.decode(data, type=_EarlierSelection)
    ledgers = _load_earlier_file(folders, "decisions.json").ledgers
    sessions = _load_earlier_file(folders, "state.json").sessions
    selections = Selections()
    # A ledger lists the sessions that were selected in, or removed from, the repository at one address.
    for address, ledger in ledgers.items():
        _convert_ledger(selections.get_or_create(address), ledger, sessions)
    current = selections.get_or_create(old.remote or target)
    # A selected session that no ledger lists gets a record that counts as only inferred, not as a user's decision.
    for session_id in old.sessions - current.records.keys():
        workspace_key = sessions.get(session_id, _EarlierSession()).key
        current.records[session_id] = record_from_earlier_release("", workspace_key, is_vouched=False)
    # An edit is an `add` or `remove` that was not synced yet. For a purge, `edit.purge` holds the address.
    for session_id, edit in old.edits.items():
        address = edit.remote or edit.purge or current.address
        _convert_edit(selections.get_or_create(address), session_id, edit, machine_id, purge=old.purge)
    _convert_user_decisions(current, old.allowed, sessions)
    # `Selection.purge` marks an unfinished purge. It holds the git server's reason for refusing, or an empty string.
    for address, refusal in old.purges.items():
        selections.get_or_create(address).purge = refusal
    if old.purge:
        current.purge = ""
    for rule in old.rules:
        # An empty folder would mean "all workspaces", so a rule without a folder gets "?", which matches nothing.
        selections.get_or_create(rule.get("remote", "")).rules.append(rule.get("folder", "?"))
    # Sessions that were kept out of all rules get the "not selected" record, unless they have a record already.
    for selection in selections.repositories:
        selection.records = dict.fromkeys(old.kept_out, UNSELECTED) | selection.records
    # Both fields remember which sessions the harness had archived at the last check.
    current.archived_here = {session_id for session_id, session in sessions.items() if session.archived_seen}
    return selections


def _convert_user_decisions(
    selection: Selection, allowed: dict[str, frozenset[str]], sessions: dict[str, _EarlierSession]
) -> None:
    """Copy into `selection.answers` what the user had decided with `allow` and `resolve` in an earlier release.

    `allowed` maps session ids to the fingerprints of their allowed findings. Of a session's old state, `chosen` is the
    version of a rewritten log that the user kept, and `taken_copies` names the conflict copies that were turned into
    local sessions.
    """
    resolved_ids = {session_id for session_id, session in sessions.items() if session.chosen or session.taken_copies}
    for session_id in allowed.keys() | resolved_ids:
        session = sessions.get(session_id, _EarlierSession())
        selection.answers[session_id] = replace(
            selection.decisions_for(session_id),
            allowed=allowed.get(session_id, frozenset()),
            chosen=session.chosen,
            taken_copies=session.taken_copies,
        )


def _convert_edit(selection: Selection, session_id: str, edit: _EarlierEdit, machine_id: str, *, purge: bool) -> None:
    """Record an earlier release's unsynced `add` or `remove` in `selection`. With `purge`, a removal is a purge."""
    if edit.action == "add":
        state = RecordState.SELECTED
    elif edit.purge or purge:
        state = RecordState.PURGED
    else:
        state = RecordState.REMOVED
    # `is_named` says that the user named the session. Other edits, such as a rule's, get the very early time `BY_RULE`,
    # so that any removal wins over them.
    time = clock.iso_to_ms(edit.at) if edit.is_named else BY_RULE
    session_created_at = edit.created_at or 0  # In a record, 0 means that the creation time is unknown.
    selection.decide(session_id, state, machine_id, now=time, created_at=session_created_at)
    if edit.replaces:  # `resolve` made this session, to take the place of a conflict copy.
        selection.answers[session_id] = UserDecisions(replaces=edit.replaces)


def _convert_ledger(selection: Selection, ledger: _EarlierLedger, sessions: dict[str, _EarlierSession]) -> None:
    """Turn an earlier release's lists of selected (`picks`) and removed (`endings`) sessions into records.

    The repository's own old lists are converted with the same timestamps. The records in `selection` therefore equal
    the repository's, and the upgrade needs no push.
    """
    # Without `is_vouched`, the session was not known to be a user's choice, but only inferred from stored files.
    for session_id, (added_at, _, is_vouched) in ledger.picks.items():
        workspace_key = sessions.get(session_id, _EarlierSession()).key
        selection.records[session_id] = record_from_earlier_release(added_at, workspace_key, is_vouched=is_vouched)
    for session_id, tombstone in ledger.endings.items():
        # A removal that the repository lists was made by some machine. Any other removal counts as only inferred.
        machine_id = UNKNOWN_MACHINE if tombstone.is_published else NO_MACHINE
        selection.records[session_id] = tombstone.note.record(tombstone.key, machine_id)


def _load_earlier_file(folders: Folders, name: str) -> _EarlierFile:
    """Load a file of an earlier release from the state folder. A missing or unreadable file counts as empty."""
    # Ignoring an unreadable file loses little, because the next sync normally gets the same facts from the repository.
    with suppress(UserError):
        # The empty string is the remedy for an unreadable file. None is needed, because the error is ignored.
        return SavedFile(folders.state / name, _EarlierFile, Code.STATE_UNREADABLE, "").load() or _EarlierFile()
    return _EarlierFile()
