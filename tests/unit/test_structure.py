"""The layout that `docs/architecture.md` describes, and the codes that `docs/reference/codes.md` lists."""

import ast
import re
from collections import Counter

import pytest

from session_sync.errors.codes import Code
from tests.support.machines import CHECKOUT

SOURCE = CHECKOUT / "session_sync"
LAYERS = """
    __init__ i18n errors system text security model
    local git harness/format harness/home harness/logs harness/companion repo transcript schedule machine checkout
    engine/report engine/plan engine/session_errors engine/observe engine
    share/wire share/viewer share/authority share/sandbox share/redaction share/owner
    actions cli/output cli/execution cli cli/commands __main__
""".split()  # noqa: SIM905
MODULES = {
    path.relative_to(SOURCE).with_suffix("").as_posix(): ast.parse(path.read_text("utf-8"))
    for path in SOURCE.rglob("*.py")
    if path.name != "__init__.py"
}


def imports_of(module):
    for node in ast.walk(MODULES[module]):
        if isinstance(node, ast.Import):
            yield from (each.name.replace(".", "/") for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{each.name}".replace(".", "/") for each in node.names)


def is_in(name, *places):
    return any(f"{name}/".startswith(f"{place}/") for place in places)


def layer_of(name):
    return LAYERS.index(max((each for each in LAYERS if is_in(name, each)), key=len, default="__init__"))


def test_imports_point_one_way():
    ours = [(module, name[13:]) for module in MODULES for name in imports_of(module) if is_in(name, "session_sync")]
    assert len(ours) > 500 and all(map(layer_of, MODULES))
    assert [(module, name) for module, name in ours if layer_of(name) > layer_of(module)] == []


@pytest.mark.parametrize(
    ("names", "places"),
    [
        ("typer rich", "cli"),
        ("dulwich", "git"),
        ("fcntl signal ctypes msvcrt", "system"),
        ("session_sync/git/tree session_sync/git/objects", "git repo share engine/cycle engine/outcome"),
        ("session_sync/repo/store session_sync/repo/log_writer session_sync/repo/index_files/files", "repo"),
        ("session_sync/repo/index_files/plugin", "repo/index_files/files repo/index_files/upgrade"),
        ("session_sync/share/viewer", "share/viewer actions cli"),
    ],
)
def test_what_belongs_to_one_place_is_imported_only_there(names, places):
    users = {module for module in MODULES if any(is_in(name, *names.split()) for name in imports_of(module))}
    assert users and {module for module in users if not is_in(module, *places.split())} == set()


def test_the_planner_has_no_way_to_a_disk_a_clock_or_a_remote():
    impure = [f"session_sync/{each}" for each in ("system", "git", "harness/logs", "machine/machine", "repo/snapshot")]
    used = {name for module in MODULES if is_in(module, "engine/plan") for name in imports_of(module)}
    assert used and [name for name in used if is_in(name, *impure, "time", "subprocess")] == []


def test_folders_are_small():
    assert max(Counter(module.rpartition("/")[0] for module in MODULES).values()) <= 15


def test_every_code_is_used_and_documented():
    page = (CHECKOUT / "docs" / "reference" / "codes.md").read_text("utf-8")
    rows = [line.split("|")[1] for line in page.splitlines() if "| `" in line]
    assert sorted(re.findall(r"`([a-z-]+)`", "".join(rows))) == sorted(filter(None, Code))
    source = "".join(path.read_text("utf-8") for path in SOURCE.rglob("*.py"))
    assert set(Code.__members__) - set(re.findall(r"(?:Code|cls)\.([A-Z_]+)", source)) == set()
