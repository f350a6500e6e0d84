"""Works out the user's language from the `language` setting, or else from the locale.

Idle runs import this module, so it reads the one setting that it needs without the settings' data model.
"""

import os
import sys
from contextlib import suppress

import msgspec
from msgspec import Struct

from session_sync.i18n.catalogue import ENGLISH, LANGUAGES
from session_sync.i18n.reader import set_reader_language
from session_sync.local.folders import Folders
from session_sync.local.saved import as_utf8
from session_sync.system.native import shell

LOCALE_VARIABLE = "SESSION_SYNC_LOCALE"
"""The timer and the companion have no locale of their own, so this variable carries the one they were installed in."""


class _LanguageSetting(Struct):
    language: str = ""


def choose_language(folders: Folders) -> None:
    """Set the language of this run's output. It is English if the output's encoding cannot hold Chinese."""
    can_print_chinese = "中".encode(sys.stdout.encoding, "ignore")
    set_reader_language(user_language(folders) if can_print_chinese else ENGLISH)


def user_language(folders: Folders) -> str:
    """Return the language of the `language` setting, or the locale's if that is empty or cannot be read."""
    with suppress(OSError, ValueError, RecursionError):
        setting = msgspec.json.decode(as_utf8(folders.settings_file.read_bytes()), type=_LanguageSetting).language
        if language := language_named(setting):
            return language
    return locale_language()


def locale_language() -> str:
    """Return the first of the user's preferred languages that we have messages in, or else English."""
    return next(filter(None, map(language_named, _preferred_locales())), ENGLISH)


def language_named(locale_name: str) -> str:
    """Return which of our languages a name such as "zh_CN.UTF-8" or "zh-Hans" means, or "" if it means none."""
    language = locale_name.strip().lower().replace("-", "_").replace(".", "_").partition("_")[0]
    return language if language in LANGUAGES else ""


def _preferred_locales() -> list[str]:
    """Return the names of the user's locales, the most wanted first, by the rules of GNU gettext."""
    if carried := os.environ.get(LOCALE_VARIABLE):
        return [carried]
    locale_name = os.environ.get("LC_ALL") or os.environ.get("LC_MESSAGES") or os.environ.get("LANG") or ""
    # A script asks for the C locale to get untranslated output, so LANGUAGE does not apply then.
    if locale_name.partition(".")[0] in ("C", "POSIX"):
        return []
    names = [name for name in [*os.environ.get("LANGUAGE", "").split(":"), locale_name] if name]
    return names or shell.display_languages()
