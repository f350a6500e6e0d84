"""A pseudo-locale, in which every command that a test runs in this process is checked for untranslated English.

The pseudo-translation of a message is its English with dotted vowels. A phrase of our source that is printed with plain
vowels has therefore bypassed the catalogue. After the check the dots are removed, so that tests can assert on English.
"""

import ast
import functools
import re
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from session_sync.i18n import catalogue
from session_sync.local import language

SOURCE = Path(catalogue.__file__).parents[1]
_PLAIN, _DOTTED = "aeiouAEIOU", "ạẹịọụẠẸỊỌỤ"
_FIELD = re.compile(r"(\{\w*\})")
_RUN_OF_WORDS = re.compile(r"[A-Za-z']+(?:[,.:;]? [A-Za-z']+)+")
_WORDS_IN_A_PHRASE = 3
# Prompts, file names and servers' answers in the tests have these phrases, which our source happens to have too.
_ALSO_IN_TEST_DATA = {"on the desktop", "A new title"}
# A line of the diff format and a page's security policy are read by programs.
_FOR_PROGRAMS = re.compile(r'\\ No newline at end of file|<meta http-equiv="Content-Security-Policy"[^>]*>')


class _PseudoTranslations:
    def gettext(self, english):
        dotted = str.maketrans(_PLAIN, _DOTTED)
        return "".join(part if _FIELD.fullmatch(part) else part.translate(dotted) for part in _FIELD.split(english))

    def ngettext(self, singular, plural, count):
        return self.gettext(singular if count == 1 else plural)


@contextmanager
def pseudo_locale():
    """Give a user whose language is English the pseudo-locale instead."""
    user_language, translations = language.user_language, catalogue._translations

    def pseudo_for_english(folders):
        chosen = user_language(folders)
        return "en-XA" if chosen == "en" else chosen

    def translations_for(name):
        return _PseudoTranslations() if name == "en-XA" else translations(name)

    with (
        mock.patch.object(language, "user_language", pseudo_for_english),
        mock.patch.object(catalogue, "_translations", translations_for),
    ):
        yield


def without_dots(text):
    return text.translate(str.maketrans(_DOTTED, _PLAIN))


def checked_for_english(text):
    """Fail if the text has a phrase of our source that was not translated, and return the text in plain English."""
    assert not (found := english_phrases_in(text)), f"{found} did not go through the catalogue:\n{text[:3000]}"
    return without_dots(text)


def english_phrases_in(text):
    """Return the phrases of our source that the text has in plain English."""
    return _phrases(_FOR_PROGRAMS.sub("", text)) & _phrases_of_the_source() - _ALSO_IN_TEST_DATA


def _phrases(text):
    phrases = set()
    for run in _RUN_OF_WORDS.findall(text):
        words = run.split()
        starts = range(len(words) - _WORDS_IN_A_PHRASE + 1)
        phrases.update(" ".join(words[start : start + _WORDS_IN_A_PHRASE]) for start in starts)
    return phrases


@functools.cache
def _phrases_of_the_source():
    """Collect the phrases of every string in the source that is no docstring."""
    phrases = set()
    for path in SOURCE.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
                phrases |= _phrases(_FIELD.sub("\n", node.value))
    return phrases
