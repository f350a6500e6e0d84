"""Formats counts, names, times, sizes, paths and commands for messages."""

import os
from pathlib import Path

from session_sync.system import clock
from session_sync.system.native import shell

_TIME_UNITS = ((86_400, "day", "d"), (3600, "hour", "h"), (60, "minute", "m"))


def count(number: int, noun: str) -> str:
    """Return the number with its noun in the singular or plural, such as "1 turn" or "3 turns"."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def named(label: str, title: str) -> str:
    """Return a session's or share's short id (`label`), followed by its title in quotes if it has a title."""
    return f'{label} "{title}"' if title else label


def command_text(*arguments: str) -> str:
    """Return the text of a `session-sync` command with these arguments. Nothing is executed.

    The arguments are quoted, so the user can paste the command whatever ids and names it holds.
    """
    return shell.quote_command(["session-sync", *arguments])


def command_text_for(verb: str, label: str, *options: str) -> str:
    """Return the text of the command `session-sync VERB LABEL OPTIONS`, for the user to paste.

    `verb` is the subcommand, such as "resolve" or "share stop". `label` is the short id of the session or share that
    the subcommand acts on.
    """
    if label.startswith("-"):
        # Without "--", the label would be parsed as an option.
        return command_text(*verb.split(), *options, "--", label)
    return command_text(*verb.split(), label, *options)


then = shell.chain_commands
"""Joins commands into one line that runs them in order."""


def listed(names: list[str]) -> str:
    """Join names as "a, b and c". An empty list gives an empty string."""
    all_but_last = ", ".join(names[:-1])
    last = names[-1] if names else ""
    return " and ".join(filter(None, [all_but_last, last]))


def duration(seconds: float) -> str:
    """Return a length of time in its largest whole unit, such as "3 hours"."""
    for unit_seconds, unit_name, _ in _TIME_UNITS:
        if seconds >= unit_seconds:
            return count(int(seconds // unit_seconds), unit_name)
    return count(max(int(seconds), 0), "second")


def ago(moment: str) -> str:
    """Say how long ago an ISO 8601 time was, such as "3 hours ago" or "just now"."""
    seconds = clock.seconds_since(moment)
    return f"{duration(seconds)} ago" if seconds >= 60 else "just now"


def age(seconds: float) -> str:
    """Return an age in the short form for tables, such as "3h ago", or "now" if it is under a minute."""
    for unit_seconds, _, abbreviation in _TIME_UNITS:
        if seconds >= unit_seconds:
            return f"{int(seconds // unit_seconds)}{abbreviation} ago"
    return "now"


def every(minutes: int | None) -> str:
    """Describe an interval, such as "every 5 minutes" or "every hour". An unknown interval gives "regularly"."""
    return f"every {duration(minutes * 60).removeprefix('1 ')}" if minutes else "regularly"


def size(number: int) -> str:
    """Return a number of bytes in GB, MB or KB. The smallest result is "1 KB"."""
    if number >= 10**9:
        return f"{number / 10**9:.1f} GB"
    if number >= 10**6:
        return f"{number / 10**6:.1f} MB"
    return f"{max(round(number / 1000), 1)} KB"


def path(folder: str | Path) -> str:
    """Return a path for display, with the user's home folder shortened to "~"."""
    home = os.path.expanduser("~").rstrip(os.sep)
    if home and f"{folder}{os.sep}".startswith(home + os.sep):
        return f"~{str(folder)[len(home) :]}"
    return str(folder)
