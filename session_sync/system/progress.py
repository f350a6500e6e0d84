"""This module defines how long-running work reports its progress. The command line decides whether to show it."""

from collections.abc import Callable

Progress = Callable[[str, int, int | None], None]
"""A callback that takes a label for the work, the amount that is done, and the total, or None if that is unknown."""


def silently(label: str, done: int, total: int | None) -> None:
    """Ignore a progress report."""
