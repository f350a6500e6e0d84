"""Text from sessions and other machines must stay text: it may neither drive a terminal nor reorder a line."""

import re

_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_INVISIBLE = re.compile(r"\x1b(?:\[[0-9;:?]*[A-Za-z]|\(B)|\x00")


def safe(text: str) -> str:
    """Keeps line breaks and tabs. Colour codes and zeros go without a trace, since they may stand inside a word."""
    return _UNSAFE.sub("\ufffd", _INVISIBLE.sub("", text).replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return text if text.isprintable() else safe(text).replace("\n", " ").replace("\t", " ")


def line_by_line(lines: list[str]) -> str:
    """No line can pass for two."""
    return "\n".join(map(one_line, lines))


def escaped_for_json(text: str) -> str:
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
