"""What vouches for an encrypted repository, and tells a later state of it from an earlier one."""

from msgspec import Struct

_WRITERS_KEPT = 32


class Seal(Struct, frozen=True):
    data: str = ""
    """The git id of the folder that holds everything else."""
    writers: dict[str, int] = {}
    """The machines that wrote last, each with the number of its last write, the newest at the end."""
    replaces: list[str] = []
    """The ids of the keys that it had before."""

    @property
    def last_write(self) -> tuple[str, int] | None:
        return next(reversed(self.writers.items()), None)

    def after(self, data: str, writer: str) -> "Seal":
        others = [each for each in self.writers.items() if each[0] != writer][1 - _WRITERS_KEPT :]
        return Seal(data, dict(others) | {writer: max(self.writers.values(), default=0) + 1}, self.replaces)

    def includes(self, writer: str, number: int) -> bool:
        """Whether it goes on from that write."""
        is_forgotten = writer not in self.writers and len(self.writers) == _WRITERS_KEPT
        return min(self.writers.values()) > number if is_forgotten else self.writers.get(writer, 0) >= number
