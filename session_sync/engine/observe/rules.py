"""Picks all the sessions in a folder, for a rule or for `add`."""

import functools
from contextlib import suppress

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Diagnostic, MalformedError
from session_sync.harness.format.names import is_usable_id
from session_sync.harness.format.rows import FORMATS
from session_sync.harness.home.home import LogFile
from session_sync.local.selection import Selection, Selections
from session_sync.machine.header_cache import HeaderCache
from session_sync.machine.machine import Machine
from session_sync.model.records import BY_RULE, UNPICKED, RecordState
from session_sync.system.files import file_stamp, real_path
from session_sync.system.threads import in_parallel


def pick_in_folders(
    machine: Machine, known: Selections, selection: Selection, folders: list[str]
) -> tuple[list[str], dict[str, str]]:
    """Select the sessions that nobody has decided on, here or in another repository.

    Among `folders`, an empty one stands for all. Return the ids, and the stamps of the files under which
    there will be nothing more to pick.
    """
    home, registry = machine.home, machine.registry()
    out = _left(selection).union(registry.archived if registry else ())
    out.update(*(other.records.keys() - selection.records.keys() for other in known.repositories))
    unknown = set(home.ids()) - selection.records.keys() - out
    watched = home.listed_stamps | {str(home.sessions_root): home.root_stamp}
    headers_cache, real, files = HeaderCache(machine), functools.cache(real_path), {}
    for session_id in sorted(filter(is_usable_id, unknown)):
        is_new = session_id not in headers_cache.known
        stamps = {folder: file_stamp(folder) for folder in home.folders_of(session_id) if is_new}
        with suppress(MalformedError, OSError):
            if not (birth := headers_cache.of(session_id)):
                watched |= stamps | ({file.path: file_stamp(file.path)} if (file := home.find(session_id)) else {})
                continue
            is_there = not birth.is_subagent and ("" in folders or (birth.cwd and real(birth.cwd) in folders))
            if is_there and not headers_cache.stems_from(session_id, out) and (file := home.find(session_id)):
                files[session_id], watched[file.path] = file, file_stamp(file.path)
    headers_cache.save()
    verdicts = in_parallel(functools.partial(_has_begun, machine), files.values())
    picked = [session_id for session_id, has_begun in zip(files, verdicts, strict=True) if has_begun]
    for session_id in picked:
        selection.decide(
            session_id, RecordState.SELECTED, machine.id, BY_RULE, headers_cache.known[session_id].created_at
        )
    return picked, watched


def drop_forks_of_what_left(machine: Machine, selection: Selection) -> None:
    """A pick of many may have been made offline, and the repository may know that a fork's source was taken out."""
    choices = {each: selection.records[each].choice for each in selection.unsent if selection.has(each)}
    unnamed = [each for each, choice in choices.items() if choice.stamp[0] == BY_RULE and not choice.key]
    if unnamed and (left := _left(selection)):
        headers_cache = HeaderCache(machine)
        if dropped := [each for each in unnamed if headers_cache.stems_from(each, left)]:
            for session_id in dropped:
                selection.put(session_id, UNPICKED)
            message = f"Not sent, as forked from a session that was removed or archived: {', '.join(dropped)}."
            machine.warn(Diagnostic(Code.ADD_LEFT_BEHIND, message, "To send one, add it by its id."))


def _left(selection: Selection) -> set[str]:
    return selection.records.keys() - selection.ids(RecordState.SELECTED)


def _has_begun(machine: Machine, file: LogFile) -> bool:
    """Tell whether it has a turn of its own. One that cannot be read counts, so that the user hears why."""
    with suppress(MalformedError, OSError):
        log = machine.logs.read(file).summary
        return log.end.turns > log.history.inherited_turns or log.tail.open_turn
    return file.format in FORMATS
