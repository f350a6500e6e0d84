"""This module finds the profiles of a harness home, and when the harness last started in each."""

from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from session_sync.system.files import names_in

WITHOUT_WEB_INTERFACE = {"sdk", "sdk-minimal", "headless", "acp", "share"}


class ProfileStart(Struct, frozen=True):
    """A profile start is the last time that the harness started in one profile."""

    profile: Path
    time: float

    @property
    def has_web_interface(self) -> bool:
        return self.profile.name not in WITHOUT_WEB_INTERFACE


def starts_in(home: Path) -> list[ProfileStart]:
    """Return, for each profile, when the harness last started with that profile.

    The harness writes a profile's `cordis.yml` again at every start, so that file's time is the time of the start.
    """
    starts = []
    for name in names_in(home / "profiles"):
        profile = home / "profiles" / name
        with suppress(OSError):
            starts.append(ProfileStart(profile, (profile / "cordis.yml").stat().st_mtime))
    return starts


def last_start(home: Path) -> ProfileStart | None:
    """Return the profile and time of the harness's last start in this home, or None if it has never started.

    A profile with a web interface is preferred, even if another profile was started later.
    """
    return max(starts_in(home), key=lambda start: (start.has_web_interface, start.time), default=None)
