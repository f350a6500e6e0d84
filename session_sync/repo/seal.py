"""Defines the seal, which vouches for an encrypted repository's content and tells a later state from an earlier one."""

from msgspec import Struct

_WRITERS_KEPT = 32


class Seal(Struct, frozen=True):
    """A seal is an encrypted file that names the repository's exact content, and its latest writes.

    Writes are numbered consecutively. `writers` has the number of the last write of each machine that wrote recently,
    with the newest at the end. From those numbers, a machine can tell that the git server has rolled the repository
    back.
    """

    data: str = ""
    """The git id of the folder that holds everything else."""
    writers: dict[str, int] = {}
    """Maps the name of each recent writer to the number of its last write, with the newest at the end."""
    replaces: list[str] = []
    """The ids of the keys that the repository had before."""

    @property
    def last_write(self) -> tuple[str, int] | None:
        """Return the writer and the number of the newest write, or None if there has been none."""
        return next(reversed(self.writers.items()), None)

    def after(self, data: str, writer: str) -> "Seal":
        """Return the seal that follows this seal when the machine named `writer` writes to the repository.

        `data` is the new git id of the folder with all encrypted files. If the list of writers is full, the writer that
        wrote longest ago is dropped.
        """
        others = [(name, number) for name, number in self.writers.items() if name != writer]
        writers = dict(others[-(_WRITERS_KEPT - 1) :])
        writers[writer] = max(self.writers.values(), default=0) + 1
        return Seal(data, writers, self.replaces)

    def includes(self, writer: str, number: int) -> bool:
        """Return whether the repository still has the write `number` by `writer`. If not, it was rolled back."""
        if writer not in self.writers and len(self.writers) == _WRITERS_KEPT:
            # The list is full, so the writer may have been dropped to make room. The oldest writer is dropped first, so
            # that explains the absence only if all listed writes are newer than the given write.
            return min(self.writers.values()) > number
        return self.writers.get(writer, 0) >= number
