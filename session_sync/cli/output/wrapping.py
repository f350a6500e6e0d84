"""Breaks lines between words, and never inside a command, which must paste as it is."""

import re
import unicodedata

# Python is named by its path, which is quoted if it has a space.
_PROGRAMS = r"session-sync|dsh|ssh|ssh-add|ssh-keygen|git|pipx|uv|loginctl|(?:/\S+|'/[^']+') -m pip"
_COMMAND = re.compile(rf"(?:^ *|(?<=[:： ] )|(?<=：)|(?<=&& ))(?:{_PROGRAMS}) (?![^ ]*[\u3400-\u9fff])")
_HAN = "\u3400-\u9fff"
_OPENING_MARKS = "“（《「"
_CLOSING_MARKS = "，。、：；？！”）》」…"
# Chinese has no spaces, so a line may break after any of its characters, unless punctuation has to stay with that one.
_WORD = re.compile(
    rf"\s*[{_OPENING_MARKS}]*(?:[{_HAN}]|[^\s{_HAN}{_OPENING_MARKS}{_CLOSING_MARKS}]+|\S)[{_CLOSING_MARKS}]*"
)


def width_of(text: str) -> int:
    """Return how many terminal columns the text takes. Wide characters take two, and combining ones take none."""
    if text.isascii():
        return len(text)
    # "W" and "F" are Unicode's classes for wide and full-width characters.
    return sum(
        2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text if not unicodedata.combining(char)
    )


def wrapped(text: str, width: int, *, protect_commands: bool = True) -> str:
    """Wrap each line to `width` columns. With `protect_commands`, a shell command that ends a line is not broken."""
    return "\n".join(_wrapped_line(line, width, protect_commands=protect_commands) for line in text.split("\n"))


def _wrapped_line(line: str, width: int, *, protect_commands: bool) -> str:
    """Break one line between words, and repeat its indentation on each new line.

    With `protect_commands`, a shell command at the end of the line stays unbroken, so that the user can paste it.
    """
    if width_of(line) <= width:
        return line
    command = _COMMAND.search(line) if protect_commands else None
    prose = line[: command.start()].rstrip() if command else line
    # The line is only a command, which has to stay in one piece.
    if not prose:
        return line
    # The indentation is the leading spaces and "│" bars. It is limited to half the width, to leave room for text.
    indent = re.split(r"[^ │]", line, maxsplit=1)[0][: width // 2]
    words = _WORD.findall(prose.rstrip())
    if command:
        words.append(line[len(prose) :])  # The whole command counts as one word.
    lines = [""]
    used_columns = 0
    for word in words:
        # Break only after the line has a word, so that a word wider than the screen leaves no empty line above it.
        if used_columns > len(indent) and used_columns + width_of(word) > width:
            lines.append(indent + word.lstrip())
            used_columns = width_of(lines[-1])
        else:
            lines[-1] += word
            used_columns += width_of(word)
    return "\n".join(lines)
