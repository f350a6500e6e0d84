"""Finds the sessions that this machine's rules pick."""

import functools
from contextlib import suppress

from session_sync import clock
from session_sync.codes import Code
from session_sync.errors import Malformed, Trouble
from session_sync.harness.format.names import is_usable_id
from session_sync.harness.format.rows import FORMATS
from session_sync.harness.home.home import LogFile
from session_sync.local.selection import Edit, Selection
from session_sync.local.state import State
from session_sync.machine.births import Births
from session_sync.machine.machine import Machine
from session_sync.system.files import real_path, stamp


def pick_by_rules(machine: Machine, state: State, selection: Selection, left: set[str]) -> dict[str, str]:
    """Adds edits to `selection`. `left` has the ids that were removed or archived.

    Returns the stamps under which there will be nothing more to pick.
    """
    home, folders = machine.home, {rule.folder for rule in selection.rules if rule.remote == machine.target}
    registry = machine.registry() if folders else None
    if not folders or (state.registry and not registry):
        return {}  # Without the workspace list, archived sessions cannot be told from others.
    out = left | selection.kept_out | (registry.archived if registry else set())
    unknown = set(home.ids()) - state.sessions.keys() - selection.sessions - selection.edits.keys() - out
    watched = home.listed_stamps | {str(home.sessions_root): home.root_stamp}
    births, real = Births(machine), functools.cache(real_path)
    for session_id in sorted(filter(is_usable_id, unknown)):
        is_new = session_id not in births.known
        stamps = {folder: stamp(folder) for folder in home.folders_of(session_id) if is_new}
        with suppress(Malformed, OSError):
            if not (birth := births.of(session_id)):
                watched |= stamps | ({file.path: stamp(file.path)} if (file := home.find(session_id)) else {})
            elif not birth.is_subagent and ("" in folders or real(birth.cwd) in folders):
                if births.stems_from(session_id, out) or not (file := home.find(session_id)):
                    continue
                watched[file.path] = stamp(file.path)
                if _has_a_turn(machine, file):
                    edit = Edit(
                        action="add", at=clock.now(), created_at=birth.created_at, remote=machine.target, is_named=False
                    )
                    selection.edits[session_id] = edit
    births.save()
    return watched


def drop_unnamed_picks(machine: Machine, selection: Selection, left: set[str]) -> None:
    """A pick of many was made without the repository, which may know that one of them was taken out."""
    if left and (unnamed := [each for each, edit in selection.edits.items() if not edit.is_named]):
        births = Births(machine)
        dropped = [each for each in unnamed if births.stems_from(each, left)]
        for each in dropped:
            del selection.edits[each]
        if dropped:
            message = f"Not sent, as removed or archived elsewhere, or forked from such a one: {', '.join(dropped)}."
            machine.warn(Trouble(Code.ADD_LEFT_BEHIND, message, "To send one, add it by its id."))


def _has_a_turn(machine: Machine, file: LogFile) -> bool:
    """Of its own, in the case of a fork. One that cannot be read is picked, so that the user hears why."""
    with suppress(Malformed):
        history = machine.logs.read(file).summary.history
        return history.end.turns > history.inherited_turns
    return file.format in FORMATS
