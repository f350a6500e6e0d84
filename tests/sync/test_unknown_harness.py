"""What is written into a home depends on what its harness can read."""

import json
import os
import sys
from importlib.metadata import PackageNotFoundError

import pytest

from session_sync.harness.format.event_types import BASIC_TYPES, KNOWN_TYPES
from tests.support.logs import message, text_block


@pytest.fixture
def no_harness(laptop, monkeypatch):
    """The laptop's home is empty, and no harness is installed where we could see it."""

    def version(name):
        raise PackageNotFoundError(name)

    monkeypatch.setattr("importlib.metadata.version", version)
    laptop.environment["PATH"] = str(laptop.root / "bin")
    (laptop.root / "bin").mkdir()


def start_harness(computer, profile="web", *, types=KNOWN_TYPES, format=4, reports=True):
    """Leaves what a start of the harness leaves, with the companion's report."""
    (started := computer.home / "profiles" / profile / "cordis.yml").parent.mkdir(parents=True, exist_ok=True)
    started.write_text("[]")
    report = computer.home / "session-sync-companion" / "reports" / f"{profile}.json"
    if reports:
        report.parent.mkdir(parents=True, exist_ok=True)
        report.write_text(json.dumps({"release": f"0.{format}.0", "format": format, "eventTypes": sorted(types)}))
    elif report.exists():
        os.utime(report, (0, 0))


def code_of(computer):
    [view] = computer.json("sync", code=3)["unsettled"]
    return view["code"]


@pytest.mark.parametrize("evidence", ["setting", "variable", "session", "workspace list", "report", "command"])
def test_nothing_is_written_until_the_format_is_known(no_harness, desktop, laptop, evidence):
    session = desktop.share("one")
    assert code_of(laptop) == "harness-unknown" and not laptop.session(session)
    assert "harness_release" in laptop.sync(code=3)
    if evidence == "setting":
        laptop.run("config", "set", "harness_release", "0.2.1")
    elif evidence == "variable":
        laptop.environment["SESSION_SYNC_HARNESS_RELEASE"] = "0.2.1-rc.2"
    elif evidence == "session":
        laptop.chat("own")
    elif evidence == "workspace list":
        laptop.register()
    elif evidence == "report":
        start_harness(laptop)
    else:
        (laptop.root / "bin" / "dsh").write_text(f"#!{sys.executable}\nprint('0.2.1-rc.2')")
        (laptop.root / "bin" / "dsh").chmod(0o755)
    laptop.sync()
    assert laptop.session(session).prompts == ["one"]


def test_a_later_releases_event_needs_no_setting(desktop, laptop):
    session = desktop.chat().turn("one", events=[("team/mode", {"mode": "on"})])
    desktop.run("add", session.id)
    start_harness(laptop)
    assert code_of(laptop) == code_of(laptop) == "unknown-event"
    start_harness(laptop, types=KNOWN_TYPES | {"team/mode"})
    laptop.sync()
    assert laptop.session(session).last("team/mode") == {"mode": "on"}


def test_an_event_that_we_know_and_the_harness_does_not(desktop, laptop):
    desktop.run("add", desktop.chat().turn("one", events=[("job/registered", {})]).id)
    start_harness(laptop, types=BASIC_TYPES)
    assert "job/registered" in laptop.sync(code=3)


def test_the_web_interfaces_release_counts_and_only_while_it_is_current(desktop, laptop):
    session = desktop.share("one")
    laptop.chat("by a newer SDK")
    start_harness(laptop, "web", format=3)
    start_harness(laptop, "sdk", format=4)
    assert code_of(laptop) == "newer-format"
    start_harness(laptop, "web", reports=False)
    laptop.sync()
    assert laptop.session(session)


def test_an_imported_chat_needs_no_provider(desktop, laptop):
    session = desktop.chat().begin_turn("from another program")
    answer = message("assistant", [text_block("Done.")], {"kind": "model", "provider": "imported", "model": "other"})
    session.append(
        ("assistant/message", {"turn": 1, "step": 1, "message": answer}, {"surfaceOp": "append"}),
        ("turn/end", {"turn": 1, "reason": {"kind": "completed"}}),
    )
    desktop.run("add", session.id)
    assert laptop.json("sync")["unsettled"] == []


def test_the_files_of_apply_patch_are_named(desktop, laptop):
    patch = "*** Begin Patch\n*** Add File: a.txt\n+new\n*** Add File: b.txt\n+new\n*** End Patch"
    call = {"turn": 1, "step": 1, "callId": "c", "name": "apply_patch", "arguments": json.dumps({"input": patch})}
    said = message("tool", [text_block("Applied.")], {"kind": "tool", "callId": "c"})
    diffs = [{"path": path, "oldText": None, "newText": "new"} for path in ("a.txt", str(desktop.project / "b.txt"))]
    result = {"turn": 1, "step": 1, "message": said, "meta": {"diffs": diffs}}
    for name in ("a.txt", "b.txt"):
        (desktop.project / name).write_text("new")
    session = desktop.chat().turn("go", events=[("tool/call", call), ("tool/result", result, {"surfaceOp": "append"})])
    desktop.run("add", session.id)
    assert '"a.txt" and "b.txt"' in laptop.sync() and "a.txt, b.txt" in laptop.run("show", session.id)


def test_resolve_explains_an_unknown_event_on_the_other_side(synced, desktop, laptop):
    start_harness(laptop)
    synced.turn("there", events=[("team/mode", {"mode": "on"})])
    laptop.session(synced).turn("here")
    desktop.sync()
    refusal = laptop.run("resolve", synced.id, code=1)
    assert "resolved yet: it has events that the harness here may not know (team/mode)." in refusal
