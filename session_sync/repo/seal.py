"""Defines the seal, which vouches for an encrypted repository's content and tells a later state from an earlier one."""

from msgspec import Struct

_WRITERS_KEPT = 32


class Seal(Struct, frozen=True):
    """A seal is an encrypted file that names the repository's exact content, and its latest writes."""

    data: str = ""
    """The git id of the folder that holds everything else."""
    writers: dict[str, int] = {}
    """The number of each recent writer's last write, by writer name, with the newest at the end."""
    replaces: list[str] = []
    """The ids of the keys that the repository had before."""

    @property
    def last_write(self) -> tuple[str, int] | None:
        """Return the writer and the number of the newest write, or None if there has been none."""
        return next(reversed(self.writers.items()), None)

    def after(self, data: str, writer: str) -> "Seal":
        """Return the seal for the next write, which `writer` makes and which leaves the data folder with this id."""
        others = [(name, number) for name, number in self.writers.items() if name != writer]
        writers = dict(others[-(_WRITERS_KEPT - 1) :])
        writers[writer] = max(self.writers.values(), default=0) + 1
        return Seal(data, writers, self.replaces)

    def includes(self, writer: str, number: int) -> bool:
        """Return whether this seal's state comes at or after the given write, and so is no rollback."""
        if writer not in self.writers and len(self.writers) == _WRITERS_KEPT:
            # The writer may have dropped off the full list, but only if all listed writes are newer.
            return min(self.writers.values()) > number
        return self.writers.get(writer, 0) >= number
