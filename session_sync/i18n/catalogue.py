"""Looks up templates in the compiled catalogue, which `contrib/catalogue.py` builds when the package is built.

A template is a whole sentence with named fields, such as "Sent {session}." No file is read until one is needed, so a
run in English, or a run that prints nothing, does not pay for the catalogue.
"""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from session_sync.i18n.ids import message_id_for

if TYPE_CHECKING:
    from gettext import NullTranslations

ENGLISH = "en"
LANGUAGES = (ENGLISH, "zh")
DOMAIN = "session_sync"
LOCALE_FOLDER = Path(__file__).with_name("locale")
TEMPLATES_FILE = LOCALE_FOLDER / "templates.json"
"""This file maps each message id to its templates in each language. The companion gets a copy."""
PAGE_WORDS_FILE = LOCALE_FOLDER / "page.json"
"""This file has the web page's own texts, in the form that the harness's locale service takes."""

_english_by_id: dict[str, tuple[str, ...]] = {}


def register(*english_forms: str) -> str:
    """Remember a message's English template, or its singular and plural templates, and return its id."""
    message_id = message_id_for(english_forms[0])
    _english_by_id[message_id] = english_forms
    return message_id


def english_forms(message_id: str) -> tuple[str, ...]:
    """Return a message's English templates, or () for a stored message whose id this release does not have."""
    return _english_by_id.get(message_id) or _all_templates().get(message_id, {}).get(ENGLISH, ())


def translate(forms: tuple[str, ...], count: int, language: str) -> str:
    """Return the template in `language` for these English forms. If there are two forms, `count` picks one."""
    if language == ENGLISH:
        return forms[0] if count == 1 else forms[-1]
    translations = _translations(language)
    return translations.gettext(forms[0]) if len(forms) == 1 else translations.ngettext(forms[0], forms[1], count)


@cache
def _translations(language: str) -> "NullTranslations":
    import gettext

    return gettext.translation(DOMAIN, LOCALE_FOLDER, [language], fallback=True)


@cache
def _all_templates() -> dict[str, dict[str, tuple[str, ...]]]:
    return msgspec.json.decode(TEMPLATES_FILE.read_bytes(), type=dict[str, dict[str, tuple[str, ...]]])
