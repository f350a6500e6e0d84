"""What the shell offers on Tab. It puts that on a command line, so only plain words are offered."""

import re
from collections.abc import Iterable
from contextlib import closing, suppress
from itertools import islice
from typing import Annotated

import typer

from session_sync.errors.exceptions import UserError
from session_sync.local.folders import Folders

_NEWEST = 50


def sessions(incomplete: str) -> list[tuple[str, str]]:
    from session_sync.machine.lookup import local_sessions
    from session_sync.machine.machine import Machine

    with suppress(UserError, OSError):
        state = (machine := Machine(Folders())).load_state()
        labels = machine.labels(state)
        with closing(local_sessions(machine)) as found:
            matching = (each for each in found if labels.of(each.id).startswith(incomplete))
            titles = {each.id: each.title for each in islice(matching, _NEWEST)}
        titles |= {session_id: sync_base.title for session_id, sync_base in state.sessions.items()}
        return _offered((labels.of(session_id), title) for session_id, title in titles.items())
    return []


def workspaces() -> list[tuple[str, str]]:
    from session_sync.machine.lookup import known_workspaces
    from session_sync.machine.machine import Machine

    with suppress(UserError, OSError):
        return _offered((each.name, each.path) for each in known_workspaces(Machine(Folders())))
    return []


def settings() -> list[str]:
    from session_sync.local.settings import Settings

    return list(Settings().values())


def _offered(choices: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    plain = {word: about for word, about in choices if re.fullmatch(r"\w[\w.@+-]*", word)}
    return [(word, re.sub(r"[^\w./-]+", " ", about)) for word, about in plain.items()]


OneSession = Annotated[str, typer.Argument(autocompletion=sessions)]
AnySession = Annotated[str | None, typer.Argument(autocompletion=sessions)]
