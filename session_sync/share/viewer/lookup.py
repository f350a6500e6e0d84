"""Finds the share that a viewer means."""

from contextlib import suppress

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.i18n.messages import tr
from session_sync.local.folders import Folders
from session_sync.machine.lookup import fold_text
from session_sync.share.viewer.connection import connect_as_viewer
from session_sync.share.viewer.joined import JoinedShare, all_joined
from session_sync.share.wire.link import Link, is_link, parse_link
from session_sync.share.wire.refusals import RefusalError
from session_sync.text import formatting


def find_link(folders: Folders, text: str, *, guesses: bool = True) -> Link:
    """Return the link of the share that `text` names: a link, the start of a joined share's id, or part of its title.

    Without `guesses`, only the saved titles are compared. With `guesses`, the titles may first be refreshed from the
    relays, and `_guess_by_title` settles doubtful cases. Raise `UserError` unless just one share matches.
    """
    if is_link(text):
        return parse_link(text)
    shares = all_joined(folders)
    if not shares:
        raise RefusalError(Code.NOT_REQUESTED)
    # An id needs at least four characters, because shorter text could match the start of an id by chance.
    matches = [link for link in shares if len(text) >= 4 and link.id.startswith(text)]
    if not matches:
        if guesses:
            _refresh_candidates(folders, shares, text)
        shares = all_joined(folders)
        matches = _guess_by_title(shares, text) if guesses else _match_title(shares, text)
    if len(matches) != 1:
        choices = formatting.comma_separated(
            formatting.named(link.id[:8], joined.title) for link, joined in shares.items()
        )
        code = Code.AMBIGUOUS_SHARE if matches else Code.UNKNOWN_SHARE
        message = tr('"{text}" does not name one of the shares that you joined.', text=text)
        raise UserError(code, message, tr("Use one of: {choices}", choices=choices))
    return matches[0]


def _refresh_candidates(folders: Folders, shares: dict[Link, JoinedShare], text: str) -> None:
    """Refresh the joined shares that `text` could name from their relays, if the saved titles leave any doubt.

    A viewer learns a share's title only on admission, so an untitled share may have a matching title by now. If several
    titles match, some of those shares may have ended since, which would settle the choice.
    """
    matching = _match_title(shares, text)
    untitled = [link for link, joined in shares.items() if not joined.title]
    if untitled or len(matching) > 1:
        for link in [*untitled, *matching]:
            with suppress(UserError), connect_as_viewer(folders, link) as connection:
                connection.refresh()


def _guess_by_title(shares: dict[Link, JoinedShare], text: str) -> list[Link]:
    """List the joined shares that `text` most likely names by their title.

    An ended share is left out if a live share of the same owner matches too. If the viewer has joined only one share,
    and that share has no title yet, any text matches it.
    """
    matches = _match_title(shares, text)
    if not matches and len(shares) == 1:
        matches = [link for link, joined in shares.items() if not joined.title]
    live_owners = {link.owner for link in matches if not shares[link].has_ended}
    return [link for link in matches if not (shares[link].has_ended and link.owner in live_owners)]


def _match_title(shares: dict[Link, JoinedShare], text: str) -> list[Link]:
    """List the shares whose title is the text or, if there are none, those whose title contains it."""
    wanted = fold_text(text)
    # Empty text would be found in every title.
    if not wanted:
        return []
    titles = {link: fold_text(joined.title) for link, joined in shares.items()}
    exact = [link for link, title in titles.items() if title == wanted]
    return exact or [link for link, title in titles.items() if wanted in title]
