"""Supplies the shell's Tab completions. The shell puts them on a command line, so only plain words are offered."""

import re
from collections.abc import Iterable
from contextlib import closing, suppress
from itertools import islice
from typing import Annotated

import typer

from session_sync.errors.exceptions import UserError
from session_sync.local.folders import Folders

_MAX_LOCAL_SESSIONS = 50


def sessions(incomplete: str) -> list[tuple[str, str]]:
    """Return the shell's Tab completions for a session argument, as (short id, title) pairs.

    They are all synced sessions, and the newest local sessions whose short id starts with `incomplete`, the text typed
    so far. After an error there are no completions.
    """
    from session_sync.machine.lookup import local_sessions
    from session_sync.machine.machine import Machine

    with suppress(UserError, OSError):
        machine = Machine(Folders())
        state = machine.load_state()
        labels = machine.labels(state)
        with closing(local_sessions(machine)) as newest_first:
            matching = (session for session in newest_first if labels.of(session.id).startswith(incomplete))
            titles = {session.id: session.title for session in islice(matching, _MAX_LOCAL_SESSIONS)}
        titles |= {session_id: sync_base.title for session_id, sync_base in state.sessions.items()}
        return _shell_safe((labels.of(session_id), title) for session_id, title in titles.items())
    return []


def workspaces() -> list[tuple[str, str]]:
    """Return (name, folder) for each workspace that this machine knows."""
    from session_sync.machine.machine import Machine
    from session_sync.machine.workspace_lookup import known_workspaces

    with suppress(UserError, OSError):
        return _shell_safe((workspace.name, workspace.path) for workspace in known_workspaces(Machine(Folders())))
    return []


def settings() -> list[str]:
    """Return the names of all settings."""
    from session_sync.local.settings import Settings

    return list(Settings().values())


def _shell_safe(choices: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """Make (word, description) completions harmless, since the shell could run special characters in them as code.

    A pair whose word has special characters is dropped. In a description, such characters become spaces.
    """
    descriptions = {word: description for word, description in choices if re.fullmatch(r"\w[\w.@+-]*", word)}
    return [(word, re.sub(r"[^\w./-]+", " ", description)) for word, description in descriptions.items()]


OneSession = Annotated[str, typer.Argument(autocompletion=sessions)]
AnySession = Annotated[str | None, typer.Argument(autocompletion=sessions)]
