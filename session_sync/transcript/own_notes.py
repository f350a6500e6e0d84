"""This module has the notes that session-sync writes into logs, such as those in place of what a share withholds.

A log holds them in English, because the model reads it too. A transcript recognises them, and shows them in the
reader's language. Rewording a note would therefore leave it in English in the logs that already have it.
"""

import re

from session_sync.i18n.messages import Text, joined, tr
from session_sync.transcript.items import Item

LEFT_OUT = tr("Not part of the share.")
DELETED = tr("Not part of the share: a deleted message.")
PRIVATE_MESSAGE = tr("Not part of the share: instructions, skills or another session.")
PRIVATE_CALL = tr("Not part of the share: it may have reached instructions, or beyond the workspace.")
SEARCH_HIT = tr("Further hits are not part of the share.")
UNKNOWN_TOOL = tr("Not part of the share: session-sync does not know this tool.")
UNKNOWN = tr("Not part of the share: something that session-sync does not know.")

_PLACEHOLDERS = (LEFT_OUT, DELETED, PRIVATE_MESSAGE, PRIVATE_CALL, SEARCH_HIT, UNKNOWN_TOOL, UNKNOWN)
_SUMMARIES_OF_NOTICES = (
    tr("Machine switched"),
    tr("Folder changed"),
    tr("Project files changed"),
    tr("Imported from a share"),
)
_BY_ENGLISH = {str(note): note for note in (*_PLACEHOLDERS, *_SUMMARIES_OF_NOTICES)}
_ANY_PLACEHOLDER = "|".join(re.escape(str(note)) for note in _PLACEHOLDERS)
_IN_BRACKETS = re.compile(rf"\[({_ANY_PLACEHOLDER})\]$", re.MULTILINE)


def translatable_text(item: Item) -> Text:
    """Return an item's text, with our own notes turned back into messages.

    A note is either an item of its own, or a placeholder in brackets that ends a line of a message or a tool's output.
    """
    if not isinstance(item.text, str):
        return item.text
    if item.kind == "note" and item.text in _BY_ENGLISH:
        return _BY_ENGLISH[item.text]
    # After the split, every second piece is a placeholder without its brackets.
    pieces = enumerate(_IN_BRACKETS.split(item.text))
    return joined("", (joined("", ["[", _BY_ENGLISH[piece], "]"]) if index % 2 else piece for index, piece in pieces))
