"""How long work reports that it is moving. The command line decides whether anyone sees it."""

from collections.abc import Callable

Progress = Callable[[str, int, int | None], None]
"""Takes what is being done, how much is done, and the total if it is known."""


def silently(label: str, done: int, total: int | None) -> None:
    pass
