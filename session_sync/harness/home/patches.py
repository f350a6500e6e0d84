"""The user's `cordis.patch.yml` files, which can move the session store or load plugins."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.system.files import names_in, read_if_present

if TYPE_CHECKING:
    from ruamel.yaml import YAML

PATCH_NAME = "cordis.patch.yml"


def patch_files(home: Path) -> list[Path]:
    profiles = sorted(names_in(home / "profiles"))
    folders = [home / "profiles" / profile for profile in profiles]
    return [folder / PATCH_NAME for folder in [*folders, home] if folder == home or folder.is_dir()]


def settings_of(home: Path, row_id: str) -> Iterator[tuple[Path, dict[str, Any]]]:
    """What each patch file sets for a row. The home's file applies to every profile, and comes last."""
    for path, row in rows_with_id(home, row_id):
        if isinstance(row.get("config"), dict):
            yield path, row["config"]


def rows_with_id(home: Path, row_id: str) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Every row, changed or inserted, that has this id. Files that lack the word are not parsed."""
    for path in patch_files(home):
        text = read_if_present(path) or b""
        if row_id.encode() in text:
            for entry in parse_patch(path, text):
                inserted = entry.get("insert") if isinstance(entry, dict) else None
                for row in inserted if isinstance(inserted, list) else [entry]:
                    if isinstance(row, dict) and row.get("id") == row_id:
                        yield path, row


def parse_patch(path: Path, text: bytes) -> list[Any]:
    from ruamel.yaml.error import YAMLError

    try:
        entries = round_trip_yaml().load(text.decode(errors="replace"))  # As the harness reads it.
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise _unreadable(path, f"is not valid YAML{f' at line {mark.line + 1}' if mark else ''}") from None
    if not isinstance(entries, list | None):
        raise _unreadable(path, "is not a list of entries")
    return [] if entries is None else entries


def round_trip_yaml() -> "YAML":
    from ruamel.yaml import YAML

    # This mode, unlike the safe one, accepts the harness's `!!js` tags, and runs nothing either.
    return YAML(typ="rt")


def _unreadable(path: Path, fault: str) -> UserError:
    return UserError(Code.PATCH_UNREADABLE, f"{path} {fault}.", "Correct it; the harness cannot load it either.")
