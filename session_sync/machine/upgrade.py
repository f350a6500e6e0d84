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
from session_sync.repo.index_files.upgrade import Removal, earlier_pick
from session_sync.system import clock


class _EarlierEdit(Struct):
    action: Literal["add", "remove"]
    at: str
    created_at: int | None = None
    replaces: tuple[str, str, str] | None = None
    remote: str = ""
    is_named: bool = True
    purge: str = ""


class _EarlierSelection(Struct, forbid_unknown_fields=True):
    version: Literal[1] = 1
    remote: str = ""
    sessions: set[str] = set()
    edits: dict[str, _EarlierEdit] = {}
    allowed: dict[str, frozenset[str]] = {}
    purges: dict[str, str] = {}
    purge: bool = False
    rules: list[dict[str, str]] = []
    kept_out: set[str] = set()


class _EarlierEnding(Struct):
    note: Removal
    key: str = ""
    is_published: bool = True


class _EarlierLedger(Struct):
    picks: dict[str, tuple[str, int | None, bool]] = {}
    endings: dict[str, _EarlierEnding] = {}


class _EarlierSession(Struct):
    key: str = ""
    archived_seen: bool | None = None
    chosen: KeptSide | None = None
    taken_copies: tuple[str, ...] = ()


class _EarlierFile(Struct):
    """`decisions.json` has the ledgers, and `state.json` has the sessions."""

    ledgers: dict[str, _EarlierLedger] = {}
    sessions: dict[str, _EarlierSession] = {}


def upgraded_selections(folders: Folders, data: bytes, machine: str, target: str) -> Selections:
    old, known = msgspec.json.decode(data, type=_EarlierSelection), Selections()
    ledgers, sessions = _load(folders, "decisions.json").ledgers, _load(folders, "state.json").sessions
    for address, ledger in ledgers.items():
        _take_ledger(known.at(address), ledger, sessions)
    current = known.at(old.remote or target)
    for session_id in old.sessions - current.records.keys():
        current.records[session_id] = earlier_pick(
            "", sessions.get(session_id, _EarlierSession()).key, is_vouched=False
        )
    for session_id, edit in old.edits.items():
        _take_edit(known.at(edit.remote or edit.purge or current.address), session_id, edit, machine, purge=old.purge)
    for session_id in old.allowed.keys() | {each for each, its in sessions.items() if its.chosen or its.taken_copies}:
        its, allowed = sessions.get(session_id, _EarlierSession()), old.allowed.get(session_id, frozenset())
        answers = replace(current.answers_for(session_id), allowed=allowed)
        current.answers[session_id] = replace(answers, chosen=its.chosen, taken_copies=its.taken_copies)
    for address, refusal in (old.purges | ({current.address: ""} if old.purge else {})).items():
        known.at(address).purge = refusal
    for rule in old.rules:
        known.at(rule.get("remote", "")).rules.append(rule.get("folder", "?"))
    for selection in known.repositories:
        selection.records = dict.fromkeys(old.kept_out, UNPICKED) | selection.records
    current.archived_here = {each for each, its in sessions.items() if its.archived_seen}
    return known


def _take_edit(selection: Selection, session_id: str, edit: _EarlierEdit, machine: str, *, purge: bool) -> None:
    removal = RecordState.PURGED if edit.purge or purge else RecordState.REMOVED
    time = clock.milliseconds(edit.at) if edit.is_named else BY_RULE
    selection.decide(
        session_id, removal if edit.action == "remove" else RecordState.SELECTED, machine, time, edit.created_at or 0
    )
    if edit.replaces:
        selection.answers[session_id] = UserDecisions(replaces=edit.replaces)


def _take_ledger(selection: Selection, ledger: _EarlierLedger, sessions: dict[str, _EarlierSession]) -> None:
    """These get the same stamps as the repository's own lists do, so that both sides agree without a write."""
    for session_id, (added_at, _, is_vouched) in ledger.picks.items():
        key = sessions.get(session_id, _EarlierSession()).key
        selection.records[session_id] = earlier_pick(added_at, key, is_vouched=is_vouched)
    for session_id, ending in ledger.endings.items():
        machine = UNKNOWN_MACHINE if ending.is_published else NO_MACHINE
        selection.records[session_id] = ending.note.record(ending.key, machine)


def _load(folders: Folders, name: str) -> _EarlierFile:
    with suppress(UserError):  # The repository has the same facts, unless it has gone back.
        return SavedFile(folders.state / name, _EarlierFile, Code.STATE_UNREADABLE, "").load() or _EarlierFile()
    return _EarlierFile()
