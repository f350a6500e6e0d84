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
from session_sync.model.records import BY_RULE, NO_MACHINE, UNKNOWN_MACHINE, UNPICKED, RecordState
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
    """The selected and the removed sessions that an earlier release knew of in one repository."""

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

    `target` is this machine's remote and branch. It is used if the old file names none.
    """
    old = msgspec.json.decode(data, type=_EarlierSelection)
    ledgers = _load_earlier_file(folders, "decisions.json").ledgers
    sessions = _load_earlier_file(folders, "state.json").sessions
    selections = Selections()
    for address, ledger in ledgers.items():
        _convert_ledger(selections.get_or_create(address), ledger, sessions)
    current = selections.get_or_create(old.remote or target)
    for session_id in old.sessions - current.records.keys():
        key = sessions.get(session_id, _EarlierSession()).key
        current.records[session_id] = record_from_earlier_release("", key, is_vouched=False)
    for session_id, edit in old.edits.items():
        address = edit.remote or edit.purge or current.address
        _convert_edit(selections.get_or_create(address), session_id, edit, machine_id, purge=old.purge)
    _convert_user_decisions(current, old.allowed, sessions)
    for address, refusal in old.purges.items():
        selections.get_or_create(address).purge = refusal
    if old.purge:
        current.purge = ""
    for rule in old.rules:
        selections.get_or_create(rule.get("remote", "")).rules.append(rule.get("folder", "?"))
    for selection in selections.repositories:
        selection.records = dict.fromkeys(old.kept_out, UNPICKED) | selection.records
    current.archived_here = {session_id for session_id, session in sessions.items() if session.archived_seen}
    return selections


def _convert_user_decisions(
    selection: Selection, allowed: dict[str, frozenset[str]], sessions: dict[str, _EarlierSession]
) -> None:
    """Copy into `selection` the findings that the user had allowed, and the choices made with `resolve`."""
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
    time = clock.iso_to_ms(edit.at) if edit.is_named else BY_RULE
    selection.decide(session_id, state, machine_id, now=time, created_at=edit.created_at or 0)
    if edit.replaces:
        selection.answers[session_id] = UserDecisions(replaces=edit.replaces)


def _convert_ledger(selection: Selection, ledger: _EarlierLedger, sessions: dict[str, _EarlierSession]) -> None:
    """Turn an earlier release's ledger into records in `selection`.

    The records get the same timestamps as those converted from the repository's lists, so that both agree without a
    write.
    """
    for session_id, (added_at, _, is_vouched) in ledger.picks.items():
        key = sessions.get(session_id, _EarlierSession()).key
        selection.records[session_id] = record_from_earlier_release(added_at, key, is_vouched=is_vouched)
    for session_id, tombstone in ledger.endings.items():
        machine_id = UNKNOWN_MACHINE if tombstone.is_published else NO_MACHINE
        selection.records[session_id] = tombstone.note.record(tombstone.key, machine_id)


def _load_earlier_file(folders: Folders, name: str) -> _EarlierFile:
    """Load a file of an earlier release from the state folder. A missing or unreadable file counts as empty."""
    with suppress(UserError):  # The repository has the same facts, unless it has gone back.
        return SavedFile(folders.state / name, _EarlierFile, Code.STATE_UNREADABLE, "").load() or _EarlierFile()
    return _EarlierFile()
