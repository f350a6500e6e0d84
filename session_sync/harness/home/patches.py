"""This module reads the user's patch files (`cordis.patch.yml`), which can move the session store or load plugins.

A patch file is a YAML list. Each entry changes or inserts *patch rows*, which configure one harness plugin each.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.i18n.messages import Text, tr
from session_sync.system.files import names_in, read_if_present

if TYPE_CHECKING:
    from ruamel.yaml import YAML

PATCH_NAME = "cordis.patch.yml"


def patch_files(home: Path) -> list[Path]:
    """Return the path of each profile's patch file, and last the home's own. The files need not exist."""
    profiles = [home / "profiles" / name for name in sorted(names_in(home / "profiles"))]
    profile_patches = [profile / PATCH_NAME for profile in profiles if profile.is_dir()]
    return [*profile_patches, home / PATCH_NAME]


def settings_of(home: Path, row_id: str) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield (patch file, `config` mapping) each time that a patch file configures the harness plugin `row_id`.

    The home's own patch file applies to every profile, and comes last.
    """
    for path, row in rows_with_id(home, row_id):
        if isinstance(row.get("config"), dict):
            yield path, row["config"]


def rows_with_id(home: Path, row_id: str) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield (patch file, patch row) for every patch row with this id, whether the patch changes or inserts it.

    A patch row is a mapping in a patch file that configures one harness plugin, and has nothing to do with a log's
    rows. An entry of the file is either such a row, or has a list of new rows under `insert`.
    """
    for path in patch_files(home):
        text = read_if_present(path) or b""
        if row_id.encode() in text:  # Parsing YAML is slow, so the bytes are searched first.
            for entry in parse_patch(path, text):
                inserted = entry.get("insert") if isinstance(entry, dict) else None
                rows = inserted if isinstance(inserted, list) else [entry]
                for row in rows:
                    if isinstance(row, dict) and row.get("id") == row_id:
                        yield path, row


def parse_patch(path: Path, text: bytes) -> list[Any]:
    """Return the entries in `text`, the content of the patch file `path`, or raise a `UserError` if it is invalid."""
    from ruamel.yaml.error import YAMLError

    try:
        entries = round_trip_yaml().load(text.decode(errors="replace"))  # The harness decodes it the same way.
    except YAMLError as error:
        if mark := getattr(error, "problem_mark", None):
            message = tr("{file} is not valid YAML at line {line}.", file=path, line=mark.line + 1)
        else:
            message = tr("{file} is not valid YAML.", file=path)
        raise _unreadable_patch_error(message) from None
    if not isinstance(entries, list | None):
        raise _unreadable_patch_error(tr("{file} is not a list of entries.", file=path))
    # A file that is empty or has only comments is parsed as None.
    return [] if entries is None else entries


def round_trip_yaml() -> "YAML":
    """Return a YAML parser in round-trip mode, which keeps comments and tags."""
    from ruamel.yaml import YAML

    # The safe mode would refuse the harness's `!!js` tags. Round-trip mode accepts them, and runs no code either.
    return YAML(typ="rt")


def _unreadable_patch_error(message: Text) -> UserError:
    return UserError(Code.PATCH_UNREADABLE, message, tr("Correct it; the harness cannot load it either."))
