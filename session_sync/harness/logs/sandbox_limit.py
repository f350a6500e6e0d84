"""This module finds the highest sandbox mode for an imported session: that of a new session, and never full access."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice

from session_sync.errors.exceptions import MalformedError
from session_sync.harness.format.rows import Data, decode_events
from session_sync.harness.format.settings_rows import READ_ONLY, WORKSPACE_WRITE
from session_sync.harness.home.home import Home
from session_sync.harness.home.patches import settings_of
from session_sync.harness.logs.log import open_log, read_header

# An import into an old session makes its folder look new, so several are compared by their headers.
_SESSIONS_TO_COMPARE = 10
_ROWS_TO_SEARCH = 5


def max_sandbox_mode_in(home: Home) -> str:
    """Return the highest sandbox mode that an imported session may have in this harness home.

    The sandbox mode says which files the model's tools may change. The limit is read-only if the user seems to want
    that for new sessions: the newest session that was started here began read-only, or a harness setting mentions that
    mode. Otherwise the limit is workspace-write.
    """
    # Sessions come in the order in which their folders changed, but an import changes an old session's folder too. So
    # several (creation time, mode) pairs are read, and the latest creation time decides.
    recent_sessions = islice(_modes_of_local_sessions(home), _SESSIONS_TO_COMPARE)
    _, newest_mode = max(recent_sessions, default=(0, WORKSPACE_WRITE))
    if newest_mode == READ_ONLY or any(READ_ONLY in mode for mode in _configured_modes(home)):
        return READ_ONLY
    return WORKSPACE_WRITE


def _configured_modes(home: Home) -> Iterator[str]:
    """Yield the text of each setting that may decide the sandbox mode of a new session.

    All profiles count, since any of them may open the session. A text may be an expression that contains a mode.
    """
    yield os.environ.get("DSH_PERMISSION_MODE", "")
    for _, config in settings_of(home.path, "sandbox-policy"):
        yield str(config.get("mode"))
    # A preset is a named set of permissions. The default preset may be named after a mode, or be defined in any
    # profile's table of presets, so both its name and its definitions are yielded.
    configs = [config for _, config in settings_of(home.path, "permission")]
    preset_tables = [config["presets"] for config in configs if isinstance(config.get("presets"), dict)]
    for config in configs:
        default_preset = str(config.get("defaultPreset"))
        yield default_preset
        for presets in preset_tables:
            yield str(presets.get(default_preset))


def _modes_of_local_sessions(home: Home) -> Iterator[tuple[int, str]]:
    """Yield the creation time and first sandbox mode of each session that the harness started on this machine.

    Forks, subagents and imported sessions are skipped, because they take their mode from elsewhere and so say nothing
    about the user's default. The logs whose folders changed most recently come first.
    """
    for file in home.newest_first():
        with suppress(MalformedError, OSError), open_log(file) as source:
            header, cwd, start = read_header(source, file)
            if header.is_seeded or header.is_subagent:  # `is_seeded` means that the session is a fork.
                continue
            # `header.line` puts the keys in another order than the harness does. If it reproduces the file's first line
            # exactly, then session-sync wrote this log.
            is_imported = next(source.rows(0, start)) == [header.line(cwd)]
            if is_imported:
                continue
            # The harness sets a new session's sandbox mode in its first few rows, so only those are read.
            rows = chain.from_iterable(source.rows(start, source.span_end(start, at_least=4096)))
            for event in decode_events(list(islice(rows, _ROWS_TO_SEARCH))):
                if event.type == "sandbox/mode" and isinstance(event.data, Data):
                    yield header.created_at, str(event.data.mode)
                    break
