"""Finds the session that a user means. A session is named by its id, or by part of its id or title."""

import unicodedata
from collections.abc import Generator

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.harness.logs.catalog import LogDescription, LogListing
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import tr, tr_plural
from session_sync.local.state import State
from session_sync.machine.machine import Machine
from session_sync.security.credentials import mask_secrets
from session_sync.text import formatting

_SHOWN_MATCHES = 5
# A shorter fragment of an id would match by chance, among the many ids of a home.
_MIN_ID_FRAGMENT_LENGTH = 4


class LocalSession(Struct, frozen=True):
    """A session in this machine's harness home."""

    listing: LogListing
    description: LogDescription

    @property
    def id(self) -> str:
        return self.listing.id

    @property
    def title(self) -> str:
        """Return the session's title with any secrets masked."""
        return mask_secrets(self.description.title)


def local_sessions(machine: Machine) -> Generator[LocalSession, None, None]:
    """Yield this machine's sessions, newest first, reading each log only when the caller gets to it.

    Subagents are left out, because they are part of their parents.
    """
    with machine.catalog() as catalog:
        for listing in catalog.newest_first():
            description = catalog.describe(listing.file)
            if not description.is_subagent:
                yield LocalSession(listing, description)


def fold_text(text: str) -> str:
    """Normalize text for comparisons that ignore case, character width and surrounding spaces."""
    return unicodedata.normalize("NFKC", text).casefold().strip()


def find_session(machine: Machine, state: State, text: str, *, selected_first: bool = True) -> str:
    """Return the id of the one session that the user's `text` names. Raise `UserError` if none or several match.

    A whole id is tried first, then the start of an id, and then any part of a title or id. With `selected_first`, the
    titles of synced sessions are searched before those of all local sessions.
    """
    # Surrounding spaces are dropped, unless the text with its spaces is exactly the id of a local session.
    if not machine.home.has(text):
        text = text.strip()
    # `has` is a quick test for the log's folder, and `find` confirms that the folder holds a log.
    if text in state.sessions or (machine.home.has(text) and machine.home.find(text)):
        return text
    titles = {session_id: sync_base.title for session_id, sync_base in state.sessions.items()}
    matches = _match_id_prefix(text, {*titles, *machine.home.ids()})
    if not matches and selected_first:
        matches = _match_title_or_id(text, titles)
    if len(matches) != 1:
        # Reading all local titles is slow, so it is done only now: to search them, or to list ambiguous matches.
        titles |= {session.id: session.title for session in local_sessions(machine)}
        matches = matches or _match_title_or_id(text, titles)
    if len(matches) == 1:
        return matches[0]
    if not matches:
        message = tr('No session matches "{query}".', query=mask_secrets(text))
        raise UserError(Code.UNKNOWN_SESSION, message, tr("See them with: {command}", command=own_command("list")))
    labels = machine.labels(state)
    shown = [formatting.named(labels.of(match), titles.get(match, "")) for match in matches[:_SHOWN_MATCHES]]
    if len(matches) > _SHOWN_MATCHES:
        shown.append("…")
    message = tr(
        '"{query}" matches {number} sessions: {sessions}.',
        query=text,
        number=len(matches),
        sessions=formatting.comma_separated(shown),
    )
    raise UserError(Code.AMBIGUOUS_SESSION, message, tr("Use one of the ids."))


def _match_id_prefix(text: str, ids: set[str]) -> list[str]:
    """Return the ids that start with `text`, ignoring a leading `session-` on both.

    A text of fewer than eight characters matches nothing, because it could match by chance.
    """
    prefix = text.removeprefix("session-")
    if len(prefix) < 2 * _MIN_ID_FRAGMENT_LENGTH:
        return []
    return sorted(session_id for session_id in ids if session_id.removeprefix("session-").startswith(prefix))


def _match_title_or_id(text: str, titles: dict[str, str]) -> list[str]:
    """Return the ids of the sessions that match `text` best, ignoring case. `titles` maps session ids to titles.

    Three tests are tried in order, and the first with any match decides: the text is a whole title; it is part of a
    title or, if it is long enough, part of an id; it is part of an id, however short.
    """
    query = fold_text(text)
    if not query:
        return []
    if exact_matches := [session_id for session_id, title in titles.items() if fold_text(title) == query]:
        return exact_matches
    # A short text occurs in many ids by chance, and those ids would crowd out the matching titles.
    may_match_ids = len(query) >= _MIN_ID_FRAGMENT_LENGTH
    partial_matches = [
        session_id
        for session_id, title in titles.items()
        if query in fold_text(title) or (may_match_ids and query in session_id.removeprefix("session-").casefold())
    ]
    return partial_matches or [session_id for session_id in titles if query in session_id.casefold()]


def find_among(text: str, titles: dict[str, str]) -> str:
    """Return the id of the one selected session that `text` names. Raise `UserError` if none or several match.

    `titles` maps the ids of the selected sessions to their titles. The error names no title, because other people may
    read the output.
    """
    if text in titles:
        return text
    matches = _match_id_prefix(text, set(titles)) or _match_title_or_id(text, titles)
    if len(matches) != 1:
        code = Code.AMBIGUOUS_SESSION if matches else Code.UNKNOWN_SESSION
        message = tr_plural(
            '"{query}" matches {count} session of those that are selected.',
            '"{query}" matches {count} sessions of those that are selected.',
            len(matches),
            query=mask_secrets(text),
        )
        raise UserError(code, message, tr("Give its id, after adding it on the machine that has it."))
    return matches[0]
