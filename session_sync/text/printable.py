"""Makes text from sessions and other machines safe to print, so that it cannot drive a terminal or reorder a line."""

import re
from collections.abc import Iterable
from itertools import pairwise

from session_sync.i18n.messages import Joined, Text, with_facts_changed

_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_INVISIBLE = re.compile(r"\x1b(?:\[[0-9;:?]*[A-Za-z]|\(B)|\x00")
_BACK_TO_THE_LEFT = re.compile(r"[\r\x08]+")
_NOT_A_LETTER = re.compile(r"[\W\d_]+")


def safe(text: str) -> str:
    """Replace control characters with U+FFFD, so that the text cannot send commands to a terminal.

    Line breaks and tabs stay. Colour codes and NUL characters are removed without a replacement, because they may stand
    inside a word, which a replacement would split.
    """
    return _UNSAFE.sub("\ufffd", _INVISIBLE.sub("", text).replace("\r\n", "\n"))


def safe_output(output: str, *, keeps_progress: bool = False) -> str:
    """Return a program's output, made safe. What it has drawn over something else gets a line of its own.

    Of a progress bar's states, which differ only in their numbers and signs, just the last is kept.
    """
    if "\r" not in output and "\b" not in output:
        return safe(output)
    lines = []
    for line in _INVISIBLE.sub("", output).split("\n"):
        states = [state for state in _BACK_TO_THE_LEFT.split(line) if state] or [""]
        lines += [state for state, later in pairwise(states) if keeps_progress or not _is_progress(state, later)]
        lines.append(states[-1])
    return safe("\n".join(lines))


def _is_progress(state: str, later: str) -> bool:
    shows_a_share = "%" in state or "/" in state or not any(map(str.isalnum, state))
    return shows_a_share and _NOT_A_LETTER.sub("", state) == _NOT_A_LETTER.sub("", later)


def one_line(text: str) -> str:
    """Return the text made safe to print, with spaces in place of line breaks and tabs."""
    return text if text.isprintable() else safe(text).replace("\n", " ").replace("\t", " ")


def line_by_line(lines: Iterable[Text]) -> Text:
    """Join lines into one text that is safe to print.

    A line break inside one of the `lines` becomes a space. Otherwise a title with a line break in it could add a line
    that looks like one of our own messages.
    """
    return Joined("\n", tuple(with_facts_changed(line, one_line) for line in lines))


def escaped_for_json(text: str) -> str:
    """Replace the characters of a JSON text that are unsafe to print with JSON escapes."""
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
