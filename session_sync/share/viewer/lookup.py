"""Finds the share that a viewer means."""

from contextlib import suppress

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.local.folders import Folders
from session_sync.machine.lookup import fold_text
from session_sync.share.viewer.connection import connect_as_viewer
from session_sync.share.viewer.joined import JoinedShare, all_joined
from session_sync.share.wire.link import Link, is_link, parse_link
from session_sync.share.wire.refusals import RefusalError
from session_sync.text import formatting


def find_link(folders: Folders, text: str, *, guesses: bool = True) -> Link:
    """With `guesses`, an owner's live share is meant before their ended one, and one with no title yet may be any."""
    if is_link(text):
        return parse_link(text)
    if not (known := all_joined(folders)):
        raise RefusalError(Code.NOT_REQUESTED)
    matches = [link for link in known if len(text) >= 4 and link.id.startswith(text)]
    if not matches:
        titled, untitled = _titled(known, text), [link for link, each in known.items() if not each.title]
        # A title comes with admission, and either may have begun or ended since the last visit.
        for link in [*untitled, *titled] if guesses and (untitled or len(titled) > 1) else ():
            with suppress(UserError), connect_as_viewer(folders, link) as connection:
                connection.refresh()
        known = all_joined(folders)
        matches = _titled(known, text) or [
            link for link, each in known.items() if guesses and not each.title and len(known) == 1
        ]
        going_on = {link.owner for link in matches if guesses and not known[link].has_ended}
        matches = [link for link in matches if not (known[link].has_ended and link.owner in going_on)]
    if len(matches) != 1:
        choices = ", ".join(formatting.named(link.id[:8], each.title) for link, each in known.items())
        code = Code.AMBIGUOUS_SHARE if matches else Code.UNKNOWN_SHARE
        raise UserError(code, f'"{text}" does not name one of the shares that you joined.', f"Use one of: {choices}")
    return matches[0]


def _titled(known: dict[Link, JoinedShare], text: str) -> list[Link]:
    titles = {link: fold_text(each.title) for link, each in known.items() if fold_text(text)}
    whole = [link for link, title in titles.items() if title == fold_text(text)]
    return whole or [link for link, title in titles.items() if fold_text(text) in title]
