"""Finds the session that a user means: by id, or by a unique piece of an id or a title."""

import os
import unicodedata
from collections.abc import Generator

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.harness.logs.catalog import LogDescription, LogListing
from session_sync.local.state import State
from session_sync.machine.machine import Machine
from session_sync.machine.workspaces import Workspace, local_workspaces, normalized_name
from session_sync.security.credentials import mask_secrets
from session_sync.system.files import real_path
from session_sync.text import formatting

_SHOWN_MATCHES = 5
# A shorter piece of an id would match by chance, among the many ids of a home.
_SHORTEST_ID_PIECE = 4


class LocalSession(Struct, frozen=True):
    listing: LogListing
    description: LogDescription

    @property
    def id(self) -> str:
        return self.listing.id

    @property
    def title(self) -> str:
        return mask_secrets(self.description.title)


def local_sessions(machine: Machine) -> Generator[LocalSession, None, None]:
    """Newest first, read only as far as the caller goes. Subagents are part of their parents."""
    with machine.catalog() as catalog:
        for listing in catalog.newest_first():
            description = catalog.describe(listing.file)
            if not description.is_subagent:
                yield LocalSession(listing, description)


def fold_text(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().strip()


def find_session(machine: Machine, state: State, text: str, *, selected_first: bool = True) -> str:
    text = text.strip() if not machine.home.has(text) else text
    if text in state.sessions or (machine.home.has(text) and machine.home.find(text)):
        return text
    titles = {session_id: sync_base.title for session_id, sync_base in state.sessions.items()}
    matches = _starting_with(text, {*titles, *machine.home.ids()})
    if not matches and selected_first:
        matches = _containing(text, titles)
    if len(matches) != 1:
        titles |= {session.id: session.title for session in local_sessions(machine)}
        matches = matches or _containing(text, titles)
    if len(matches) == 1:
        return matches[0]
    if not matches:
        raise UserError(
            Code.UNKNOWN_SESSION, f'No session matches "{mask_secrets(text)}".', "See them with: session-sync list"
        )
    labels = machine.labels(state)
    shown = ", ".join(f'{labels.of(each)} "{titles.get(each, "")}"' for each in matches[:_SHOWN_MATCHES])
    more = ", …" if len(matches) > _SHOWN_MATCHES else ""
    raise UserError(
        Code.AMBIGUOUS_SESSION, f'"{text}" matches {len(matches)} sessions: {shown}{more}.', "Use one of the ids."
    )


def _starting_with(text: str, ids: set[str]) -> list[str]:
    stem = text.removeprefix("session-")
    if len(stem) < 2 * _SHORTEST_ID_PIECE:
        return []
    return sorted(each for each in ids if each.removeprefix("session-").startswith(stem))


def _containing(text: str, titles: dict[str, str]) -> list[str]:
    piece = fold_text(text)
    if not piece:
        return []
    whole = [each for each, title in titles.items() if fold_text(title) == piece]
    in_ids = len(piece) >= _SHORTEST_ID_PIECE
    return (
        whole
        or [
            each
            for each, title in titles.items()
            if piece in fold_text(title) or (in_ids and piece in each.removeprefix("session-").casefold())
        ]
        or [each for each in titles if piece in each.casefold()]
    )


def find_among(text: str, titles: dict[str, str]) -> str:
    """For output that others may read: a failure names no title."""
    matches = [text] if text in titles else _starting_with(text, set(titles)) or _containing(text, titles)
    if len(matches) != 1:
        code = Code.AMBIGUOUS_SESSION if matches else Code.UNKNOWN_SESSION
        message = (
            f'"{mask_secrets(text)}" matches {formatting.count(len(matches), "session")} of those that are selected.'
        )
        raise UserError(code, message, "Give its id, after adding it on the machine that has it.")
    return matches[0]


def known_workspaces(machine: Machine) -> list[Workspace]:
    cwds = {real_path(cwd) for cwd in {each.description.cwd for each in local_sessions(machine)} if cwd}
    return local_workspaces(machine.settings, machine.registry(), {*cwds, *machine.load_state().links})


def find_workspace(machine: Machine, text: str) -> str:
    """The folder, by a workspace's name or by its path. It need not exist any more."""
    known = known_workspaces(machine)
    folders = {each.path for each in known if each.name == normalized_name(text)}
    path = real_path(os.path.expanduser(text))
    if not folders and text and (os.path.isdir(path) or path in {each.path for each in known}):
        return path
    # `status` shows the name that the repository has, which may not be the folder's.
    sync_base = () if folders else machine.load_state().sessions.values()
    folders |= {
        each.folder for each in sync_base if each.folder and normalized_name(each.workspace) == normalized_name(text)
    }
    if len(folders) > 1:
        message = f'Several folders are called "{text}": {", ".join(sorted(folders))}.'
        raise UserError(Code.AMBIGUOUS_WORKSPACE, message, "Give the path of one.")
    if not folders:
        raise UserError(
            Code.UNKNOWN_WORKSPACE, f'No workspace here is called "{text}".', "See them with: session-sync list"
        )
    return folders.pop()
