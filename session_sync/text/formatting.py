"""Small pieces of wording."""

import os
from pathlib import Path

from session_sync.system import clock
from session_sync.system.native import shell

_UNITS = ((86_400, "day", "d"), (3600, "hour", "h"), (60, "minute", "m"))


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def named(label: str, title: str) -> str:
    return f'{label} "{title}"' if title else label


def run(*arguments: str) -> str:
    """A command that can be pasted, whatever the ids and names in it."""
    return shell.quote_command(["session-sync", *arguments])


def run_on(verb: str, label: str, *options: str) -> str:
    return run(*verb.split(), *options, "--", label) if label.startswith("-") else run(*verb.split(), label, *options)


then = shell.one_after_another


def listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def duration(seconds: float) -> str:
    for length, name, _ in _UNITS:
        if seconds >= length:
            return count(int(seconds // length), name)
    return count(max(int(seconds), 0), "second")


def ago(moment: str) -> str:
    seconds = clock.seconds_since(moment)
    return f"{duration(seconds)} ago" if seconds >= 60 else "just now"


def age(seconds: float) -> str:
    return next((f"{int(seconds // length)}{letter} ago" for length, _, letter in _UNITS if seconds >= length), "now")


def every(minutes: int | None) -> str:
    return f"every {duration(minutes * 60).removeprefix('1 ')}" if minutes else "regularly"


def size(number: int) -> str:
    if number >= 10**9:
        return f"{number / 10**9:.1f} GB"
    return f"{number / 10**6:.1f} MB" if number >= 10**6 else f"{max(round(number / 1000), 1)} KB"


def path(folder: str | Path) -> str:
    home = os.path.expanduser("~").rstrip(os.sep)
    return f"~{str(folder)[len(home) :]}" if home and f"{folder}{os.sep}".startswith(home + os.sep) else str(folder)
