"""This module defines how long-running work reports its progress. The command line decides whether to show it."""

from collections.abc import Callable

from session_sync.i18n.messages import Text

Progress = Callable[[Text, int, int | None], None]
"""A callback that takes a label for the work, the amount that is done, and the total, or None if that is unknown."""


def silently(label: Text, done: int, total: int | None) -> None:
    """Ignore a progress report."""
