"""Decides which of the repository's projects a checkout's git remotes stand for."""

from msgspec import Struct


class Remotes(Struct, frozen=True):
    """These are the origins of a checkout's remotes. One remote has two spellings if it goes through an SSH alias."""

    main: tuple[str, ...]
    """The remote that is called `origin`, or the only one."""
    upstream: tuple[str, ...]
    everything: tuple[str, ...]

    def origin_among(self, origins: dict[str, str], aliases: dict[str, tuple[str, ...]]) -> str:
        """Return the origin under which the repository knows this project, or else the main remote's, or "".

        `origins` and `aliases` are the repository's, by workspace key. One side has to match with its main remote,
        because two projects that were started from one template can share their other remotes.
        """
        known = set(origins.values())
        by_alias = (origins[key] for key in origins if not set(aliases.get(key, ())).isdisjoint(self.main))
        matches = [*filter(known.__contains__, self.main), *by_alias, *filter(known.__contains__, self.everything)]
        return next(iter([*matches, *self.main]), "")

    def aliases_of(self, origin: str) -> tuple[str, ...]:
        """Return what other machines may call the project, if `origin` is this checkout's main remote."""
        names = dict.fromkeys([*self.main, *self.upstream]) if origin in self.main else {}
        return tuple(name for name in names if name != origin)
