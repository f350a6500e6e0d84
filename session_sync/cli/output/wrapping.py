"""Breaks lines between words, and never inside a command, which must paste as it is."""

import re
import unicodedata

_COMMAND = re.compile(r"(?:^ *|(?<=: )|(?<=&& )|(?<=    ))(?:session-sync|dsh|ssh|ssh-keygen|git|pipx|loginctl) ")
_WORD = re.compile(r"\s*\S+")


def width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def wrapped(text: str, width: int, *, is_ours: bool = True) -> str:
    return "\n".join(_wrapped_line(line, width, is_ours=is_ours) for line in text.split("\n"))


def _wrapped_line(line: str, width: int, *, is_ours: bool) -> str:
    if width_of(line) <= width:
        return line
    command = _COMMAND.search(line) if is_ours else None
    prose = line[: command.start()].rstrip() if command else line
    if not prose:
        return line
    indent = re.split(r"[^ │]", line, maxsplit=1)[0][: width // 2]
    pieces = [*_WORD.findall(prose.rstrip()), *([line[len(prose) :]] if command else [])]
    lines, used = [""], 0
    for piece in pieces:
        if used > len(indent) and used + width_of(piece) > width:
            lines.append(indent + piece.lstrip())
            used = width_of(lines[-1])
        else:
            lines[-1] += piece
            used += width_of(piece)
    return "\n".join(lines)
