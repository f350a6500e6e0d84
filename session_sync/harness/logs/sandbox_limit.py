"""The most that a session from elsewhere may do here: what a new one would get, and never full access."""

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
_CANDIDATES = 10
_FIRST_ROWS = 5


def max_sandbox_mode_in(home: Home) -> str:
    newest = max(islice(_own_sessions(home), _CANDIDATES), default=(0, WORKSPACE_WRITE))
    return (
        READ_ONLY if newest[1] == READ_ONLY or any(READ_ONLY in mode for mode in _settings(home)) else WORKSPACE_WRITE
    )


def _settings(home: Home) -> Iterator[str]:
    """Of every profile, since any of them may open the session. A mode may be an expression."""
    yield os.environ.get("DSH_PERMISSION_MODE", "")
    yield from (str(config.get("mode")) for _, config in settings_of(home.path, "sandbox-policy"))
    configs = [config for _, config in settings_of(home.path, "permission")]
    tables = [config["presets"] for config in configs if isinstance(config.get("presets"), dict)]
    for name in (str(config.get("defaultPreset")) for config in configs):
        yield from (name, *(str(table.get(name)) for table in tables))


def _own_sessions(home: Home) -> Iterator[tuple[int, str]]:
    """When each session that the harness began here was made, and the mode that it was given."""
    for file in home.newest_first():
        with suppress(MalformedError, OSError), open_log(file) as source:
            header, cwd, start = read_header(source, file)
            if header.is_seeded or header.is_subagent or next(source.rows(0, start)) == [header.line(cwd)]:
                continue
            rows = chain.from_iterable(source.rows(start, source.span_end(start, 4096)))
            for event in decode_events(list(islice(rows, _FIRST_ROWS))):
                if event.type == "sandbox/mode" and isinstance(event.data, Data):
                    yield header.created_at, str(event.data.mode)
                    break
