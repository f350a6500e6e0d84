"""Finds the sessions that this machine's rules pick."""

import functools
import os
from collections.abc import Container
from contextlib import suppress

from msgspec import Struct

from session_sync import cache, clock
from session_sync.errors import Malformed
from session_sync.harness.format.names import is_usable_id
from session_sync.harness.format.rows import FORMATS
from session_sync.harness.home.home import LogFile
from session_sync.harness.logs.log import open_log, read_header
from session_sync.local.selection import Edit, Selection
from session_sync.local.state import State
from session_sync.machine.machine import Machine
from session_sync.system.files import stamp


class _Birth(Struct, frozen=True, array_like=True):
    """What a log's header says, which never changes."""

    cwd: str
    parent: str
    is_subagent: bool


def pick_by_rules(machine: Machine, state: State, selection: Selection, left: Container[str]) -> dict[str, str]:
    """Adds edits to `selection`. `left` has the ids that were removed or archived.

    Returns the stamps under which there will be nothing more to pick.
    """
    home, folders = machine.home, {rule.folder for rule in selection.rules if rule.remote == machine.target}
    registry = machine.registry() if folders else None
    if not folders or (state.registry and not registry):
        return {}  # Without the workspace list, archived sessions cannot be told from others.
    unknown = set(home.ids()) - state.sessions.keys() - selection.sessions - selection.edits.keys() - selection.kept_out
    watched = home.listed_stamps | {str(home.sessions_root): home.root_stamp}
    births = cache.recall(record := machine.folders.cache / "births", dict[str, _Birth]) or {}
    known, real = len(births), functools.cache(os.path.realpath)

    def is_followed(birth: _Birth) -> bool:
        # A fork has the rows of its source, which the user took out.
        is_out = birth.is_subagent or birth.parent in selection.kept_out or birth.parent in left
        return not is_out and ("" in folders or real(birth.cwd) in folders)

    for session_id in sorted(unknown - (registry.archived if registry else set())):
        if (
            session_id in left
            or not is_usable_id(session_id)
            or (session_id in births and not is_followed(births[session_id]))
        ):
            continue
        with suppress(Malformed, OSError):
            stamps = {folder: stamp(folder) for folder in home.folders_of(session_id)}
            if not (file := home.find(session_id)):
                watched |= stamps
                continue
            watched[file.path] = stamp(file.path)
            with open_log(file) as source:
                header, cwd, _ = read_header(source, file)
            births[session_id] = birth = _Birth(cwd, str(header.parent_session or ""), header.is_subagent)
            if is_followed(birth) and _has_a_turn(machine, file):
                edit = Edit(action="add", at=clock.now(), created_at=header.created_at, remote=machine.target)
                selection.edits[session_id] = edit
    if len(births) != known:
        cache.remember(record, births)
    return watched


def _has_a_turn(machine: Machine, file: LogFile) -> bool:
    """Of its own, in the case of a fork. One that cannot be read is picked, so that the user hears why."""
    with suppress(Malformed):
        history = machine.logs.read(file).summary.history
        return history.end.turns > history.cut_at_or_before(history.facts.inherited + 1).turns
    return file.format in FORMATS
