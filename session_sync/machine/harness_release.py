"""Finds out which release of the harness uses a home, and so which logs may be written there."""

import json
import re
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from session_sync.errors.exceptions import UserError
from session_sync.harness.companion.report import report_from
from session_sync.harness.format.capabilities import Capabilities
from session_sync.harness.format.event_types import BASIC_TYPES, KNOWN_TYPES
from session_sync.harness.home.home import Home
from session_sync.harness.home.profiles import ProfileStart, last_start
from session_sync.harness.home.registry import read_registry
from session_sync.local.settings import Settings
from session_sync.system import cache
from session_sync.system.files import file_stamp

_RELEASE = re.compile(r"(\d+)\.(\d+)\.(\d+)[\w.+-]*")
_VERSION_TIMEOUT_SECONDS = 20


def find_capabilities(home: Home, settings: Settings, cache_folder: Path) -> Capabilities:
    """Return which session format and event types this machine's harness can read.

    The best evidence is the report that the companion wrote when the harness last started. Without a report, weaker
    evidence is tried in order of reliability. The event types from the user's settings are always added.
    """
    start = last_start(home.path)
    if start and (report := report_from(home.path, start)):
        capabilities = Capabilities(report.format, report.event_types, report.release)
    else:
        capabilities = (
            _from_linked_packages(home, start)
            or _capabilities_of_release(settings.harness_release)
            or _from_stored_files(home)
            or _from_dsh_command(home, cache_folder)
            or _from_python_sdk(start)
            or Capabilities(format=None)
        )
    return replace(capabilities, event_types=capabilities.event_types.union(settings.extra_event_types))


def _capabilities_of_release(release: str) -> Capabilities | None:
    """Return the session format and event types of a release such as `0.1.5`, or None if that is no release number."""
    if not (match := _RELEASE.fullmatch(release)):
        return None
    version = tuple(map(int, match.groups()))
    # `KNOWN_TYPES` are all event types that session-sync knows, and `BASIC_TYPES` are those that release 0.1.5 knows.
    if version >= (0, 1, 7):
        return Capabilities(format=4, event_types=KNOWN_TYPES, release=release)
    return Capabilities(format=3 if version >= (0, 1, 5) else 0, event_types=BASIC_TYPES, release=release)


def _from_linked_packages(home: Home, start: ProfileStart | None) -> Capabilities | None:
    """Infer the capabilities from the harness packages linked into the home, or return None if those may be stale.

    Releases 0.1.0 to 0.1.5 link their packages into the home at each start. Later releases leave those links behind, so
    the links count only with a sign that the old release still runs. `start` is the harness's last start.
    """
    # The last start names the profile folder, which is needed below to tell whether the links are current.
    if not start:
        return None
    manifest = home.path / "profiles" / "node_modules" / "@deepseek-ai" / "dsh-session" / "package.json"
    linked = None
    with suppress(OSError, ValueError, KeyError, TypeError):
        linked = _capabilities_of_release(json.loads(manifest.read_bytes())["version"])
    # Releases 0.1.2 to 0.1.5 make this folder, and later releases delete it. If it exists, the links are current.
    if (start.profile / ".dsh-module-fallback").exists():
        return linked
    # The oldest releases make no such folder. They are still in use if the newest log has their format, 0. In a home
    # without logs, a list of pins would reveal a later release.
    if linked and linked.format == 0:
        newest = next(home.newest_first(), None)
        is_still_in_use = newest.format == 0 if newest else not _has_pins(home)
        return linked if is_still_in_use else None
    return None


def _from_stored_files(home: Home) -> Capabilities | None:
    """Infer the capabilities from the highest session format among the home's logs.

    In a home without logs, a list of pins shows a release that writes format 4. Return None if there is neither.
    """
    highest = home.highest_format()
    if highest is None:
        return Capabilities(format=4) if _has_pins(home) else None
    # A harness that writes format 4 is assumed to read all known event types, and an older one only the basic types.
    return Capabilities(highest, KNOWN_TYPES if highest >= 4 else BASIC_TYPES)


def _has_pins(home: Home) -> bool:
    """Return whether the harness's workspace list has a list of pins, which only releases after 0.1.5 write."""
    with suppress(UserError):
        registry = read_registry(home)
        return bool(registry and registry.pinned is not None)
    return False


def _from_dsh_command(home: Home, cache_folder: Path) -> Capabilities | None:
    """Infer the capabilities from `dsh --version`, or return None if that program is missing or names no release."""
    from session_sync.system.processes import find_program, run_captured

    if not (program := find_program("dsh")):
        return None
    # Asking takes half a second, so the answer is kept until the program changes.
    cache_file = cache_folder / "dsh-version"
    program_stamp = f"{program} {file_stamp(program)}"
    cached = cache.load(cache_file, tuple[str, str])
    if cached and cached[0] == program_stamp:
        return _capabilities_of_release(cached[1])
    with suppress(OSError):
        if finished := run_captured([program, "--version"], _VERSION_TIMEOUT_SECONDS, DSH_HOME=str(home.path)):
            release = finished.stdout.decode(errors="replace").strip()
            if capabilities := _capabilities_of_release(release):
                cache.save(cache_file, (program_stamp, release))
            return capabilities
    return None


def _from_python_sdk(start: ProfileStart | None) -> Capabilities | None:
    """Infer the capabilities from the version of the harness's Python SDK, or return None if it is not installed.

    A CI runner typically runs the harness through that SDK. If the harness's last start (`start`) had a web interface,
    the user runs a separately installed harness, so the SDK's version is ignored.
    """
    from importlib.metadata import PackageNotFoundError, version

    if not (start and start.has_web_interface):
        with suppress(PackageNotFoundError):
            return _capabilities_of_release(version("deepseek-harness-runtime-bin"))
    return None
