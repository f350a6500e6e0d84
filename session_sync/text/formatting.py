"""Formats names, lists, times, sizes and paths as facts for messages."""

import os
from collections.abc import Iterable
from datetime import date, datetime
from pathlib import Path

from session_sync.i18n.messages import Message, Text, joined, tr, tr_plural
from session_sync.system import clock

_MINUTE = 60
_HOUR = 3600
_DAY = 86_400


def turn_count(number: int) -> Message:
    """Return "1 turn" or "3 turns", for a table's cell, a list's item, or a sentence with several counts."""
    return tr_plural("{count} turn", "{count} turns", number)


def session_count(number: int) -> Message:
    """Return "1 session" or "3 sessions", for a table's cell, a list's item, or a sentence with several counts."""
    return tr_plural("{count} session", "{count} sessions", number)


def quoted(words: Text) -> Message:
    """Return the words in the reader's quotation marks."""
    return tr('"{words}"', words=words)


def named(label: str, title: str) -> Text:
    """Return a session's or share's short id (`label`), followed by its title in quotes if it has a title."""
    return tr('{label} "{title}"', label=label, title=title) if title else label


def comma_separated(items: Iterable[Text]) -> Text:
    """Join items as "a, b, c"."""
    return joined(tr(", "), items)


def listed(items: Iterable[Text]) -> Text:
    """Join items as "a, b and c". With no items, the result is an empty string."""
    *others, last = list(items) or [""]
    return tr("{others} and {last}", others=comma_separated(others), last=last) if others else last


def duration(seconds: float) -> Message:
    """Return a length of time in its largest whole unit, such as "3 hours"."""
    if seconds >= _DAY:
        return tr_plural("{count} day", "{count} days", int(seconds // _DAY))
    if seconds >= _HOUR:
        return tr_plural("{count} hour", "{count} hours", int(seconds // _HOUR))
    if seconds >= _MINUTE:
        return tr_plural("{count} minute", "{count} minutes", int(seconds // _MINUTE))
    return tr_plural("{count} second", "{count} seconds", max(int(seconds), 0))


def ago(moment: str) -> Message:
    """Say how long ago an ISO 8601 time was, such as "3 hours ago" or "just now"."""
    seconds = clock.seconds_since(moment)
    return tr("{duration} ago", duration=duration(seconds)) if seconds >= _MINUTE else tr("just now")


def age(seconds: float) -> Message:
    """Return an age in the short form for tables, such as "3h ago", or "now" if it is under a minute."""
    if seconds >= _DAY:
        return tr("{days}d ago", days=int(seconds // _DAY))
    if seconds >= _HOUR:
        return tr("{hours}h ago", hours=int(seconds // _HOUR))
    if seconds >= _MINUTE:
        return tr("{minutes}m ago", minutes=int(seconds // _MINUTE))
    return tr("now")


def every(minutes: int | None) -> Message:
    """Describe an interval, such as "every 5 minutes" or "every hour". An unknown interval gives "regularly"."""
    if not minutes:
        return tr("regularly")
    seconds = minutes * _MINUTE
    if seconds >= _DAY:
        return tr_plural("every day", "every {count} days", seconds // _DAY)
    if seconds >= _HOUR:
        return tr_plural("every hour", "every {count} hours", seconds // _HOUR)
    return tr_plural("every minute", "every {count} minutes", minutes)


def local_time(timestamp: str | int, *, relative: bool = True) -> Text:
    """Format an ISO time or epoch milliseconds as a local day and time, such as "today 14:05".

    Without `relative`, the day is always a date. The value may come from another machine, and is returned as it is if
    it cannot be parsed.
    """
    try:
        if isinstance(timestamp, str):
            when = datetime.fromisoformat(timestamp).astimezone()
        else:
            when = datetime.fromtimestamp(timestamp / 1000)
    except (ValueError, OverflowError, OSError):
        return str(timestamp)
    days_ago = (date.today() - when.date()).days
    if relative and days_ago == 0:
        return tr("today {time}", time=f"{when:%H:%M}")
    if relative and days_ago == 1:
        return tr("yesterday {time}", time=f"{when:%H:%M}")
    return f"{when.date().isoformat()} {when:%H:%M}"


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
