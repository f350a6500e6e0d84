"""Holds the language of the person who reads this run's output. `local/language.py` works out which it is."""

from session_sync.i18n.catalogue import ENGLISH
from session_sync.i18n.messages import Text, in_language

_language = ENGLISH


def set_reader_language(language: str) -> None:
    global _language
    _language = language


def reader_language() -> str:
    return _language


def localized(text: Text) -> str:
    """Return the words of a text in the reader's language. Call this last, where the text is printed or laid out."""
    return text if isinstance(text, str) else in_language(text, _language)
